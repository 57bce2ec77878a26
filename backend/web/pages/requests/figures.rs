//! The headline figures, the two charts, and the clients of the requests that are selected.

use askama::Template;

use super::detail::key;
use super::filters::{changed, field_label, outcome_label};
use crate::chart::{Colour, Scatter, ScatterAxis, ScatterGroup, ScatterPoint};
use crate::requests::{Dot, Field, Outcome, Overview, Percentiles, RequestRecord, Totals};
use crate::service::requests::ClientNames;
use crate::text::{Unit, counted, percent, thousands};
use crate::web::WebResult;
use crate::web::pages::Stat;
use crate::web::pages::scope::Scope;

pub const MAX_CLIENTS: usize = 8;
/// In the order in which they are drawn, so that the rare outcomes lie on top.
const OUTCOMES: [(Outcome, Colour); 4] = [
    (Outcome::Ok, Colour::Indigo),
    (Outcome::Cancelled, Colour::Grey),
    (Outcome::Rejected, Colour::Amber),
    (Outcome::Error, Colour::Red),
];

pub struct Panel {
    pub id: &'static str,
    pub title: String,
    pub remark: String,
    pub description: String,
    pub plot: String,
    pub message: Option<&'static str>,
    pub legend: Vec<LegendKey>,
}

pub struct LegendKey {
    pub label: &'static str,
    pub colour: &'static str,
    pub count: String,
}

pub struct ClientRow {
    pub id: String,
    pub name: Option<String>,
    pub href: String,
    /// Its part of the selected requests, in percent.
    pub share: f64,
    pub cells: [(&'static str, String); 5],
}

fn count_of(totals: &Totals, outcome: Outcome) -> u64 {
    match outcome {
        Outcome::Ok => totals.requests - totals.errors - totals.rejected - totals.cancelled,
        Outcome::Error => totals.errors,
        Outcome::Rejected => totals.rejected,
        Outcome::Cancelled => totals.cancelled,
    }
}

pub fn headline(overview: &Overview) -> Vec<Stat> {
    let totals = &overview.totals;
    let others = [Outcome::Error, Outcome::Rejected, Outcome::Cancelled].into_iter().filter_map(|outcome| {
        let count = Some(count_of(totals, outcome)).filter(|count| *count > 0)?;
        Some(format!("{} {}", thousands(count), outcome_label(outcome).to_lowercase()))
    });
    let others = others.collect::<Vec<_>>().join(" · ");
    let outcomes = if others.is_empty() { "All completed".to_owned() } else { others };
    let mut stats = vec![Stat::new("Requests", thousands(totals.requests), outcomes)];
    stats.extend(
        [Field::Ttft, Field::Tpot, Field::E2e].map(|field| latency(field, overview.percentiles(field))),
    );
    let tokens = |count: u64| {
        (totals.prompt_tokens + totals.output_tokens > 0).then(|| Unit::Count.format(count as f64))
    };
    stats.push(Stat::new(
        "Output tokens",
        tokens(totals.output_tokens).unwrap_or_else(|| "–".to_owned()),
        tokens(totals.prompt_tokens)
            .map_or_else(|| "Not reported".to_owned(), |prompt| format!("for {prompt} prompt tokens")),
    ));
    stats
}

/// With too few requests for a percentile, the slowest is named instead.
fn latency(field: Field, percentiles: Option<Percentiles>) -> Stat {
    let label = format!("{}, median", field_label(field));
    let Some(Percentiles { count, p50, p95, p99, highest }) = percentiles else {
        return Stat::new(label, "–", "Not measured");
    };
    let [p95, p99, highest] = [p95, p99, highest].map(|seconds| Unit::Seconds.format(seconds));
    let note = match count {
        ..20 => format!("slowest {highest}"),
        20..100 => format!("p95 {p95} · slowest {highest}"),
        _ => format!("p95 {p95} · p99 {p99}"),
    };
    let (number, unit) = Unit::Seconds.format_apart(p50);
    Stat::new(label, number, note).with_unit(&unit)
}

pub fn panels(
    scope: &Scope<'_>,
    measure: Field,
    overview: &Overview,
    selected: Option<&RequestRecord>,
) -> WebResult<Vec<Panel>> {
    let groups = OUTCOMES.map(|(outcome, colour)| ScatterGroup { label: outcome_label(outcome), colour });
    let selected = selected.and_then(|record| Dot::of(record, measure));
    let p95 = overview
        .percentiles(measure)
        .filter(|percentiles| percentiles.count >= 20)
        .map(|percentiles| percentiles.p95);
    let panel = |id, against: &str, x: ScatterAxis<'_>, by_time: bool| {
        let point = |dot: &Dot| {
            let x = if by_time { dot.time.0 as f64 } else { dot.prompt_tokens?.into() };
            Some(ScatterPoint {
                x,
                y: dot.seconds.into(),
                group: OUTCOMES.iter().position(|(outcome, _)| *outcome == dot.outcome)?,
            })
        };
        let levels = p95.filter(|_| by_time).map(|p95| (p95, format!("p95 {}", Unit::Seconds.format(p95))));
        let scatter = Scatter {
            items: &overview.dots,
            x,
            y_unit: Unit::Seconds,
            groups: &groups,
            levels: levels.into_iter().collect(),
            selected: selected.as_ref().and_then(point),
        };
        let plot = scatter.plot(point, |dot| key(dot.time, dot.id));
        let remarks = [
            Some(if plot.drawn < plot.points {
                "a sample and the outliers"
            } else {
                "one dot for each request"
            }),
            plot.is_logarithmic().then_some("logarithmic scale"),
        ];
        let title = format!("{} by {against}", field_label(measure));
        let present =
            OUTCOMES.into_iter().filter(|(outcome, _)| by_time && count_of(&overview.totals, *outcome) > 0);
        let legend = present.map(|(outcome, colour)| LegendKey {
            label: outcome_label(outcome),
            colour: colour.class(),
            count: thousands(count_of(&overview.totals, outcome)),
        });
        WebResult::Ok(Panel {
            id,
            description: format!(
                "{title}, for {}. The table below lists them.",
                counted(plot.points as u64, "request")
            ),
            title,
            remark: remarks.into_iter().flatten().collect::<Vec<_>>().join(" · "),
            message: (plot.points == 0).then_some(if overview.dots.is_empty() {
                "This was not measured for these requests"
            } else {
                "The server reported no prompt lengths"
            }),
            plot: plot.render()?,
            legend: legend.collect(),
        })
    };
    Ok(vec![
        panel("by-time", "arrival", ScatterAxis::Time(scope.range(), &scope.layout.zone), true)?,
        panel("by-prompt", "prompt length", ScatterAxis::Quantity(Unit::Tokens), false)?,
    ])
}

pub fn clients(scope: &Scope<'_>, overview: &Overview, names: &ClientNames) -> Vec<ClientRow> {
    let row = |(id, totals): &(String, Totals)| {
        let share = totals.requests as f64 / overview.totals.requests as f64;
        let has_tokens = totals.prompt_tokens + totals.output_tokens > 0;
        let tokens = |count: u64| Unit::Count.format_or_dash(has_tokens.then_some(count as f64));
        ClientRow {
            id: id.clone(),
            name: names.get(id).cloned(),
            href: scope.href(&changed(scope.view, "client", Some(id))),
            share: (share * 1000.0).round() / 10.0,
            cells: [
                ("Share", percent(share)),
                ("Requests", thousands(totals.requests)),
                ("Failed or rejected", thousands(totals.errors + totals.rejected)),
                ("Prompt tokens", tokens(totals.prompt_tokens)),
                ("Output tokens", tokens(totals.output_tokens)),
            ],
        }
    };
    overview.clients.iter().take(MAX_CLIENTS).map(row).collect()
}

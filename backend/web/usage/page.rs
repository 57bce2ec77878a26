//! The Usage page.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Html;

use super::chart;
use crate::service::Service;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text::{self, Unit};
use crate::usage::{
    By, Figures, KeyTotal, OUTPUT_WEIGHT, RowKey, Slot, Step, UsageParams, UsageQuery, UsageReport, findings,
};
use crate::web::pages::{Layout, Link};
use crate::web::{WebResult, endpoint_path, render};

/// The table has at most this many rows, and one more for the rest. The CSV file has all.
const MAX_ROWS: usize = 100;
const MAX_FINDINGS: usize = 8;
/// A longer range is shown by month, unless `step` says otherwise.
const MAX_RANGE_IN_DAYS: Millis = Millis::days(93);
/// A change is given only if the period before was watched for at least this share of the time.
const MIN_COMPARABLE_SHARE: f64 = 0.8;

#[derive(Template)]
#[template(path = "usage/page.html")]
struct UsagePage {
    layout: Layout,
    /// The page's state, as the address gives it.
    asked: UsageParams,
    report: UsageReport,
    total: KeyTotal,
    findings: Vec<Finding>,
    plot: String,
    rows: Vec<Row>,
    steps: Vec<Row>,
}

struct Finding {
    endpoint: String,
    sentence: String,
}

struct Row {
    label: String,
    href: Option<String>,
    /// Idle time, unattributed use and the rest of a long list are set apart from the named rows.
    is_remainder: bool,
    total: KeyTotal,
}

struct Stat {
    label: &'static str,
    value: String,
    note: String,
}

pub async fn show(
    State(service): State<Service>,
    layout: Layout,
    Query(asked): Query<UsageParams>,
) -> WebResult<Html<String>> {
    let mut params = UsageParams { tz: Some(layout.zone_name().to_owned()), ..asked.clone() };
    let resolved = UsageQuery::resolve(&params, UnixMs::now(), None)?;
    if resolved.step.is_none() {
        params.step =
            Some(if resolved.range.length() > MAX_RANGE_IN_DAYS { "month" } else { "day" }.to_owned());
    }
    let report = service.usage_with_peaks(&params).await?;
    let mut page = UsagePage {
        total: report.total(),
        findings: Vec::new(),
        plot: String::new(),
        rows: Vec::new(),
        steps: Vec::new(),
        layout,
        asked,
        report,
    };
    let measure = page.measure();
    let mut totals: Vec<(RowKey, KeyTotal)> = page.report.totals_by_key().into_iter().collect();
    // Named rows come first, the largest on top.
    totals.sort_by(|(one_key, one), (other_key, other)| match (one_key, other_key) {
        (RowKey::Named(_), RowKey::Named(_)) => {
            let size = |total: &KeyTotal| [measure(&total.current), total.current.tokens()];
            size(other).partial_cmp(&size(one)).unwrap_or(std::cmp::Ordering::Equal)
        }
        _ => one_key.cmp(other_key),
    });
    let bars = chart::bars(&page.report, &totals.iter().map(|(key, _)| key).collect::<Vec<_>>(), measure);
    if !bars.is_empty() {
        page.plot = bars.to_html(&page.chart_title())?;
    }
    (page.rows, page.steps) = (page.key_rows(&totals), page.step_rows());
    page.findings = page.find();
    render(&page)
}

impl UsagePage {
    /// What the chart shows and the rows are sorted by.
    fn measure(&self) -> fn(&Figures) -> Option<f64> {
        if self.total.current.cost.is_some() { |figures| figures.cost } else { Figures::tokens }
    }

    fn chart_title(&self) -> String {
        match self.total.current.cost {
            Some(_) => format!("Cost by {}, in {}", self.step_name(), self.report.currency.as_str()),
            None => format!("Tokens by {}", self.step_name()),
        }
    }

    fn step_name(&self) -> String {
        match self.report.query.step {
            Some(Step::Every(Millis::DAY)) => "day".to_owned(),
            Some(Step::Every(width)) => text::span(width),
            Some(Step::Month) | None => "month".to_owned(),
        }
    }

    fn key_rows(&self, totals: &[(RowKey, KeyTotal)]) -> Vec<Row> {
        let mut rows: Vec<Row> = Vec::new();
        for (place, (key, total)) in totals.iter().enumerate() {
            let (label, is_named) = (self.report.label(key), matches!(key, RowKey::Named(_)));
            match rows.last_mut() {
                Some(rest) if is_named && place > MAX_ROWS => {
                    rest.total.current += total.current;
                    rest.total.previous += total.previous;
                    (rest.label, rest.href, rest.is_remainder) =
                        (format!("{} others", place + 1 - MAX_ROWS), None, true);
                }
                _ => rows.push(Row {
                    label: if is_named { label.to_owned() } else { text::capitalised(label) },
                    href: (self.report.query.by == By::Endpoint).then(|| self.clients_of(label)),
                    is_remainder: !is_named,
                    total: *total,
                }),
            }
        }
        rows
    }

    /// The steps in which anything was measured or left unwatched.
    fn step_rows(&self) -> Vec<Row> {
        let mut steps: BTreeMap<usize, Figures> = BTreeMap::new();
        for (slot, figures) in self.report.endpoints.iter().flat_map(|(_, usage)| &usage.whole) {
            if let Slot::Step(step) = slot {
                *steps.entry(*step).or_default() += *figures;
            }
        }
        let pattern = match self.report.query.step {
            Some(Step::Every(width)) if width < Millis::DAY => "%a %b %-d, %H:%M",
            Some(Step::Every(_)) => "%a %b %-d %Y",
            Some(Step::Month) | None => "%B %Y",
        };
        let row = |(step, current)| Row {
            label: self.layout.format(self.report.query.step_start(step), pattern),
            href: None,
            is_remainder: false,
            total: KeyTotal { current, ..KeyTotal::default() },
        };
        steps.into_iter().filter(|(_, figures)| *figures != Figures::default()).map(row).collect()
    }

    /// The endpoints with the most at stake come first.
    fn find(&self) -> Vec<Finding> {
        let currency = &self.report.currency;
        let mut endpoints: Vec<_> = self
            .report
            .endpoints
            .iter()
            .map(|(name, usage)| (name, usage.total().current, usage.peak))
            .collect();
        endpoints.sort_by(|(_, one, _), (_, other, _)| one.costliest_first(other));
        let found = endpoints.into_iter().flat_map(|(name, figures, peak)| {
            let sentences = [
                findings::idle(&figures, "this period", currency),
                peak.and_then(|peak| findings::spare_replicas(peak, &figures, currency)),
                findings::against_api(&figures, currency),
            ];
            sentences
                .into_iter()
                .flatten()
                .map(move |sentence| Finding { endpoint: name.to_string(), sentence })
        });
        found.take(MAX_FINDINGS).collect()
    }

    fn address(&self, path: &str, params: &UsageParams) -> String {
        let query = serde_urlencoded::to_string(params).unwrap_or_default().replace("%2F", "/");
        self.layout.link(&format!("{path}{}{query}", if query.is_empty() { "" } else { "?" }))
    }

    fn with(&self, change: impl FnOnce(&mut UsageParams)) -> String {
        let mut params = self.asked.clone();
        change(&mut params);
        self.address("/usage", &params)
    }

    fn clients_of(&self, endpoint: &str) -> String {
        self.with(|params| {
            (params.endpoint, params.by) = (Some(endpoint.to_owned()), Some(By::Client.name().to_owned()))
        })
    }

    fn all_endpoints(&self) -> String {
        self.with(|params| params.endpoint = None)
    }

    /// It is fixed on the page's range, and has steps only if the address asks for them.
    fn csv(&self) -> String {
        let TimeRange { from, to } = self.report.query.range;
        let (from, to, tz) =
            (Some(from.to_string()), Some(to.to_string()), Some(self.layout.zone_name().to_owned()));
        self.address("/api/v1/usage.csv", &UsageParams { from, to, tz, ..self.asked.clone() })
    }

    fn settings(&self) -> Option<String> {
        let (name, _) = self.report.endpoints.first().filter(|_| self.layout.viewer.is_admin())?;
        Some(self.layout.link(&format!("{}/settings#prices", endpoint_path(name))))
    }

    fn ranges(&self) -> Vec<Link> {
        let (calendar, now) = (&self.report.query.calendar, UnixMs::now());
        let date = |moment: Option<UnixMs>| moment.map(|moment| calendar.date_of(moment).to_string());
        let link = |(label, from, to): (&str, Option<UnixMs>, Option<UnixMs>)| {
            let (from, to) = (date(from), date(to));
            let is_current = (&self.asked.from, &self.asked.to) == (&from, &to);
            Link::new(
                label,
                self.with(|params| (params.from, params.to, params.step) = (from, to, None)),
                is_current,
            )
        };
        let presets = [
            ("Last week", Some(calendar.week_start(now, -1)), Some(calendar.week_start(now, 0))),
            ("30 days", None, None),
            ("This month", Some(calendar.month_start(now, 0)), None),
            ("Last month", Some(calendar.month_start(now, -1)), Some(calendar.month_start(now, 0))),
            ("12 months", Some(calendar.month_start(now, -11)), None),
        ];
        presets.map(link).into()
    }

    fn is_custom(&self) -> bool {
        !self.ranges().iter().any(|range| range.current)
    }

    fn splits(&self) -> Vec<Link> {
        let link = |by: By| {
            let href = self.with(|params| params.by = (by != By::Endpoint).then(|| by.name().to_owned()));
            Link::new(text::capitalised(by.name()), href, by == self.report.query.by)
        };
        By::ALL.map(link).into()
    }

    fn step_choices(&self) -> Vec<Link> {
        let link = |step: &str| {
            Link::new(
                text::capitalised(step),
                self.with(|params| params.step = Some(step.to_owned())),
                self.step_name() == step,
            )
        };
        ["day", "month"].map(link).into()
    }

    /// The parameters that the form for a custom range must carry along.
    fn carried(&self) -> Vec<(&'static str, &str)> {
        let all = [("by", &self.asked.by), ("endpoint", &self.asked.endpoint)];
        all.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect()
    }

    /// The range's first day, and the day after its last.
    fn typed_range(&self) -> [String; 2] {
        let UsageQuery { calendar, range, .. } = &self.report.query;
        [range.from, calendar.day_start(range.to - Millis(1), 1)]
            .map(|moment| calendar.date_of(moment).to_string())
    }

    /// Whole days are named by the first and the last of them.
    fn period(&self, range: &TimeRange) -> String {
        if range.from != self.report.query.calendar.day_start(range.from, 0) {
            return self.layout.range(*range);
        }
        let [first, last] =
            [range.from, range.to - Millis(1)].map(|moment| self.layout.format(moment, "%b %-d %Y"));
        if first == last { first } else { format!("{first} – {last}") }
    }

    fn stats(&self) -> Vec<Stat> {
        let stat = |label, value: fn(&Figures) -> Option<f64>, write: &dyn Fn(f64) -> String| {
            let before = value(&self.total.previous).map(write);
            let note = match (self.change(&self.total, value), before) {
                (Some(change), Some(before)) => format!("{change} from {before}"),
                (None, Some(before)) => format!("{before} in the period before"),
                (_, None) => String::new(),
            };
            Stat { label, value: value(&self.total.current).map_or("–".to_owned(), write), note }
        };
        let (brief, money) =
            (|value: f64| Unit::Number.format(value), |amount: f64| self.report.currency.format(amount));
        vec![
            stat("Cost", |figures| figures.cost, &money),
            stat("A million tokens", Figures::cost_per_million_tokens, &money),
            stat("A million output tokens", Figures::cost_per_million_output_tokens, &money),
            stat("Idle cost", |figures| figures.idle_cost, &money),
            stat("Requests", |figures| figures.requests, &brief),
            stat("Tokens", Figures::tokens, &brief),
        ]
    }

    /// `None` unless both periods were watched for about as long, since otherwise it would only show that.
    fn change(&self, total: &KeyTotal, value: fn(&Figures) -> Option<f64>) -> Option<String> {
        let (watched, watched_before) =
            (self.total.current.watched_hours?, self.total.previous.watched_hours?);
        let before = value(&total.previous)
            .filter(|before| *before > 0.0 && watched_before >= watched * MIN_COMPARABLE_SHARE)?;
        let percent = ((value(&total.current)? / before - 1.0) * 100.0).round();
        Some(if percent == 0.0 {
            "No change".to_owned()
        } else {
            format!("{}{}%", if percent > 0.0 { "+" } else { "−" }, text::number(percent.abs()))
        })
    }

    /// The figures of a row, in the order of `headings`.
    fn cells(&self, total: &KeyTotal) -> Vec<String> {
        let (figures, money) = (&total.current, |amount| self.report.currency.format_or_dash(amount));
        let whole =
            |count: Option<f64>| count.map_or("–".to_owned(), |count| text::thousands(count.round() as u64));
        let mut cells = vec![whole(figures.requests), whole(figures.errors)];
        cells.extend(
            [figures.prompt_tokens, figures.output_tokens].map(|tokens| Unit::Number.format_or_dash(tokens)),
        );
        if !self.report.query.by.is_of_clients() {
            cells.extend(
                [figures.replica_hours, figures.gpu_hours, figures.energy_kwh]
                    .map(|amount| amount.map_or("–".to_owned(), text::number)),
            );
            cells.push(money(figures.idle_cost));
        }
        cells.extend([figures.cost_per_million_tokens(), figures.cost].map(money));
        cells
    }

    fn headings(&self) -> Vec<&'static str> {
        let of_machines: &[&str] = if self.report.query.by.is_of_clients() {
            &[]
        } else {
            &["Replica-hours", "GPU-hours", "kWh", "Idle cost"]
        };
        [
            &["Requests", "Errors", "Prompt tokens", "Output tokens"][..],
            of_machines,
            &["A million tokens", "Cost"],
        ]
        .concat()
    }

    fn row_change(&self, total: &KeyTotal) -> String {
        self.change(total, self.measure()).unwrap_or_else(|| "–".to_owned())
    }

    fn share(&self, total: &KeyTotal) -> String {
        let whole = self.measure()(&self.total.current).filter(|whole| *whole > 0.0);
        self.measure()(&total.current)
            .zip(whole)
            .map_or("–".to_owned(), |(part, whole)| text::percent(part / whole))
    }

    fn has_clients(&self) -> bool {
        self.rows.iter().any(|row| !row.is_remainder)
    }

    /// What the reader must know to trust the figures.
    fn notes(&self) -> Vec<String> {
        let unwatched = self.total.current.unwatched_hours.filter(|hours| *hours > 0.0).map(|hours| {
            let whose = if self.report.endpoints.len() > 1 { ", added up over the endpoints" } else { "" };
            format!(
                "No replica was watched for {}{whose}. That time has no hours and no cost here.",
                text::seconds(hours * 3600.0)
            )
        });
        let division = self.report.query.by.is_of_clients().then(|| {
            format!("Each day's cost of busy time is divided among clients by their tokens, and an output token counts as {OUTPUT_WEIGHT} input tokens. Unattributed is what the engines counted and no known client accounts for.")
        });
        let is_old = UnixMs::now() - self.report.as_of > Millis::MINUTE;
        let read_at =
            is_old.then(|| format!("The figures were read at {}.", self.layout.time(self.report.as_of)));
        [unwatched, division, read_at].into_iter().flatten().chain(self.report.warnings()).collect()
    }
}

//! The Usage page.

mod figures;
mod links;

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Html;

use super::chart;
use crate::service::Service;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;
use crate::usage::{
    By, Figures, KeyTotal, OUTPUT_WEIGHT, RowKey, Slot, Step, UsageParams, UsageQuery, UsageReport, findings,
};
use crate::web::pages::Layout;
use crate::web::{WebResult, render};

/// The table has at most this many rows, and one more for the rest. The CSV file has all.
const MAX_ROWS: usize = 100;
const MAX_FINDINGS: usize = 8;
/// A longer range is shown by month, unless `step` says otherwise.
const MAX_RANGE_IN_DAYS: Millis = Millis::days(93);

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
    page.findings = page.make_findings();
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

    /// The costliest endpoints come first.
    fn make_findings(&self) -> Vec<Finding> {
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

    /// Whole days are named by the first and the last of them.
    fn period(&self, range: &TimeRange) -> String {
        if range.from != self.report.query.calendar.day_start(range.from, 0) {
            return self.layout.range(*range);
        }
        let [first, last] =
            [range.from, range.to - Millis(1)].map(|moment| self.layout.format(moment, "%b %-d %Y"));
        if first == last { first } else { format!("{first} – {last}") }
    }

    fn has_clients(&self) -> bool {
        self.rows.iter().any(|row| !row.is_remainder)
    }

    /// What the reader must know to trust the figures.
    fn notes(&self) -> Vec<String> {
        let unwatched = self.total.current.unwatched_hours.filter(|hours| *hours > 0.0).map(|hours| {
            let whose = if self.report.endpoints.len() > 1 { ", added up over the endpoints" } else { "" };
            format!(
                "Nothing was measured for {}{whose}. That time is left out of the hours and the cost.",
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

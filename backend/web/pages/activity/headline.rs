//! The figures at the top of the Activity page. Each gives the whole range's value and the present one.

use std::sync::LazyLock;

use super::tables::Tables;
use crate::chart::{
    AvailableSignals, Tone, column, exceeded_edge, has_column, observations_needed, overall_text,
};
use crate::query::{Column, Group, Query, signals_of};
use crate::signal::{Kind, Millis, Signal, TimeRange, Value};
use crate::text::{Unit, counted};
use crate::web::WebResult;
use crate::web::pages::View;
use crate::web::pages::scope::Scope;

const MAX_HEADLINES: usize = 6;
/// A smaller change is shown, but not as good or bad.
const NOTABLE_CHANGE: f64 = 0.05;
/// The present value of a latency, a rate or a count covers this long. That of a gauge is its last reading.
const PRESENT_WINDOW: Millis = Millis::minutes(2);
const PRESENT_STEP: Millis = Millis::seconds(5);

struct Figure {
    label: &'static str,
    panel: &'static str,
    column: &'static str,
    detail: Detail,
    better: Better,
}

/// What the small line under a figure says.
enum Detail {
    /// How many requests a p95 rests on, which this column counts.
    Requests(&'static str),
    /// The mean, which this column gives, beside a p95.
    MeanBesidePercentile(&'static str),
    Total {
        column: &'static str,
        noun: &'static str,
    },
    /// The peak, which this column gives, beside a mean.
    Peak(&'static str),
    ClientErrors,
    Mean,
}

#[derive(Clone, Copy, PartialEq)]
enum Better {
    Lower,
    Higher,
    Neither,
}

/// The first six that an endpoint's sources can fill are shown.
#[rustfmt::skip]
const FIGURES: [Figure; 15] = {
    use {Better::*, Detail::*};
    const fn figure(label: &'static str, panel: &'static str, column: &'static str, detail: Detail, better: Better) -> Figure {
        Figure { label, panel, column, detail, better }
    }
    [
        figure("Time to first token, p95", "ttft", "ttft_p95_s", Requests("ttft_count"), Lower),
        figure("Inter-token latency, p95", "itl", "itl_p95_s", MeanBesidePercentile("itl_mean_s"), Lower),
        figure("Requests/s", "requests", "qps", Total { column: "requests_arrived", noun: "request" }, Neither),
        figure("Output tokens/s", "tokens", "output_tokens_per_s", Total { column: "output_tokens", noun: "token" }, Neither),
        figure("Queued requests", "load", "queued", Peak("queued_max"), Lower),
        figure("Server errors", "errors", "requests_5xx", ClientErrors, Lower),
        figure("Running requests", "load", "running", Peak("running_max"), Neither),
        figure("KV cache usage", "kv_cache", "kv_cache_usage", Peak("kv_cache_usage_max"), Neither),
        figure("End-to-end latency, p95", "e2e", "e2e_p95_s", Requests("e2e_count"), Lower),
        figure("Prefix cache hits", "cache_hit", "cache_hit_ratio", Total { column: "cached_tokens", noun: "token" }, Higher),
        figure("Prefill tokens/s", "tokens", "prefill_tokens_per_s", Total { column: "prefill_tokens", noun: "token" }, Neither),
        figure("Queue time, p95", "queue_time", "queue_time_p95_s", Requests("queue_time_count"), Lower),
        figure("Time per token", "tpot", "tpot_mean_s", Mean, Lower),
        figure("GPU utilisation", "gpu_utilization", "gpu_utilization", Mean, Neither),
        figure("CPU", "cpu", "cpu_usage", Mean, Neither),
    ]
};

pub static SIGNALS: LazyLock<Vec<Signal>> = LazyLock::new(|| {
    let names = FIGURES.iter().map(|figure| figure.column).chain(["requests_4xx", "up"]);
    signals_of(&names.map(column).collect::<Vec<_>>())
});

pub struct Headline {
    pub label: &'static str,
    pub href: String,
    pub number: String,
    pub unit: String,
    /// Whether the figure is a percentile past the last bucket, so that `number` is that bucket's edge.
    pub is_lower_bound: bool,
    pub detail: String,
    /// Whether the figure rests on too few requests to be trusted.
    pub is_thin: bool,
    pub present: Option<Present>,
    pub change: Option<Change>,
}

pub struct Present {
    pub label: &'static str,
    pub value: String,
    pub explanation: &'static str,
}

pub struct Change {
    pub tone: Tone,
    pub text: String,
    pub against: String,
}

pub async fn headlines(
    scope: &Scope<'_>,
    available: &AvailableSignals,
    tables: &Tables,
) -> WebResult<Vec<Headline>> {
    let whole = &tables.whole.groups[0];
    let is_shown = |figure: &&Figure| match figure.detail {
        // A source that gives only a mean has requests, but no percentile.
        Detail::Requests(count) if value(whole, count) > Some(0.0) => value(whole, figure.column).is_some(),
        // An engine that cannot report its errors must not look free of them.
        Detail::ClientErrors => {
            available.contains(&Signal::Running) || available.contains(&Signal::Requests5xx)
        }
        _ => has_column(available, &column(figure.column)),
    };
    let last_minutes = read_last_minutes(scope).await?;
    let headline = |figure: &Figure| {
        let column = column(figure.column);
        let edge = exceeded_edge(whole, &column);
        let shown = edge.or(whole.overall(&column)).map(|value| plain_unit(&column).format_apart(value));
        let (number, unit) = shown.unwrap_or_else(|| ("–".to_owned(), String::new()));
        Headline {
            label: figure.label,
            href: scope.href(&View { panel: Some(figure.panel.to_owned()), ..scope.view.clone() }),
            number,
            unit,
            is_lower_bound: edge.is_some(),
            detail: figure.detail(whole, available),
            is_thin: figure.is_thin(whole),
            present: has_column(available, &column).then(|| present(scope, &last_minutes, &column)),
            change: tables.earlier.as_ref().map(|(period, earlier)| {
                figure.change(whole.overall(&column), earlier.groups[0].overall(&column), period.label())
            }),
        }
    };
    Ok(FIGURES.iter().filter(is_shown).take(MAX_HEADLINES).map(headline).collect())
}

/// Reads the end of the range in fine steps, since the last step of a long range covers hours.
async fn read_last_minutes(scope: &Scope<'_>) -> WebResult<Group> {
    let newest = scope.newest().filter(|_| !scope.follows).unwrap_or(scope.context.now);
    let to = scope.range().to.min(newest + Millis(1)).ceil(PRESENT_STEP);
    let scrape_interval = scope.context.extent.as_ref().map_or(Millis::ZERO, |extent| extent.scrape_interval);
    let from = (to - PRESENT_WINDOW.max(scrape_interval * 2)).floor(PRESENT_STEP);
    let query =
        Query { range: TimeRange::new(from, to), step: PRESENT_STEP, by: None, ..scope.query.clone() };
    Ok(scope.endpoint.table(&query, &SIGNALS).await?.groups.swap_remove(0))
}

fn present(scope: &Scope<'_>, last_minutes: &Group, column: &Column) -> Present {
    let last_scrape = last_minutes.raw(Signal::Up).iter().flatten().filter_map(Value::as_gauge).next_back();
    let is_gauge = column.signals().iter().all(|signal| signal.kind() == Kind::Gauge);
    let unit = plain_unit(column);
    let (value, explanation) = if last_scrape.is_some_and(|up| up.highest == 0.0) {
        ("–".to_owned(), "The endpoint did not answer")
    } else if is_gauge {
        (
            unit.format_or_dash(last_minutes.values(column).into_iter().flatten().next_back()),
            "The last reading",
        )
    } else if unit == Unit::Seconds {
        (overall_text(last_minutes, column), "Over the last 2 minutes")
    } else {
        (unit.format_or_dash(last_minutes.overall(column)), "Over the last 2 minutes")
    };
    Present { label: if scope.follows { "now" } else { "at the end" }, value, explanation }
}

/// Returns the column's unit, but without the `req/s` or `tok/s` that a figure's label already says.
fn plain_unit(column: &Column) -> Unit {
    match column.unit() {
        Unit::PerSecond | Unit::TokensPerSecond => Unit::Number,
        unit => unit,
    }
}

impl Figure {
    fn is_thin(&self, whole: &Group) -> bool {
        let Detail::Requests(count) = self.detail else { return false };
        value(whole, count).is_some_and(|count| count > 0.0 && (count as u64) < observations_needed(0.95))
    }

    fn detail(&self, whole: &Group, available: &AvailableSignals) -> String {
        let text = |name| overall_text(whole, &column(name));
        let count = |name, noun| value(whole, name).map(|total| counted(total as u64, noun));
        let own = column(self.column);
        match self.detail {
            _ if !has_column(available, &own) => "The engine does not report them".to_owned(),
            _ if whole.sources(&own).is_none() => "Not measured in this range".to_owned(),
            Detail::Requests(_) | Detail::MeanBesidePercentile(_) if whole.overall(&own).is_none() => {
                "Nothing was timed in this range".to_owned()
            }
            Detail::Requests(name) => {
                let only = if self.is_thin(whole) { "only " } else { "" };
                format!("From {only}{}", count(name, "request").unwrap_or_default())
            }
            Detail::MeanBesidePercentile(name) => format!("The average is {}", text(name)),
            // An engine that counts output when a request ends never counts that of an abandoned one.
            Detail::Total { column: name @ "output_tokens", noun } if value(whole, name).is_some() => {
                let abandoned = if whole.has(Signal::OutputTokensLate) { "without" } else { "including" };
                format!("{}, {abandoned} abandoned requests", count(name, noun).unwrap_or_default())
            }
            // Other pages count the requests that ended, which leaves out those that were abandoned.
            Detail::Total { column: name @ "requests_arrived", noun } if value(whole, name).is_some() => {
                format!("{} arrived", count(name, noun).unwrap_or_default())
            }
            Detail::Total { column, noun } => count(column, noun)
                .map_or("As the engine reports it".to_owned(), |total| format!("{total} in total")),
            Detail::Peak(name) => format!("On average; the peak was {}", text(name)),
            Detail::ClientErrors => match count("requests_4xx", "client error") {
                Some(total) if value(whole, "requests_4xx") > Some(0.0) => format!("And {total} (4xx)"),
                _ => "In this range".to_owned(),
            },
            Detail::Mean => "On average".to_owned(),
        }
    }

    fn change(&self, now: Option<f64>, before: Option<f64>, period: &str) -> Change {
        let plain = |text: &str, against| Change { tone: Tone::Plain, text: text.to_owned(), against };
        let (Some(now), Some(before)) = (now, before) else {
            return plain("", "Nothing to compare with".to_owned());
        };
        let against = format!("vs {}", period.to_lowercase());
        let change = (now - before) / before;
        let size = match change.abs() {
            _ if now == before => return plain("No change", against),
            _ if before == 0.0 => "from 0".to_owned(),
            large if large >= 2.0 => format!("{}×", crate::text::number(now / before)),
            small if small < 0.005 => return plain("No change", against),
            size => format!("{:.0}%", size * 100.0),
        };
        let tone = match self.better {
            Better::Neither => Tone::Plain,
            _ if change.abs() < NOTABLE_CHANGE => Tone::Plain,
            better if (better == Better::Higher) == (now > before) => Tone::Good,
            _ => Tone::Bad,
        };
        Change { tone, text: format!("{} {size}", if now > before { '↑' } else { '↓' }), against }
    }
}

fn value(group: &Group, name: &str) -> Option<f64> {
    group.overall(&column(name))
}

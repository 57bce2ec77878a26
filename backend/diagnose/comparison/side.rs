//! The plain figures of one side of a comparison, taken from the same columns as the charts.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use serde::Serialize;

use crate::diagnose::minute::{Latency, Minute};
use crate::diagnose::rolling::ratio;
use crate::diagnose::rules::errors::Outcomes;
use crate::query::{Column, Group, format_time, signals_of};
use crate::signal::{Signal, TimeRange};

/// The columns that a side gives under their own names.
const COLUMNS: [&str; 25] = [
    "completed_per_s",
    "output_tokens_per_s",
    "running",
    "running_max",
    "queued",
    "queued_max",
    "kv_cache_usage_max",
    "ttft_count",
    "ttft_mean_s",
    "ttft_p50_s",
    "ttft_p95_s",
    "queue_time_mean_s",
    "queue_time_p95_s",
    "tpot_count",
    "tpot_mean_s",
    "tpot_p95_s",
    "itl_count",
    "itl_mean_s",
    "itl_p95_s",
    "e2e_count",
    "e2e_mean_s",
    "e2e_p50_s",
    "e2e_p95_s",
    "requests_4xx",
    "up",
];

static SIGNALS: LazyLock<Vec<Signal>> = LazyLock::new(|| {
    let others = ["cache_hit_ratio", "prompt_length_mean_tokens", "output_length_mean_tokens"];
    let columns: Vec<Column> = COLUMNS.into_iter().chain(others).filter_map(Column::find).collect();
    let mut signals = [&signals_of(&columns), Minute::SIGNALS].concat();
    signals.sort_unstable();
    signals.dedup();
    signals
});

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Side {
    /// The range that the figures cover, in RFC 3339. `summary` gives the same figures for it.
    pub from: String,
    pub to: String,
    #[serde(skip)]
    pub range: TimeRange,
    /// Completed requests.
    pub requests: Option<f64>,
    pub arrived_per_s: Option<f64>,
    /// The arrival rate of the busiest minute.
    pub peak_arrived_per_s: Option<f64>,
    pub replicas: Option<f64>,
    pub mean_prompt_tokens: Option<f64>,
    pub mean_output_tokens: Option<f64>,
    pub cache_hit_ratio: Option<f64>,
    /// Requests that failed with a server error, and their share of all that succeeded or failed.
    pub errors: Option<f64>,
    pub error_ratio: Option<f64>,
    /// The number of requests that `error_ratio` is a share of.
    #[serde(skip)]
    pub(super) outcomes: f64,
    /// Latency, load and throughput, under the names of their columns.
    #[serde(flatten)]
    columns: BTreeMap<String, Option<f64>>,
}

/// A mean latency, and the number of observations that it rests on.
#[derive(Clone, Copy)]
pub(super) struct MeanLatency {
    pub seconds: f64,
    pub count: f64,
}

impl Side {
    pub fn signals() -> &'static [Signal] {
        &SIGNALS
    }

    /// `whole` covers exactly `range`, in steps of any width. `minutes` covers it in minutes.
    pub fn of(range: TimeRange, zone: &TimeZone, whole: &Group, minutes: &Group) -> Self {
        let figure = |name: &str| whole.overall(&Column::find(name)?);
        let requests = figure("requests_completed");
        let length = |mean, total| figure(mean).or_else(|| ratio(figure(total)?, requests?));
        let steps = 0..whole.raw(Signal::RequestsCompleted).len();
        let outcomes = steps.filter_map(|step| Outcomes::of(whole, step)).reduce(|mut all, more| {
            all += more;
            all
        });
        Self {
            from: format_time(range.from, zone),
            to: format_time(range.to, zone),
            range,
            requests,
            arrived_per_s: figure("qps").or_else(|| figure("completed_per_s")),
            peak_arrived_per_s: peak_arrival_rate(minutes),
            replicas: figure("replicas"),
            mean_prompt_tokens: length("prompt_length_mean_tokens", "prompt_tokens"),
            mean_output_tokens: length("output_length_mean_tokens", "output_tokens"),
            cache_hit_ratio: figure("cache_hit_ratio"),
            errors: outcomes.map(|all| all.failed()),
            error_ratio: outcomes.and_then(|all| ratio(all.failed(), all.requests())),
            outcomes: outcomes.map_or(0.0, |all| all.requests()),
            columns: COLUMNS.into_iter().map(|name| (name.to_owned(), figure(name))).collect(),
        }
    }

    /// The value of one of the columns that a side gives.
    pub fn column(&self, name: &str) -> Option<f64> {
        *self.columns.get(name)?
    }

    pub(super) fn mean_latency(&self, latency: Latency) -> Option<MeanLatency> {
        let of = |name: &str| {
            let seconds = self.column(&format!("{name}_mean_s"))?;
            Some(MeanLatency { seconds, count: self.column(&format!("{name}_count"))? })
        };
        match latency {
            Latency::Ttft => of("ttft"),
            Latency::PerToken => of("tpot").or_else(|| of("itl")),
            Latency::E2e => of("e2e"),
        }
    }
}

/// A minute that the range cuts short is left out, since a few seconds can hold any rate.
fn peak_arrival_rate(minutes: &Group) -> Option<f64> {
    const MIN_COVERED_S: f64 = 45.0;
    let signal = [Signal::RequestsArrived, Signal::RequestsCompleted]
        .into_iter()
        .find(|signal| minutes.has(*signal))?;
    let counts = minutes.raw(signal).iter().filter_map(|minute| minute.as_ref()?.as_counter());
    counts
        .filter(|count| count.covered.as_seconds() >= MIN_COVERED_S)
        .filter_map(|count| count.per_second())
        .reduce(f64::max)
}

//! A whole endpoint's traffic and latency in one minute. Regressions, comparisons and headroom are all
//! judged on such minutes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Thresholds;
use super::rolling::{Fraction, LastRead, ratio, sums};
use super::rules::errors::Outcomes;
use super::series::Series;
use crate::query::{Group, Table};
use crate::signal::{Bucket, Histogram, Millis, Signal, TimeRange, UnixMs};

/// Minutes are alike within these factors of load and of prompt length.
const LOAD_FACTOR: f64 = 1.25;
const PROMPT_FACTOR: f64 = 1.4;
/// In a large fleet some replica is always cold. A minute counts as cold only if this share of them restarted.
const COLD_SHARE: f64 = 0.2;
/// Requests that an outage or a load test held up keep finishing for this long after it.
const AFTERMATH: Millis = Millis::minutes(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Latency {
    Ttft,
    PerToken,
    E2e,
}

impl Latency {
    pub const ALL: [Self; 3] = [Self::Ttft, Self::PerToken, Self::E2e];

    pub const fn title(self) -> &'static str {
        match self {
            Self::Ttft => "time to first token",
            Self::PerToken => "time per output token",
            Self::E2e => "end-to-end latency",
        }
    }
}

sums! {
    pub struct Traffic {
        windows,
        seconds,
        arrived,
        /// The seconds multiplied by the number of replicas that were up.
        replica_seconds,
        requests,
        failed,
        /// Requests that succeeded or failed, where the source counts failures.
        outcomes,
        prompt_tokens,
        cached_tokens,
        /// Prompt tokens, where the source counts cached ones.
        cacheable_tokens,
        output_tokens,
    }
}

impl Traffic {
    pub fn load(&self) -> Option<f64> {
        ratio(self.arrived, self.seconds)
    }

    pub fn load_per_replica(&self) -> Option<f64> {
        ratio(self.arrived, self.replica_seconds)
    }

    pub fn replicas(&self) -> Option<f64> {
        ratio(self.replica_seconds, self.seconds)
    }

    pub fn prompt_length(&self) -> Option<f64> {
        ratio(self.prompt_tokens, self.requests).filter(|length| *length > 0.0)
    }

    pub fn output_length(&self) -> Option<f64> {
        ratio(self.output_tokens, self.requests).filter(|length| *length > 0.0)
    }

    pub fn cache_hit_ratio(&self) -> Option<f64> {
        ratio(self.cached_tokens, self.cacheable_tokens)
    }

    pub fn error_ratio(&self) -> Option<f64> {
        ratio(self.failed, self.outcomes)
    }

    /// Minutes with the same result had a similar load per replica and a similar prompt length.
    pub fn likeness(&self) -> Likeness {
        let bin =
            |value: Option<f64>, factor: f64| value.map(|value| value.max(1e-6).log(factor).floor() as i16);
        (bin(self.load_per_replica(), LOAD_FACTOR), bin(self.prompt_length(), PROMPT_FACTOR))
    }
}

pub type Likeness = (Option<i16>, Option<i16>);

#[derive(Clone, Debug)]
pub struct Minute<'a> {
    pub step: TimeRange,
    /// The scrape period.
    pub period: Millis,
    pub traffic: Traffic,
    pub restarts: f64,
    pub queued: f64,
    /// The mean queue of the minute before, and the shortest queue of this one.
    queued_before: f64,
    min_queued: f64,
    pub running: Option<f64>,
    /// The histograms are in the order of `Latency::ALL`.
    latencies: [Option<&'a Histogram>; 3],
}

impl<'a> Minute<'a> {
    pub const SIGNALS: &'static [Signal] = &[
        Signal::Up,
        Signal::Replicas,
        Signal::Restarts,
        Signal::RequestsArrived,
        Signal::RequestsCompleted,
        Signal::Requests5xx,
        Signal::ErrorsAmongCompleted,
        Signal::FinishReasons,
        Signal::PromptTokens,
        Signal::CachedTokens,
        Signal::OutputTokens,
        Signal::Running,
        Signal::Queued,
        Signal::Ttft,
        Signal::Tpot,
        Signal::ItlPerToken,
        Signal::Itl,
        Signal::E2e,
    ];

    /// Returns how many scrapes the minute holds, or `None` if it has none.
    pub fn scrapes(whole: &Group, index: usize) -> Option<u64> {
        Some(Series::of(whole, Signal::Up).level(index)?.readings)
    }

    /// Whether the minute's counts cover a minute, give or take a scrape. It is `None` without counts.
    pub fn is_whole(whole: &Group, index: usize, scrape_interval: Millis) -> Option<bool> {
        // Every good scrape counts restarts, whatever the engine.
        let covered = Series::of(whole, Signal::Restarts).count(index)?.covered;
        Some((covered - Millis::MINUTE).as_seconds().abs() <= scrape_interval.as_seconds() * 1.2 + 1.0)
    }

    /// Returns `None` if requests were not counted in that step.
    pub fn read(whole: &'a Group, index: usize, step: TimeRange) -> Option<Self> {
        let series = |signal| Series::of(whole, signal);
        let total = |signal| series(signal).increase(index).unwrap_or(0.0);
        let latency = |signal| series(signal).distribution(index);
        let completed = series(Signal::RequestsCompleted).count(index)?;
        let arrived = series(Signal::RequestsArrived).count(index).unwrap_or(completed);
        let seconds = arrived.covered.as_seconds();
        let requests = (completed.increase - total(Signal::ErrorsAmongCompleted)).max(0.0);
        let outcomes = Outcomes::of(whole, index).unwrap_or_default();
        let cached = series(Signal::CachedTokens).increase(index);
        let traffic = Traffic {
            windows: 1.0,
            seconds,
            arrived: arrived.increase,
            replica_seconds: seconds * series(Signal::Replicas).mean(index).unwrap_or(1.0),
            requests,
            failed: outcomes.failed(),
            outcomes: outcomes.requests(),
            prompt_tokens: total(Signal::PromptTokens),
            cached_tokens: cached.unwrap_or(0.0),
            cacheable_tokens: cached.map_or(0.0, |_| total(Signal::PromptTokens)),
            output_tokens: total(Signal::OutputTokens),
        };
        let per_token = [Signal::Tpot, Signal::ItlPerToken, Signal::Itl].into_iter().find_map(latency);
        let queue = series(Signal::Queued);
        let queued = queue.mean(index).unwrap_or(0.0);
        (seconds > 0.0).then(|| Self {
            step,
            period: whole.period(Signal::Up).unwrap_or_default(),
            traffic,
            restarts: total(Signal::Restarts),
            queued,
            queued_before: index.checked_sub(1).and_then(|before| queue.mean(before)).unwrap_or(queued),
            min_queued: queue.level(index).map_or(0.0, |queue| queue.lowest),
            running: series(Signal::Running).mean(index),
            latencies: [latency(Signal::Ttft), per_token, latency(Signal::E2e)],
        })
    }

    /// Whether a backlog stood throughout the minute, so that the endpoint completed all that it could.
    pub fn is_saturated(&self) -> bool {
        self.min_queued >= self.backlog_size()
    }

    pub fn follows_backlog(&self) -> bool {
        self.queued_before >= self.backlog_size()
    }

    pub fn queue_growth(&self) -> f64 {
        self.queued - self.queued_before
    }

    /// A queue is a backlog if it holds a second's work, and at least one request.
    fn backlog_size(&self) -> f64 {
        (self.traffic.requests / self.traffic.seconds).max(1.0)
    }

    pub fn latency(&self, which: Latency) -> Option<&'a Histogram> {
        self.latencies[which as usize]
    }

    /// Returns the sum and the count of each latency.
    pub fn means(&self) -> [Fraction; 3] {
        self.latencies.map(|latency| latency.map_or_else(Fraction::default, mean_of))
    }
}

pub fn mean_of(distribution: &Histogram) -> Fraction {
    Fraction::weighted(distribution.mean(), distribution.count() as f64)
}

/// Decides which minutes show the server as it normally is, which excludes cold starts and the minute after a gap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settling {
    last_read: LastRead,
    restarted: Option<UnixMs>,
    completed_since: f64,
}

impl Settling {
    pub fn admits(&mut self, minute: &Minute<'_>, thresholds: &Thresholds) -> bool {
        let after_gap = self.last_read.tick(minute.step, 1, minute.period).after_gap;
        if minute.restarts > 0.0 && minute.restarts >= COLD_SHARE * minute.traffic.replicas().unwrap_or(1.0) {
            (self.restarted, self.completed_since) = (Some(minute.step.to), 0.0);
        }
        let is_cold = self.restarted.is_some_and(|restarted| {
            thresholds.restart.is_cold(minute.step.from - restarted, self.completed_since)
        });
        self.completed_since += minute.traffic.requests;
        !after_gap && !is_cold && minute.traffic.requests > 0.0
    }
}

/// The times in which an endpoint did not behave as it normally does.
pub struct Exclusions {
    pub incidents: Vec<TimeRange>,
    pub load_tests: Vec<TimeRange>,
    /// These say how long a replica is cold after a restart.
    pub thresholds: Arc<Thresholds>,
}

impl Exclusions {
    /// Returns the minutes of a table that had requests, without cold starts, load tests and incidents.
    pub fn settled_minutes<'a>(&self, table: &'a Table) -> Vec<Minute<'a>> {
        let is_excluded = |step: TimeRange| {
            let mut spans = self.incidents.iter().chain(&self.load_tests);
            spans.any(|span| TimeRange::new(span.from, span.to + AFTERMATH).overlaps(step))
        };
        let mut settling = Settling::default();
        let steps = table.steps().enumerate();
        let minutes = steps.filter_map(|(index, step)| Minute::read(table.groups.first()?, index, step));
        minutes
            .filter(|minute| settling.admits(minute, &self.thresholds) && !is_excluded(minute.step))
            .collect()
    }
}

/// Merges distributions as if each had the given number of observations.
pub fn reweighted<'a>(parts: impl IntoIterator<Item = (&'a Histogram, f64)>) -> Histogram {
    /// Counts are whole numbers, so all are scaled up to keep their fractions.
    const SCALE: f64 = 1000.0;
    let mut merged = Histogram::default();
    for (part, observations) in parts.into_iter().filter(|(part, _)| part.count() > 0) {
        let weight = SCALE * observations / part.count() as f64;
        let scaled =
            |bucket: &Bucket| Bucket { count: (bucket.count as f64 * weight).round() as u64, ..*bucket };
        let buckets = part.buckets.iter().map(scaled).collect();
        merged.merge(&Histogram { buckets, sum: part.sum.map(|sum| sum * weight) });
    }
    merged
}

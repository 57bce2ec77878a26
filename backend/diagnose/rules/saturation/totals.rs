//! A replica's figures while its queue stands. They are summed as the API sums them, so that an
//! incident's numbers equal those that the API gives for the same span.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::diagnose::limit::SpanFigures;
use crate::diagnose::minute::mean_of;
use crate::diagnose::rolling::{Fraction, ratio};
use crate::diagnose::rules::RuleInput;
use crate::signal::{GaugeStats, Histogram};

/// A request's service time is counted when it ends, which can be long after it was spent. That error is
/// small only if each slot has served this many requests.
const MIN_REQUESTS_PER_SLOT: f64 = 10.0;

/// A counter's `Fraction` is its increase over the seconds covered. A gauge's is its sum over its readings.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub queued: Fraction,
    pub queue_time: Fraction,
    pub arrived: Fraction,
    pub completed: Fraction,
    running: Fraction,
    running_max: f64,
    readings_at_max: f64,
    kv_usage: Fraction,
    preemptions: Fraction,
    /// Computed prompt tokens and output tokens, on each data-parallel rank.
    tokens: Fraction,
    /// Seconds of prefill and decode.
    service_time: Fraction,
    time_per_token: Fraction,
    prefill_time: Fraction,
}

impl Totals {
    pub fn of(input: &RuleInput<'_>) -> Self {
        let reading = input.reading;
        let seconds = reading.covered.unwrap_or(input.tick.elapsed).as_seconds();
        let counter = |increase: Option<f64>| {
            increase.map_or_else(Fraction::default, |part| Fraction { part, whole: seconds })
        };
        let gauge = |stats: Option<GaugeStats>| {
            stats.map_or_else(Fraction::default, |stats| Fraction {
                part: stats.sum,
                whole: stats.readings as f64,
            })
        };
        let mean = |histogram: Option<&Histogram>| histogram.map_or_else(Fraction::default, mean_of);
        let sum = |histogram: Option<&Histogram>| histogram?.sum;
        let readings_at_max =
            |running: GaugeStats| if running.lowest == running.highest { running.readings } else { 1 };
        let ranks = reading.ranks.len().max(1) as f64;
        Self {
            queued: gauge(reading.queued),
            queue_time: mean(reading.queue_times),
            arrived: counter(reading.arrived),
            completed: counter(reading.completed),
            running: gauge(reading.running),
            running_max: reading.running.map_or(0.0, |running| running.highest),
            readings_at_max: reading.running.map_or(0, readings_at_max) as f64,
            kv_usage: gauge(reading.kv_usage),
            preemptions: counter(reading.preemptions),
            tokens: counter(
                reading.output_tokens.map(|output| (output + reading.prefill_tokens.unwrap_or(0.0)) / ranks),
            ),
            service_time: counter(
                sum(reading.prefill_times).zip(sum(reading.decode_times)).map(|(a, b)| a + b),
            ),
            time_per_token: mean(reading.token_times),
            prefill_time: mean(reading.prefill_times),
        }
    }

    /// Leaves out the time per token under light load, which is not a figure of this span.
    pub fn figures(&self) -> SpanFigures {
        let in_service =
            self.service_time.value().filter(|busy| self.completed.part >= MIN_REQUESTS_PER_SLOT * busy);
        SpanFigures {
            running_mean: self.running.value(),
            running_max: self.running.value().map(|_| self.running_max),
            // The highest of a few readings is reached once whatever the limit is, so only returns count.
            share_at_max: ratio(self.readings_at_max - 1.0, self.running.whole - 1.0),
            in_service,
            kv_cache_usage: self.kv_usage.value(),
            preemptions: self.preemptions.value().map(|_| self.preemptions.part),
            tokens_per_s: self.tokens.value(),
            // An answer of one token has no gap between tokens, and its only step is its prefill.
            time_per_token_s: self
                .time_per_token
                .value()
                .filter(|time| *time > 0.0)
                .or(self.prefill_time.value()),
            light_load_time_per_token_s: None,
        }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        if other.running_max > self.running_max {
            (self.running_max, self.readings_at_max) = (other.running_max, other.readings_at_max);
        } else if other.running_max == self.running_max {
            self.readings_at_max += other.readings_at_max;
        }
        self.queued += other.queued;
        self.queue_time += other.queue_time;
        self.arrived += other.arrived;
        self.completed += other.completed;
        self.running += other.running;
        self.kv_usage += other.kv_usage;
        self.preemptions += other.preemptions;
        self.tokens += other.tokens;
        self.service_time += other.service_time;
        self.time_per_token += other.time_per_token;
        self.prefill_time += other.prefill_time;
    }
}

//! How long an engine step takes at each size of batch. If a full batch is much slower than a small one,
//! the hardware is the limit.

use serde::{Deserialize, Serialize};

use crate::diagnose::limit::{COMPUTE_BOUND_SLOWDOWN, MIN_LARGE_BATCH};
use crate::diagnose::minute::mean_of;
use crate::diagnose::rolling::{Fraction, fading};
use crate::diagnose::rules::RuleInput;
use crate::signal::{Millis, UnixMs};

/// A batch size has a known speed once this many tokens were timed at it.
const MIN_TOKENS: f64 = 10.0;
/// A histogram's bucket shows how fast the engine can be if one scrape puts this many tokens into it.
const MIN_TOKENS_IN_BUCKET: u64 = 5;
/// A batch is light compared with one that is this many times as large.
const LIGHT_BATCH_TIMES: f64 = 4.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepTimes {
    /// Entry `n` is the mean time per token in batches of up to `2 << n` requests, over about a day.
    by_batch: [Fraction; 8],
    previous_in_flight: f64,
    /// The upper edge of the fastest bucket of the last day, and when it was seen. Only a scrape that began
    /// or ended under light load counts, since one odd step of a large batch can fill any bucket.
    fastest_s: Option<f64>,
    fastest_seen: UnixMs,
}

impl StepTimes {
    pub fn observe(&mut self, input: &RuleInput<'_>) {
        let (reading, tick) = (input.reading, &input.tick);
        let in_flight = reading.in_flight(|gauge| gauge.highest).unwrap_or(f64::INFINITY);
        let previous = std::mem::replace(&mut self.previous_in_flight, in_flight);
        let Some(times) = reading.token_times.map(mean_of).filter(|_| !tick.after_gap) else { return };
        self.fastest_s.take_if(|_| tick.at - self.fastest_seen > Millis::DAY);
        let mut buckets = reading.token_times.iter().flat_map(|times| &times.buckets);
        if let Some(bucket) = buckets.find(|bucket| bucket.count >= MIN_TOKENS_IN_BUCKET)
            && in_flight.min(previous) < MIN_LARGE_BATCH
            && self.fastest_s.is_none_or(|fastest| bucket.high <= fastest)
        {
            (self.fastest_s, self.fastest_seen) = (Some(bucket.high), tick.at);
        }
        // The gauges miss a burst between two scrapes, but the tokens' total time shows it.
        let batch = in_flight.max(previous).max(times.part / tick.elapsed.as_seconds());
        let weight = fading(tick.elapsed);
        self.by_batch.iter_mut().for_each(|known| *known = *known * weight);
        if let Some(known) = self.by_batch.get_mut((batch.max(2.0).log2().ceil() - 1.0) as usize) {
            *known += times;
        }
    }

    /// Returns the time per token under a load much lighter than this batch, which takes `now_s` a token.
    ///
    /// With sparse scrapes, no scrape may have held only small batches. The fastest bucket then gives an
    /// upper bound. That can prove that the batch is much slower, but not that it is about as fast.
    pub fn at_light_load(&self, batch: f64, now_s: f64) -> Option<f64> {
        let smallest = self.by_batch.iter().enumerate().find(|(_, times)| times.whole >= MIN_TOKENS);
        let light = smallest.filter(|(index, _)| f64::from(2_u32 << index) * LIGHT_BATCH_TIMES <= batch);
        let bound = self.fastest_s.filter(|fastest| fastest * COMPUTE_BOUND_SLOWDOWN <= now_s);
        light.and_then(|(_, times)| times.value()).or(bound)
    }
}

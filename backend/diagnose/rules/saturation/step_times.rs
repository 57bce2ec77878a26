//! How long an engine step takes at each size of batch. If a full batch is much slower than a small one,
//! the hardware is the limit.

use serde::{Deserialize, Serialize};

use crate::diagnose::minute::mean_of;
use crate::diagnose::rolling::{Fraction, fading};
use crate::diagnose::rules::RuleInput;

/// A batch size has a known speed once this many tokens were timed at it.
const MIN_TOKENS: f64 = 10.0;
/// A batch is light compared with one that is this many times as large.
const LIGHT_BATCH_TIMES: f64 = 4.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepTimes {
    /// Entry `n` is the mean time per token in batches of up to `2 << n` requests, over about a day.
    by_batch: [Fraction; 8],
    previous_in_flight: f64,
}

impl StepTimes {
    pub fn observe(&mut self, input: &RuleInput<'_>) {
        let (reading, tick) = (input.reading, &input.tick);
        let in_flight = reading.in_flight(|gauge| gauge.highest).unwrap_or(f64::INFINITY);
        let previous = std::mem::replace(&mut self.previous_in_flight, in_flight);
        let Some(times) = reading.token_times.map(mean_of).filter(|_| !tick.after_gap) else { return };
        // The gauges miss a burst between two scrapes, but the tokens' total time shows it.
        let batch = in_flight.max(previous).max(times.part / tick.elapsed.as_seconds());
        let weight = fading(tick.elapsed);
        self.by_batch.iter_mut().for_each(|known| *known = *known * weight);
        if let Some(known) = self.by_batch.get_mut((batch.max(2.0).log2().ceil() - 1.0) as usize) {
            *known += times;
        }
    }

    /// Returns the time per token in the smallest batch seen, if that was much smaller than `batch`.
    pub fn at_light_load(&self, batch: f64) -> Option<f64> {
        let (index, times) = self.by_batch.iter().enumerate().find(|(_, times)| times.whole >= MIN_TOKENS)?;
        times.value().filter(|_| f64::from(2_u32 << index) * LIGHT_BATCH_TIMES <= batch)
    }
}

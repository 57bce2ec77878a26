//! The warm-up after a restart. The rules, the charts, the status and comparisons all use this definition.

use super::series::Series;
use super::thresholds::Restart;
use crate::query::Table;
use crate::signal::{Millis, Signal, TimeRange};

/// A replica with little traffic may take hours to complete enough requests, and counts as warm after this.
const MAX_WAIT_FOR_REQUESTS: Millis = Millis::minutes(15);

/// The warm-up that follows the restarts of one step.
pub struct WarmUp {
    /// It starts with that step, and ends with the step in which the replicas became warm.
    pub during: TimeRange,
    pub restarts: f64,
    /// The replicas are still cold at the end of the table.
    pub is_ongoing: bool,
}

impl Restart {
    /// Says whether a replica is still warming up, so long after its restart and with so many requests
    /// completed since.
    pub fn is_cold(&self, elapsed: Millis, completed: f64) -> bool {
        elapsed < self.cold_for || (completed < self.cold_requests && elapsed < MAX_WAIT_FOR_REQUESTS)
    }

    /// Returns the longest that a warm-up can last.
    pub fn longest_warm_up(&self) -> Millis {
        self.cold_for.max(MAX_WAIT_FOR_REQUESTS)
    }

    /// Finds the warm-ups in a table of the whole endpoint that holds restarts and completed requests.
    /// An engine that counts no requests is warm after `cold_for`.
    pub fn warm_ups(&self, table: &Table) -> Vec<WarmUp> {
        let Some(whole) = table.groups.first() else { return Vec::new() };
        let (restarts, completed) =
            (Series::of(whole, Signal::Restarts), Series::of(whole, Signal::RequestsCompleted));
        let warm_up = |(first, start): (usize, TimeRange)| {
            let restarts = restarts.increase(first).filter(|count| *count > 0.0)?;
            let mut served = if whole.has(Signal::RequestsCompleted) { 0.0 } else { f64::INFINITY };
            let warm = table.steps().enumerate().skip(first).find(|(index, step)| {
                served += completed.increase(*index).unwrap_or(0.0);
                !self.is_cold(step.to - start.from, served)
            });
            let end = warm.map_or(table.range().to, |(_, step)| step.to);
            Some(WarmUp { during: TimeRange::new(start.from, end), restarts, is_ongoing: warm.is_none() })
        };
        table.steps().enumerate().filter_map(warm_up).collect()
    }
}

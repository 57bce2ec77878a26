//! The warm-up after a restart. The rules, the charts, the status and comparisons all use this definition.

use super::thresholds::Restart;
use crate::signal::Millis;

/// A replica with little traffic may take hours to complete enough requests, and counts as warm after this.
const MAX_WAIT_FOR_REQUESTS: Millis = Millis::minutes(15);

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
}

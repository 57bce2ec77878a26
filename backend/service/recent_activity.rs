//! An endpoint's last few minutes, whatever range is in view.

use super::{EndpointReader, ServiceResult};
use crate::chart::column;
use crate::query::{Group, Query};
use crate::signal::{Millis, Signal, TimeRange, UnixMs};

pub const STEP: Millis = Millis::seconds(30);

/// A restart or an idle spell counts as recent for two minutes, which is the shortest warm-up.
const RECENT_STEPS: usize = 4;
/// The status looks back five minutes, because a platform may report each minute a few minutes late.
pub const STATUS_STEPS: usize = 10;

/// Any of these above zero means that there is work.
const WORK: [&str; 5] = ["qps", "completed_per_s", "output_tokens_per_s", "running_max", "queued_max"];

pub const STATUS_SIGNALS: [Signal; 9] = {
    use Signal::*;
    [Up, Restarts, MixedReplicas, Asleep, RequestsArrived, RequestsCompleted, OutputTokens, Running, Queued]
};

pub struct RecentActivity {
    steps: usize,
    pub group: Group,
}

impl EndpointReader {
    /// Reads the last `steps` steps of `STEP`. `signals` must include `STATUS_SIGNALS`.
    pub async fn recent_activity(
        &self,
        now: UnixMs,
        steps: usize,
        signals: &[Signal],
    ) -> ServiceResult<RecentActivity> {
        let to = now.floor(STEP) + STEP;
        let query = Query::new(TimeRange::new(to - STEP * steps as i64, to), STEP);
        Ok(RecentActivity { steps, group: self.table(&query, signals).await?.groups.swap_remove(0) })
    }
}

impl RecentActivity {
    pub fn last_five_minutes(&self) -> Group {
        self.group.slice(self.steps.saturating_sub(STATUS_STEPS)..self.steps)
    }

    pub fn restarts(&self) -> f64 {
        self.recent("restarts").sum()
    }

    pub fn has_mixed_replicas(&self) -> bool {
        self.recent("mixed_replicas").next().is_some_and(|share| share > 0.0)
    }

    pub fn is_asleep(&self) -> bool {
        self.recent("asleep").next() == Some(1.0)
    }

    /// An endpoint is idle only if its load was measured and was zero.
    pub fn is_idle(&self) -> bool {
        let measured = WORK.iter().flat_map(|name| self.latest(name, STATUS_STEPS).take(RECENT_STEPS));
        measured.reduce(f64::max) == Some(0.0)
    }

    fn recent(&self, name: &str) -> impl Iterator<Item = f64> {
        self.latest(name, RECENT_STEPS)
    }

    /// Returns a column's measured values in the last `steps` steps, newest first.
    fn latest(&self, name: &str, steps: usize) -> impl Iterator<Item = f64> + use<> {
        self.group.values(&column(name)).into_iter().rev().take(steps).flatten()
    }
}

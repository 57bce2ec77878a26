//! An endpoint's last few minutes, whatever range is in view.

use super::{EndpointReader, ServiceResult};
use crate::chart::column;
use crate::query::{Group, Query};
use crate::signal::{Millis, Signal, TimeRange, UnixMs};

pub const STEP: Millis = Millis::seconds(30);

/// An endpoint is idle when it has had no work for two minutes.
const RECENT_STEPS: usize = 4;
/// The status looks back five minutes, because a platform may report each minute a few minutes late.
pub const STATUS_STEPS: usize = 10;

/// However long a warm-up is configured to be, the status looks no further back for its restart.
const MAX_WARM_UP: Millis = Millis::hours(2);

/// Any of these above zero means that there is work.
const WORK: [&str; 5] = ["qps", "completed_per_s", "output_tokens_per_s", "running_max", "queued_max"];

pub const STATUS_SIGNALS: [Signal; 9] = {
    use Signal::*;
    [Up, Restarts, MixedReplicas, Asleep, RequestsArrived, RequestsCompleted, OutputTokens, Running, Queued]
};

pub struct RecentActivity {
    steps: usize,
    pub group: Group,
    /// The number of restarts whose warm-up is not over.
    pub cold_restarts: f64,
}

impl EndpointReader {
    /// Reads the last `steps` steps of `STEP`. `signals` must include `STATUS_SIGNALS`.
    pub async fn recent_activity(
        &self,
        now: UnixMs,
        steps: usize,
        signals: &[Signal],
    ) -> ServiceResult<RecentActivity> {
        let (to, thresholds) = (now.floor(STEP) + STEP, self.thresholds());
        let length = thresholds.restart.longest_warm_up().min(MAX_WARM_UP).max(STEP * steps as i64);
        let table =
            self.table(&Query::new(TimeRange::new((to - length).floor(STEP), to), STEP), signals).await?;
        let ongoing = thresholds.restart.warm_ups(&table).into_iter().filter(|warm_up| warm_up.is_ongoing);
        let all = table.steps().len();
        let group = table.groups[0].slice(all.saturating_sub(steps)..all);
        Ok(RecentActivity { steps, group, cold_restarts: ongoing.map(|warm_up| warm_up.restarts).sum() })
    }
}

impl RecentActivity {
    pub fn last_five_minutes(&self) -> Group {
        self.group.slice(self.steps.saturating_sub(STATUS_STEPS)..self.steps)
    }

    pub fn has_mixed_replicas(&self) -> bool {
        self.recent("mixed_replicas").next().is_some_and(|share| share > 0.0)
    }

    pub fn is_asleep(&self) -> bool {
        self.recent("asleep").next() == Some(1.0)
    }

    /// Returns `None` if the load was not measured, as at a gateway, which reports only its clients' totals.
    pub fn has_work(&self) -> Option<bool> {
        let measured = WORK.iter().flat_map(|name| self.latest(name, STATUS_STEPS).take(RECENT_STEPS));
        measured.reduce(f64::max).map(|highest| highest > 0.0)
    }

    fn recent(&self, name: &str) -> impl Iterator<Item = f64> {
        self.latest(name, RECENT_STEPS)
    }

    /// Returns a column's measured values in the last `steps` steps, newest first.
    fn latest(&self, name: &str, steps: usize) -> impl Iterator<Item = f64> + use<> {
        self.group.values(&column(name)).into_iter().rev().take(steps).flatten()
    }
}

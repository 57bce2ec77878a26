//! An endpoint's last few minutes, whatever range is in view.

use anyhow::Result;

use crate::chart::column;
use crate::query::{Group, Query, Table};
use crate::signal::{EndpointId, History, Millis, Signal, TimeRange, UnixMs};

pub const STEP: Millis = Millis::seconds(30);

/// "Just now" is two minutes, which is also how long an engine stays cold at the least.
const RECENT_STEPS: usize = 4;
/// Five minutes, since a platform may report each minute a few minutes late.
pub const STATUS_STEPS: usize = 10;

/// Any of these above zero means that there is work.
const WORK: [&str; 5] = ["qps", "completed_per_s", "output_tokens_per_s", "running_max", "queued_max"];

pub const STATUS_SIGNALS: [Signal; 9] = {
    use Signal::*;
    [Up, Restarts, MixedReplicas, Asleep, RequestsArrived, RequestsCompleted, OutputTokens, Running, Queued]
};

pub struct Pulse {
    steps: usize,
    pub group: Group,
}

impl Pulse {
    /// `signals` must include `STATUS_SIGNALS`.
    pub async fn read(
        history: &dyn History,
        endpoint: EndpointId,
        now: UnixMs,
        steps: usize,
        signals: &[Signal],
    ) -> Result<Self> {
        let to = now.floor(STEP) + STEP;
        let query = Query::new(TimeRange::new(to - STEP * steps as i64, to), STEP);
        let mut table = Table::read(history, endpoint, &query, signals).await?;
        Ok(Self { steps, group: table.groups.swap_remove(0) })
    }

    /// The last five minutes.
    pub fn lately(&self) -> Group {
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

    /// Idle is a measurement too: an endpoint that reports no load at all is not called idle.
    pub fn is_idle(&self) -> bool {
        let measured = WORK.iter().flat_map(|name| self.latest(name, STATUS_STEPS).take(RECENT_STEPS));
        measured.reduce(f64::max) == Some(0.0)
    }

    fn recent(&self, name: &str) -> impl Iterator<Item = f64> {
        self.latest(name, RECENT_STEPS)
    }

    /// What was measured in so many of the last steps, newest first.
    fn latest(&self, name: &str, steps: usize) -> impl Iterator<Item = f64> + use<> {
        self.group.values(&column(name)).into_iter().rev().take(steps).flatten()
    }
}

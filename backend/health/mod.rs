//! The health of inferscope itself: why it is degraded, the supervisor of its tasks, and its metrics.
//!
//! Like the log, these belong to the process, so any module can report to them without being given a
//! handle. A part of the program that can fail owns a [`Check`]. `/healthz`, `/readyz`, the banner,
//! the alert about the service and the heartbeat all read [`reasons`].

mod metrics;
mod supervisor;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

pub use metrics::{METRICS, Metrics};
pub use supervisor::supervise;

/// The reason of every check that is failing, by the check's id.
static FAILING: Mutex<BTreeMap<u64, Reason>> = Mutex::new(BTreeMap::new());

/// One reason why the service is degraded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    /// A fixed name for scripts, such as `disk_full`.
    pub code: &'static str,
    /// One sentence that names no path, address or endpoint, because `/healthz` shows it to anyone.
    pub summary: String,
    /// What happened and what to do about it, for the log, alerts and people who may view the pages.
    pub detail: String,
}

/// Says why the service is degraded, with one reason for each code. It is empty while all is well.
pub fn reasons() -> Vec<Reason> {
    let mut reasons: Vec<Reason> = FAILING.lock().values().cloned().collect();
    reasons.sort_by_key(|reason| reason.code);
    reasons.dedup_by_key(|reason| reason.code);
    reasons
}

/// The state of one thing that can fail. It starts out passing, and stops counting when it is dropped.
#[derive(Debug)]
pub struct Check {
    id: u64,
}

impl Default for Check {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed) }
    }
}

impl Check {
    /// Fails the check, or passes it if `reason` is `None`. Only a change is logged, so it can be
    /// called after every attempt.
    pub fn set(&self, reason: Option<Reason>) {
        let before = match &reason {
            Some(reason) => FAILING.lock().insert(self.id, reason.clone()),
            None => FAILING.lock().remove(&self.id),
        };
        match (before, reason) {
            (before, Some(reason)) if before.as_ref().is_none_or(|before| before.code != reason.code) => {
                tracing::error!("{}", reason.detail);
            }
            (Some(before), None) => tracing::info!("this problem has ended: {}", before.summary),
            _ => {}
        }
    }

    /// Says why the check is failing, if it is.
    pub fn reason(&self) -> Option<Reason> {
        FAILING.lock().get(&self.id).cloned()
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        FAILING.lock().remove(&self.id);
    }
}

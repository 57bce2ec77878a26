//! How the scrapes are going, for the pages and `/metrics`.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::Source;
use crate::dialect::Problem;
use crate::signal::{Millis, PodStatus, Role, Signal, UnixMs};

/// How a live target's latest scrape went.
#[derive(Clone, Debug, Default)]
pub struct TargetHealth {
    /// The same name as the store's `TargetInfo::name`.
    pub name: String,
    /// It holds no credential, but it is an address, so a share link must not show it.
    /// It is empty for a pod that has no address.
    pub url: String,
    pub dialect: Option<String>,
    /// It is `None` before the first scrape, while the target is paused, and while it is `not_serving`.
    pub up: Option<bool>,
    /// Why it is down or, if it is up, what its user should know. The message holds no address.
    pub problem: Option<Problem>,
    pub last_scrape: Option<UnixMs>,
    pub duration: Millis,
    pub interval: Millis,
    pub paused: bool,
    pub discovered: bool,
    /// What Kubernetes says of it, if it is a pod. A share link must not show this either.
    pub pod: Option<Arc<PodStatus>>,
    /// Why its latest scrape failed without being recorded as a failure. `up` is then `None`.
    pub not_serving: Option<NotServing>,
}

/// Why a pod is not expected to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotServing {
    Starting,
    Terminating,
    /// Its platform runs other things too, and it has never shown an engine's metrics.
    NoEngine,
}

#[derive(Clone, Debug)]
pub struct EndpointHealth {
    pub source: Source,
    pub paused: bool,
    /// Discovery worked and found no replica.
    pub scaled_to_zero: bool,
    pub discovery_error: Option<String>,
    /// The readings of this host are no target, and are not listed here.
    pub targets: Vec<TargetHealth>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ScrapeTotals {
    pub scrapes: u64,
    pub failed: u64,
    /// Scrapes that were skipped because the one before was still running, or we were late.
    pub missed: u64,
    pub targets: u64,
}

/// What a running job tells the rest of the collector about one endpoint's target.
#[derive(Default)]
pub(super) struct TargetState {
    pub health: TargetHealth,
    pub on_loopback: bool,
    /// Its scrapes have shown another process taking over its address.
    pub has_restarted: bool,
    /// It is `None` until the target has answered.
    pub role: Option<Role>,
    pub signals: BTreeSet<Signal>,
}

pub(super) type SharedState = Arc<Mutex<TargetState>>;

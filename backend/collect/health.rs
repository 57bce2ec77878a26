//! How the scrapes are going, for the pages and `/metrics`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::config::Source;
use crate::dialect::Problem;
use crate::signal::{Millis, Role, Signal, UnixMs};

/// How a live target's latest scrape went.
#[derive(Clone, Debug, Default)]
pub struct TargetHealth {
    /// As in the store's `TargetInfo::name`.
    pub name: String,
    /// Free of credentials, but an address all the same.
    pub url: String,
    pub dialect: Option<String>,
    /// `None` before the first scrape, and while paused.
    pub up: Option<bool>,
    /// Why it is down or, if it is up, what its user should know. The message holds no address.
    pub problem: Option<Problem>,
    pub last_scrape: Option<UnixMs>,
    pub duration: Millis,
    pub interval: Millis,
    pub paused: bool,
    pub discovered: bool,
}

#[derive(Clone, Debug)]
pub struct EndpointHealth {
    pub source: Source,
    pub paused: bool,
    /// Discovery worked and found no replica.
    pub scaled_to_zero: bool,
    pub discovery_error: Option<String>,
    /// This host is not among them.
    pub targets: Vec<TargetHealth>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ScrapeTotals {
    pub scrapes: u64,
    pub failed: u64,
    /// Turns that were skipped because the scrape before was still running, or we were late.
    pub missed: u64,
    pub targets: u64,
}

#[derive(Default)]
pub(super) struct Counters {
    pub scrapes: AtomicU64,
    pub failed: AtomicU64,
    pub missed: AtomicU64,
    pub targets: AtomicU64,
}

impl Counters {
    pub fn read(&self) -> ScrapeTotals {
        let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        ScrapeTotals {
            scrapes: read(&self.scrapes),
            failed: read(&self.failed),
            missed: read(&self.missed),
            targets: read(&self.targets),
        }
    }
}

/// What a running job tells the rest of the collector about one endpoint's target.
#[derive(Default)]
pub(super) struct TargetState {
    pub health: TargetHealth,
    pub on_loopback: bool,
    /// Known once the target has answered.
    pub role: Option<Role>,
    pub signals: BTreeSet<Signal>,
}

pub(super) type SharedState = Arc<Mutex<TargetState>>;

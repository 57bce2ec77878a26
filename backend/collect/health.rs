//! How the scrapes are going, for the pages and `/metrics`.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::Source;
use crate::dialect::Problem;
use crate::signal::{Millis, Role, Signal, UnixMs};

/// How a live target's latest scrape went.
#[derive(Clone, Debug, Default)]
pub struct TargetHealth {
    /// The same name as the store's `TargetInfo::name`.
    pub name: String,
    /// It holds no credential, but it is an address, so a share link must not show it.
    pub url: String,
    pub dialect: Option<String>,
    /// It is `None` before the first scrape, and while the target is paused.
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
    /// It is `None` until the target has answered.
    pub role: Option<Role>,
    pub signals: BTreeSet<Signal>,
}

pub(super) type SharedState = Arc<Mutex<TargetState>>;

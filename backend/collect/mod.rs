//! Scheduling and fetching scrapes, and reading this host.

pub mod http;

use std::sync::Arc;

use crate::config::{EndpointSpec, Source, TargetSpec};
use crate::dialect::{Problem, Report};
use crate::signal::{Millis, Sink, UnixMs};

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
    /// Its message holds no address.
    pub problem: Option<Problem>,
    pub last_scrape: Option<UnixMs>,
    pub last_success: Option<UnixMs>,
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

/// Runs the scrapes. Cheap to clone.
#[derive(Clone)]
pub struct Collector {}

impl Collector {
    pub fn new(_sink: Arc<dyn Sink>, _interval: Option<Millis>) -> Self {
        Self {}
    }

    /// Scrapes only the targets, discovered ones included, for whose endpoint name and
    /// `TargetSpec::key` this is true.
    pub fn only(self, _is_ours: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Self {
        self
    }

    /// Makes these the endpoints of that source. Unchanged targets keep running; when this returns,
    /// removed ones have stopped and new endpoints exist in the sink.
    pub async fn apply(&self, _source: Source, _endpoints: Vec<EndpointSpec>) -> anyhow::Result<()> {
        Ok(())
    }

    /// `None` for an endpoint that only has history.
    pub fn health(&self, _endpoint: &str) -> Option<EndpointHealth> {
        None
    }

    pub fn totals(&self) -> ScrapeTotals {
        ScrapeTotals::default()
    }

    pub async fn stop(&self) {}
}

/// Scrapes once and says what was found, as `check` does.
pub async fn try_target(_target: &TargetSpec, _source: Source) -> Result<Report, Problem> {
    todo!()
}

//! Scheduling and fetching scrapes, and reading this host.

pub mod clock;
mod fetch;
mod fleet;
mod health;
mod host;
mod http;
mod job;
mod lookup;
mod oauth;
mod plan;
mod problem;
pub mod recording;
pub mod replay;
mod scraper;
mod stream;

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::fleet::SCRAPE_TICK;
use self::fleet::{Filter, Fleet, Roster};
use self::health::Counters;
pub use self::health::{EndpointHealth, ScrapeTotals, TargetHealth};
pub use self::http::refuse_link_local;
pub use self::scraper::{DEFAULT_INTERVAL, Scraper};
use crate::config::{EndpointSpec, Source, TargetSpec};
use crate::dialect::{self, Problem, Report, Tracker};
use crate::health::supervise;
use crate::signal::{Facts, Millis, Sink, UnixMs};

type HealthOf = dyn Fn(&str) -> Option<EndpointHealth> + Send + Sync;

/// Runs the scrapes. Cheap to clone.
#[derive(Clone)]
pub struct Collector {
    fleet: Arc<Mutex<Fleet>>,
    is_ours: Arc<RwLock<Filter>>,
    roster: Roster,
    counters: Arc<Counters>,
    elsewhere: Option<Arc<HealthOf>>,
    stopped: CancellationToken,
    background: TaskTracker,
    /// The threads that scrape. Every job is spawned on them, whichever thread asked for it.
    threads: Handle,
}

impl Collector {
    /// `interval` is for targets that have none of their own; without it, each dialect's default holds.
    /// Scrapes run on the runtime that calls this.
    pub fn new(sink: Arc<dyn Sink>, interval: Option<Millis>) -> Self {
        let discovery_changed = Arc::new(Notify::new());
        let fleet = Fleet {
            sink: sink.clone(),
            interval,
            is_ours: Arc::new(RwLock::new(Box::new(|_, _| true))),
            roster: Roster::default(),
            counters: Arc::default(),
            discovery_changed: discovery_changed.clone(),
            wanted: Default::default(),
            running: Default::default(),
        };
        let collector = Self {
            is_ours: fleet.is_ours.clone(),
            roster: fleet.roster.clone(),
            counters: fleet.counters.clone(),
            fleet: Arc::new(Mutex::new(fleet)),
            elsewhere: None,
            stopped: CancellationToken::new(),
            background: TaskTracker::new(),
            threads: Handle::current(),
        };
        let (fleet, roster) = (collector.fleet.clone(), collector.roster.clone());
        collector.spawn(supervise("host sampling", move || {
            host::run(roster.clone(), sink.clone(), interval.unwrap_or(DEFAULT_INTERVAL))
        }));
        collector.spawn(supervise("scrape scheduling", move || {
            let (fleet, discovery_changed) = (fleet.clone(), discovery_changed.clone());
            async move {
                loop {
                    discovery_changed.notified().await;
                    fleet.lock().await.reconcile().await;
                }
            }
        }));
        collector
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.background.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Scrapes only the targets, discovered ones included, for whose endpoint name and
    /// `TargetSpec::key` this is true.
    pub fn only(self, is_ours: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Self {
        *self.is_ours.write() = Box::new(is_ours);
        self
    }

    /// Adds to `health` the targets that other collectors scrape.
    pub fn also(self, elsewhere: impl Fn(&str) -> Option<EndpointHealth> + Send + Sync + 'static) -> Self {
        Self { elsewhere: Some(Arc::new(elsewhere)), ..self }
    }

    /// Makes these the endpoints of that source. Unchanged targets keep running, and removed ones
    /// have stopped when this returns.
    pub async fn apply(&self, source: Source, endpoints: Vec<EndpointSpec>) -> anyhow::Result<()> {
        let fleet = self.fleet.clone();
        // In a task of its own, so that a client that hangs up cannot leave the change half made.
        let change = self.threads.spawn(async move {
            let mut fleet = fleet.lock().await;
            fleet.wanted.insert(source, endpoints);
            fleet.reconcile().await;
        });
        Ok(change.await?)
    }

    /// `None` for an endpoint that only has history.
    pub fn health(&self, endpoint: &str) -> Option<EndpointHealth> {
        let elsewhere = self.elsewhere.as_ref().and_then(|health_of| health_of(endpoint));
        let roster = self.roster.read();
        let Some(live) = roster.get(endpoint) else { return elsewhere };
        let mut targets: Vec<_> = live.targets.iter().map(|(_, state)| state.lock().health.clone()).collect();
        if let Some(mut elsewhere) = elsewhere {
            let ours: HashSet<_> = targets.iter().map(|target| &target.name).collect();
            elsewhere.targets.retain(|target| !ours.contains(&target.name));
            targets.append(&mut elsewhere.targets);
        }
        Some(EndpointHealth { targets, ..live.health.clone() })
    }

    pub fn totals(&self) -> ScrapeTotals {
        self.counters.read()
    }

    /// Nothing is appended after this returns.
    pub async fn stop(&self) {
        let mut fleet = self.fleet.lock().await;
        fleet.wanted.clear();
        fleet.reconcile().await;
        self.stopped.cancel();
        self.background.close();
        self.background.wait().await;
    }
}

/// Scrapes once and says what was found, as `check` does.
pub async fn try_target(target: &TargetSpec, source: Source) -> Result<Report, Problem> {
    let at = UnixMs::now();
    let replies = Scraper::new(target, source).scrape().await?;
    let responses: Vec<_> = replies.iter().map(|reply| reply.response(at)).collect();
    let refusal = responses.last().filter(|response| response.status != 200).and_then(|response| {
        Tracker::new(target.options.read.clone(), None, Facts::default()).observe(response).problem
    });
    refusal.map_or_else(|| Ok(dialect::inspect(&responses, &target.options.read)), Err)
}

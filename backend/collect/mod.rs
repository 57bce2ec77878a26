//! Schedules and fetches scrapes, and reads this host.

pub mod checkpoint;
pub mod clock;
mod discovered;
mod fetch;
mod health;
mod host;
mod http;
mod job;
mod kept_connection;
mod oauth;
mod plan;
mod pod;
mod probe;
mod problem;
pub mod recording;
pub mod replay;
mod scheduler;
mod scraper;
mod stream;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::health::{EndpointHealth, NotServing, ScrapeTotals, TargetHealth};
pub use self::http::refuse_link_local;
use self::plan::Duplicates;
pub use self::scheduler::SCRAPE_TICK;
use self::scheduler::{LiveEndpoints, Scheduler, ShardFilter};
pub use self::scraper::{DEFAULT_INTERVAL, Scraper};
use crate::config::{EndpointSpec, Source, TargetSpec};
use crate::dialect::{self, Problem, Report};
use crate::health::{METRICS, supervise};
use crate::signal::{Millis, Sink, UnixMs};

/// After a discovered change, the next waits this many times as long as applying it took. That bounds the share
/// of a core that a large fleet which changes all the time can take.
const PAUSE_PER_WORK: u32 = 30;
const MAX_PAUSE: Duration = Duration::from_secs(5);

type RemoteHealth = dyn Fn(&str) -> Option<EndpointHealth> + Send + Sync;

/// Runs the scrapes. Clones are cheap.
#[derive(Clone)]
pub struct Collector {
    scheduler: Arc<Mutex<Scheduler>>,
    default_interval: watch::Sender<Option<Millis>>,
    shard_filter: Arc<RwLock<ShardFilter>>,
    live: LiveEndpoints,
    remote_health: Option<Arc<RemoteHealth>>,
    stopped: CancellationToken,
    background: TaskTracker,
    /// The threads that scrape. Every job is spawned on them, whichever thread asked for it.
    threads: Handle,
}

impl Collector {
    /// `interval` is for targets that have none of their own; without it, each dialect's default holds.
    /// Scrapes run on the runtime that calls this.
    pub fn new(sink: Arc<dyn Sink>, interval: Option<Millis>) -> Self {
        let (default_interval, intervals) = watch::channel(interval);
        let scheduler = Scheduler::new(sink.clone(), intervals.clone());
        let discovery_changed = scheduler.discovery_changed.clone();
        let collector = Self {
            default_interval,
            shard_filter: scheduler.shard_filter.clone(),
            live: scheduler.live.clone(),
            scheduler: Arc::new(Mutex::new(scheduler)),
            remote_health: None,
            stopped: CancellationToken::new(),
            background: TaskTracker::new(),
            threads: Handle::current(),
        };
        let (scheduler, live) = (collector.scheduler.clone(), collector.live.clone());
        collector.spawn(supervise("host sampling", move || {
            host::run(live.clone(), sink.clone(), intervals.clone())
        }));
        collector.spawn(supervise("scrape scheduling", move || {
            let (scheduler, discovery_changed) = (scheduler.clone(), discovery_changed.clone());
            async move {
                loop {
                    discovery_changed.notified().await;
                    let started = std::time::Instant::now();
                    scheduler.lock().await.reconcile().await;
                    tokio::time::sleep((started.elapsed() * PAUSE_PER_WORK).min(MAX_PAUSE)).await;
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
    pub fn with_shard_filter(self, is_ours: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Self {
        *self.shard_filter.write() = Box::new(is_ours);
        self
    }

    /// Adds to `health` the targets that other collectors scrape.
    pub fn with_remote_health(
        self,
        health: impl Fn(&str) -> Option<EndpointHealth> + Send + Sync + 'static,
    ) -> Self {
        Self { remote_health: Some(Arc::new(health)), ..self }
    }

    /// Replaces the interval that was given to `new`. This host follows at once, and the targets of
    /// every source follow at the next `apply`.
    pub fn set_default_interval(&self, interval: Option<Millis>) {
        self.default_interval.send_if_modified(|known| std::mem::replace(known, interval) != interval);
    }

    /// Makes these the endpoints of that source. Unchanged targets keep running, and removed ones
    /// have stopped when this returns.
    pub async fn apply(&self, source: Source, endpoints: Vec<EndpointSpec>) -> anyhow::Result<()> {
        endpoints.iter().for_each(warn_of_duplicates);
        let scheduler = self.scheduler.clone();
        // The change runs in a task of its own, so that a client that hangs up cannot leave it half made.
        let change = self.threads.spawn(async move {
            let mut scheduler = scheduler.lock().await;
            scheduler.wanted.insert(source, endpoints);
            scheduler.reconcile().await;
        });
        Ok(change.await?)
    }

    /// The names of the endpoints that this collector scrapes.
    pub fn endpoint_names(&self) -> Vec<String> {
        self.live.read().keys().cloned().collect()
    }

    /// Says how an endpoint's scrapes are going, or `None` if it only has history.
    pub fn health(&self, endpoint: &str) -> Option<EndpointHealth> {
        let remote = self.remote_health.as_ref().and_then(|health_of| health_of(endpoint));
        let all = self.live.read();
        let Some(live) = all.get(endpoint) else { return remote };
        let mut targets: Vec<_> =
            live.targets.iter().map(|target| target.state.lock().health.clone()).collect();
        if let Some(mut remote) = remote {
            let ours: HashSet<_> = targets.iter().map(|target| &target.name).collect();
            remote.targets.retain(|target| !ours.contains(&target.name));
            targets.append(&mut remote.targets);
        }
        Some(EndpointHealth { targets, ..live.health.clone() })
    }

    pub fn totals(&self) -> ScrapeTotals {
        ScrapeTotals {
            scrapes: METRICS.scrapes.get(),
            failed: METRICS.scrapes_failed.get(),
            missed: METRICS.scrapes_missed.get(),
            targets: METRICS.targets.get().unsigned_abs(),
        }
    }

    /// Stops every scrape. Nothing is appended after this returns.
    pub async fn stop(&self) {
        let mut scheduler = self.scheduler.lock().await;
        scheduler.wanted.clear();
        scheduler.reconcile().await;
        self.stopped.cancel();
        self.background.close();
        self.background.wait().await;
    }
}

/// The scheduler leaves out a target that repeats another. This says so once for each change of settings.
fn warn_of_duplicates(endpoint: &EndpointSpec) {
    let mut duplicates = Duplicates::default();
    for target in endpoint.targets.iter().filter(|target| !target.options.paused) {
        if let Some(earlier) = duplicates.earlier_name(target) {
            let (later, endpoint) = (target.display_name(), endpoint.name.as_str());
            tracing::warn!("{later:?} of {endpoint:?} repeats the URL of {earlier:?}, and is scraped once");
        }
    }
}

/// Scrapes once and says what was found, as `check` does.
pub async fn try_target(target: &TargetSpec, source: Source) -> Result<Report, Problem> {
    let at = UnixMs::now();
    let replies = Scraper::new(target, source).scrape().await?;
    let responses: Vec<_> = replies.iter().map(|reply| reply.response(at)).collect();
    let refusal = responses
        .last()
        .filter(|response| response.status != 200)
        .and_then(|response| dialect::detect(response, &target.options.read).err());
    refusal.map_or_else(|| Ok(dialect::inspect(&responses, &target.options.read)), Err)
}

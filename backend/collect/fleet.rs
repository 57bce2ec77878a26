//! Keeping the running jobs equal to the endpoints that are wanted.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::health::{Counters, EndpointHealth, SharedState, TargetHealth, TargetState};
use super::job::Job;
use super::lookup::Lookup;
use super::plan::{JobSpec, Plan};
use super::scraper::DEFAULT_INTERVAL;
use crate::config::{EndpointSpec, Source, TargetSpec};
use crate::dialect::Selector;
use crate::health::{METRICS, supervise};
use crate::input::is_loopback;
use crate::signal::{Millis, Sink, UnixMs};

/// A large fleet's scrapes start this far apart, several at once. They then share one wake-up and warm
/// caches; one by one, each spends most of its time fetching code and tables from memory.
pub const SCRAPE_TICK: Millis = Millis(100);

pub type Filter = Box<dyn Fn(&str, &str) -> bool + Send + Sync>;

/// An endpoint as it is being scraped.
pub struct LiveEndpoint {
    /// Without its targets, which are read from `targets` when asked for.
    pub health: EndpointHealth,
    pub targets: Vec<(String, SharedState)>,
    pub this_host: Option<bool>,
    pub this_host_select: Selector,
}

/// By name. Replaced whole at each change, so readers never wait for jobs to stop.
pub type Roster = Arc<RwLock<HashMap<String, LiveEndpoint>>>;

struct Running {
    spec: JobSpec,
    task: AbortOnDropHandle<()>,
}

pub struct Fleet {
    pub sink: Arc<dyn Sink>,
    pub interval: Option<Millis>,
    pub is_ours: Arc<RwLock<Filter>>,
    pub roster: Roster,
    pub counters: Arc<Counters>,
    pub discovery_changed: Arc<Notify>,
    pub wanted: BTreeMap<Source, Vec<EndpointSpec>>,
    pub running: Jobs,
}

#[derive(Default)]
pub struct Jobs {
    by_url: HashMap<String, Vec<Running>>,
    lookups: HashMap<String, Vec<Lookup>>,
}

impl Fleet {
    pub async fn reconcile(&mut self) {
        let mut plan = Plan::default();
        let mut roster = HashMap::new();
        let mut old_lookups = std::mem::take(&mut self.running.lookups);
        // The config comes first, and so wins a name that both sources use.
        for (source, endpoints) in &self.wanted {
            for endpoint in endpoints {
                let name = endpoint.name.to_string();
                if !roster.contains_key(&name) {
                    let mut lookups =
                        self.lookups_for(endpoint, old_lookups.remove(&name).unwrap_or_default());
                    roster
                        .insert(name.clone(), self.plan_endpoint(endpoint, *source, &mut lookups, &mut plan));
                    self.running.lookups.insert(name, lookups);
                }
            }
        }
        let new_jobs = self.stop_unwanted(plan).await;
        self.start(new_jobs, &roster);
        let targets: usize = roster.values().map(|endpoint| endpoint.targets.len()).sum();
        self.counters.targets.store(targets as u64, Ordering::Relaxed);
        METRICS.targets.set(targets as i64);
        *self.roster.write() = roster;
    }

    fn lookups_for(&self, endpoint: &EndpointSpec, mut old: Vec<Lookup>) -> Vec<Lookup> {
        let wanted = endpoint.discovery.iter().filter(|_| !endpoint.paused);
        wanted
            .map(|(discovery, _)| match old.iter().position(|lookup| lookup.discovery == *discovery) {
                Some(index) => old.swap_remove(index),
                None => Lookup::start(discovery.clone(), self.discovery_changed.clone()),
            })
            .collect()
    }

    fn plan_endpoint(
        &self,
        endpoint: &EndpointSpec,
        source: Source,
        lookups: &mut [Lookup],
        plan: &mut Plan,
    ) -> LiveEndpoint {
        let name = endpoint.name.as_str();
        let mut candidates: Vec<_> =
            endpoint.targets.iter().map(|target| (target.clone(), false, None)).collect();
        let mut found_none = !lookups.is_empty();
        for (lookup, (_, options)) in lookups.iter_mut().zip(&endpoint.discovery) {
            let found = lookup.targets(UnixMs::now());
            found_none &= found.as_ref().is_some_and(Vec::is_empty);
            for (url, absent_at) in found.unwrap_or_default() {
                candidates.push((TargetSpec { url, name: None, options: options.clone() }, true, absent_at));
            }
        }

        let roster = self.roster.read();
        let before = roster.get(name).into_iter().flat_map(|live| &live.targets);
        let before: HashMap<_, _> = before.map(|(key, state)| (key, state)).collect();
        let is_ours = self.is_ours.read();
        let mut keys = HashSet::new();
        let mut targets = Vec::new();
        for (mut target, discovered, absent_at) in candidates {
            let key = target.key();
            // Listed twice is still one target: scraping it twice would count everything twice.
            if !is_ours(name, &key) || !keys.insert(key.clone()) {
                continue;
            }
            target.options.interval = target.options.interval.or(self.interval);
            let paused = endpoint.paused || target.options.paused;
            let state =
                before.get(&key).map_or_else(|| Arc::new(Mutex::default()), |state| Arc::clone(state));
            describe(&mut state.lock(), &target, paused, discovered);
            targets.push((key, state));
            if !paused {
                plan.add(name, source, target, absent_at);
            }
        }
        let health = EndpointHealth {
            source,
            paused: endpoint.paused,
            scaled_to_zero: found_none,
            discovery_error: lookups.iter().find_map(Lookup::error),
            targets: Vec::new(),
        };
        LiveEndpoint {
            health,
            targets,
            this_host: endpoint.this_host,
            this_host_select: endpoint.this_host_select.clone(),
        }
    }

    /// Returns the jobs of the plan that are not yet running.
    async fn stop_unwanted(&mut self, mut plan: Plan) -> Vec<JobSpec> {
        let mut stopping = Vec::new();
        self.running.by_url.retain(|url, jobs| {
            let mut wanted = plan.0.remove(url).unwrap_or_default();
            stopping.extend(jobs.extract_if(.., |job| !wanted.contains(&job.spec)));
            wanted.retain(|spec| jobs.iter().all(|job| job.spec != *spec));
            plan.0.insert(url.clone(), wanted);
            !jobs.is_empty()
        });
        stopping.iter().for_each(|job| job.task.abort());
        // A successor must not read its checkpoint before the last append is queued.
        for job in stopping {
            job.task.await.ok();
        }
        plan.0.into_values().flatten().collect()
    }

    /// The first begins at once and the rest are spread evenly over their interval, a tick at a time.
    ///
    /// An endpoint's targets go one after another. Their readings are then nearly simultaneous, and its
    /// live views have nothing to draw for the rest of the interval.
    fn start(&mut self, mut specs: Vec<JobSpec>, roster: &HashMap<String, LiveEndpoint>) {
        specs.sort_by_cached_key(|spec| spec.subscriptions.first().map(|use_| use_.endpoint.clone()));
        let states: HashMap<_, _> = roster
            .iter()
            .flat_map(|(name, live)| live.targets.iter().map(move |(key, state)| ((name, key), state)))
            .collect();
        let (now, count) = (Instant::now(), specs.len() as i64);
        for (index, spec) in specs.into_iter().enumerate() {
            let spread = spec.target.options.interval.unwrap_or(DEFAULT_INTERVAL).min(Millis::MINUTE);
            let ticks = spread.0 * index as i64 / count / SCRAPE_TICK.0;
            let first = now + (SCRAPE_TICK * ticks).to_duration();
            let ours = spec.subscriptions.iter().filter_map(|use_| states.get(&(&use_.endpoint, &use_.key)));
            let ours: Vec<_> = ours.map(|state| Arc::clone(state)).collect();
            let (own_spec, sink, counters) = (spec.clone(), self.sink.clone(), self.counters.clone());
            let job = supervise("scrape", move || {
                Box::pin(Job::run(own_spec.clone(), ours.clone(), sink.clone(), counters.clone(), first))
            });
            let running = Running { task: AbortOnDropHandle::new(tokio::spawn(job)), spec };
            self.running.by_url.entry(running.spec.target.url.to_string()).or_default().push(running);
        }
    }
}

fn describe(state: &mut TargetState, target: &TargetSpec, paused: bool, discovered: bool) {
    let url = target.url.to_string();
    if paused || state.health.url != url {
        let interval = target.options.interval.unwrap_or(DEFAULT_INTERVAL);
        state.health =
            TargetHealth { dialect: state.health.dialect.take(), url, interval, ..TargetHealth::default() };
    }
    state.on_loopback = is_loopback(target.url.metrics()) && target.url.databricks_endpoint().is_none();
    state.health.name = target.display_name();
    (state.health.paused, state.health.discovered) = (paused, discovered);
}

//! Starts and stops scrape jobs, so that the running ones are those that the endpoints ask for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::discovered::{DiscoveredTarget, DiscoveryFollower};
use super::health::{EndpointHealth, SharedState, TargetHealth, TargetState};
use super::job::Job;
use super::plan::{Duplicates, JobPlan, JobSpec, Predecessor, Provenance};
use super::probe::ProbeSpec;
use super::scraper::DEFAULT_INTERVAL;
use crate::config::{EndpointSpec, Source, TargetSpec};
use crate::dialect::Selector;
use crate::health::{METRICS, supervise};
use crate::input::is_loopback;
use crate::signal::{Millis, PodStatus, Sink, UnixMs};

/// A large fleet's scrapes start in groups that are this far apart. A group shares one wake-up and
/// warm CPU caches, which costs much less than starting each scrape at its own moment.
pub const SCRAPE_TICK: Millis = Millis(500);

/// Says, from an endpoint's name and a target's key, whether this collector scrapes that target.
pub type ShardFilter = Box<dyn Fn(&str, &str) -> bool + Send + Sync>;

/// An endpoint as it is being scraped.
pub struct LiveEndpoint {
    /// Its `targets` are left empty here, and are filled from the states when someone asks.
    pub health: EndpointHealth,
    pub targets: Vec<LiveTarget>,
    pub this_host: Option<bool>,
    pub this_host_select: Selector,
}

pub struct LiveTarget {
    pub key: String,
    pub state: SharedState,
}

/// The endpoints by name. The map is replaced whole at each change, so readers never wait for jobs to stop.
pub type LiveEndpoints = Arc<RwLock<HashMap<String, LiveEndpoint>>>;

struct RunningJob {
    spec: JobSpec,
    task: AbortOnDropHandle<()>,
}

pub struct Scheduler {
    sink: Arc<dyn Sink>,
    /// The interval of targets that have none of their own.
    default_interval: watch::Receiver<Option<Millis>>,
    pub shard_filter: Arc<RwLock<ShardFilter>>,
    pub live: LiveEndpoints,
    pub discovery_changed: Arc<Notify>,
    pub wanted: BTreeMap<Source, Vec<EndpointSpec>>,
    jobs_by_url: HashMap<String, Vec<RunningJob>>,
    followers_by_endpoint: HashMap<String, Vec<DiscoveryFollower>>,
}

impl Scheduler {
    pub fn new(sink: Arc<dyn Sink>, default_interval: watch::Receiver<Option<Millis>>) -> Self {
        Self {
            sink,
            default_interval,
            shard_filter: Arc::new(RwLock::new(Box::new(|_, _| true))),
            live: LiveEndpoints::default(),
            discovery_changed: Arc::default(),
            wanted: BTreeMap::new(),
            jobs_by_url: HashMap::new(),
            followers_by_endpoint: HashMap::new(),
        }
    }

    /// Stops the jobs that are no longer wanted and starts the missing ones. The others run on.
    pub async fn reconcile(&mut self) {
        let (mut plan, mut live) = (JobPlan::default(), HashMap::new());
        let mut old_followers = std::mem::take(&mut self.followers_by_endpoint);
        // The config file comes first, and so wins a name that several sources use.
        for (source, endpoints) in &self.wanted {
            for endpoint in endpoints {
                let name = endpoint.name.to_string();
                if !live.contains_key(&name) {
                    let mut followers =
                        self.followers_for(endpoint, old_followers.remove(&name).unwrap_or_default());
                    live.insert(
                        name.clone(),
                        self.plan_endpoint(endpoint, *source, &mut followers, &mut plan),
                    );
                    self.followers_by_endpoint.insert(name, followers);
                }
            }
        }
        let new_jobs = self.stop_unwanted(plan).await;
        self.start(new_jobs, &live);
        // A load test runs a collector of its own, so each collector adds only its own change to the gauge.
        let count = |endpoints: &HashMap<String, LiveEndpoint>| -> i64 {
            endpoints.values().map(|endpoint| endpoint.targets.len() as i64).sum()
        };
        METRICS.targets.inc_by(count(&live) - count(&self.live.read()));
        *self.live.write() = live;
    }

    /// Keeps those of the `old` followers whose settings have not changed, and starts the rest.
    fn followers_for(
        &self,
        endpoint: &EndpointSpec,
        mut old: Vec<DiscoveryFollower>,
    ) -> Vec<DiscoveryFollower> {
        let wanted = endpoint.discovery.iter().filter(|_| !endpoint.paused);
        wanted
            .map(|(discovery, _)| match old.iter().position(|follower| follower.discovery == *discovery) {
                Some(index) => old.swap_remove(index),
                None => DiscoveryFollower::start(discovery.clone(), self.discovery_changed.clone()),
            })
            .collect()
    }

    /// Adds the endpoint's targets to the plan, and describes it as it will be once the plan runs.
    fn plan_endpoint(
        &self,
        endpoint: &EndpointSpec,
        source: Source,
        followers: &mut [DiscoveryFollower],
        plan: &mut JobPlan,
    ) -> LiveEndpoint {
        let name = endpoint.name.as_str();
        let listed = Provenance::Listed { keys: endpoint.targets.iter().map(TargetSpec::key).collect() };
        let mut candidates: Vec<_> =
            endpoint.targets.iter().map(|target| (target.clone(), listed.clone(), None)).collect();
        let mut found_none = !followers.is_empty();
        for (follower, (_, options)) in followers.iter_mut().zip(&endpoint.discovery) {
            let found = follower.targets(options, UnixMs::now());
            found_none &= found.as_ref().is_some_and(Vec::is_empty);
            for DiscoveredTarget { spec, pod, absent_at } in found.unwrap_or_default() {
                candidates.push((spec, Provenance::Discovered { absent_at, predecessor: None }, pod));
            }
        }

        let live = self.live.read();
        let earlier_targets = live.get(name).map_or(&[][..], |endpoint| &endpoint.targets);
        let before: HashMap<_, _> =
            earlier_targets.iter().map(|target| (&target.key, &target.state)).collect();
        let mut restarted_pods = restarted_pods_by_url(earlier_targets);
        let is_ours = self.shard_filter.read();
        let (mut keys, mut duplicates, mut targets) = (HashSet::new(), Duplicates::default(), Vec::new());
        for (mut target, mut provenance, pod) in candidates {
            let key = target.key();
            let is_discovered = matches!(provenance, Provenance::Discovered { .. });
            let paused = endpoint.paused || target.options.paused;
            // Duplicates are sought among all shards, or two collectors could each scrape one of a pair.
            let is_duplicate = !paused && duplicates.earlier_name(&target).is_some();
            if is_duplicate || !is_ours(name, &key) || !keys.insert(key.clone()) {
                continue;
            }
            target.options.interval = target.options.interval.or(*self.default_interval.borrow());
            target.options.read.is_tapped = endpoint.inference.tap.is_some();
            let state = before.get(&key).map(|state| Arc::clone(state)).unwrap_or_default();
            if let Provenance::Discovered { predecessor, .. } = &mut provenance
                && !restarted_pods.is_empty()
            {
                *predecessor =
                    restarted_pods.remove(&target.url.to_string()).filter(|earlier| earlier.key != key);
            }
            describe(&mut state.lock(), &target, paused, is_discovered, pod);
            targets.push(LiveTarget { key, state });
            if !paused {
                plan.add(name, source, target, provenance, ProbeSpec::of(endpoint));
            }
        }
        let health = EndpointHealth {
            source,
            paused: endpoint.paused,
            scaled_to_zero: found_none,
            discovery_error: followers.iter().find_map(DiscoveryFollower::error),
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
    async fn stop_unwanted(&mut self, mut plan: JobPlan) -> Vec<JobSpec> {
        let mut stopping = Vec::new();
        self.jobs_by_url.retain(|url, jobs| {
            let mut wanted = plan.0.remove(url).unwrap_or_default();
            stopping.extend(jobs.extract_if(.., |job| !wanted.contains(&job.spec)));
            wanted.retain(|spec| jobs.iter().all(|job| job.spec != *spec));
            plan.0.insert(url.clone(), wanted);
            !jobs.is_empty()
        });
        stopping.iter().for_each(|job| job.task.abort());
        // A job's successor must not read the checkpoint before the job's last append is queued.
        for job in stopping {
            job.task.await.ok();
        }
        plan.0.into_values().flatten().collect()
    }

    /// The first job begins at once, and the rest are spread evenly over their interval, a tick at a time.
    ///
    /// An endpoint's targets go one after another. Their readings are then nearly simultaneous, and its
    /// live views have nothing to draw for the rest of the interval.
    fn start(&mut self, mut specs: Vec<JobSpec>, live: &HashMap<String, LiveEndpoint>) {
        specs.sort_by_cached_key(|spec| spec.subscriptions.first().map(|first| first.endpoint.clone()));
        let mut states = HashMap::new();
        for (name, endpoint) in live {
            states.extend(endpoint.targets.iter().map(|target| ((name, &target.key), &target.state)));
        }
        let (now, count) = (Instant::now(), specs.len() as i64);
        for (index, spec) in specs.into_iter().enumerate() {
            let spread = spec.target.options.interval.unwrap_or(DEFAULT_INTERVAL).min(Millis::MINUTE);
            let ticks = spread.0 * index as i64 / count / SCRAPE_TICK.0;
            let first = now + (SCRAPE_TICK * ticks).to_duration();
            let own_states = spec
                .subscriptions
                .iter()
                .filter_map(|subscription| states.get(&(&subscription.endpoint, &subscription.key)));
            let own_states: Vec<_> = own_states.map(|state| Arc::clone(state)).collect();
            let (own_spec, sink) = (spec.clone(), self.sink.clone());
            let job = supervise("scrape", move || {
                Box::pin(Job::run(own_spec.clone(), own_states.clone(), sink.clone(), first))
            });
            let running = RunningJob { task: AbortOnDropHandle::new(tokio::spawn(job)), spec };
            self.jobs_by_url.entry(running.spec.target.url.to_string()).or_default().push(running);
        }
    }
}

/// While the API server is away, a new pod can take an old one's address and be scraped under the old name.
/// It then looks like a restart, and must go on from those readings or its work would be counted twice.
fn restarted_pods_by_url(targets: &[LiveTarget]) -> HashMap<String, Predecessor> {
    let if_restarted = |LiveTarget { key, state }: &LiveTarget| {
        let state = state.lock();
        let predecessor = || Predecessor { key: key.clone(), name: state.health.name.clone() };
        (state.has_restarted && state.health.pod.is_some()).then(|| (state.health.url.clone(), predecessor()))
    };
    targets.iter().filter_map(if_restarted).collect()
}

/// Writes a target's settings into its state. What was known of a paused or moved target is forgotten.
fn describe(
    state: &mut TargetState,
    target: &TargetSpec,
    paused: bool,
    discovered: bool,
    pod: Option<Arc<PodStatus>>,
) {
    let has_address = target.options.pod.as_ref().is_none_or(|pod| pod.no_address.is_none());
    let url = if has_address { target.url.to_string() } else { String::new() };
    if paused || state.health.url != url {
        let interval = target.options.interval.unwrap_or(DEFAULT_INTERVAL);
        state.health =
            TargetHealth { dialect: state.health.dialect.take(), url, interval, ..TargetHealth::default() };
    }
    state.on_loopback =
        pod.is_none() && is_loopback(target.url.metrics()) && target.url.databricks_endpoint().is_none();
    state.health.name = target.display_name();
    (state.health.paused, state.health.discovered, state.health.pod) = (paused, discovered, pod);
}

//! This machine's CPU, memory and GPUs, for the endpoints whose engine runs on it.

mod gpus;
mod system;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use self::gpus::Gpu;
use super::fleet::{LiveEndpoint, Roster};
use super::job::register;
use crate::dialect::Selector;
use crate::signal::{
    Append, Facts, GaugeStats, Interval, Millis, Part, Role, SeriesKey, Signal, Sink, TargetId, UnixMs, Value,
};

const TARGET_KEY: &str = "this-host";
const TARGET_NAME: &str = "this host";

/// What the sampling thread has gathered since the last interval was taken.
#[derive(Default)]
struct Gathered {
    values: BTreeMap<SeriesKey, Value>,
    gpus: Vec<Gpu>,
}

impl Gathered {
    fn add(&mut self, key: SeriesKey, value: Value) {
        self.values.entry(key).and_modify(|held| held.merge(&value)).or_insert(value);
    }

    fn add_level(&mut self, key: SeriesKey, reading: Option<f64>) {
        if let Some(reading) = reading.filter(|reading| reading.is_finite()) {
            self.add(key, Value::Gauge(GaugeStats::of(reading)));
        }
    }
}

/// The part of this host that one endpoint wants.
struct Share {
    endpoint: String,
    select: Selector,
    /// What the endpoint's own targets give. They know better, and the two must not be added.
    given: BTreeSet<Signal>,
}

impl Share {
    fn of(endpoint: &str, live: &LiveEndpoint) -> Option<Self> {
        let states = || live.targets.iter().map(|(_, state)| state.lock());
        let engine_is_here = || states().any(|state| state.on_loopback && state.role == Some(Role::Replica));
        if live.health.paused || !live.this_host.unwrap_or_else(engine_is_here) {
            return None;
        }
        let mut given = BTreeSet::new();
        states().for_each(|state| {
            given.extend(state.signals.iter().filter(|signal| resource_of(**signal).is_some()))
        });
        Some(Self { endpoint: endpoint.to_owned(), select: live.this_host_select.clone(), given })
    }

    fn take(&self, gathered: &Gathered) -> (Vec<(SeriesKey, Value)>, Facts) {
        let wants =
            |signal: Signal| self.given.iter().all(|given| resource_of(*given) != resource_of(signal));
        let gpus = gathered
            .gpus
            .iter()
            .filter(|gpu| wants(Signal::GpuPower) && self.select.takes_gpu(gpu.index, &gpu.part));
        let gpus: BTreeMap<_, _> = gpus.map(|gpu| (gpu.part.to_string(), gpu.facts.clone())).collect();
        let values = gathered.values.iter().filter(|(key, _)| {
            wants(key.signal) && (key.signal.part() != Part::Gpu || gpus.contains_key(key.part.as_ref()))
        });
        let values: Vec<_> = values.map(|(key, value)| (key.clone(), value.clone())).collect();
        let signals = values.iter().map(|(key, _)| key.signal).collect();
        (values, Facts { role: Role::ThisHost, signals, gpus, ..Facts::default() })
    }
}

#[derive(PartialEq)]
enum Resource {
    Cpu,
    Memory,
    Gpus,
}

/// Signals of one resource come from one kind of source, so that they agree with each other.
fn resource_of(signal: Signal) -> Option<Resource> {
    match signal {
        Signal::CpuUsage | Signal::CpuCores => Some(Resource::Cpu),
        Signal::MemoryUsage | Signal::MemoryBytes => Some(Resource::Memory),
        _ => (signal.part() == Part::Gpu).then_some(Resource::Gpus),
    }
}

/// Appends an interval to each endpoint that wants one, until it is aborted.
pub async fn run(roster: Roster, sink: Arc<dyn Sink>, interval: Millis) {
    let mut sampled: Option<Arc<Mutex<Gathered>>> = None;
    let mut registered: HashMap<String, (TargetId, Facts)> = HashMap::new();
    let period = interval.max(Millis::SECOND);
    let mut turns = tokio::time::interval(period.to_duration());
    turns.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        turns.tick().await;
        let shares: Vec<_> = roster.read().iter().filter_map(|(name, live)| Share::of(name, live)).collect();
        let gone = registered.extract_if(|name, _| shares.iter().all(|share| share.endpoint != *name));
        gone.for_each(|(_, (target, _))| sink.retire(target, UnixMs::now()));
        if shares.is_empty() {
            sampled = None;
            continue;
        }
        let gathered = std::mem::take(&mut *sampled.get_or_insert_with(start_sampling).lock());
        let at = UnixMs::now();
        for share in shares {
            let (values, facts) = share.take(&gathered);
            if values.is_empty() {
                continue;
            }
            let (target, known) = match registered.remove(&share.endpoint) {
                Some(known) => known,
                None => (
                    register(sink.as_ref(), &share.endpoint, TARGET_KEY, TARGET_NAME).await.target,
                    Facts::default(),
                ),
            };
            let changed = (known != facts).then(|| Arc::new(facts.clone()));
            let intervals = vec![Interval { period: Some(period), ..Interval::new(at, values) }];
            sink.append(Append { target, intervals, checkpoint: None, facts: changed });
            registered.insert(share.endpoint, (target, facts));
        }
    }
}

/// NVML's calls block, so a thread of its own samples until the result is dropped.
fn start_sampling() -> Arc<Mutex<Gathered>> {
    let gathered = Arc::default();
    let shared = Arc::downgrade(&gathered);
    std::thread::spawn(move || sample_every_second(&shared));
    gathered
}

/// Every second, because throttling can come and go between two scrapes.
fn sample_every_second(shared: &Weak<Mutex<Gathered>>) {
    let nvml = gpus::load();
    let mut gpus = nvml.as_ref().map(gpus::Sampler::new);
    let mut system = system::Sampler::new();
    loop {
        std::thread::sleep(Millis::SECOND.to_duration());
        let mut sample = Gathered::default();
        system.iter_mut().for_each(|system| system.sample(&mut sample));
        gpus.iter_mut().for_each(|gpus| gpus.sample(&mut sample));
        let Some(gathered) = shared.upgrade() else { return };
        let mut gathered = gathered.lock();
        sample.values.into_iter().for_each(|(key, value)| gathered.add(key, value));
        gathered.gpus = sample.gpus;
    }
}

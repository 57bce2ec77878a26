//! This machine's CPU, memory and GPUs, for the endpoints whose engine runs on it.

mod gpus;
mod system;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio::sync::watch;

use self::gpus::Gpu;
use super::DEFAULT_INTERVAL;
use super::job::register;
use super::scheduler::{LiveEndpoint, LiveEndpoints};
use crate::dialect::Selector;
use crate::signal::{
    Append, Facts, GaugeStats, Interval, Millis, Origin, Part, Role, SeriesKey, Signal, Sink, TargetId,
    UnixMs, Value,
};

const TARGET_KEY: &str = "this-host";
const TARGET_NAME: &str = "this host";

/// What the sampling thread has gathered since the last interval was taken.
#[derive(Default)]
struct Samples {
    values: BTreeMap<SeriesKey, Value>,
    gpus: Vec<Gpu>,
}

impl Samples {
    fn add(&mut self, key: SeriesKey, value: Value) {
        self.values.entry(key).and_modify(|held| held.merge(&value)).or_insert(value);
    }

    fn add_gauge(&mut self, key: SeriesKey, reading: Option<f64>) {
        if let Some(reading) = reading.filter(|reading| reading.is_finite()) {
            self.add(key, Value::Gauge(GaugeStats::of(reading)));
        }
    }
}

/// The part of this host that one endpoint wants.
struct HostSelection {
    endpoint: String,
    select: Selector,
    /// The machine signals that the endpoint's own targets give. This host leaves them out, or they would
    /// count twice.
    given: BTreeSet<Signal>,
}

impl HostSelection {
    fn of(endpoint: &str, live: &LiveEndpoint) -> Option<Self> {
        let states = || live.targets.iter().map(|target| target.state.lock());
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

    fn take(&self, gathered: &Samples) -> (Vec<(SeriesKey, Value)>, Facts) {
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
pub async fn run(live: LiveEndpoints, sink: Arc<dyn Sink>, mut interval: watch::Receiver<Option<Millis>>) {
    let mut sampler: Option<SamplingThread> = None;
    let mut registered: HashMap<String, (TargetId, Facts)> = HashMap::new();
    let mut ticks = ticks_of(*interval.borrow_and_update());
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            Ok(()) = interval.changed() => ticks = ticks_of(*interval.borrow()),
        }
        let period = Millis::from(ticks.period());
        let selections: Vec<_> =
            live.read().iter().filter_map(|(name, live)| HostSelection::of(name, live)).collect();
        let gone =
            registered.extract_if(|name, _| selections.iter().all(|selection| selection.endpoint != *name));
        gone.for_each(|(_, (target, _))| sink.retire(target, UnixMs::now()));
        if selections.is_empty() {
            sampler = None;
            continue;
        }
        let gathered = sampler.get_or_insert_with(SamplingThread::start).take();
        let at = UnixMs::now();
        for selection in selections {
            let (values, facts) = selection.take(&gathered);
            if values.is_empty() {
                continue;
            }
            let (target, known) = match registered.remove(&selection.endpoint) {
                Some(known) => known,
                None => {
                    let attempt =
                        || sink.register(&selection.endpoint, TARGET_KEY, TARGET_NAME, Origin::Scraped);
                    (register(TARGET_NAME, attempt).await.target, Facts::default())
                }
            };
            let changed = (known != facts).then(|| Arc::new(facts.clone()));
            let intervals = vec![Interval { period: Some(period), ..Interval::new(at, values) }];
            sink.append(Append { target, intervals, checkpoint: None, facts: changed });
            registered.insert(selection.endpoint, (target, facts));
        }
    }
}

fn ticks_of(interval: Option<Millis>) -> tokio::time::Interval {
    let mut ticks =
        tokio::time::interval(interval.unwrap_or(DEFAULT_INTERVAL).max(Millis::SECOND).to_duration());
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    ticks
}

/// NVML's calls block, so the sampling has a thread of its own, which ends when this is dropped.
struct SamplingThread {
    gathered: Arc<Mutex<Samples>>,
    thread: JoinHandle<()>,
}

impl SamplingThread {
    fn start() -> Self {
        let gathered = Arc::default();
        let shared = Arc::downgrade(&gathered);
        Self { gathered, thread: std::thread::spawn(move || sample_every_second(&shared)) }
    }

    /// Panics if the thread has died, so that the supervisor reports it and starts a new one.
    fn take(&self) -> Samples {
        assert!(!self.thread.is_finished(), "the thread that samples this host has died");
        std::mem::take(&mut *self.gathered.lock())
    }
}

/// Samples every second, because throttling can come and go between two scrapes.
fn sample_every_second(shared: &Weak<Mutex<Samples>>) {
    let nvml = gpus::load();
    let mut gpus = nvml.as_ref().map(gpus::Sampler::new);
    let mut system = system::Sampler::new();
    loop {
        std::thread::sleep(Millis::SECOND.to_duration());
        let mut sample = Samples::default();
        system.iter_mut().for_each(|system| system.sample(&mut sample));
        gpus.iter_mut().for_each(|gpus| gpus.sample(&mut sample));
        let Some(gathered) = shared.upgrade() else { return };
        let mut gathered = gathered.lock();
        sample.values.into_iter().for_each(|(key, value)| gathered.add(key, value));
        gathered.gpus = sample.gpus;
    }
}

//! Constructed scrapes, written straight into a real store: a busy healthy replica, and whatever a
//! test changes about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use inferscope::diagnose::Incident;
use inferscope::signal::{
    Append, Bucket, CounterDelta, EndpointId, Facts, Failure, GaugeStats, GpuFacts, Histogram, Interval,
    Kind, Millis, Origin, Role, SeriesKey, Signal, Sink, TimeRange, UnixMs, Value,
};
use inferscope::store::{Open, Store};
use inferscope::watch::diagnose_imports;
use tempfile::TempDir;

/// 2026-03-02, midnight UTC.
pub const START: UnixMs = UnixMs(1_772_409_600_000);
pub const ALWAYS: TimeRange = TimeRange { from: UnixMs(i64::MIN), to: UnixMs(i64::MAX) };
pub const ENDPOINT: &str = "chat";

const LATENCY_EDGES: [f64; 12] = [0.0, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, f64::INFINITY];
const LENGTH_EDGES: [f64; 6] = [0.0, 1000.0, 5000.0, 20_000.0, 100_000.0, f64::INFINITY];

pub fn at(second: i64) -> UnixMs {
    START + Millis::seconds(second)
}

pub fn minutes(from: i64, to: i64) -> TimeRange {
    TimeRange::new(at(from * 60), at(to * 60))
}

pub struct Scrape {
    /// Since the start.
    pub second: i64,
    spacing: Millis,
    values: BTreeMap<(Signal, String), Value>,
}

impl Scrape {
    pub fn during(&self, from_second: i64, to_second: i64) -> bool {
        (from_second..to_second).contains(&self.second)
    }

    /// A gauge's reading, or a counter's increase a second.
    pub fn set(&mut self, signal: Signal, number: f64) -> &mut Self {
        self.set_part(signal, "", number)
    }

    pub fn set_part(&mut self, signal: Signal, part: &str, number: f64) -> &mut Self {
        let value = match signal.kind() {
            Kind::Counter => Value::Counter(CounterDelta {
                increase: number * self.spacing.as_seconds(),
                covered: self.spacing,
            }),
            _ => Value::Gauge(GaugeStats::of(number)),
        };
        self.values.insert((signal, part.to_owned()), value);
        self
    }

    /// A counter's increase in this one scrape.
    pub fn once(&mut self, signal: Signal, part: &str, increase: f64) -> &mut Self {
        self.set_part(signal, part, increase / self.spacing.as_seconds())
    }

    /// Observations a second, by their value.
    pub fn observe(&mut self, signal: Signal, observations: &[(f64, f64)]) -> &mut Self {
        let is_length = matches!(signal, Signal::PromptLength | Signal::UncachedPromptLength);
        let edges: &[f64] = if is_length { &LENGTH_EDGES } else { &LATENCY_EDGES };
        let mut all = Histogram::default();
        for (per_second, value) in observations {
            let count = (per_second * self.spacing.as_seconds()).round();
            let [low, high] = *edges.array_windows().find(|[_, high]| value <= high).unwrap();
            all.add_bucket(Bucket { low, high, count: count as u64 });
            all.sum = all.sum.map(|sum| sum + count * value);
        }
        self.values.insert((signal, String::new()), Value::Histogram(all));
        self
    }

    /// Requests a second of this prompt length, half of it cached, with 100 output tokens.
    pub fn serve(&mut self, requests: f64, prompt_tokens: f64) -> &mut Self {
        self.set(Signal::RequestsArrived, requests)
            .set(Signal::RequestsCompleted, requests)
            .set(Signal::PromptTokens, requests * prompt_tokens)
            .set(Signal::CachedTokens, requests * prompt_tokens / 2.0)
            .set(Signal::PrefillTokens, requests * prompt_tokens / 2.0)
            .set(Signal::OutputTokens, requests * 100.0)
            .observe(Signal::PromptLength, &[(requests, prompt_tokens)])
            // 4,000 tokens a second.
            .observe(Signal::PrefillTime, &[(requests, prompt_tokens / 8000.0)])
            .observe(Signal::Ttft, &[(requests, 0.3)])
            .observe(Signal::Tpot, &[(requests, 0.02)])
    }

    /// No counter moves.
    pub fn freeze(&mut self) -> &mut Self {
        self.serve(0.0, 0.0)
    }

    pub fn without(&mut self, signals: &[Signal]) -> &mut Self {
        self.values.retain(|(signal, _), _| !signals.contains(signal));
        self
    }

    pub fn fail(&mut self, failure: Failure) {
        self.skip();
        self.set(Signal::Up, 0.0).set(Signal::Replicas, 0.0).once(Signal::FailedScrapes, failure.name(), 1.0);
    }

    /// We were not running, or the target was paused.
    pub fn skip(&mut self) {
        self.values.clear();
    }
}

pub struct Script {
    pub store: Store,
    pub origin: Origin,
    pub start: UnixMs,
    pub spacing: Millis,
    pub dialect: &'static str,
    pub folder: TempDir,
}

impl Script {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path(), Open::Writer).await.unwrap();
        Self {
            store,
            origin: Origin::Imported,
            start: START,
            spacing: Millis::seconds(10),
            dialect: "vllm",
            folder,
        }
    }

    pub async fn endpoint(&self) -> EndpointId {
        self.store.ensure_endpoint(ENDPOINT).await.unwrap().id
    }

    /// Two requests a second, four at a time, with no queue.
    pub async fn replica(&self, name: &str, minutes: i64, change: impl Fn(&mut Scrape)) {
        let facts = Facts { dialect: Some(self.dialect.to_owned()), ..Facts::default() };
        self.target(name, facts, minutes, |scrape| {
            scrape
                .set(Signal::Up, 1.0)
                .set(Signal::Replicas, 1.0)
                .set(Signal::Restarts, 0.0)
                .serve(2.0, 800.0);
            scrape.set(Signal::Running, 4.0).set(Signal::Queued, 0.0).set(Signal::KvCacheUsage, 0.3);
            scrape.set(Signal::Preemptions, 0.0).set(Signal::Requests5xx, 0.0).set(Signal::Requests4xx, 0.0);
            change(scrape);
        })
        .await;
    }

    /// Busy GPUs `a`, `b` and so on, of these models, at 1,900 MHz.
    pub async fn gpus(&self, products: &[&str], minutes: i64, change: impl Fn(&mut Scrape)) {
        let gpu = |(name, product): (&str, &&str)| {
            let facts = GpuFacts {
                label: format!("GPU {name}"),
                product: product.to_string(),
                ..GpuFacts::default()
            };
            (name.to_owned(), facts)
        };
        let gpus: BTreeMap<_, _> = ["a", "b", "c", "d"].into_iter().zip(products).map(gpu).collect();
        let facts = Facts { role: Role::Exporter, gpus: gpus.clone(), ..Facts::default() };
        self.target("node:9400", facts, minutes, |scrape| {
            for gpu in gpus.keys() {
                scrape.set_part(Signal::GpuUtilization, gpu, 1.0).set_part(Signal::GpuClock, gpu, 1900.0);
                scrape.set_part(Signal::GpuThrottledThermal, gpu, 0.0).set_part(
                    Signal::GpuXidEvents,
                    gpu,
                    0.0,
                );
            }
            change(scrape);
        })
        .await;
    }

    async fn target(&self, name: &str, mut facts: Facts, minutes: i64, fill: impl Fn(&mut Scrape)) {
        let target = self.store.register(ENDPOINT, name, name, self.origin).await.unwrap().target;
        let mut intervals = Vec::new();
        for second in (0..minutes * 60).step_by(self.spacing.as_seconds() as usize) {
            let mut scrape = Scrape { second, spacing: self.spacing, values: BTreeMap::new() };
            fill(&mut scrape);
            facts.signals.extend(scrape.values.keys().map(|(signal, _)| *signal));
            let values = scrape.values.into_iter();
            let values: Vec<_> = values
                .map(|((signal, part), value)| (SeriesKey::with_part(signal, part.into()), value))
                .collect();
            if !values.is_empty() {
                intervals.push(Interval::new(self.start + Millis::seconds(second), values));
            }
        }
        self.store.append(Append { target, intervals, checkpoint: None, facts: Some(Arc::new(facts)) });
        self.store.flush().await.unwrap();
    }

    pub async fn incidents(&self) -> Vec<Incident> {
        diagnose_imports(&self.store, self.endpoint().await, &Default::default()).await.unwrap()
    }
}

/// Returns each spell's start and end, in seconds.
pub fn spells(incident: &Incident) -> Vec<(i64, Option<i64>)> {
    let second = |moment: UnixMs| (moment - START).0 / 1000;
    incident.spells.iter().map(|spell| (second(spell.start), spell.end.map(second))).collect()
}

pub fn kinds(incidents: &[Incident]) -> Vec<&'static str> {
    incidents.iter().map(|incident| incident.kind.name()).collect()
}

/// The incidents of one replica of that dialect.
pub async fn found_in(dialect: &'static str, minutes: i64, change: impl Fn(&mut Scrape)) -> Vec<Incident> {
    let script = Script { dialect, ..Script::new().await };
    script.replica("node:8000", minutes, change).await;
    script.incidents().await
}

pub async fn found(minutes: i64, change: impl Fn(&mut Scrape)) -> Vec<Incident> {
    found_in("vllm", minutes, change).await
}

#[track_caller]
pub fn only<'a>(incidents: &'a [Incident], kind: &str) -> &'a Incident {
    assert_eq!(kinds(incidents), [kind], "{incidents:#?}");
    &incidents[0]
}

#[track_caller]
pub fn none(incidents: &[Incident], case: &str) {
    assert!(incidents.is_empty(), "{case} gave {incidents:#?}");
}

/// Checks its start and end, in seconds, to within `slack` seconds.
#[track_caller]
pub fn assert_span(incident: &Incident, from: i64, to: Option<i64>, slack: i64) {
    let is_near = |moment: UnixMs, second| (moment - at(second)).0.abs() <= slack * 1000;
    let ends_right = match (incident.end, to) {
        (Some(end), Some(to)) => is_near(end, to),
        (end, to) => end.is_none() && to.is_none(),
    };
    let seconds = |moment: UnixMs| (moment - START).as_seconds();
    assert!(
        is_near(incident.start, from) && ends_right,
        "{:?} lasted from {} to {:?}, not from {from} to {to:?}",
        incident.kind,
        seconds(incident.start),
        incident.end.map(seconds)
    );
}

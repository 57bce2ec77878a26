//! Drives a `Tracker` and adds up what it gives, the way a store does.

use std::collections::{BTreeMap, BTreeSet};

use inferscope::dialect::{Observation, ReadOptions, Response, Tracker};
use inferscope::signal::{Facts, Histogram, Interval, Millis, Signal, UnixMs, Value};

pub const START: UnixMs = UnixMs(1_790_000_000_500);
pub const EVERY: Millis = Millis::seconds(5);

pub fn reply(at: UnixMs, status: u16, body: &str) -> Response<'_> {
    Response {
        at,
        status,
        content_type: "text/plain",
        body: body.as_bytes(),
        path: None,
        process_start: None,
    }
}

pub struct Watch {
    pub tracker: Tracker,
    pub options: ReadOptions,
    pub now: UnixMs,
    pub intervals: Vec<Interval>,
    /// Rebuilds the tracker from its checkpoint after every reply, as a restart of the service does.
    pub is_forgetful: bool,
}

impl Watch {
    pub fn new() -> Self {
        Self::with(ReadOptions::default())
    }

    fn with(options: ReadOptions) -> Self {
        let tracker = Tracker::new(options.clone(), None, Facts::default());
        Self { tracker, options, now: START, intervals: Vec::new(), is_forgetful: false }
    }

    /// With a target's keys, as in the config file.
    pub fn configured(keys: &str) -> Self {
        Self::with(toml::from_str(keys).unwrap())
    }

    /// So that one body shows its lifetime totals.
    pub fn since_birth(body: &str) -> Self {
        let mut watch = Self::new();
        watch.tracker.born_at(START);
        assert_eq!(watch.scrape(body).problem, None);
        watch
    }

    pub fn of<T: AsRef<str>>(bodies: impl IntoIterator<Item = T>) -> Self {
        let mut watch = Self::new();
        for body in bodies {
            watch.scrape(body.as_ref());
        }
        watch.finish()
    }

    /// The body `DOWN` is a failed connection.
    pub fn scrape(&mut self, body: &str) -> Observation {
        self.now = self.now + EVERY;
        self.observe(&reply(self.now, if body == "DOWN" { 0 } else { 200 }, body))
    }

    pub fn observe(&mut self, response: &Response<'_>) -> Observation {
        let observation = self.tracker.observe(response);
        self.keep(&observation);
        if self.is_forgetful {
            self.restart_service();
        }
        observation
    }

    pub fn restart_service(&mut self) {
        self.tracker = Tracker::new(
            self.options.clone(),
            Some(&self.tracker.checkpoint()),
            self.tracker.facts().clone(),
        );
    }

    pub fn finish(mut self) -> Self {
        let last = self.tracker.finish();
        self.keep(&last);
        self
    }

    fn keep(&mut self, observation: &Observation) {
        for interval in &observation.intervals {
            self.intervals.retain(|kept| !(interval.replaces && kept.at == interval.at));
            self.intervals.push(interval.clone());
        }
    }

    pub fn values(&self, signal: Signal) -> impl Iterator<Item = (UnixMs, &str, &Value)> {
        self.intervals.iter().flat_map(move |interval| {
            let of_signal = interval.values.iter().filter(move |(key, _)| key.signal == signal);
            of_signal.map(|(key, value)| (interval.at, &*key.part, value))
        })
    }

    /// The sum of a count, or the number of a distribution's observations. `None` if never measured.
    pub fn total(&self, signal: Signal) -> Option<f64> {
        let size = |value: &Value| match value {
            Value::Counter(count) => count.increase,
            Value::Histogram(distribution) => distribution.count() as f64,
            Value::Gauge(_) => panic!("{signal:?} is a level"),
        };
        self.values(signal).map(|(.., value)| size(value)).reduce(|one, other| one + other)
    }

    pub fn totals<const N: usize>(&self, signals: [Signal; N]) -> [f64; N] {
        signals.map(|signal| self.total(signal).unwrap_or_else(|| panic!("{signal:?} was not measured")))
    }

    pub fn distribution(&self, signal: Signal) -> Histogram {
        let mut merged = Histogram::default();
        self.values(signal).for_each(|(.., value)| merged.merge(value.as_histogram().unwrap()));
        merged
    }

    pub fn sum(&self, signal: Signal) -> f64 {
        self.distribution(signal).sum.unwrap()
    }

    /// A level at each scrape, added over models and parts.
    pub fn levels(&self, signal: Signal) -> Vec<f64> {
        let mut by_time = BTreeMap::new();
        for (at, _, value) in self.values(signal) {
            *by_time.entry(at).or_default() += value.as_gauge().unwrap().mean();
        }
        by_time.into_values().collect()
    }

    pub fn level(&self, signal: Signal) -> Option<f64> {
        self.levels(signal).pop()
    }

    /// The last level of the part whose legend is `label`.
    pub fn gpu_level(&self, label: &str, signal: Signal) -> Option<f64> {
        let (part, _) = self.tracker.facts().gpus.iter().find(|(_, gpu)| gpu.label == label).expect(label);
        self.values(signal)
            .filter(|(_, of, _)| of == part)
            .last()
            .map(|(.., value)| value.as_gauge().unwrap().mean())
    }

    pub fn boards_and_devices(&self) -> (usize, usize) {
        let gpus = &self.tracker.facts().gpus;
        (gpus.values().map(|gpu| &gpu.board).collect::<BTreeSet<_>>().len(), gpus.len())
    }

    pub fn fastest(&self, signal: Signal) -> f64 {
        self.values(signal).filter_map(|(.., value)| value.as_counter()?.per_second()).fold(0.0, f64::max)
    }
}

#[track_caller]
pub fn assert_near(actual: impl Into<Option<f64>>, expected: f64, tolerance: f64) {
    let actual = actual.into().expect("it was not measured");
    assert!((actual - expected).abs() <= tolerance, "{actual} is not {expected}");
}

/// One of our constructed bodies.
pub fn capture(name: &str) -> String {
    std::fs::read_to_string(crate::support::repository().join("tests/captures").join(name)).unwrap()
}

/// What `check` says of a body.
pub fn report_on(body: &str) -> inferscope::dialect::Report {
    inferscope::dialect::inspect(&[reply(START, 200, body)], &ReadOptions::default())
}

pub fn seeded(cases: u32) -> proptest::test_runner::TestRunner {
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

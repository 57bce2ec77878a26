//! One suite for every store behind `Sink` and `History`. The data are constructed, and every
//! expected value is worked out here or is the simulation's own count.

use std::sync::Arc;

use inferscope::demo::{Engine, Fault, Feed, Scenario, Simulation, Totals};
use inferscope::remote::{RemoteHistory, Settings, Shard, Spool};
use inferscope::signal::*;
use inferscope::store::{Open, Retention, Store};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::servers::Service;
use crate::support::client;

const SCRAPE: Millis = Millis::seconds(5);
const MODEL: &str = r#"mo"del (β) \ .*"#;
const ODD_NAME: &str = "chat \"β\" {a=\"b\"} \\";

struct Suite {
    store: Store,
    sink: Arc<dyn Sink>,
    history: Arc<dyn History>,
    /// On a whole ten minutes, and recent enough for Prometheus to take.
    start: UnixMs,
    /// Whether each read gets a long step at either end, which is then taken off its answer. A remote store
    /// is asked for a long range in another way than for a short one.
    lengthens_reads: bool,
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_passes() {
    run(None).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus"]
async fn prometheus_passes() {
    let prometheus = Service::prometheus("").await;
    run(Some(&prometheus)).await;
    // The documented names serve other tools too: all of `turnover`'s requests took 0.3 s.
    let buckets = r#"sum by (le) (increase(inferscope_ttft_seconds_bucket{endpoint="turnover"}[1h]))"#;
    let median = prometheus.number(&format!("histogram_quantile(0.5, {buckets})")).await.unwrap();
    assert!((0.25..=0.5).contains(&median), "{median}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs victoria-metrics"]
async fn victoria_metrics_passes() {
    run(Some(&Service::victoria_metrics("").await)).await;
}

async fn run(service: Option<&Service>) {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), Open::Server(Retention::default())).await.unwrap();
    let start = (UnixMs::now() - Millis::minutes(25)).floor(Millis::minutes(10));
    let mut suite = Suite {
        sink: Arc::new(store.clone()),
        history: Arc::new(store.clone()),
        store,
        start,
        lengthens_reads: false,
    };
    let mut remote = None;
    if let Some(service) = service {
        let settings: Settings = toml::from_str(&format!("url = {:?}", service.url)).unwrap();
        let spool =
            Spool::open(&settings, &suite.store, Shard::WHOLE, &CancellationToken::new()).await.unwrap();
        let history = Arc::new(RemoteHistory::new(&settings, &suite.store).unwrap());
        (suite.sink, suite.history) = (spool.clone(), history.clone());
        remote = Some((spool, history, service));
    }

    let truth = suite.write_simulated_fleet().await;
    suite.write_pair().await;
    suite.write_turnover().await;
    suite.write_oddities().await;
    let latest = suite.write_latest().await;
    suite.sink.flush().await.unwrap();
    if let Some((spool, history, service)) = remote {
        spool.sent().await.unwrap();
        // Spares VictoriaMetrics' few seconds of buffering. Prometheus has no such route, and no need.
        client().get(format!("{}/internal/force_flush", service.url)).send().await.unwrap();
        history.refresh().await.unwrap();
    }

    suite.check_all(truth, latest).await;
    if service.is_some() {
        suite.lengthens_reads = true;
        suite.check_all(truth, latest).await;
    }
    suite.store.close().await;
}

fn key(signal: Signal, model: &str, part: &str) -> SeriesKey {
    SeriesKey { signal, model: model.into(), part: part.into() }
}

fn count(increase: f64, covered: Millis) -> Value {
    Value::Counter(CounterDelta { increase, covered })
}

fn level(reading: f64) -> Value {
    Value::Gauge(GaugeStats::of(reading))
}

fn observed(low: f64, high: f64, count: u64, sum: Option<f64>) -> Value {
    Value::Histogram(Histogram { buckets: vec![Bucket { low, high, count }], sum })
}

fn scrape(at: UnixMs, mut values: Vec<(SeriesKey, Value)>) -> Interval {
    values.extend([Signal::Up, Signal::Replicas].map(|signal| (SeriesKey::whole(signal), level(1.0))));
    Interval::new(at, values)
}

fn steps(group: &Group, signal: Signal) -> &[Option<Value>] {
    group
        .series
        .get(&(signal, Label::default()))
        .unwrap_or_else(|| panic!("no {signal:?} in {:?}", group.key))
}

fn total(group: &Group, signal: Signal) -> f64 {
    let amount = |value: &Value| {
        value
            .as_counter()
            .map_or_else(|| value.as_histogram().unwrap().count() as f64, |count| count.increase)
    };
    steps(group, signal).iter().flatten().map(amount).sum()
}

fn only_level(group: &Group, signal: Signal) -> GaugeStats {
    *steps(group, signal)[0].as_ref().unwrap().as_gauge().unwrap()
}

fn rate(value: &Option<Value>) -> f64 {
    value.as_ref().unwrap().as_counter().unwrap().per_second().unwrap()
}

#[track_caller]
fn assert_near(found: f64, wanted: f64, share: f64) {
    assert!((found - wanted).abs() <= wanted.abs() * share, "{found} is not {wanted}");
}

impl Suite {
    async fn check_all(&self, truth: Totals, latest_s: i64) {
        self.counts_are_exact_at_every_step(truth).await;
        self.replicas_combine_as_documented().await;
        self.splits_and_filters_pick_their_own().await;
        self.replicas_that_follow_one_another_are_one().await;
        self.a_gap_is_no_zero_and_makes_no_spike().await;
        self.revisions_and_odd_distributions_are_kept().await;
        self.the_latest_seconds_can_be_read(latest_s).await;
    }

    fn at(&self, seconds: i64) -> UnixMs {
        self.start + Millis::seconds(seconds)
    }

    async fn write(&self, endpoint: &str, name: &str, role: Role, intervals: Vec<Interval>) {
        let keys = || intervals.iter().flat_map(|interval| &interval.values).map(|(key, _)| key);
        let facts = Facts {
            dialect: Some("vllm".to_owned()),
            role,
            signals: keys().map(|key| key.signal).collect(),
            models: keys().map(|key| key.model.to_string()).filter(|model| !model.is_empty()).collect(),
            ..Facts::default()
        };
        let target = self.sink.register(endpoint, name, name, Origin::Scraped).await.unwrap().target;
        self.sink.append(Append { target, intervals, checkpoint: None, facts: Some(Arc::new(facts)) });
    }

    /// In steps of `step_s`, from `from_s` to `to_s` after the start.
    async fn question(&self, endpoint: &str, from_s: i64, to_s: i64, step_s: usize) -> Read {
        let id = self.store.endpoint(endpoint).await.unwrap().unwrap().id;
        let edges = (from_s..to_s).step_by(step_s).chain([to_s]).map(|seconds| self.at(seconds)).collect();
        Read::new(id, edges, Signal::ALL.to_vec())
    }

    async fn groups(&self, read: &Read) -> Vec<Group> {
        if !self.lengthens_reads {
            return self.history.read(read).await.unwrap().groups;
        }
        let (before, after) = (read.edges[0] - Millis::HOUR, read.edges[read.edges.len() - 1] + Millis::HOUR);
        let edges = [vec![before], read.edges.clone(), vec![after]].concat();
        let mut groups = self.history.read(&Read { edges, ..read.clone() }).await.unwrap().groups;
        for values in groups.iter_mut().flat_map(|group| group.series.values_mut()) {
            values.pop();
            values.remove(0);
        }
        groups
    }

    async fn whole(&self, endpoint: &str, from_s: i64, to_s: i64, step_s: usize) -> Group {
        self.groups(&self.question(endpoint, from_s, to_s, step_s).await).await.remove(0)
    }

    async fn write_simulated_fleet(&self) -> Totals {
        let mut scenario = Scenario { replicas: 2, ..Scenario::new(Engine::Vllm, 7) };
        scenario.traffic.invalid_share = 0.02;
        scenario.inject_on(1, Fault::Unreachable, TimeRange::new(self.at(100), self.at(330)));
        let simulation = Simulation::new(scenario, self.start);
        let mut feed = Feed::new(self.sink.clone(), "simulated", simulation, Origin::Scraped).await.unwrap();
        feed.run(TimeRange::new(self.start, self.at(600)), SCRAPE);
        feed.simulation().totals()
    }

    async fn counts_are_exact_at_every_step(&self, truth: Totals) {
        for step_s in [2, 10, 60, 77, 3600] {
            let group = self.whole("simulated", -7, 700, step_s).await;
            let wanted = [
                (Signal::RequestsCompleted, truth.completed),
                (Signal::Requests4xx, truth.client_errors),
                (Signal::PromptTokens, truth.prompt_tokens),
                (Signal::CachedTokens, truth.cached_tokens),
                (Signal::OutputTokens, truth.output_tokens),
                (Signal::Ttft, truth.first_tokens),
                (Signal::E2e, truth.completed),
            ];
            for (signal, wanted) in wanted {
                assert_eq!(total(&group, signal), wanted as f64, "{signal:?} in steps of {step_s} s");
            }
        }
        let id = self.store.endpoint("simulated").await.unwrap().unwrap().id;
        let extent = self.history.extent(id).await.unwrap().unwrap();
        assert_eq!(
            (extent.oldest, extent.newest, extent.scrape_interval),
            (self.start, self.at(595), SCRAPE)
        );
        let target = self.store.targets(id).await.unwrap().remove(0);
        assert_eq!(target.facts.dialect.as_deref(), Some("vllm"));
        assert_eq!((target.first_seen, target.last_seen), (Some(self.start), Some(self.at(595))));
    }

    /// Two replicas, scraped 2 s apart, that are busy in turn. Two exporters report the same GPU.
    async fn write_pair(&self) {
        for (name, model, offset_s, busy) in [("a", MODEL, 1, 10..20), ("b", "other", 3, 60..70)] {
            let interval = |turn: i64| {
                let values = vec![
                    (key(Signal::Running, model, ""), level(if busy.contains(&turn) { 10.0 } else { 1.0 })),
                    (key(Signal::KvCacheUsage, model, ""), level(0.2 * offset_s as f64)),
                    (key(Signal::OutputTokens, model, ""), count(100.0 * offset_s as f64, SCRAPE)),
                    (key(Signal::FinishReasons, model, name), count(1.0, SCRAPE)),
                    (SeriesKey::whole(Signal::Requests4xx), count(1.0, SCRAPE)),
                ];
                scrape(self.at(offset_s) + SCRAPE * turn, values)
            };
            self.write(ODD_NAME, name, Role::Replica, (0..120).map(interval).collect()).await;
        }
        for (name, gpus) in
            [("dcgm", &[("GPU-0", 300.0), ("GPU-1", 100.0)][..]), ("smi", &[("GPU-0", 300.0)])]
        {
            let reading = |(gpu, watts): &(&str, f64)| {
                [(Signal::GpuPower, *watts), (Signal::GpuTemperature, watts / 5.0)]
                    .map(|(signal, reading)| (key(signal, "", gpu), level(reading)))
            };
            let values: Vec<_> = gpus.iter().flat_map(reading).collect();
            let interval = |turn| Interval::new(self.at(2) + SCRAPE * turn, values.clone());
            self.write(ODD_NAME, name, Role::Exporter, (0..120).map(interval).collect()).await;
        }
    }

    async fn replicas_combine_as_documented(&self) {
        let all = self.whole(ODD_NAME, 0, 600, 600).await;
        assert_eq!(only_level(&all, Signal::Running).highest, 11.0, "the peak of the sum");
        assert_near(only_level(&all, Signal::Running).mean(), 2.0 * (10.0 * 10.0 + 110.0) / 120.0, 0.02);
        assert_near(only_level(&all, Signal::KvCacheUsage).mean(), 0.4, 0.01);
        assert_near(only_level(&all, Signal::Replicas).mean(), 2.0, 0.01);
        assert_near(only_level(&all, Signal::GpuPower).mean(), 400.0, 0.01);
        assert_near(only_level(&all, Signal::GpuTemperature).mean(), 60.0, 0.01);
        assert_near(rate(&steps(&all, Signal::OutputTokens)[0]), 80.0, 0.01);
        assert_eq!(
            all.series[&(Signal::FinishReasons, "b".into())][0]
                .as_ref()
                .unwrap()
                .as_counter()
                .unwrap()
                .increase,
            120.0
        );
        for value in steps(&self.whole(ODD_NAME, 60, 120, 10).await, Signal::OutputTokens) {
            assert_near(rate(value), 80.0, 0.01);
        }
    }

    async fn splits_and_filters_pick_their_own(&self) {
        let read = self.question(ODD_NAME, 0, 600, 600).await;
        let tokens = |groups: Vec<Group>| -> Vec<(String, f64)> {
            groups.iter().map(|group| (group.key.clone(), total(group, Signal::OutputTokens))).collect()
        };
        let by_replica = self.groups(&Read { by: Some(Split::Replica), ..read.clone() }).await;
        assert_eq!(tokens(by_replica), [("a".to_owned(), 12_000.0), ("b".to_owned(), 36_000.0)]);
        let by_model = self.groups(&Read { by: Some(Split::Model), ..read.clone() }).await;
        assert_eq!(tokens(by_model), [(MODEL.to_owned(), 12_000.0), ("other".to_owned(), 36_000.0)]);
        let by_gpu = self.groups(&Read { by: Some(Split::Gpu), ..read.clone() }).await;
        let watts: Vec<_> =
            by_gpu.iter().map(|gpu| (&*gpu.key, only_level(gpu, Signal::GpuPower).mean())).collect();
        assert_eq!(watts, [("GPU-0", 300.0), ("GPU-1", 100.0)]);

        let one = self.groups(&Read { replica: Some("b".to_owned()), ..read.clone() }).await.remove(0);
        assert_eq!(
            (total(&one, Signal::OutputTokens), only_level(&one, Signal::Running).highest),
            (36_000.0, 10.0)
        );
        let one = self.groups(&Read { model: Some(MODEL.to_owned()), ..read }).await.remove(0);
        assert_eq!((total(&one, Signal::OutputTokens), total(&one, Signal::Requests4xx)), (12_000.0, 120.0));
        assert_near(only_level(&one, Signal::Replicas).mean(), 1.0, 0.01);
        assert_near(only_level(&one, Signal::GpuPower).mean(), 400.0, 0.01);
    }

    /// Ten replicas that live a minute each, one after another.
    async fn write_turnover(&self) {
        for replica in 0..10 {
            let interval = |turn| {
                let values = vec![
                    (key(Signal::RequestsCompleted, "m", ""), count(10.0, SCRAPE)),
                    (key(Signal::Ttft, "m", ""), observed(0.25, 0.5, 10, Some(3.0))),
                ];
                scrape(self.at(60 * replica + 1) + SCRAPE * turn, values)
            };
            self.write("turnover", &format!("pod-{replica}"), Role::Replica, (0..12).map(interval).collect())
                .await;
        }
    }

    async fn replicas_that_follow_one_another_are_one(&self) {
        let all = self.whole("turnover", 0, 600, 600).await;
        assert_eq!(total(&all, Signal::RequestsCompleted), 1200.0);
        assert_near(rate(&steps(&all, Signal::RequestsCompleted)[0]), 2.0, 0.1);
        assert_near(only_level(&all, Signal::Replicas).mean(), 1.0, 0.1);
        let ttft = steps(&all, Signal::Ttft)[0].as_ref().unwrap().as_histogram().unwrap();
        assert_eq!(ttft.buckets, [Bucket { low: 0.25, high: 0.5, count: 1200 }]);
        assert_near(ttft.sum.unwrap(), 360.0, 1e-9);
    }

    async fn write_oddities(&self) {
        let tokens = |at, increase, covered| {
            scrape(at, vec![(key(Signal::OutputTokens, "m", ""), count(increase, covered))])
        };
        // Past twelve digits, where VictoriaMetrics rounds what is not a whole number.
        let huge = 123_456_789_012_345.0;
        let gap = vec![
            tokens(self.at(0), huge, SCRAPE),
            tokens(self.at(10) - Millis(1), 50.0, SCRAPE),
            tokens(self.at(10), 51.0, SCRAPE),
            tokens(self.at(610), 6000.0, Millis::minutes(10)),
        ];
        self.write("gap", "a", Role::Replica, gap).await;

        let minute = |seconds, requests: u64, high| Interval {
            at: self.at(seconds),
            replaces: true,
            period: None,
            values: vec![
                (key(Signal::RequestsCompleted, "", ""), count(requests as f64, Millis::MINUTE)),
                (key(Signal::E2e, "", ""), observed(0.0, high, requests, Some(requests as f64))),
            ],
        };
        let revised =
            vec![minute(0, 118, 1.0), minute(0, 120, 2.0), minute(60, 90, 2.0), minute(60, 80, 2.0)];
        self.write("revised", "a", Role::Replica, revised).await;

        let ttft = |seconds, value| scrape(self.at(seconds), vec![(key(Signal::Ttft, "m", ""), value)]);
        let layouts = vec![
            ttft(1, Value::Histogram(Histogram::default())),
            ttft(61, observed(0.1, 1.0, 2, Some(1.0))),
            ttft(66, observed(0.5, f64::INFINITY, 3, Some(9.0))),
            ttft(121, observed(0.1, 1.0, 4, None)),
        ];
        self.write("layouts", "a", Role::Replica, layouts).await;
    }

    async fn a_gap_is_no_zero_and_makes_no_spike(&self) {
        let group = self.whole("gap", 0, 30, 10).await;
        let increases: Vec<_> = steps(&group, Signal::OutputTokens)
            .iter()
            .map(|step| Some(step.as_ref()?.as_counter()?.increase))
            .collect();
        assert_eq!(increases, [Some(123_456_789_012_395.0), Some(51.0), None]);
        let late = self.whole("gap", 590, 620, 10).await;
        let [None, None, after] = steps(&late, Signal::OutputTokens) else { panic!("{late:?}") };
        assert_eq!((total(&late, Signal::OutputTokens), rate(after)), (6000.0, 10.0));
        assert!(steps(&late, Signal::Up)[..2].iter().all(Option::is_none));
        // Here the old value and the new one lie in the same step.
        assert_eq!(total(&self.whole("gap", 590, 620, 30).await, Signal::OutputTokens), 6000.0);
    }

    async fn revisions_and_odd_distributions_are_kept(&self) {
        let minutes = self.whole("revised", 0, 120, 60).await;
        assert_eq!(
            steps(&minutes, Signal::RequestsCompleted),
            [120.0, 80.0].map(|n| Some(count(n, Millis::MINUTE)))
        );
        assert_eq!(
            steps(&minutes, Signal::E2e),
            [120, 80].map(|n| Some(observed(0.0, 2.0, n, Some(n as f64))))
        );

        let mut overlapping = observed(0.1, 1.0, 2, Some(1.0));
        overlapping.merge(&observed(0.5, f64::INFINITY, 3, Some(9.0)));
        let nothing_happened = Value::Histogram(Histogram::default());
        let wanted = [Some(nothing_happened), Some(overlapping), Some(observed(0.1, 1.0, 4, None)), None];
        assert_eq!(steps(&self.whole("layouts", 0, 240, 60).await, Signal::Ttft), wanted);
    }

    /// Gives the second after the start at which these twelve scrapes begin. One more, at the start, lets a
    /// read of them be long.
    async fn write_latest(&self) -> i64 {
        let first_s = (UnixMs::now().floor(SCRAPE) - self.start).0 / 1000 - 60;
        let interval = |turn| {
            scrape(
                self.at(first_s + 1) + SCRAPE * turn,
                vec![(key(Signal::OutputTokens, "m", ""), count(turn as f64, SCRAPE))],
            )
        };
        let scrapes = [scrape(self.at(0), Vec::new())].into_iter().chain((0..12).map(interval));
        self.write("latest", "a", Role::Replica, scrapes.collect()).await;
        first_s
    }

    async fn the_latest_seconds_can_be_read(&self, first_s: i64) {
        let wanted: Vec<_> = (0..12).map(|turn| Some(count(f64::from(turn), SCRAPE))).collect();
        assert_eq!(
            steps(&self.whole("latest", first_s, first_s + 60, 5).await, Signal::OutputTokens),
            wanted
        );
    }
}

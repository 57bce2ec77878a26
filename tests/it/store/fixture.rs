use std::path::Path;
use std::sync::Arc;

use inferscope::signal::{
    Append, Bucket, CounterDelta, EndpointId, Facts, Frame, GaugeStats, Histogram, History, Interval, Millis,
    Origin, Read, Role, SeriesKey, Signal, Sink, TargetId, UnixMs, Value,
};
use inferscope::store::{DATABASE_FILE, Open, Store};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};
use tempfile::TempDir;

/// 2024-03-11T00:00:00Z.
pub const START: UnixMs = UnixMs(1_710_115_200_000);

pub type Values = Vec<(SeriesKey, Value)>;

/// A store of its own, with one endpoint.
pub struct Fixture {
    pub folder: TempDir,
    pub store: Store,
    pub endpoint: EndpointId,
}

impl Fixture {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path(), Open::Writer).await.unwrap();
        let endpoint = store.ensure_endpoint("chat").await.unwrap().id;
        Self { folder, store, endpoint }
    }

    pub async fn reopen(&mut self) {
        self.store.close().await;
        self.store = Store::open(self.folder.path(), Open::Writer).await.unwrap();
    }

    pub async fn target(&self, name: &str, role: Role, models: &[&str]) -> TargetId {
        let target = self.store.register("chat", name, name, Origin::Scraped).await.unwrap().target;
        let facts = Facts {
            role,
            models: models.iter().map(|model| model.to_string()).collect(),
            ..Facts::default()
        };
        self.store.append(Append {
            target,
            intervals: Vec::new(),
            checkpoint: None,
            facts: Some(Arc::new(facts)),
        });
        target
    }

    pub async fn replica(&self, name: &str) -> TargetId {
        self.target(name, Role::Replica, &["m"]).await
    }

    pub fn append(&self, target: TargetId, intervals: Vec<Interval>) {
        self.store.append(Append { target, intervals, checkpoint: None, facts: None });
    }

    /// Appends `scrapes` intervals, `period` apart, whose values `of` gives from their number.
    pub fn scrape(
        &self,
        target: TargetId,
        from: UnixMs,
        period: Millis,
        scrapes: i64,
        of: impl Fn(i64) -> Values,
    ) {
        let interval = |number| Interval::new(from + period * number, of(number));
        self.append(target, (0..scrapes).map(interval).collect());
    }

    /// Asks for every signal that a scrape can give.
    pub fn question(&self, edges: Vec<UnixMs>) -> Read {
        let signals = Signal::ALL.iter().copied().filter(|signal| !signal.is_metered()).collect();
        Read::new(self.endpoint, edges, signals)
    }

    pub async fn read(&self, read: &Read) -> Frame {
        self.store.flush().await.unwrap();
        self.store.read(read).await.unwrap()
    }

    pub async fn sql(&self, statement: &'static str) -> i64 {
        sql(self.folder.path(), statement).await
    }
}

/// Runs a statement on a connection of its own, and gives its first number, if any.
pub async fn sql(folder: &Path, statement: &'static str) -> i64 {
    let options = SqliteConnectOptions::new().filename(folder.join(DATABASE_FILE));
    let mut connection = SqliteConnection::connect_with(&options).await.unwrap();
    let numbers: Vec<i64> = sqlx::query_scalar(statement).fetch_all(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    numbers.first().copied().unwrap_or_default()
}

pub fn steps(from: UnixMs, width: Millis, count: i64) -> Vec<UnixMs> {
    (0..=count).map(|step| from + width * step).collect()
}

pub fn series(frame: &Frame, signal: Signal) -> &[Option<Value>] {
    frame.groups[0].series.get(&(signal, "".into())).map_or(&[], Vec::as_slice)
}

pub fn key(signal: Signal, model: &str, part: &str) -> SeriesKey {
    SeriesKey { signal, model: model.into(), part: part.into() }
}

pub fn count(increase: f64, covered: Millis) -> Value {
    Value::Counter(CounterDelta { increase, covered })
}

pub fn level(reading: f64) -> Value {
    Value::Gauge(GaugeStats::of(reading))
}

/// `count` observations in the middle of one bucket.
pub fn observed(low: f64, high: f64, count: u64) -> Value {
    let mut distribution = Histogram { buckets: Vec::new(), sum: Some((low + high) / 2.0 * count as f64) };
    distribution.add_bucket(Bucket { low, high, count });
    Value::Histogram(distribution)
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= expected.abs() * share + 1e-9, "found {found}, expected {expected}");
}

/// A minute's values: 60 tokens, two first tokens after a quarter of a second, and 0 to 9 requests running.
pub fn busy_minute(number: i64) -> Values {
    vec![
        (key(Signal::OutputTokens, "m", ""), count(60.0, Millis::MINUTE)),
        (key(Signal::Ttft, "m", ""), observed(0.0, 0.5, 2)),
        (key(Signal::Running, "m", ""), level((number % 10) as f64)),
    ]
}

pub fn total(frame: &Frame, signal: Signal) -> f64 {
    series(frame, signal).iter().flatten().map(|value| value.as_counter().unwrap().increase).sum()
}

pub fn levels(frame: &Frame, signal: Signal) -> Vec<GaugeStats> {
    series(frame, signal).iter().map(|value| *value.as_ref().unwrap().as_gauge().unwrap()).collect()
}

pub fn rates(frame: &Frame, signal: Signal) -> Vec<f64> {
    let rate = |value: &Option<Value>| value.as_ref().unwrap().as_counter().unwrap().per_second().unwrap();
    series(frame, signal).iter().map(rate).collect()
}

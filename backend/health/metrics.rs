//! The service's own Prometheus metrics, which `/metrics` serves.

use std::sync::LazyLock;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

/// A label set of one name and its value.
type OneLabel = [(&'static str, &'static str); 1];

/// The help texts in `new` say what each metric means.
pub struct Metrics {
    pub targets: Gauge,
    pub scrapes: Counter,
    pub scrapes_failed: Counter,
    pub scrapes_missed: Counter,
    pub store_write_failing: Gauge,
    pub store_commit_seconds: Histogram,
    pub store_queued_scrapes: Gauge,
    pub requests_dropped: Counter,
    pub query_seconds: Histogram,
    pub alerts_queued: Gauge,
    pub alert_failures: Family<OneLabel, Counter>,
    pub heartbeat_failures: Counter,
    pub task_restarts: Family<OneLabel, Counter>,
    degraded: Gauge,
    registry: Registry,
}

impl Metrics {
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    fn new() -> Self {
        let mut registry = Registry::with_prefix("inferscope");
        let all = &mut registry;
        let build_info: Family<OneLabel, Gauge> = add(all, "build_info", "The running release");
        build_info.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        Self {
            targets: add(all, "targets", "Targets being scraped"),
            scrapes: add(all, "scrapes", "Scrapes made, failed ones included"),
            scrapes_failed: add(all, "scrapes_failed", "Scrapes that gave no metrics"),
            scrapes_missed: add(
                all,
                "scrapes_missed",
                "Scrapes skipped because a scrape or the service ran late",
            ),
            store_write_failing: add(
                all,
                "store_write_failing",
                "1 while nothing can be stored, as on a full disk",
            ),
            store_commit_seconds: add_timer(
                all,
                "store_commit_seconds",
                "Time to store one batch of scrapes",
            ),
            store_queued_scrapes: add(
                all,
                "store_queued_scrapes",
                "Scrapes that wait in memory to be stored",
            ),
            requests_dropped: add(
                all,
                "requests_dropped",
                "Request records dropped because their queue was full",
            ),
            query_seconds: add_timer(all, "query_seconds", "Time to read the history once, waiting included"),
            alerts_queued: add(all, "alerts_queued", "Alerts that wait in the receivers' stored queues"),
            alert_failures: add(all, "alert_failures", "Failed attempts to send alerts, by kind of receiver"),
            heartbeat_failures: add(all, "heartbeat_failures", "Failed calls to the heartbeat URL"),
            task_restarts: add(all, "task_restarts", "Long-lived tasks that crashed and were restarted"),
            degraded: add(all, "degraded", "1 while /healthz says degraded"),
            registry,
        }
    }

    /// Writes every metric in Prometheus's text format.
    pub fn encode(&self) -> String {
        self.degraded.set(i64::from(!super::reasons().is_empty()));
        let mut text = String::new();
        // Writing to a `String` cannot fail.
        prometheus_text::encode(&mut text, &self.registry).ok();
        text
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// Adds a histogram whose buckets double from 1 ms to about 33 s.
fn add_timer(registry: &mut Registry, name: &str, help: &str) -> Histogram {
    let histogram = Histogram::new(exponential_buckets(0.001, 2.0, 16));
    registry.register(name, help, histogram.clone());
    histogram
}

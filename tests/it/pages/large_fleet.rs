//! Pages and exports of more replicas than a chart or a table shows at once.

use std::collections::BTreeSet;

use inferscope::signal::{
    Append, CounterDelta, GaugeStats, Interval, Millis, Origin, SeriesKey, Signal, Sink, UnixMs, Value,
};
use inferscope::store::{Open, Store};
use tempfile::TempDir;

use super::fixture::{START_MS, panel};
use crate::support::Server;

const REPLICAS: usize = 260;
const RANGE: &str = "from=2026-03-01T10:00:00Z&to=2026-03-01T10:01:00Z";

/// Constructed data: 12 scrapes of each replica, of one request each. Only `pod-137` has a queue.
async fn serve_large_fleet() -> (TempDir, Server) {
    let data = TempDir::new().unwrap();
    let store = Store::open(data.path(), Open::Writer).await.unwrap();
    for replica in 0..REPLICAS {
        let name = format!("pod-{replica}");
        let stored = store.register("fleet", &name, &name, Origin::Imported).await.unwrap();
        let requests = Value::Counter(CounterDelta { increase: 1.0, covered: Millis::seconds(5) });
        let values = [
            (Signal::Up, Value::Gauge(GaugeStats::of(1.0))),
            (Signal::Running, Value::Gauge(GaugeStats::of(1.0))),
            (Signal::Queued, Value::Gauge(GaugeStats::of(if replica == 137 { 40.0 } else { 0.0 }))),
            (Signal::RequestsCompleted, requests),
        ];
        let mut facts = stored.facts;
        (facts.dialect, facts.signals) =
            (Some("vllm".to_owned()), values.iter().map(|(signal, _)| *signal).collect());
        let values = values.map(|(signal, value)| (SeriesKey::whole(signal), value)).to_vec();
        let intervals =
            (0..12).map(|scrape| Interval::new(UnixMs(START_MS + scrape * 5000), values.clone())).collect();
        store.append(Append {
            target: stored.target,
            intervals,
            checkpoint: None,
            facts: Some(facts.into()),
        });
    }
    store.close().await;
    let server = Server::start(data.path(), &["serve"]);
    (data, server)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_table_is_paged_and_the_charts_keep_the_replica_that_differs() {
    let (_data, server) = serve_large_fleet().await;
    let rows = |page: &str| -> Vec<String> {
        let names = page.split("<th scope=\"row\"><a href=").skip(1);
        names.map(|row| row.split(['>', '<']).nth(1).unwrap().to_owned()).collect()
    };
    let first = server.text(&format!("/endpoints/fleet/replicas?{RANGE}")).await;
    assert_eq!((rows(&first).len(), rows(&first)[0].as_str()), (100, "pod-137"));
    assert!(first.contains("offset=100") && first.contains("1–100 of 260"), "{first}");
    let mut listed = BTreeSet::from_iter(rows(&first));
    for offset in [100, 200] {
        listed
            .extend(rows(&server.text(&format!("/endpoints/fleet/replicas?{RANGE}&offset={offset}")).await));
    }
    assert_eq!(listed.len(), REPLICAS);

    let split = server.text(&format!("/endpoints/fleet?{RANGE}&by=replica")).await;
    assert!(split.contains("This range has 260 replicas, so the charts show the 12"), "{split}");
    assert!(panel(&split, "load").unwrap().contains("pod-137"));

    let csv =
        format!("/api/v1/endpoints/fleet/export.csv?{RANGE}&by=replica&step=5s&columns=requests_completed");
    let csv = server.text(&csv).await;
    assert_eq!(
        csv.lines().skip(1).filter(|row| row.ends_with(",1")).collect::<BTreeSet<_>>().len(),
        REPLICAS * 12
    );
}

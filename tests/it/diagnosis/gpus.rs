//! GPU faults on constructed data: what opens one, and what must not.

use inferscope::diagnose::{Acknowledgement, Incident, Severity};
use inferscope::signal::Signal::{self, *};

use super::script::{ALWAYS, Script, assert_span, at, none, only};

/// GPU `a` has these values from 3 to 8 minutes in.
async fn found(products: &[&str], values: &[(Signal, f64)]) -> Vec<Incident> {
    let script = Script::new().await;
    script.replica("node:8000", 15, |_| ()).await;
    script
        .gpus(products, 15, |scrape| {
            if scrape.during(180, 480) {
                values.iter().for_each(|(signal, value)| _ = scrape.set_part(*signal, "a", *value));
            }
        })
        .await;
    script.incidents().await
}

#[tokio::test]
async fn throttling() {
    for reason in [GpuThrottledThermal, GpuThrottledHardware, GpuThrottledPowerCap] {
        let incidents = found(&["H100"; 2], &[(reason, 1.0), (GpuClock, 1200.0)]).await;
        assert_span(only(&incidents, "gpu"), 180, Some(480), 10);
        assert!(incidents[0].summary.contains("1,200 MHz from a usual 1,900"), "{}", incidents[0].summary);
    }
    none(
        &found(&["H100"], &[(GpuThrottledPowerCap, 1.0), (GpuClock, 1750.0)]).await,
        "ordinary power capping",
    );
    none(&found(&["H100"], &[(GpuTemperature, 91.0)]).await, "heat alone");
    none(&found(&["H100"], &[(GpuUtilization, 0.0), (GpuClock, 345.0)]).await, "idling");
}

#[tokio::test]
async fn stragglers() {
    assert_span(only(&found(&["H100"; 4], &[(GpuClock, 1500.0)]).await, "gpu"), 180, Some(480), 0);

    none(&found(&["H100"; 4], &[(GpuClock, 1700.0)]).await, "a clock 11% lower");
    none(&found(&["H100"; 4], &[(GpuUtilization, 0.0), (GpuClock, 345.0)]).await, "an unassigned GPU");
    none(
        &found(&["H100"; 4], &[(GpuUtilization, 0.4), (GpuClock, 1500.0)]).await,
        "a waiting pipeline stage",
    );
    none(&found(&["A100", "H100", "H100"], &[(GpuClock, 1410.0)]).await, "another model of GPU");
    none(&found(&["H100"; 4], &[(GpuUtilization, 0.75)]).await, "utilisation alone");
}

#[tokio::test]
async fn an_xid_code_that_does_not_change_is_no_event() {
    none(&found(&["H100"], &[(GpuLastXid, 79.0)]).await, "an old code");
}

#[tokio::test]
async fn a_critical_xid_stays_until_it_is_acknowledged() {
    for (code, severity) in [(31.0, Severity::Warning), (79.0, Severity::Critical)] {
        let script = Script::new().await;
        script.replica("node:8000", 20, |_| ()).await;
        let xid = |scrape: &mut super::script::Scrape| {
            scrape.set_part(GpuLastXid, "a", if scrape.second >= 60 { code } else { 94.0 });
            scrape.once(GpuXidEvents, "a", f64::from(scrape.second == 60));
        };
        script.gpus(&["H100"], 20, xid).await;
        let incidents = script.incidents().await;
        let incident = only(&incidents, "gpu");
        assert_eq!((incident.severity, incident.is_open()), (severity, severity == Severity::Critical));
        assert_eq!(incident.evidence.to_json()["xid"], code);

        let (endpoint, seen) =
            (script.endpoint().await, Acknowledgement { at: at(3000), by: Some("oncall".into()) });
        script.store.acknowledge_incident(endpoint, &incident.id, &seen).await.unwrap();
        script.incidents().await;
        let stored = script.store.incidents(endpoint, ALWAYS).await.unwrap();
        assert_eq!(only(&stored, "gpu").acknowledged, Some(seen), "diagnosing again keeps it");
        assert_eq!(stored[0].end, incident.end.or(Some(at(3000))));
    }
}

#[tokio::test]
async fn a_slow_gpu_explains_the_queue_behind_it() {
    let script = Script::new().await;
    script
        .replica("node:8000", 10, |scrape| {
            _ = scrape.set(Queued, if scrape.second >= 120 { 9.0 } else { 0.0 })
        })
        .await;
    script
        .gpus(&["H100"], 10, |scrape| {
            _ = scrape.set_part(GpuThrottledThermal, "a", f64::from(scrape.second >= 100))
        })
        .await;
    assert_eq!(only(&script.incidents().await, "gpu").symptoms[0].kind.name(), "saturation");
}

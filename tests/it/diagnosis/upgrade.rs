//! The rules' state as release 0.1.0 stored it. `tests/frozen/README.md` says how it was made.

use inferscope::diagnose::{Changes, Detector, Incident, Measure, Objective, ThresholdRule};
use inferscope::signal::Signal::*;
use inferscope::signal::{Failure, Millis};
use inferscope::store::diagnosis::Progress;

use super::lifecycle::Live;
use super::script::{assert_span, at};
use crate::support::repository;

/// Release 0.1.0 judged the scrapes up to this second.
const UPGRADE: i64 = 2400;

/// Every fault begins before the upgrade and ends after it, except the fall in cache hits.
async fn troubled_fleet() -> Live {
    let live = Live::new().await;
    let script = &live.script;
    script
        .replica("a:8000", 62, |scrape| {
            if scrape.during(2100, 2700) {
                scrape.set(Queued, 12.0).set(KvCacheCapacityTokens, 9e5).observe(Ttft, &[(2.0, 4.0)]);
            }
        })
        .await;
    script
        .replica("b:8000", 62, |scrape| {
            if scrape.during(2280, 2580) {
                scrape.fail(Failure::Connection);
            }
        })
        .await;
    script
        .replica("c:8000", 62, |scrape| match scrape.second {
            2220..2460 => _ = scrape.set(Requests5xx, 1.0),
            2460.. => _ = scrape.set(CachedTokens, 0.0),
            _ => (),
        })
        .await;
    script
        .gpus(&["H100", "H100"], 62, |scrape| {
            if scrape.during(2160, 2640) {
                scrape.set_part(GpuThrottledThermal, "a", 1.0);
            }
        })
        .await;
    let endpoint = script.endpoint().await;
    let objective = Objective { measure: Measure::Ttft, within: Some(Millis::SECOND), target: 0.999 };
    script.store.add_policy(endpoint, &objective).await.unwrap();
    script.store.add_policy(endpoint, &"queued > 5 for 2m".parse::<ThresholdRule>().unwrap()).await.unwrap();
    live
}

fn frozen(name: &str) -> Vec<u8> {
    std::fs::read(repository().join("tests/frozen/0.1.0-diagnosis").join(name)).unwrap()
}

#[tokio::test]
async fn open_incidents_and_baselines_carry_over_from_the_first_release() {
    let mut live = troubled_fleet().await;
    let stored: Vec<Incident> = serde_json::from_slice(&frozen("incidents.json")).unwrap();
    let incidents = stored.iter().map(|incident| (incident.id.clone(), incident.clone())).collect();
    let progress = Progress { judged_until: at(UPGRADE), state: frozen("state.bin") };
    let (store, endpoint) = (&live.script.store, live.script.endpoint().await);
    store
        .save_diagnosis(endpoint, &Changes { incidents, ..Default::default() }, Some(&progress), false)
        .await
        .unwrap();

    let soon_after = live.judge_until(at(UPGRADE + 30)).await;
    assert_eq!(soon_after.len(), 6, "{soon_after:#?}");
    for incident in &soon_after {
        assert!(
            stored.iter().any(|old| old.id == incident.id && old.start == incident.start),
            "{incident:#?}"
        );
        assert!(incident.is_open() && !incident.recovering && incident.openings == 1, "{incident:#?}");
    }

    let later = live.judge_until(at(3700)).await;
    let find = |kind: &str| later.iter().find(|incident| incident.kind.name() == kind).expect(kind);
    assert_eq!(later.len(), 7, "{later:#?}");
    assert_span(find("saturation"), 2100, Some(2700), 0);
    assert_span(find("threshold"), 2100, Some(2700), 0);
    assert_span(find("down"), 2280, Some(2580), 0);
    assert_span(find("errors"), 2220, Some(2460), 20);
    assert_span(find("gpu"), 2160, Some(2640), 10);
    // A baseline takes ten minutes to learn, so this one can only be the old release's.
    assert_span(find("cache_collapse"), 2460, None, 60);
}

/// A state with no fields at all stands for one that was stored before any of today's fields existed.
#[test]
fn a_state_may_lack_fields_and_have_unknown_ones() {
    let state = serde_json::json!({
        "from_a_later_release": [1, 2],
        "replicas": {"a:1": {"down": {"failing": {}}, "saturation": {"spell": {"totals": {}}}, "errors": {}}},
        "gpus": {"a": {}}, "regression": {"settling": {}}, "burns": {"x": {}}, "breaches": {"x": {}},
    });
    let compressed =
        snap::raw::Encoder::new().compress_vec(&rmp_serde::to_vec_named(&state).unwrap()).unwrap();
    let detector = Detector::decode(&[&[2], &compressed[..]].concat()).unwrap();
    assert!(format!("{detector:?}").contains("a:1"));
}

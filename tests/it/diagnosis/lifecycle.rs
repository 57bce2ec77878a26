//! How incidents open, last and close, whatever their kind.

use inferscope::app::App;
use inferscope::collect::Collector;
use inferscope::diagnose::{
    Incident, IncidentKind, Measure, Objective, Resolution, Severity, ThresholdRule, Thresholds,
};
use inferscope::signal::Signal::*;
use inferscope::signal::{Failure, Millis, Origin, UnixMs};
use inferscope::store::diagnosis::Progress;
use inferscope::watch::{LiveDiagnoses, ScrapeStatus, catch_up};

use super::conditions::failing;
use super::script::{ALWAYS, ENDPOINT, Scrape, Script, assert_span, at, found, kinds, none, only};

/// The watcher, on a clock that the test turns.
pub struct Live {
    pub script: Script,
    pub thresholds: Thresholds,
    app: App,
    diagnoses: LiveDiagnoses,
}

impl Live {
    pub async fn new() -> Self {
        let script = Script { origin: Origin::Scraped, ..Script::new().await };
        let app =
            App::local(script.store.clone(), Collector::new(std::sync::Arc::new(script.store.clone()), None));
        Self { script, thresholds: Thresholds::default(), app, diagnoses: LiveDiagnoses::default() }
    }

    pub async fn judge_until(&mut self, until: UnixMs) -> Vec<Incident> {
        self.judge(ScrapeStatus { until, ..Default::default() }).await
    }

    pub async fn judge(&mut self, status: ScrapeStatus) -> Vec<Incident> {
        let endpoint = self.app.store.ensure_endpoint(ENDPOINT).await.unwrap();
        self.diagnoses
            .judge_endpoint(&self.app, &self.thresholds, &endpoint, &status, status.until)
            .await
            .unwrap();
        self.app.store.incidents(endpoint.id, ALWAYS).await.unwrap()
    }

    /// As after a `kill -9`: only what was stored remains.
    pub fn crash(&mut self) {
        self.diagnoses = LiveDiagnoses::default();
    }
}

fn bad_half_hour(scrape: &mut Scrape) {
    match scrape.second {
        120..200 => _ = scrape.freeze(),
        300..380 => scrape.fail(Failure::Connection),
        380 => _ = scrape.once(Restarts, "", 1.0),
        600..840 => _ = scrape.set(Queued, scrape.second as f64 / 50.0),
        900..1000 => _ = scrape.set(Requests5xx, 1.0),
        1400.. => _ = scrape.set(Preemptions, 0.2),
        _ => (),
    }
}

#[tokio::test]
async fn live_data_give_what_one_look_at_the_past_gives_even_across_crashes() {
    let whole = Live::new().await;
    whole.script.replica("node:8000", 30, bad_half_hour).await;
    catch_up(&whole.script.store, whole.script.endpoint().await).await.unwrap();
    let expected = whole.script.store.incidents(whole.script.endpoint().await, ALWAYS).await.unwrap();
    assert_eq!(kinds(&expected), ["stall", "down", "restart", "saturation", "errors", "kv_pressure"]);
    assert!(whole.script.store.due_incidents().await.unwrap().is_empty(), "a past sends no alerts");

    let mut live = Live::new().await;
    live.script.replica("node:8000", 30, bad_half_hour).await;
    for (turn, second) in (0..1790).step_by(17).enumerate() {
        live.judge_until(at(second)).await;
        if turn % 9 == 0 {
            live.crash();
        }
    }
    assert_eq!(live.judge_until(at(1790)).await, expected);
}

#[tokio::test]
async fn a_repeat_within_ten_minutes_reopens_the_same_incident() {
    let twice = |again: i64| {
        move |scrape: &mut Scrape| {
            if scrape.during(60, 120) || scrape.during(again, again + 60) {
                scrape.fail(Failure::Connection);
            }
        }
    };
    let incidents = found(15, twice(600)).await;
    assert_span(only(&incidents, "down"), 60, Some(660), 0);
    assert_eq!(kinds(&found(20, twice(900)).await), ["down", "down"]);
}

#[tokio::test]
async fn missing_data_close_nothing() {
    for missing in [Scrape::skip, |scrape: &mut Scrape| scrape.fail(Failure::Setup)] {
        let incidents = found(60, |scrape| match scrape.second {
            0..300 | 3560.. => _ = scrape.set(Queued, f64::from(scrape.second < 300) * 10.0),
            _ => missing(scrape),
        });
        let mut incidents = incidents.await;
        incidents.retain(|incident| incident.kind != IncidentKind::Down);
        assert_span(only(&incidents, "saturation"), 0, None, 10);
    }
}

#[tokio::test]
async fn a_fleet_that_saturates_is_one_incident_but_each_outage_is_its_own() {
    let script = Script::new().await;
    for name in ["a:1", "b:1", "c:1"] {
        let trouble = |scrape: &mut Scrape| match scrape.second {
            0..240 => _ = scrape.set(Queued, 10.0),
            600..660 if name != "c:1" => scrape.fail(Failure::Connection),
            _ => (),
        };
        script.replica(name, 12, trouble).await;
    }
    let incidents = script.incidents().await;
    assert_eq!(kinds(&incidents), ["saturation", "down", "down"]);
    assert_eq!((incidents[0].replicas.len(), incidents[0].replica()), (3, None));
    assert!(
        incidents[0].summary.ends_with("the replica that was hit hardest."),
        "its figures are not the fleet's"
    );
}

#[tokio::test]
async fn a_replica_that_scales_away_is_no_outage_and_holds_nothing_open() {
    let script = Script::new().await;
    script.replica("stays:1", 20, |_| ()).await;
    script.replica("leaves:1", 5, |_| ()).await;
    none(&script.incidents().await, "scaling away");

    script
        .replica("dies:1", 5, |scrape| {
            if scrape.second >= 240 {
                scrape.fail(Failure::Connection)
            }
        })
        .await;
    assert_span(only(&script.incidents().await, "down"), 240, Some(290), 0);

    let mut live = Live::new().await;
    live.script.replica("last:1", 2, failing(10, 120, Failure::Connection)).await;
    assert!(live.judge_until(at(120)).await[0].is_open());
    let scaled_to_zero =
        ScrapeStatus { until: at(130), stopped: Some(Resolution::Removed), ..Default::default() };
    assert!(!live.judge(scaled_to_zero).await[0].is_open());
}

#[tokio::test]
async fn recordings_that_lie_years_apart_are_both_diagnosed() {
    let mut script = Script::new().await;
    for (name, days) in [("later", 0), ("earlier", -3000)] {
        script.start = at(days * 86_400);
        script
            .replica(name, 4, |scrape| {
                if scrape.during(60, 120) {
                    scrape.fail(Failure::Dns)
                }
            })
            .await;
    }
    let incidents = script.incidents().await;
    assert_eq!(
        incidents.iter().map(|incident| incident.replica().unwrap()).collect::<Vec<_>>(),
        ["earlier", "later"]
    );
}

#[tokio::test]
async fn a_state_that_cannot_be_read_leaves_no_incident_open_for_ever() {
    let mut live = Live::new().await;
    live.script
        .replica("node:8000", 6, |scrape| {
            if scrape.during(10, 120) {
                scrape.fail(Failure::Connection)
            }
        })
        .await;
    assert!(live.judge_until(at(120)).await[0].is_open());
    let (store, endpoint) = (&live.script.store, live.script.endpoint().await);
    let unknown = Progress { judged_until: at(120), state: vec![255; 9] };
    store.save_diagnosis(endpoint, &Default::default(), Some(&unknown), true).await.unwrap();
    live.crash();
    assert_span(only(&live.judge_until(at(350)).await, "down"), 10, Some(120), 0);
}

#[tokio::test]
async fn thresholds_can_be_changed() {
    let queueing = |scrape: &mut Scrape| _ = scrape.set(Queued, 10.0);
    let cases = [
        ("", 4, true),
        ("batch_endpoints = ['chat']", 4, false),
        ("ignore = ['saturation']", 4, false),
        ("saturation.wait = '6s'", 4, false),
        ("", 1, false),
        ("saturation.after = '30s'", 1, true),
    ];
    for (config, minutes, fires) in cases {
        let mut live = Live::new().await;
        live.thresholds = toml::from_str(config).unwrap();
        live.script.replica("node:8000", minutes, queueing).await;
        assert_eq!(live.judge_until(at(minutes * 60)).await.len(), usize::from(fires), "{config:?}");
    }
}

#[tokio::test]
async fn a_threshold_rule_fires_after_its_duration_and_ends_with_the_rule() {
    let mut live = Live::new().await;
    let slow = |scrape: &mut Scrape| {
        if scrape.during(60, 240) || scrape.second >= 600 {
            scrape.observe(Ttft, &[(2.0, 4.0)]);
        }
    };
    live.script.replica("node:8000", 20, slow).await;
    let (store, endpoint) = (live.script.store.clone(), live.script.endpoint().await);
    let rule: ThresholdRule = "ttft_p95_s > 2 for 5m".parse().unwrap();
    let id = store.add_policy(endpoint, &rule).await.unwrap();

    none(&live.judge_until(at(890)).await, "three minutes, and then four");
    assert_span(only(&live.judge_until(at(900)).await, "threshold"), 600, None, 0);
    store.remove_policy::<ThresholdRule>(endpoint, id).await.unwrap();
    assert_span(only(&live.judge_until(at(960)).await, "threshold"), 600, Some(900), 0);
}

#[tokio::test]
async fn a_rule_passes_over_a_partly_watched_minute() {
    let mut live = Live::new().await;
    let watched_in_part = |scrape: &mut Scrape| {
        if scrape.during(0, 40) || scrape.during(260, 340) {
            scrape.skip();
        } else if scrape.second >= 480 {
            scrape.set(RequestsCompleted, 1.0);
        }
    };
    live.script.replica("node:8000", 10, watched_in_part).await;
    let rule: ThresholdRule = "requests_completed < 100".parse().unwrap();
    live.script.store.add_policy(live.script.endpoint().await, &rule).await.unwrap();
    none(&live.judge_until(at(480)).await, "120 a minute throughout");
    assert_span(only(&live.judge_until(at(600)).await, "threshold"), 480, None, 0);
}

#[tokio::test]
async fn a_budget_burns_on_the_certainly_bad_share_only() {
    // The buckets' edges are 250 ms, 500 ms and 1 s.
    let burning = async |target, within_ms, slow_per_second: f64, slow_s| {
        let script = Script { spacing: Millis::seconds(30), ..Script::new().await };
        let objective = Objective { measure: Measure::Ttft, within: Some(Millis(within_ms)), target };
        script.store.add_policy(script.endpoint().await, &objective).await.unwrap();
        let slow = |scrape: &mut Scrape| {
            let slow = if scrape.during(600, 1440) { slow_per_second } else { 0.0 };
            scrape.observe(Ttft, &[(2.0 - slow, 0.2), (slow, slow_s)]);
        };
        script.replica("node:8000", 32, slow).await;
        let mut incidents = script.incidents().await;
        incidents.retain(|incident| incident.kind == IncidentKind::SloBurn);
        incidents
    };
    let incidents = burning(0.99, 500, 1.0, 0.8).await;
    assert_span(only(&incidents, "slo_burn"), 600, Some(1440), 0);
    assert_eq!(incidents[0].severity, Severity::Critical);
    assert_eq!(incidents[0].evidence.to_json()["bad_ratio"], 0.5);
    only(&burning(0.9, 500, 2.0, 0.8).await, "slo_burn");

    none(&burning(0.99, 700, 1.0, 0.8).await, "a bucket that straddles the limit");
    none(&burning(0.99, 500, 0.1, 0.8).await, "a burn rate of 5");
}

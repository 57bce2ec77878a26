//! An incident's spells, its words as time passes, and why it ends. The data are constructed.

use inferscope::diagnose::{Incident, ListedTarget, Resolution, ThresholdRule};
use inferscope::signal::Failure;
use inferscope::signal::Signal::*;
use inferscope::watch::ScrapeStatus;

use super::conditions::{both, during, failing, restarts, setting};
use super::lifecycle::Live;
use super::script::{Scrape, assert_span, at, found, kinds, minutes, none, only, spells};

fn idle(from: i64, to: i64) -> impl Fn(&mut Scrape) {
    during(from, to, |scrape| _ = scrape.freeze().set(Running, 0.0))
}

#[track_caller]
fn assert_says(incident: &Incident, start: &str) {
    assert!(incident.summary.starts_with(start), "{incident:#?}");
}

#[tokio::test]
async fn a_new_spell_has_its_own_cause() {
    let mut live = Live::new().await;
    let twice = both(failing(60, 360, Failure::Connection), failing(600, 660, Failure::Dns));
    live.script.replica("node:8000", 13, twice).await;
    let incidents = live.judge_until(at(770)).await;
    let down = only(&incidents, "down");
    assert_eq!(spells(down), [(60, Some(360)), (600, Some(660))]);
    assert_eq!(down.duration(at(770)).as_seconds(), 360.0);
    assert!(down.summary.contains("name did not resolve") && down.remedy.contains("DNS"), "{down:#?}");
    assert!(down.spells[0].summary.contains("connections failed"), "{down:#?}");
    let between = live.script.store.incidents(live.script.endpoint().await, minutes(7, 9)).await.unwrap();
    none(&between, "the time between two spells");
}

#[tokio::test]
async fn the_words_follow_the_present() {
    let mut live = Live::new().await;
    let queue = |scrape: &mut Scrape| match scrape.second {
        60..240 => _ = scrape.set(Queued, 40.0),
        240..300 | 400..480 => _ = scrape.set(Queued, 25.0),
        _ => (),
    };
    live.script.replica("node:8000", 13, queue).await;
    let mut state_at = async |second| only(&live.judge_until(at(second)).await, "saturation").clone();
    assert_says(&state_at(200).await, "Requests are queueing, with 40 waiting now.");
    assert_says(&state_at(290).await, "Requests are queueing, with 25 waiting now.");
    let drained = state_at(320).await;
    assert_says(&drained, "Recovering. Requests queued, 36 at a time");
    assert!(drained.recovering && drained.is_open());
    assert!(!state_at(470).await.recovering);

    let over = state_at(770).await;
    assert_says(&over, "Requests queued, 25 at a time");
    assert_eq!(spells(&over), [(60, Some(300)), (400, Some(480))]);
    assert_eq!((over.end, over.openings, over.resolution), (Some(at(480)), 1, Some(Resolution::Recovered)));
}

#[tokio::test]
async fn a_stall_is_recovering_from_its_first_token() {
    let frozen = during(120, 230, |scrape| _ = scrape.freeze());
    let incidents = found(4, both(frozen, setting(150, 170, &[(Queued, 5.0)]))).await;
    assert_says(only(&incidents, "stall"), "Recovering. No token for");
    assert!(incidents[0].summary.contains("with up to 9 requests"), "{incidents:#?}");
    assert_eq!(spells(&incidents[0]), [(110, Some(230))]);
}

#[tokio::test]
async fn a_fleets_incident_says_which_time_its_figures_are_for() {
    let mut live = Live::new().await;
    live.script.replica("a:1", 10, setting(60, 360, &[(Queued, 10.0)])).await;
    // Its larger cache makes it unlike the other replica, so there is no imbalance between them.
    let larger = setting(0, 600, &[(KvCacheCapacityTokens, 9e5)]);
    live.script.replica("b:1", 10, both(larger, setting(200, 300, &[(Queued, 90.0)]))).await;
    let incidents = live.judge_until(at(590)).await;
    assert_span(only(&incidents, "saturation"), 60, Some(360), 0);
    let evidence = incidents[0].evidence.to_json();
    assert_eq!(evidence["queued"], 90.0);
    assert_eq!(evidence["figures_from"], at(200).to_string());
    assert_eq!(evidence["figures_to"], at(300).to_string());
}

#[tokio::test]
async fn a_restart_or_an_outage_ends_what_was_open() {
    let trouble = || setting(60, 300, &[(Queued, 12.0), (Requests5xx, 1.0)]);
    let restarted = found(6, both(trouble(), restarts(&[300]))).await;
    let killed = found(6, both(trouble(), failing(300, 360, Failure::Connection))).await;
    for (incidents, why) in [(restarted, Resolution::Restarted), (killed, Resolution::Superseded)] {
        assert_eq!(incidents.len(), 3, "{incidents:#?}");
        for incident in &incidents[..2] {
            assert_eq!((incident.end, incident.resolution), (Some(at(300)), Some(why)), "{incident:#?}");
        }
    }
}

#[tokio::test]
async fn editing_pausing_or_removing_a_target_ends_its_incident_at_once() {
    let listing = |name: &str, url: &str, is_paused| {
        let target = ListedTarget { url: url.to_owned(), is_paused, is_discovered: false };
        Some([(name.to_owned(), target)].into())
    };
    let edits = [
        (listing("main", "http://old", false), None),
        (listing("main", "http://new", false), Some(Resolution::Removed)),
        (listing("other", "http://new", false), Some(Resolution::Removed)),
        (listing("main", "http://old", true), Some(Resolution::Paused)),
    ];
    for (targets, resolution) in edits {
        let mut live = Live::new().await;
        live.script.replica("main", 3, failing(30, 180, Failure::Connection)).await;
        live.judge(ScrapeStatus {
            until: at(120),
            targets: listing("main", "http://old", false),
            ..Default::default()
        })
        .await;
        let incidents = live.judge(ScrapeStatus { until: at(130), targets, ..Default::default() }).await;
        assert_eq!(only(&incidents, "down").resolution, resolution);
        assert_eq!(incidents[0].end, resolution.map(|_| at(130)));
    }
}

async fn with_rule(config: &str, change: impl Fn(&mut Scrape)) -> Live {
    let mut live = Live::new().await;
    live.thresholds = toml::from_str(config).unwrap();
    live.script.replica("node:8000", 15, change).await;
    let rule: ThresholdRule = "ttft_p95_s > 0.2 for 2m".parse().unwrap();
    live.script.store.add_policy(live.script.endpoint().await, &rule).await.unwrap();
    live
}

#[tokio::test]
async fn idleness_ends_what_is_judged_on_requests() {
    let incidents = with_rule("", idle(300, 900)).await.judge_until(at(480)).await;
    assert_span(only(&incidents, "threshold"), 0, Some(300), 0);
    assert_eq!(incidents[0].resolution, Some(Resolution::Idle));

    let incidents = found(40, both(setting(900, 1800, &[(CachedTokens, 0.0)]), idle(1800, 2400))).await;
    assert_span(only(&incidents, "cache_collapse"), 900, Some(1800), 60);
    assert_eq!(incidents[0].resolution, Some(Resolution::Idle));
}

#[tokio::test]
async fn an_ignored_rule_opens_nothing() {
    let mut live = with_rule("ignore = ['threshold']", |_| ()).await;
    for minute in 1..10 {
        none(&live.judge_until(at(minute * 60)).await, "an ignored kind");
    }
}

#[tokio::test]
async fn a_configured_duration_and_batch_endpoints_win_over_long_waits() {
    for (config, expected) in [("", 1), ("saturation.after = '2m'", 0), ("batch_endpoints = ['chat']", 0)] {
        let mut live = Live::new().await;
        live.thresholds = toml::from_str(config).unwrap();
        live.script.replica("node:8000", 3, setting(30, 130, &[(Queued, 76.0)])).await;
        assert_eq!(kinds(&live.judge_until(at(170)).await).len(), expected, "{config:?}");
    }
}

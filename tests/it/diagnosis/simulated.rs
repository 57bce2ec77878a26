//! Faults injected into the simulator, and scraped through the real dialects.

use std::collections::BTreeSet;
use std::sync::Arc;

use inferscope::demo::{Daily, Engine, Fault, Feed, Scenario, Simulation, Target};
use inferscope::diagnose::{Incident, Measure, Objective};
use inferscope::signal::{Millis, Origin, Sink, TimeRange};

use super::script::{ENDPOINT, START, Script, assert_span, at, kinds, minutes, none, only};

pub async fn simulate(scenario: Scenario, length: TimeRange, interval_s: i64) -> Script {
    let script = Script::new().await;
    let simulation = Simulation::new(scenario, START - Millis::minutes(2));
    let mut feed =
        Feed::new(Arc::new(script.store.clone()), ENDPOINT, simulation, Origin::Imported).await.unwrap();
    feed.run(length, Millis::seconds(interval_s));
    script.store.flush().await.unwrap();
    script
}

async fn found(mut scenario: Scenario, fault: Fault, during: TimeRange, length: i64) -> Vec<Incident> {
    scenario.inject_on(0, fault, during);
    simulate(scenario, minutes(0, length), if length > 20 { 60 } else { 20 }).await.incidents().await
}

#[tokio::test]
async fn faults_of_one_replica_are_found_in_both_engines() {
    for engine in [Engine::Vllm, Engine::Sglang] {
        let usual = Scenario::new(engine, 1);
        let incidents = found(usual.clone(), Fault::Crash, minutes(2, 4), 6).await;
        assert_eq!(kinds(&incidents), ["down", "restart"], "{engine:?}");
        assert_span(&incidents[0], 120, Some(240), 20);
        assert_span(
            only(&found(usual.clone(), Fault::Unreachable, minutes(2, 4), 6).await, "down"),
            120,
            Some(240),
            20,
        );
        assert_span(
            only(&found(usual.clone(), Fault::SlowScrapes, minutes(1, 4), 6).await, "down"),
            60,
            Some(240),
            20,
        );
        let incidents = found(usual.clone(), Fault::Stall, minutes(2, 6), 8).await;
        assert_span(only(&incidents, "stall"), 120, Some(360), 20);
        only(&found(usual.clone(), Fault::ServerErrors(0.3), minutes(2, 4), 5).await, "errors");
        only(&found(usual.clone(), Fault::LongContexts(5.0), minutes(2, 8), 8).await, "kv_pressure");
        let incidents = found(usual.clone(), Fault::CacheCollapse, minutes(15, 30), 30).await;
        assert_span(only(&incidents, "cache_collapse"), 900, None, 60);

        let mut flooded = usual.clone();
        flooded.inject(Fault::Traffic(4.0), minutes(2, 6));
        only(&simulate(flooded, minutes(0, 6), 20).await.incidents().await, "saturation");

        let mut drafting = usual.clone();
        drafting.server.draft_tokens = 3;
        only(&found(drafting, Fault::SpeculationCollapse, minutes(3, 22), 22).await, "speculation");

        none(&found(usual.clone(), Fault::ClientErrors(0.5), minutes(1, 5), 5).await, "4xx replies");
    }
    none(&found(Scenario::new(Engine::Vllm, 1), Fault::Asleep, minutes(1, 7), 7).await, "sleep");
}

#[tokio::test]
async fn too_few_slots_are_found_through_a_flickering_gauge() {
    let mut scenario = Scenario::new(Engine::Vllm, 5);
    (scenario.traffic.output_tokens, scenario.traffic.prompt_tokens, scenario.traffic.per_second) =
        (12.0, 100.0, 14.0);
    scenario.inject(Fault::Slots(3), minutes(1, 4));
    let mut simulation = Simulation::new(scenario.clone(), START);
    let readings: BTreeSet<String> = (120..160)
        .map(|second| simulation.scrape(Target::Replica(0), at(second)).unwrap().remove(0).body)
        .map(|body| body.lines().find(|line| line.contains("num_requests_running")).unwrap().to_owned())
        .collect();
    assert!(readings.len() >= 3, "{readings:?}");

    for interval_s in [2, 5, 15, 30] {
        let incidents = simulate(scenario.clone(), minutes(0, 4), interval_s).await.incidents().await;
        assert!(
            only(&incidents, "saturation").summary.contains("All 3 slots"),
            "{interval_s} s: {incidents:#?}"
        );
    }
}

#[tokio::test]
async fn faults_of_a_fleet_are_found() {
    let mut pair = Scenario { replicas: 2, ..Scenario::new(Engine::Vllm, 2) };
    only(&found(pair.clone(), Fault::MixedReplicas, minutes(2, 6), 6).await, "mixed_replicas");
    pair.traffic.per_second = 4.2;
    only(&found(pair, Fault::StickyRouter(0.85), minutes(2, 10), 10).await, "imbalance");
}

#[tokio::test]
async fn faults_of_gpus_are_found() {
    let mut busy = Scenario { gpus_per_replica: 2, ..Scenario::new(Engine::Vllm, 3) };
    busy.traffic.per_second = 1.8;
    for (fault, words) in
        [(Fault::GpuThrottle, "heat"), (Fault::GpuStraggler, "peers"), (Fault::Xid(79), "XID 79")]
    {
        let incidents = found(busy.clone(), fault, minutes(2, 7), 7).await;
        assert!(only(&incidents, "gpu").summary.contains(words), "{incidents:#?}");
    }
}

#[tokio::test]
async fn a_slower_server_is_a_regression_and_burns_its_budget() {
    let mut scenario = Scenario::new(Engine::Vllm, 4);
    scenario.inject(Fault::Slowdown(1.5), minutes(70, 100));
    let script = simulate(scenario, minutes(0, 100), 60).await;
    assert_span(only(&script.incidents().await, "regression"), 70 * 60, None, 180);

    let objective = Objective { measure: Measure::Tpot, within: Some(Millis(25)), target: 0.99 };
    script.store.add_policy(script.endpoint().await, &objective).await.unwrap();
    assert!(kinds(&script.incidents().await).contains(&"slo_burn"));
}

/// Daily waves that peak at half of the capacity, with bursts and idle nights.
async fn assert_healthy(engine: Engine, seed: u64, days: i64, interval_s: i64) {
    let mut scenario = Scenario::new(engine, seed);
    scenario.server.draft_tokens = seed % 2 * 3;
    scenario.traffic.output_tokens = 400.0;
    scenario.traffic.per_second = scenario.capacity_per_second() / 2.0;
    scenario.traffic.daily = Some(Daily { peak: START + Millis::hours(6), night: -0.3 });
    scenario.traffic.bursts = true;
    let script = simulate(scenario, minutes(0, days * 24 * 60), interval_s).await;
    none(&script.incidents().await, &format!("{engine:?} with seed {seed}"));
}

#[tokio::test]
async fn a_healthy_day_has_no_incident() {
    assert_healthy(Engine::Vllm, 1, 1, 120).await;
}

/// With one slot, chance alone moves the mean wait of a few hundred requests by a third.
#[tokio::test]
async fn chance_queueing_on_one_slot_is_no_regression() {
    for (seed, hours, interval_s) in [(0, 72, 900), (1, 72, 300), (2, 24, 60)] {
        let mut scenario = Scenario::new(Engine::Mtplx, seed);
        scenario.server.slots = 1;
        scenario.server.step_s = 0.03;
        scenario.traffic.output_tokens = 90.0;
        scenario.traffic.per_second = 0.1;
        let script = simulate(scenario, minutes(0, hours * 60), interval_s).await;
        assert!(!kinds(&script.incidents().await).contains(&"regression"), "seed {seed}");
    }
}

/// `INFERSCOPE_TEST_SEEDS` and `INFERSCOPE_TEST_INTERVAL_S` make it more thorough.
#[tokio::test]
#[ignore = "needs a minute or two"]
async fn seven_healthy_days_have_no_incident() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    for seed in 2..2 + setting("INFERSCOPE_TEST_SEEDS", 3) as u64 {
        let engine = if seed % 3 == 0 { Engine::Sglang } else { Engine::Vllm };
        assert_healthy(engine, seed, 7, setting("INFERSCOPE_TEST_INTERVAL_S", 60)).await;
    }
}

//! The simulation, and the demo that is built on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use inferscope::demo::{Engine, Fault, Feed, Scenario, Simulation, Target, stories};
use inferscope::signal::{History, Millis, Origin, Read, Signal, Sink, TimeRange, UnixMs, Value};
use inferscope::store::{Open, Retention, Store};
use tempfile::TempDir;

use super::wait_for_targets_up;
use crate::support::{Server, assert_figures_match_the_api, eventually};

const START: UnixMs = UnixMs(1_800_000_000_000);

fn minutes(from: i64, to: i64) -> TimeRange {
    TimeRange::new(START + Millis::minutes(from), START + Millis::minutes(to))
}

#[tokio::test]
async fn each_dialect_reads_the_simulations_own_counts() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), Open::Server(Retention::default())).await.unwrap();
    for (engine, dialect) in [
        (Engine::Vllm, "vllm"),
        (Engine::Sglang, "sglang"),
        (Engine::Mtplx, "mtplx"),
        (Engine::Databricks, "databricks"),
    ] {
        let mut scenario = Scenario::new(engine, 1);
        scenario.server.draft_tokens = 2;
        scenario.inject(Fault::LongContexts(5.0), minutes(1, 3));
        // Everything has finished by the end, so it does not matter when an engine counts a token.
        scenario.inject(Fault::Traffic(0.0), minutes(4, 9));
        let simulation = Simulation::new(scenario, START);
        let mut feed =
            Feed::new(Arc::new(store.clone()), dialect, simulation, Origin::Imported).await.unwrap();
        feed.run(minutes(0, 7), Millis::seconds(15));
        store.flush().await.unwrap();

        let (truth, endpoint) =
            (feed.simulation().totals(), store.endpoint(dialect).await.unwrap().unwrap().id);
        assert!(truth.completed > 100 && truth.preemptions > 0, "{truth:?}");
        assert_eq!(store.targets(endpoint).await.unwrap()[0].facts.dialect.as_deref(), Some(dialect));
        let mut wanted = vec![(Signal::RequestsCompleted, truth.completed)];
        if engine != Engine::Databricks {
            wanted.extend([
                (Signal::PromptTokens, truth.prompt_tokens),
                (Signal::CachedTokens, truth.cached_tokens),
            ]);
        }
        if engine == Engine::Vllm {
            wanted.extend([
                (Signal::OutputTokens, truth.output_tokens),
                (Signal::Preemptions, truth.preemptions),
            ]);
        }
        let (edges, signals) = (vec![START, START + Millis::HOUR], Signal::ALL.to_vec());
        let frame = store.read(&Read::new(endpoint, edges, signals)).await.unwrap();
        for (signal, wanted) in wanted {
            let counted =
                frame.groups[0].series[&(signal, "".into())][0].as_ref().and_then(Value::as_counter);
            assert_eq!(counted.unwrap().increase, wanted as f64, "{dialect} {signal:?}");
        }
    }
    store.close().await;
}

#[test]
fn the_capacity_is_what_queueing_theory_gives() {
    let mut scenario = Scenario::new(Engine::Vllm, 1);
    (scenario.server.slots, scenario.server.step_s_per_request) = (1, 0.0);
    (scenario.traffic.length_spread, scenario.traffic.cached_share) = (0.0, 0.0);
    // One at a time: 12 ms and 800 tokens at 8,000 a second, then 99 steps of 18 ms.
    let wanted = 1.0 / (0.012 + 0.1 + 99.0 * 0.018);
    assert!((scenario.capacity_per_second() / wanted - 1.0).abs() < 0.02);
}

#[test]
fn a_seed_decides_everything() {
    let body = |seed| {
        let mut simulation = Simulation::new(Scenario::new(Engine::Vllm, seed), START);
        simulation.scrape(Target::Replica(0), START + Millis::MINUTE).unwrap().remove(0).body
    };
    assert_eq!(body(1), body(1));
    assert_ne!(body(1), body(2));
}

/// Each start of the demo draws different random numbers, and each must find its overload to open.
#[test]
fn the_staged_surge_outruns_the_fleet_with_any_seed() {
    let [chat, ..] = stories(START);
    let surge = chat.scenario.injections.iter().find(|one| matches!(one.fault, Fault::Traffic(_)));
    let surge = surge.unwrap().during;
    let can_complete = chat.scenario.capacity_per_second() * (surge.to - surge.from).as_seconds();
    for seed in 0..40 {
        let scenario = Scenario { seed, ..chat.scenario.clone() };
        let mut simulation = Simulation::new(scenario, surge.from - Millis::minutes(15));
        simulation.advance(surge.from);
        let before = simulation.totals().arrived;
        simulation.advance(surge.to);
        let arrived = (simulation.totals().arrived - before) as f64;
        assert!(arrived > 1.1 * can_complete, "seed {seed}: {arrived} against {can_complete}");
    }
}

async fn incident_kinds(server: &Server, endpoint: &str) -> Vec<String> {
    let all = server.json(&format!("/api/v1/endpoints/{endpoint}/incidents?from=now-30d")).await;
    let mut kinds: Vec<_> = all["incidents"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["kind"].as_str().unwrap().to_owned())
        .collect();
    kinds.sort();
    kinds
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a minute unoptimised"]
async fn the_demo_has_a_past_goes_on_live_and_starts_again() {
    let data = TempDir::new().unwrap();
    let endpoints = [("llama-3.3-70b", 5), ("qwen3-coder", 2), ("mac-studio", 1), ("ticket-triage", 1)];
    let mut seen = Vec::new();
    for _ in 0..2 {
        let server = Server::start(data.path(), &["demo"]);
        let ready = UnixMs::now();
        let mut kinds = Vec::new();
        for (name, targets) in endpoints {
            wait_for_targets_up(&server, name, targets).await;
            let summary =
                async |range: &str| server.json(&format!("/api/v1/endpoints/{name}/summary?{range}")).await;
            assert!(summary("from=now-47h&to=now-24h").await["requests_completed"].as_f64().unwrap() > 0.0);
            eventually("a live scrape", async || {
                summary(&format!("from={ready}&to=now")).await["up"].as_f64()
            })
            .await;
            assert_eq!(summary("from=now-20m").await["restarts"].as_f64().unwrap_or(0.0), 0.0, "{name}");
            assert!(server.text(&format!("/endpoints/{name}")).await.to_lowercase().contains("simulated"));
            assert_figures_match_the_api(&server, name).await;
            kinds.push(incident_kinds(&server, name).await);
        }
        seen.push(kinds);
        for by in ["endpoint", "client"] {
            let usage = server.json(&format!("/api/v1/usage?by={by}")).await;
            let rows = usage["rows"].as_array().unwrap();
            assert!(rows.len() >= 4 && rows.iter().all(|row| row["cost"].is_number()), "{usage:#}");
        }
        let tests = server.json("/api/v1/endpoints/llama-3.3-70b/load-tests").await;
        let [later, earlier] = &tests["load_tests"].as_array().unwrap()[..] else { panic!("{tests:#}") };
        assert_eq!(earlier["limit"], "slots", "{earlier:#}");
        assert!(later["holds_per_s"].as_f64().unwrap() > earlier["holds_per_s"].as_f64().unwrap());
        let coder = server.json("/api/v1/endpoints/qwen3-coder/incidents?from=now-1m").await;
        let [queue] = &coder["incidents"].as_array().unwrap()[..] else { panic!("{coder:#}") };
        assert!(queue["end"].is_null() && queue["evidence"]["slots"] == 4.0, "{queue:#}");
    }
    assert_eq!(seen[0], seen[1]);
    let kinds: BTreeSet<&str> = seen[0].iter().flatten().map(String::as_str).collect();
    let staged = ["cache_collapse", "errors", "gpu", "kv_pressure", "restart", "saturation", "stall"];
    assert!(kinds.is_superset(&staged.into()), "{:?}", seen[0]);
}

//! Objectives, headroom and comparisons, through the API.

use inferscope::demo::{Engine, Fault, Scenario};
use inferscope::signal::Signal::{self, *};
use inferscope::signal::TimeRange;
use serde_json::{Value, json};

use super::script::{Scrape, Script, at, minutes};
use super::simulated::simulate;
use crate::support::Server;

const API: &str = "/api/v1/endpoints/chat";

async fn serve(script: &Script) -> Server {
    script.incidents().await;
    Server::start(script.folder.path(), &["serve"])
}

async fn post(server: &Server, route: &str, body: Value) -> (u16, Value) {
    let reply = server.client.post(format!("{}{API}/{route}", server.url)).json(&body).send().await.unwrap();
    (reply.status().as_u16(), reply.json().await.unwrap())
}

#[track_caller]
fn assert_bounds(bounds: &Value, low: f64, high: f64) {
    let is_near = |key: &str, expected: f64| (bounds[key].as_f64().unwrap() - expected).abs() < 1e-9;
    assert!(is_near("low", low) && is_near("high", high), "{bounds} is not {low} to {high}");
}

#[tokio::test]
async fn attainment_is_given_by_its_certain_bounds() {
    // Of 100 first tokens, 90 come within 1 s and 98 within 2.5 s. One request in 100 fails.
    let script = Script::new().await;
    let traffic = |scrape: &mut Scrape| {
        scrape
            .observe(Ttft, &[(9.0, 0.7), (0.8, 2.0), (0.2, 4.0)])
            .observe(E2e, &[(9.5, 2.0), (0.2, 4.0), (0.3, 8.0)]);
        scrape.set(RequestsCompleted, 9.9).set(Requests5xx, 0.1);
    };
    script.replica("node:8000", 10, traffic).await;
    let server = serve(&script).await;
    let objectives = [
        json!({"measure": "ttft", "within": "2s", "target": "95%"}),
        json!({"measure": "e2e", "within": 4, "target": 0.9}),
        json!({"measure": "success", "target": 99.9}),
        json!({"measure": "itl", "within": "50ms", "target": "99 %"}),
    ];
    for objective in objectives {
        assert_eq!(post(&server, "objectives", objective).await.0, 201);
    }

    let reply = server.json(&format!("{API}/objectives")).await;
    let [ttft, e2e, success, itl] = reply["objectives"].as_array().unwrap().as_slice() else {
        panic!("{reply}")
    };
    assert_eq!(ttft["text"], "95% of requests get a first token within 2 s");
    let standings = [ttft, e2e, success].map(|objective| objective["attainment"]["standing"].clone());
    assert_eq!(standings, ["undecided", "met", "missed"]);
    assert_bounds(&ttft["attainment"]["attained"], 0.90, 0.98);
    assert_bounds(&ttft["attainment"]["burn_rate"], 0.4, 2.0);
    assert_bounds(&ttft["attainment"]["budget_left"], -1.0, 0.6);
    assert_eq!(ttft["attainment"]["nearest_edges_s"], json!([1.0, 2.5]));
    assert_bounds(&success["attainment"]["burn_rate"], 10.0, 10.0);
    assert_bounds(&reply["joint_attainment"], 0.85, 0.97);
    assert!(itl["attainment"].is_null(), "what was not measured is not judged");
    assert!(server.text("/endpoints/chat/objectives").await.contains("90–98%"));

    let remove = server.client.delete(format!("{}{API}/objectives/{}", server.url, itl["id"]));
    assert_eq!(remove.send().await.unwrap().status(), 204);
    let bad = [
        (json!({"measure": "ttft", "target": "95%"}), "needs a limit"),
        (json!({"measure": "success", "target": "100%"}), "below 100%"),
        (json!({"measure": "success", "target": "most"}), "not a share"),
    ];
    for (objective, words) in bad {
        let (status, reply) = post(&server, "objectives", objective).await;
        assert!(status == 400 && reply["error"].as_str().unwrap().contains(words), "{reply}");
    }
    assert_eq!(server.json(&format!("{API}/objectives")).await["objectives"].as_array().unwrap().len(), 3);
}

/// Each share of the capacity for 25 minutes, and then a present at 40%.
async fn headroom_after(shares: &[f64], even: bool) -> (f64, Value) {
    let mut scenario = Scenario::new(Engine::Vllm, 5);
    scenario.traffic.even = even;
    let capacity = scenario.capacity_per_second();
    scenario.traffic.per_second = capacity;
    let mut from = -2;
    for share in shares.iter().chain(&[0.4]) {
        scenario.inject(Fault::Traffic(*share), minutes(from, from.max(0) + 25));
        from = from.max(0) + 25;
    }
    let script = simulate(scenario, minutes(0, from), 60).await;
    (capacity, serve(&script).await.json(&format!("{API}/headroom")).await)
}

#[tokio::test]
async fn headroom_contains_a_known_capacity() {
    for even in [true, false] {
        let (capacity, reply) = headroom_after(&[0.3, 0.5, 0.65, 0.8, 0.95, 1.15], even).await;
        let figure =
            |name: &str| reply["headroom"][name].as_f64().unwrap_or_else(|| panic!("{name} in {reply:#}"));
        let truth = capacity / figure("current_per_s") - 1.0;
        assert!(figure("headroom_low") <= truth, "{capacity} in {reply:#}");
        assert!((figure("fails_per_s") / capacity - 1.0).abs() < 0.1, "{capacity} in {reply:#}");
        assert!(
            figure("fails_per_s") < 2.5 * figure("holds_per_s"),
            "the range is too wide to help: {reply:#}"
        );
    }
}

#[tokio::test]
async fn a_brief_overload_is_a_limit_seen() {
    let mut scenario = Scenario::new(Engine::Vllm, 5);
    scenario.traffic.even = true;
    let capacity = scenario.capacity_per_second();
    scenario.inject(Fault::Traffic(1.3 * capacity), minutes(15, 20));
    let script = simulate(scenario, minutes(0, 30), 60).await;
    let reply = serve(&script).await.json(&format!("{API}/headroom")).await;
    let fails = reply["headroom"]["fails_per_s"].as_f64().unwrap_or_default();
    assert!((fails / capacity - 1.0).abs() < 0.05, "{reply:#}");
}

#[tokio::test]
async fn headroom_is_never_extrapolated() {
    let (capacity, reply) = headroom_after(&[0.2, 0.5], true).await;
    assert!(reply["summary"].as_str().unwrap().contains("limit not seen"), "{reply:#}");
    assert!(reply["headroom"]["fails_per_s"].is_null());
    assert!((reply["headroom"]["holds_per_s"].as_f64().unwrap() / capacity - 0.5).abs() < 0.02, "{reply:#}");
}

/// A note 100 minutes in. The earlier traffic has both loads, as a day's does.
async fn compared(after: Option<Fault>, seed: u64) -> Value {
    let mut scenario = Scenario::new(Engine::Vllm, seed);
    scenario.inject(Fault::Traffic(2.0), minutes(0, 35));
    after.into_iter().for_each(|fault| scenario.inject(fault, TimeRange::new(at(6000), at(9000))));
    let script = simulate(scenario, minutes(0, 145), 60).await;
    script.store.add_note(script.endpoint().await, at(6000), "Deploy").await.unwrap();
    let server = serve(&script).await;
    assert!(server.text("/endpoints/chat/comparison").await.contains("Deploy"));
    server.json(&format!("{API}/comparison")).await
}

#[tokio::test]
async fn a_change_is_blamed_on_the_server_or_on_the_traffic() {
    let cases = [
        (Some(Fault::Slowdown(1.3)), "server"),
        (Some(Fault::Traffic(2.0)), "traffic"),
        (None, "no_clear_change"),
        (Some(Fault::CacheCollapse), "not_comparable"),
        (Some(Fault::LongContexts(2.0)), "not_comparable"),
    ];
    for (seed, (fault, verdict)) in (6..).zip(cases) {
        let reply = compared(fault, seed).await;
        assert_eq!(reply["verdict"], verdict, "{fault:?} gave {reply:#}");
        if verdict == "server" {
            let per_token =
                reply["effects"].as_array().unwrap().iter().find(|effect| effect["latency"] == "per_token");
            let mean = |side: &str| per_token.unwrap()[side].as_f64().unwrap();
            assert!((1.25..1.45).contains(&(mean("after_mean_s") / mean("expected_mean_s"))), "{reply:#}");
        }
    }
}

#[tokio::test]
async fn too_little_history_is_said_to_be_so() {
    let script = Script::new().await;
    script
        .replica("node:8000", 4, |scrape| _ = scrape.once(Restarts, "", f64::from(scrape.second == 120)))
        .await;
    let server = serve(&script).await;
    assert!(server.json(&format!("{API}/headroom")).await["headroom"].is_null());
    for query in ["", "?at=1999-01-01", "?at=now"] {
        assert_eq!(server.json(&format!("{API}/comparison{query}")).await["verdict"], "not_comparable");
    }
    assert_eq!(server.get(&format!("{API}/comparison?at=then")).await.status(), 400);
}

#[tokio::test]
async fn a_comparison_never_shows_zero_for_what_is_not_counted() {
    let before = async |missing: &[Signal]| {
        let script = Script::new().await;
        script.replica("node:8000", 20, |scrape| _ = scrape.set(Requests5xx, 0.0).without(missing)).await;
        let server = serve(&script).await;
        let query = format!("comparison?at={}", at(600));
        let page = server.text(&format!("/endpoints/chat/{query}")).await;
        (server.json(&format!("{API}/{query}")).await["before"].clone(), page)
    };
    let (side, _) = before(&[]).await;
    assert_eq!([&side["cache_hit_ratio"], &side["error_ratio"]], [0.5, 0.0]);

    let (side, _) = before(&[CachedTokens, Requests5xx]).await;
    assert!(side["requests"].as_f64() > Some(0.0), "{side}");
    assert!(side["cache_hit_ratio"].is_null() && side["error_ratio"].is_null(), "{side}");

    let (side, page) = before(&[RequestsArrived, RequestsCompleted]).await;
    assert!(side["requests"].is_null(), "{side}");
    assert!(page.contains("does not count them") && !page.contains("Requests completed"));
}

#[tokio::test]
async fn a_comparison_counts_a_request_that_finished_in_error_once() {
    // Of 10 requests a second, 2 fail: in mid-stream under a 200, or with a 5xx as well.
    for server_errors in [0.0, 2.0] {
        let script = Script::new().await;
        let failing = |scrape: &mut Scrape| {
            scrape.set(RequestsCompleted, 10.0).set(Requests5xx, server_errors);
            scrape.set_part(FinishReasons, "error", 2.0);
        };
        script.replica("node:8000", 20, failing).await;
        let comparison = serve(&script).await.json(&format!("{API}/comparison?at={}", at(600))).await;
        assert_eq!(comparison["before"]["error_ratio"], 0.2, "{comparison}");
    }
}

#[tokio::test]
async fn a_rollback_is_a_change_of_its_own() {
    let script = Script::new().await;
    let broken = |scrape: &mut Scrape| {
        let errors = if scrape.during(1200, 1740) { 2.0 } else { 0.0 };
        scrape.set(RequestsCompleted, 10.0 - errors).set(Requests5xx, errors);
    };
    script.replica("node:8000", 40, broken).await;
    for (second, text) in [(1200, "Model version 12 served"), (1740, "Back to version 11")] {
        script.store.add_note(script.endpoint().await, at(second), text).await.unwrap();
    }
    let server = serve(&script).await;
    for (second, direction) in [(1200, "worse"), (1740, "better")] {
        let reply = server.json(&format!("{API}/comparison?at={}", at(second))).await;
        assert_eq!([&reply["verdict"], &reply["direction"]], ["server", direction], "{reply:#}");
    }
}

#[tokio::test]
async fn a_surge_after_a_note_is_not_blamed_on_the_server() {
    let mut scenario = Scenario::new(Engine::Vllm, 11);
    let surge = 1.5 * scenario.capacity_per_second() / scenario.traffic.per_second;
    scenario.inject(Fault::Traffic(surge), minutes(41, 49));
    let script = simulate(scenario, minutes(0, 100), 60).await;
    script.store.add_note(script.endpoint().await, at(2400), "Launch").await.unwrap();
    let reply = serve(&script).await.json(&format!("{API}/comparison")).await;
    assert_eq!(reply["direction"], "worse", "{reply:#}");
    assert!(["traffic", "not_comparable"].contains(&reply["verdict"].as_str().unwrap()), "{reply:#}");
}

#[tokio::test]
async fn a_regression_is_compared_at_its_restart() {
    let mut scenario = Scenario::new(Engine::Vllm, 6);
    scenario.inject(Fault::Crash, TimeRange::new(at(6000), at(6030)));
    scenario.inject(Fault::Slowdown(2.0), minutes(100, 150));
    let script = simulate(scenario, minutes(0, 150), 60).await;
    let server = serve(&script).await;
    let incidents = server.json(&format!("{API}/incidents")).await;
    let start_of = |kind: &str| {
        let found =
            incidents["incidents"].as_array().unwrap().iter().find(|incident| incident["kind"] == kind);
        found.unwrap_or_else(|| panic!("no {kind} in {incidents:#}"))["start"].as_str().unwrap()
    };
    assert_ne!(start_of("regression"), start_of("restart"));
    let page = server.text("/endpoints/chat/incidents").await;
    assert_eq!(page.matches(&format!("comparison?at={}", start_of("restart"))).count(), 2);
}

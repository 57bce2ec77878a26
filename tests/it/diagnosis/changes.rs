//! What changed, and did it help? Comparisons, headroom and the slowest stretch, on whole recordings.
//! The cases are constructed, and `vllm-slots` and `vllm-stall` are of real vLLM.

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Server, recording_path, repository, run_ok, truth};

const API: &str = "/api/v1/endpoints/chat";

fn serve(recording: &str) -> (TempDir, Server) {
    let data = TempDir::new().unwrap();
    run_ok(data.path(), &["import", "chat", recording]);
    let server = Server::start(data.path(), &["serve"]);
    (data, server)
}

fn serve_case(name: &str) -> (TempDir, Server) {
    serve(repository().join(format!("tests/cases/{name}/0.jsonl.gz")).to_str().unwrap())
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, share: f64) {
    assert!(
        value.as_f64().is_some_and(|value| (value / expected - 1.0).abs() <= share),
        "{value} is not {expected}"
    );
}

async fn assert_sides_equal_the_charts(server: &Server, comparison: &Value) {
    for side in [&comparison["before"], &comparison["after"]] {
        let range = format!("from={}&to={}", side["from"].as_str().unwrap(), side["to"].as_str().unwrap());
        let summary = server.json(&format!("{API}/summary?{range}")).await;
        let same_name = ["ttft_mean_s", "ttft_p95_s", "e2e_p50_s", "queued_max", "cache_hit_ratio"]
            .map(|name| (name, name));
        for (field, column) in
            same_name.into_iter().chain([("arrived_per_s", "qps"), ("requests", "requests_completed")])
        {
            let expected = summary[column].as_f64().unwrap();
            assert!((side[field].as_f64().unwrap() - expected).abs() <= expected * 1e-6, "{field}: {side}");
        }
    }
}

#[tokio::test]
async fn errors_that_a_restart_brings_are_the_verdict() {
    let (_data, server) = serve_case("restart-brings-errors");
    let comparison = server.json(&format!("{API}/comparison")).await;
    assert_eq!([&comparison["verdict"], &comparison["direction"]], ["server", "worse"]);
    assert!(comparison["summary"].as_str().unwrap().contains("errors rose from 0% to 10%"), "{comparison:#}");
    assert_sides_equal_the_charts(&server, &comparison).await;
    assert_near(&server.json(&format!("{API}/headroom")).await["headroom"]["current_per_s"], 1.9, 0.06);
}

#[tokio::test]
async fn idle_minutes_count_towards_a_rate() {
    let (_data, server) = serve_case("restart-then-bursts");
    let comparison = server.json(&format!("{API}/comparison")).await;
    assert_eq!(comparison["verdict"], "traffic", "{comparison:#}");
    assert_near(&comparison["before"]["arrived_per_s"], 1.0, 0.02);
    assert_near(&comparison["after"]["arrived_per_s"], 0.2, 0.02);
    assert_near(&server.json(&format!("{API}/headroom")).await["headroom"]["current_per_s"], 0.2, 0.05);
}

#[tokio::test]
async fn the_limit_is_what_a_saturated_endpoint_completed() {
    let (_data, server) = serve_case("saturated-throughput");
    let reply = server.json(&format!("{API}/headroom")).await;
    assert_near(&reply["headroom"]["fails_per_s"], 8.0, 0.01);
    assert_near(&reply["headroom"]["holds_per_s"], 4.0, 0.01);
    assert_near(&reply["headroom"]["fails_concurrency"], 32.0, 0.01);
    assert!(reply["summary"].as_str().unwrap().starts_with("No headroom"), "{reply:#}");
}

#[tokio::test]
async fn the_recording_with_too_few_slots_tells_its_story() {
    let (_data, server) = serve(&recording_path("vllm-slots"));
    let comparison = server.json(&format!("{API}/comparison")).await;
    assert_eq!([&comparison["verdict"], &comparison["direction"]], ["server", "better"], "{comparison:#}");
    let changed =
        serde_json::json!([{"setting": "enable_prefix_caching", "before": "True", "after": "False"}]);
    assert_eq!(comparison["changes"], changed);
    assert!(comparison["summary"].as_str().unwrap().contains("at once went from 2 to 16"), "{comparison:#}");
    assert_sides_equal_the_charts(&server, &comparison).await;
    let completed = ["before", "after"].map(|side| comparison[side]["requests"].as_f64().unwrap());
    assert_eq!(completed.iter().sum::<f64>(), truth("vllm-slots")["requests_completed"].as_f64().unwrap());
    for page in ["replicas", "incidents"] {
        let page = server.text(&format!("/endpoints/chat/{page}")).await;
        assert!(page.contains("enable_prefix_caching</code> went from True to False"));
    }
    let page = server.text("/endpoints/chat/comparison").await;
    assert!(page.contains("The server got better") && page.contains("All 2 slots were busy"));
    assert!(server.text("/endpoints/chat").await.contains("including abandoned requests"));
    // The limit of two slots says nothing of sixteen.
    assert!(server.json(&format!("{API}/headroom")).await["headroom"].is_null());
}

#[tokio::test]
async fn any_two_ranges_can_be_compared() {
    // These are the phases "sixteen-slots" and "two-slots", the later one first.
    let (_data, server) = serve(&recording_path("vllm-slots"));
    let ranges = "before_from=1798520605&before_to=1798520778&after_from=1798520278&after_to=1798520538";
    let comparison = server.json(&format!("{API}/comparison?{ranges}")).await;
    assert_eq!(comparison["direction"], "worse", "{comparison:#}");
    assert_eq!(comparison["changes"][0]["after"], "True");
    assert_sides_equal_the_charts(&server, &comparison).await;
    assert!(server.text(&format!("/endpoints/chat/comparison?{ranges}")).await.contains("times higher"));
    for bad in ["before_from=now-1h", "before_from=now&before_to=now-1h&after_from=now-1h&after_to=now"] {
        assert_eq!(server.get(&format!("{API}/comparison?{bad}")).await.status(), 400);
    }
}

async fn slowest_stretch(server: &Server, from_s: i64, to_s: i64) -> String {
    let page = server.text(&format!("/endpoints/chat?from={from_s}&to={to_s}")).await;
    let (_, rest) = page.split_once("Slowest stretch").expect("the page names no slowest stretch");
    rest[..rest.find("</p>").unwrap()].to_owned()
}

#[tokio::test]
async fn the_slowest_stretch_of_a_frozen_engine_is_its_stall() {
    let (_data, server) = serve(&recording_path("vllm-stall"));
    let start_s = truth("vllm-stall")["first_ms"].as_i64().unwrap() / 1000;
    let stretch = slowest_stretch(&server, start_s, start_s + 230).await;
    assert!(stretch.contains("Stall") && !stretch.to_lowercase().contains("prefill"), "{stretch}");

    // This engine froze at 06:44:28 UTC, after the requests that it held had got their first tokens.
    let (_data, server) =
        serve(repository().join("tests/recordings/lab/frozen/0.jsonl.gz").to_str().unwrap());
    let stretch = slowest_stretch(&server, 1_798_526_640, 1_798_526_760).await;
    assert!(stretch.contains("06:44:"), "{stretch}");
}

#[tokio::test]
async fn the_slowest_stretch_is_found_in_a_mostly_slow_range_and_in_a_month() {
    // The phase "two-slots" lasts from 04:57:58 to 05:02:18 UTC.
    let (_data, server) = serve(&recording_path("vllm-slots"));
    assert!(slowest_stretch(&server, 1_798_520_238, 1_798_520_538).await.contains("04:5"));
    let wholly_slow = slowest_stretch(&server, 1_798_520_340, 1_798_520_530).await;
    assert!(wholly_slow.contains("All 2 slots"), "{wholly_slow}");
    let month = slowest_stretch(&server, 1_798_520_800 - 30 * 86_400, 1_798_520_800).await;
    assert!(month.contains("04:5") && month.contains("05:0"), "{month}");
}

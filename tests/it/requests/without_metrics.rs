//! Ollama, and other servers that have no metrics. Ollama's replies are real, with only their sizes changed.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use inferscope::signal::{Millis, UnixMs};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::engine::{Tapped, assert_has, serve_with_tap};
use super::ollama;
use crate::support::{Scrape, Server, eventually, repository, run_err, run_ok, write_recording};

fn text(file: &str) -> String {
    String::from_utf8(ollama(file)).unwrap()
}

async fn first_target(server: &Server) -> Value {
    let target = async || {
        let list = server.json("/api/v1/endpoints").await;
        let list = list.get("endpoints").unwrap_or(&list);
        Some(list[0]["targets"][0].clone()).filter(|target| target["up"].is_boolean())
    };
    eventually("a scrape", target).await
}

#[tokio::test(flavor = "multi_thread")]
async fn ollama_is_polled_for_its_models_and_the_tap_gives_the_rest() {
    let loaded = Arc::new(Mutex::new(text("ps-empty.json")));
    let reply = loaded.clone();
    let routes = Router::new()
        .route("/api/ps", get(async move || reply.lock().clone()))
        .route("/api/version", get(async || text("version.json")));
    let mut tapped = Tapped::start(None, routes, &[]).await;
    assert_has(&first_target(&tapped.server).await, json!({"up": true, "dialect": "ollama"}));
    let report: Value =
        serde_json::from_str(&run_ok(tapped.data.path(), &["check", &tapped.engine.url(), "--json"]))
            .unwrap();
    assert!(report["dialect"] == "ollama" && report["advice"].to_string().contains("--tap"), "{report}");
    assert!(tapped.server.text("/endpoints/chat").await.contains("--tap 11435"));

    *loaded.lock() = text("ps.json");
    tapped.summary_when("model_loads", 1).await;
    tapped.reply(200, "application/x-ndjson", ollama("chat-stream.ndjson"));
    tapped.post("/api/chat", ollama("chat-stream.request.json")).send().await.unwrap().bytes().await.unwrap();
    tapped.summary_when("requests_completed", 1).await;
    *loaded.lock() = text("ps-empty.json");
    let totals = json!({"model_loads": 1, "model_evictions": 1, "requests_completed": 1, "ttft_count": 1, "prompt_tokens": 13, "output_tokens": 12});
    assert_has(&tapped.summary_when("model_evictions", 1).await, totals.clone());
    assert_has(&tapped.server.json("/api/v1/endpoints/chat/summary?model=smollm2").await, totals);

    // After a restart, an idle engine has an output of zero and not an unknown one.
    tapped.server.process.terminate();
    let arguments = [&format!("chat={}", tapped.engine.address), "--tap", "0", "--interval", "200ms"];
    let (server, _) = serve_with_tap(tapped.data.path(), &arguments);
    let since_restart =
        format!("/api/v1/endpoints/chat/summary?from={}&to=now%2B1m", UnixMs::now() + Millis::seconds(2));
    let is_zero = async || (server.json(&since_restart).await["output_tokens"] == 0).then_some(());
    eventually("a count of zero", is_zero).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_server_is_up_if_it_lists_its_models_but_only_behind_a_tap() {
    let routes = Router::new().route("/v1/models", get(async || r#"{"object":"list","data":[{"id":"m"}]}"#));
    let tapped = Tapped::start(None, routes, &[]).await;
    assert_has(&first_target(&tapped.server).await, json!({"up": true, "dialect": "openai"}));
    assert!(!tapped.server.text("/endpoints/chat").await.contains("No data from"));
    assert!(run_err(tapped.data.path(), &["check", &tapped.engine.url()]).contains("404"));
}

#[test]
fn check_knows_a_saved_list_of_loaded_models() {
    let (data, file) = (TempDir::new().unwrap(), repository().join("tests/replies/ollama/ps.json"));
    let report: Value =
        serde_json::from_str(&run_ok(data.path(), &["check", file.to_str().unwrap(), "--json"])).unwrap();
    assert_eq!(report["dialect"], "ollama");
}

#[tokio::test]
async fn a_model_on_the_cpu_is_an_incident_only_on_a_machine_with_a_gpu() {
    const SIZE: u64 = 585_245_952;
    let data = TempDir::new().unwrap();
    // The bytes in GPU memory during each of three minutes, and what the incident says.
    let cases = [
        ("cpu-only", [0, 0, 0], None),
        ("fits", [SIZE, SIZE, SIZE], None),
        ("spills", [SIZE, SIZE / 4, SIZE], Some("75% of smollm2 ran on the CPU")),
        ("loses-gpu", [SIZE, 0, SIZE], Some("smollm2 ran wholly on the CPU")),
    ];
    for (name, gpu_bytes, _) in cases {
        let scrape = |turn: usize| Scrape {
            t_ms: 1_710_115_200_000 + 5000 * turn as i64,
            status: 200,
            content_type: Some("application/json".to_owned()),
            body: text("ps.json")
                .replace("\"size_vram\":0", &format!("\"size_vram\":{}", gpu_bytes[turn / 12])),
        };
        let file = data.path().join(format!("{name}.jsonl"));
        write_recording(&file, &(0..36).map(scrape).collect::<Vec<_>>());
        run_ok(data.path(), &["import", name, file.to_str().unwrap()]);
    }
    let server = Server::start(data.path(), &["serve"]);
    for (name, _, expected) in cases {
        assert_eq!(
            server.json(&format!("/api/v1/endpoints/{name}/summary")).await["model_memory_bytes"],
            SIZE
        );
        let incidents = server.text(&format!("/api/v1/endpoints/{name}/incidents")).await;
        assert_eq!(
            incidents.matches("\"kind\"").count(),
            usize::from(expected.is_some()),
            "{name}: {incidents}"
        );
        assert!(
            expected.is_none_or(|words| incidents.contains(words) && incidents.contains("cpu_offload")),
            "{name}: {incidents}"
        );
    }
}

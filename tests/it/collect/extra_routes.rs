//! The routes that are requested besides the metrics: settings, a sleeping engine and slow metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::routing::get;
use axum::{Json, Router};
use inferscope::signal::{EngineSettings, Facts, UnixMs};
use inferscope::store::{Open, Store};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use super::{reaches, serve, serve_config, summary, targets};
use crate::support::{MockEngine, eventually, recording_path, run_ok, vllm_body};

async fn facts(data: &TempDir, endpoint: &str) -> Option<Arc<Facts>> {
    let store = Store::open(data.path(), Open::Reader).await.unwrap();
    let endpoint = store.endpoint(endpoint).await.unwrap()?;
    Some(store.targets(endpoint.id).await.unwrap().first()?.facts.clone())
}

async fn settings_with(data: &TempDir, setting: &str, value: &str) -> EngineSettings {
    eventually(&format!("{setting} to be {value}"), async || {
        let settings = facts(data, "chat").await?.settings.clone();
        (settings.current.get(setting)? == value).then_some(settings)
    })
    .await
}

fn changes(settings: &EngineSettings) -> Vec<[&str; 3]> {
    let changes = settings.changes.iter();
    changes
        .map(|change| [&change.setting, change.before.as_deref().unwrap(), change.after.as_deref().unwrap()])
        .collect()
}

#[tokio::test]
async fn an_imported_recording_keeps_the_setting_that_its_restart_changed() {
    let data = TempDir::new().unwrap();
    run_ok(data.path(), &["import", "chat", &recording_path("vllm-slots")]);
    let settings = facts(&data, "chat").await.unwrap().settings.clone();
    assert_eq!(changes(&settings), [["enable_prefix_caching", "True", "False"]]);
    // By the recording's phases.json, the second start began to answer at 1798520605674.
    let changed = settings.changes[0].time;
    assert!((changed - UnixMs(1_798_520_605_674)).as_seconds().abs() < 3.0);
    assert_eq!(settings.before(changed)["enable_prefix_caching"], "True");
    assert_eq!(settings.current["kv_cache_size_tokens"], "46592");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_with_a_new_version_is_seen_without_asking_at_every_scrape() {
    let (version, asked) = (Arc::new(Mutex::new("0.34.0")), Arc::new(AtomicUsize::new(0)));
    let (shown, count) = (version.clone(), asked.clone());
    let models = json!({"data": [{"id": "test-model", "root": "org/model", "max_model_len": 4096}]});
    let routes = Router::new().route("/v1/models", get(Json(models))).route(
        "/version",
        get(async move || {
            count.fetch_add(1, Ordering::SeqCst);
            Json(json!({"version": *shown.lock()}))
        }),
    );
    let (data, engine) = (TempDir::new().unwrap(), MockEngine::start_with(0, vllm_body(50, 1), routes).await);
    let _server = serve(data.path(), &[&format!("chat={}", engine.url())]);
    let first = settings_with(&data, "max_model_len", "4096").await;
    assert_eq!((&*first.current["version"], first.changes.len()), ("0.34.0", 0));
    let asked_before = asked.load(Ordering::SeqCst);
    engine.scraped().await;
    assert_eq!(asked.load(Ordering::SeqCst), asked_before);

    *version.lock() = "0.35.0";
    engine.set(200, vllm_body(0, jiff::Timestamp::now().as_second().cast_unsigned()));
    let second = settings_with(&data, "version", "0.35.0").await;
    assert_eq!(changes(&second), [["version", "0.34.0", "0.35.0"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_allowed_settings_are_recorded_and_stored() {
    let info = json!({
        "version": "0.5.22", "max_running_requests": 48, "quantization": null, "api_key": "sk-secret",
        "tp_size": {"nested": "sk-secret"}, "internal_states": [{"api_key": "sk-secret"}],
    });
    let health_checks = Arc::new(AtomicUsize::new(0));
    let count = health_checks.clone();
    let routes = Router::new()
        .route("/get_server_info", get(Json(info)))
        .route("/health", get(async move || _ = count.fetch_add(1, Ordering::SeqCst)));
    let engine = MockEngine::start_with(0, "sglang:num_running_reqs{model_name=\"m\"} 1\n", routes).await;
    let data = TempDir::new().unwrap();
    let file = data.path().join("recording.jsonl");
    let path = file.to_str().unwrap();
    run_ok(data.path(), &["record", &engine.url(), "--out", path, "--interval", "100ms", "--for", "200ms"]);
    assert!(!std::fs::read_to_string(path).unwrap().contains("secret"));

    run_ok(data.path(), &["import", "chat", path]);
    let settings = facts(&data, "chat").await.unwrap().settings.clone();
    let expected = json!({"max_running_requests": "48", "quantization": "null", "version": "0.5.22"});
    assert_eq!(json!(settings.current), expected);
    assert_eq!(health_checks.load(Ordering::SeqCst), 0);
}

const LLAMACPP_METRICS: &str = "llamacpp:tokens_predicted_total 7\nllamacpp:requests_processing 1\n";

/// The keys that matter of what llama.cpp build 9222 answered.
fn props(is_sleeping: bool) -> Json<Value> {
    Json(json!({
        "default_generation_settings": {"n_ctx": 1024}, "total_slots": 4, "model_alias": "smollm2-135m",
        "model_path": "/models/smollm2-135m-f32.gguf", "build_info": "b1-3c585b3", "is_sleeping": is_sleeping,
    }))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sleeping_llamacpp_is_shown_as_asleep_and_never_woken() {
    let is_sleeping = Arc::new(AtomicBool::new(true));
    let state = is_sleeping.clone();
    let routes = Router::new().route("/props", get(async move || props(state.load(Ordering::SeqCst))));
    let (data, engine) = (TempDir::new().unwrap(), MockEngine::start_with(0, LLAMACPP_METRICS, routes).await);
    let server = serve(data.path(), &[&format!("chat={}", engine.url())]);
    assert_eq!(reaches(&server, "chat", "asleep", 1.0).await["up"], 1);
    assert!(server.text("/endpoints/chat").await.contains("Asleep"));
    assert!(run_ok(data.path(), &["check", &engine.url()]).contains("asleep"));
    assert_eq!(engine.hits(), 0);

    is_sleeping.store(false, Ordering::SeqCst);
    reaches(&server, "chat", "running_max", 1.0).await;
    let by_model = server.json("/api/v1/endpoints/chat/summary?by=model").await;
    assert_eq!(by_model["rows"].as_array().unwrap().len(), 1, "{by_model}");
    assert_eq!(by_model["rows"][0]["model"], "smollm2-135m");
    assert_eq!(settings_with(&data, "total_slots", "4").await.current["n_ctx"], "1024");
    assert_eq!(summary(&server, "chat").await["restarts"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_metrics_are_no_outage_while_llamacpp_answers_its_health_route() {
    let blocked = Arc::new(Mutex::new(vec!["/metrics"]));
    let paths = blocked.clone();
    let hold = middleware::from_fn(move |request: Request, next: Next| {
        let is_blocked = paths.lock().contains(&request.uri().path());
        async move { if is_blocked { std::future::pending().await } else { next.run(request).await } }
    });
    let routes = Router::new()
        .route("/props", get(props(false)))
        .route("/health", get(Json(json!({"status": "ok"}))))
        .route("/metrics", get(LLAMACPP_METRICS))
        .layer(hold);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let _engine = AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, routes).await }));
    let data = TempDir::new().unwrap();
    let config =
        format!("[[endpoint]]\nname = 'chat'\n[[endpoint.target]]\nurl = '{address}'\ntimeout = '1s'");
    let server = serve_config(data.path(), &config);
    let state_is = async |up: bool, words: &str| {
        eventually(words, async || {
            let target = targets(&server, "chat").await.pop()?;
            (target["up"] == up && target["error"].as_str()?.contains(words)).then_some(())
        })
        .await;
    };
    state_is(true, "metrics are slow").await;
    blocked.lock().push("/health");
    state_is(false, "timed out").await;
}

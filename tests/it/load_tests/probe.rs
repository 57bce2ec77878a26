//! The probe, against a mock that can hang while its gauges show nothing.

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use super::mock::{Behaviour, Fault, Mock};
use super::{number, serve_with_config};
use crate::support::{MockEngine, Server, eventually, vllm_body};

fn serve(data: &TempDir, url: &str, keys: &str) -> Server {
    serve_with_config(data.path(), &format!("[[endpoint]]\nname = 'chat'\ntargets = ['{url}']\n{keys}"))
}

async fn incidents(server: &Server) -> Vec<Value> {
    server.json("/api/v1/endpoints/chat/incidents").await["incidents"].as_array().unwrap().clone()
}

async fn probes(mock: &Mock, count: usize) {
    eventually("probes", async || (mock.account().received.len() >= count).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_replica_is_probed_and_still_looks_idle() {
    let behaviour = Behaviour { api_key: Some("sesame"), content_at_ms: 300, ..Behaviour::default() };
    let (mock, data) = (Mock::start(behaviour).await, TempDir::new().unwrap());
    let server = serve(&data, &mock.url, "probe = '1s'\napi_key = 'sesame'");
    probes(&mock, 4).await;

    let received = mock.account().received.clone();
    assert!(received.iter().all(|probe| probe.output_tokens == 1));
    assert!(received.windows(2).all(|pair| (pair[1].at - pair[0].at).as_secs_f64() >= 1.0));
    let summary = server.json("/api/v1/endpoints/chat/summary").await;
    for column in [
        "requests_completed",
        "requests_arrived",
        "prompt_tokens",
        "output_tokens",
        "ttft_count",
        "running_max",
    ] {
        assert_eq!(number(&summary[column]), 0.0, "{column}: {summary}");
    }
    assert_eq!(server.json("/api/v1/endpoints").await["endpoints"][0]["status"], "idle");
    let records = server.json("/api/v1/endpoints/chat/requests").await;
    assert_eq!(
        (&records["requests"][0]["source"], &records["requests"][0]["outcome"]),
        (&"probe".into(), &"ok".into())
    );
    assert!(incidents(&server).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn two_failures_in_a_row_open_a_stall_and_an_answer_ends_it() {
    let once_in_a_while = |number: usize| (number % 2 == 1).then_some(Fault::Status(500));
    let (mock, data) = (
        Mock::start(Behaviour { fault: once_in_a_while, ..Behaviour::default() }).await,
        TempDir::new().unwrap(),
    );
    let server = serve(&data, &mock.url, "probe = '1s'");
    probes(&mock, 6).await;
    assert!(incidents(&server).await.is_empty());

    mock.behaviour().fault = |_| Some(Fault::Hang);
    let stall = eventually("a stall", async || incidents(&server).await.pop()).await;
    assert!(stall["kind"] == "stall" && stall["summary"].as_str().unwrap().contains("probe"), "{stall}");
    mock.behaviour().fault = |_| None;
    eventually("its end", async || incidents(&server).await.pop().filter(|stall| stall["end"].is_string()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_sent_unless_asked_nor_to_a_model_that_sleeps() {
    let sleep_state = r#"vllm:engine_sleep_state{engine="0",model_name="test-model",sleep_state="awake"} 0"#;
    let sleeping_vllm = format!("{}{sleep_state}\n", vllm_body(1, 1));
    let cases = [
        ("/metrics", vllm_body(1, 1), ""),
        ("/metrics", sleeping_vllm, "probe = '200ms'"),
        // A sleeping llama.cpp is asked only for its state, since its metrics would wake it.
        ("/props", r#"{"is_sleeping": true}"#.to_owned(), "probe = '200ms'"),
    ];
    for (route, body, keys) in cases {
        let (scrapes, asked) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(false)));
        let (counter, flag, reply) = (scrapes.clone(), asked.clone(), body.clone());
        let scraped = async move || {
            *counter.lock() += 1;
            reply.clone()
        };
        let routes = Router::new()
            .route(&format!("/quiet{route}"), get(scraped))
            .route("/quiet/v1/{*route}", post(async move || *flag.lock() = true));
        let (engine, data) = (MockEngine::start_with(0, "", routes).await, TempDir::new().unwrap());
        let _server = serve(&data, &format!("{}/quiet/metrics", engine.url()), keys);
        eventually(&format!("ten scrapes of {body}"), async || (*scrapes.lock() >= 10).then_some(())).await;
        assert!(!*asked.lock(), "{body}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_makes_progress_is_not_probed() {
    let (scrapes, data) = (Arc::new(Mutex::new(0)), TempDir::new().unwrap());
    let (counter, asked) = (scrapes.clone(), Arc::new(Mutex::new(false)));
    let flag = asked.clone();
    let busy = async move || {
        let mut scrapes = counter.lock();
        *scrapes += 1;
        vllm_body(*scrapes, 1)
    };
    let routes = Router::new()
        .route("/busy/metrics", get(busy))
        .route("/busy/v1/{*route}", post(async move || *flag.lock() = true));
    let engine = MockEngine::start_with(0, "", routes).await;
    let _server = serve(&data, &format!("{}/busy/metrics", engine.url()), "probe = '400ms'");
    eventually("ten scrapes", async || (*scrapes.lock() >= 10).then_some(())).await;
    assert!(!*asked.lock());
}

//! Targets that ask too much of us, and mounts that hang.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::stream;
use inferscope::signal::{
    Append, CounterDelta, Frame, History, Interval, Millis, Origin, Read, SeriesKey, Signal, Sink, Split,
    UnixMs, Value,
};
use inferscope::store::{Open, Store};
use serde_json::json;
use tempfile::TempDir;

use super::{chat, serve, targets, url_key};
use crate::support::{MockEngine, Server, eventually, vllm_body};

/// Stores a constructed scrape a second, each with one token of `base` and of two names never used before.
async fn store_new_names(store: &Store, start: UnixMs, numbers: std::ops::Range<i64>) -> Read {
    let stored = store.register("chat", "replica", "replica", Origin::Imported).await.unwrap();
    let token = |model: String| {
        let key = SeriesKey { model: model.into(), ..SeriesKey::whole(Signal::OutputTokens) };
        (key, Value::Counter(CounterDelta { increase: 1.0, covered: Millis::SECOND }))
    };
    let interval = |number: i64| {
        let models = ["base".to_owned(), format!("a-{number}"), format!("b-{number}")];
        Interval::new(start + Millis::seconds(number), models.map(token).into())
    };
    store.append(Append {
        target: stored.target,
        intervals: numbers.map(interval).collect(),
        checkpoint: None,
        facts: None,
    });
    store.compact().await.unwrap();
    let (edges, signals) = (vec![start, start + Millis::HOUR], vec![Signal::OutputTokens]);
    Read { by: Some(Split::Model), ..Read::new(stored.endpoint, edges, signals) }
}

fn tokens_of(frame: &Frame, key: &str) -> f64 {
    let steps = frame.groups.iter().filter(|group| group.key == key).flat_map(|group| group.series.values());
    steps.flatten().flatten().map(|value| value.as_counter().unwrap().increase).sum()
}

#[tokio::test]
async fn models_past_the_limit_are_merged_with_exact_totals_across_a_restart() {
    let (data, start) = (TempDir::new().unwrap(), UnixMs(1_710_115_200_000));
    let store = Store::open(data.path(), Open::Writer).await.unwrap();
    let read = store_new_names(&store, start, 0..200).await;
    assert_eq!(store.read(&read).await.unwrap().warnings, Vec::<String>::new());
    store.close().await;

    let store = Store::open(data.path(), Open::Writer).await.unwrap();
    store_new_names(&store, start, 200..400).await;
    let by_model = store.read(&read).await.unwrap();
    assert_eq!(by_model.groups.len(), 500 + 1);
    // Of the 800 passing names, 499 have a place beside `base`.
    assert_eq!(
        [tokens_of(&by_model, "base"), tokens_of(&by_model, "(other models)")],
        [400.0, 800.0 - 499.0]
    );
    assert!(by_model.warnings[0].contains("merged as (other models)"));
    let whole = store.read(&Read { by: None, ..read }).await.unwrap();
    assert_eq!((tokens_of(&whole, ""), whole.warnings.len()), (1200.0, 0));

    let later = store_new_names(&store, start + Millis::days(32), 400..401).await;
    assert_eq!(tokens_of(&store.read(&later).await.unwrap(), "a-400"), 1.0, "old names give up their places");
    store.close().await;
}

async fn error_of(server: &Server, name: &str, expected: &str) -> serde_json::Value {
    let has_error =
        |target: &serde_json::Value| target["name"] == name && target["error"].to_string().contains(expected);
    eventually(expected, async || targets(server).await.into_iter().find(has_error)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_mtplx_stream_of_huge_events_is_given_up_and_the_page_says_so() {
    let snapshot = json!({
        "ts": 1.0, "model_id": "m", "active_requests": 0, "latest": null, "in_flight": [], "recent": [],
        "lifetime": {"started_at_s": 1.0, "requests_total": 0, "prompt_tokens_total": 0, "completion_tokens_total": 0},
    });
    let endless = get(async || {
        let event = format!("event: progress\ndata: {}\n\n", json!({"padding": "x".repeat(6 << 20)}));
        (
            [("content-type", "text/event-stream")],
            Body::from_stream(stream::repeat(Ok::<_, Infallible>(event))),
        )
    });
    let routes = Router::new()
        .route("/v1/mtplx/snapshot", get(async move || axum::Json(snapshot)))
        .route("/v1/mtplx/metrics/stream", endless);
    let metrics = json!({"latest": null, "recent": [], "tool_parse_counters": {}}).to_string();
    let (folder, engine) = (TempDir::new().unwrap(), MockEngine::start_with(0, metrics, routes).await);
    let server = serve(folder.path(), &chat(&[&format!("name = 'mac'\n{}", url_key(&engine))]));
    assert_eq!(error_of(&server, "mac", "1 MiB an event").await["up"], true);
    assert!(server.text("/endpoints/chat").await.contains("1 MiB an event"));
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn a_token_file_that_hangs_stops_no_other_scrape() {
    let folder = TempDir::new().unwrap();
    let (guarded, other) =
        (MockEngine::start(vllm_body(0, 1)).await, MockEngine::start(vllm_body(0, 2)).await);
    let (token, pipe) = (folder.path().join("token"), folder.path().join("pipe"));
    std::fs::write(&token, "secret").unwrap();
    let keys = format!("name = 'guarded'\ntoken = {{ file = 'token' }}\n{}", url_key(&guarded));
    let mut server = serve(folder.path(), &chat(&[&keys, &url_key(&other)]));
    guarded.scraped().await;

    // Opening a pipe that nobody writes to blocks, as opening a file on a dead mount does.
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    std::fs::rename(pipe, token).unwrap();
    error_of(&server, "guarded", "hangs").await;
    other.scraped().await;
    assert!(server.process.terminate().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_histogram_of_too_many_buckets_is_merged_with_exact_totals_and_the_page_says_so() {
    // Each round observes one latency in the middle of each of 5,000 buckets of 1 ms.
    let body = |rounds: u64| {
        let name = "vllm:e2e_request_latency_seconds";
        let line = |suffix: &str, bound: String, value: f64| {
            format!(
                "{name}_{suffix}{{engine=\"0\",model_name=\"test-model\"{bound}}} {}\n",
                value * rounds as f64
            )
        };
        let bucket = |ms: u32| line("bucket", format!(",le=\"{}\"", f64::from(ms) / 1000.0), ms.into());
        let rest = [
            line("bucket", ",le=\"+Inf\"".into(), 5000.0),
            line("count", String::new(), 5000.0),
            line("sum", String::new(), 12_500.0),
        ];
        (1..=5000).map(bucket).chain(rest).collect::<String>() + &vllm_body(rounds * 5000, 1)
    };
    let (folder, engine) = (TempDir::new().unwrap(), MockEngine::start(body(0)).await);
    let server = serve(folder.path(), &chat(&[&format!("name = 'fine'\n{}", url_key(&engine))]));
    assert_eq!(error_of(&server, "fine", "limit of 256 buckets").await["up"], true);
    engine.set(200, body(1));
    super::completes(&server, 5000.0).await;
    let summary = server.json("/api/v1/endpoints/chat/summary?from=now-1h").await;
    assert_eq!([summary["e2e_count"].as_f64(), summary["e2e_mean_s"].as_f64()], [Some(5000.0), Some(2.5)]);
    assert!((summary["e2e_p50_s"].as_f64().unwrap() - 2.5).abs() <= 0.02, "{summary}");
    assert!(server.text("/endpoints/chat").await.contains("limit of 256 buckets"));
}

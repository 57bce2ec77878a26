//! MTPLX and Databricks, against loopback mocks that answer with constructed replies.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::broadcast;

use super::{comes_up, reaches, serve, serve_config};
use crate::support::{MockEngine, Server, eventually, run_err, run_ok};

const PROMPT: &str = "PRIVATE-PROMPT-TEXT";

fn row(number: u64) -> Value {
    json!({
        "request_id": format!("request-{number}"), "prompt_tokens": 100, "cached_tokens": 0, "completion_tokens": 10,
        "ttft_s": 0.25, "decode_elapsed_s": 0.9, "request_elapsed_s": 1.15, "request_last_user_preview": PROMPT,
    })
}

/// A server that has finished `finished` requests.
struct Mtplx {
    engine: MockEngine,
    finished: Arc<Mutex<u64>>,
    events: broadcast::Sender<Option<Value>>,
}

impl Mtplx {
    async fn start() -> Self {
        let (finished, events) = (Arc::new(Mutex::new(0)), broadcast::channel::<Option<Value>>(16).0);
        let (count, sender) = (finished.clone(), events.clone());
        let snapshot = get(async move || {
            let count: u64 = *count.lock();
            axum::Json(json!({
                "ts": 1.0, "model_id": "m", "active_requests": 0, "latest": null, "in_flight": [{"prompt_preview": PROMPT}],
                "recent": (0..count).map(row).collect::<Vec<_>>(),
                "lifetime": {
                    "started_at_s": 1.0, "requests_total": count, "cancelled_total": 0, "cached_tokens_total": 0,
                    "prompt_tokens_total": count * 100, "completion_tokens_total": count * 10,
                },
            }))
        });
        // `None` ends the stream.
        let stream = get(async move || {
            let events = stream::unfold(sender.subscribe(), async |mut events| {
                let data = json!({"kind": "completed", "envelope": events.recv().await.ok()??});
                Some((format!("event: completed\r\ndata: {data}\r\n\r\n"), events))
            });
            // The format allows a byte-order mark and comments.
            let text = stream::iter(["\u{feff}: hello\n\n".to_owned()]).chain(events);
            ([("content-type", "text/event-stream")], Body::from_stream(text.map(Ok::<_, Infallible>)))
        });
        let routes =
            Router::new().route("/v1/mtplx/snapshot", snapshot).route("/v1/mtplx/metrics/stream", stream);
        let mock = Self { engine: MockEngine::start_with(0, "", routes).await, finished, events };
        mock.finish(2);
        mock
    }

    fn finish(&self, count: u64) {
        *self.finished.lock() = count;
        let recent: Vec<_> = (0..count).map(row).collect();
        let tools = json!({"tool_parse_success": count});
        self.engine.set(
            200,
            json!({"latest": recent.last(), "recent": recent, "tool_parse_counters": tools}).to_string(),
        );
    }
}

fn assert_no_prompt_in(folder: &Path) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let bytes = std::fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(PROMPT));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_mtplx_request_counts_once_whether_streamed_or_polled() {
    let (data, mtplx) = (tempfile::tempdir().unwrap(), Mtplx::start().await);
    let server = serve(data.path(), &[&format!("e={}", mtplx.engine.url())]);
    assert_eq!(comes_up(&server, "e").await["dialect"], "mtplx");
    eventually("the stream", async || (mtplx.events.receiver_count() > 0).then_some(())).await;

    mtplx.events.send(Some(row(2))).unwrap();
    reaches(&server, "e", "ttft_count", 1.0).await;
    mtplx.finish(3);
    mtplx.engine.scraped().await;
    mtplx.events.send(None).unwrap();
    mtplx.finish(5);
    reaches(&server, "e", "tool_parses_successful", 3.0).await;
    let total = reaches(&server, "e", "requests_completed", 3.0).await;
    assert_eq!((total["ttft_count"].as_f64(), total["output_tokens"].as_f64()), (Some(3.0), Some(30.0)));
    assert_eq!(total["up"].as_f64(), Some(1.0));
    let records = "/api/v1/endpoints/e/requests?source=engine&from=0";
    eventually("the records", async || (server.json(records).await["total"] == 3).then_some(())).await;

    assert!(!(server.text("/endpoints/e").await + &server.process.log()).contains(PROMPT));
    assert_no_prompt_in(data.path());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recording_of_mtplx_holds_no_prompt_and_imports_to_the_same_totals() {
    let (data, mtplx) = (tempfile::tempdir().unwrap(), Mtplx::start().await);
    let file = data.path().join("mtplx.jsonl");
    let (url, out) = (mtplx.engine.url(), file.to_str().unwrap());
    let record = ["record", &url, "--out", out, "--interval", "100ms"];
    let mut recorder = crate::support::Process::spawn(crate::support::inferscope().args(record));
    mtplx.engine.scraped().await;
    mtplx.finish(6);
    mtplx.engine.scraped().await;
    assert!(recorder.terminate().success());
    assert!(run_err(data.path(), &record).contains("already exists"));

    run_ok(data.path(), &["import", "e", out]);
    assert_no_prompt_in(data.path());
    let server = Server::start(data.path(), &["serve"]);
    let total = server.json("/api/v1/endpoints/e/summary").await;
    assert_eq!((total["requests_completed"].as_f64(), total["ttft_count"].as_f64()), (Some(4.0), Some(4.0)));
    assert_eq!(server.json("/api/v1/endpoints/e/requests").await["total"], 4);
}

#[derive(Default)]
struct Workspace {
    tokens_granted: AtomicUsize,
    /// Tokens numbered below this are refused.
    oldest_valid: AtomicUsize,
    requests_in_minute: AtomicUsize,
    scrapes: AtomicUsize,
    is_rate_limited: Mutex<bool>,
}

impl Workspace {
    async fn start() -> (Arc<Self>, MockEngine) {
        let workspace = Arc::new(Self::default());
        let (granting, measuring) = (workspace.clone(), workspace.clone());
        let minute_ms = jiff::Timestamp::now().as_second() / 60 * 60_000 - 60_000;
        let routes = Router::new()
            .route(
                "/oidc/v1/token",
                post(async move |headers: HeaderMap, form: String| granting.grant(&headers, &form)),
            )
            .route(
                "/api/2.0/serving-endpoints/chat/metrics",
                get(async move |headers: HeaderMap| measuring.metrics(&headers, minute_ms)),
            );
        (workspace, MockEngine::start_with(0, "", routes).await)
    }

    fn grant(&self, headers: &HeaderMap, form: &str) -> Response {
        // `client:secret` in Base64.
        if headers["authorization"] != "Basic Y2xpZW50OnNlY3JldA=="
            || form != "grant_type=client_credentials&scope=all-apis"
        {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let number = self.tokens_granted.fetch_add(1, SeqCst);
        axum::Json(json!({"access_token": number.to_string(), "token_type": "Bearer", "expires_in": 3600}))
            .into_response()
    }

    fn metrics(&self, headers: &HeaderMap, minute_ms: i64) -> Response {
        self.scrapes.fetch_add(1, SeqCst);
        let token: usize = headers["authorization"].to_str().unwrap()["Bearer ".len()..].parse().unwrap();
        if token < self.oldest_valid.load(SeqCst) || headers["x-databricks-workspace-id"] != "42" {
            return StatusCode::FORBIDDEN.into_response();
        }
        if *self.is_rate_limited.lock() {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "300")]).into_response();
        }
        let requests = self.requests_in_minute.load(SeqCst);
        format!("request_count_total {requests} {minute_ms}\nprovisioned_concurrent_requests_total 4 {minute_ms}\n").into_response()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn databricks_is_read_with_oauth_and_left_alone_after_a_429() {
    let (data, (workspace, host)) = (tempfile::tempdir().unwrap(), Workspace::start().await);
    let page = format!("{}/ml/endpoints/chat?o=42", host.url());
    let refused =
        run_err(data.path(), &["check", &page, "--client-id", "client", "--client-secret", "wrong"]);
    assert!(refused.contains("client id and secret"), "{refused}");

    workspace.requests_in_minute.store(118, SeqCst);
    let config = format!(
        "[[endpoint]]\nname = 'e'\n[[endpoint.target]]\nurl = '{page}'\nclient_id = 'client'\nclient_secret = 'secret'"
    );
    let server = serve_config(data.path(), &config);
    reaches(&server, "e", "requests_completed", 118.0).await;
    assert_eq!(workspace.tokens_granted.load(SeqCst), 1, "a token is kept while it is good");

    workspace.oldest_valid.store(1, SeqCst);
    workspace.requests_in_minute.store(120, SeqCst);
    assert_eq!(reaches(&server, "e", "requests_completed", 120.0).await["up"].as_f64(), Some(1.0));

    *workspace.is_rate_limited.lock() = true;
    assert!(super::error_of(&server, "e").await.contains("429"));
    let scrapes = workspace.scrapes.load(SeqCst);
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(workspace.scrapes.load(SeqCst), scrapes);
}

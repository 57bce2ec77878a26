use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

/// A loopback server whose `/metrics` reply the test sets.
pub struct MockEngine {
    pub address: SocketAddr,
    reply: Arc<Mutex<(StatusCode, String)>>,
    hits: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl MockEngine {
    pub async fn start(body: impl Into<String>) -> Self {
        Self::start_with(0, body, Router::new()).await
    }

    /// On a chosen port, or any for 0, and with further routes.
    pub async fn start_with(port: u16, body: impl Into<String>, routes: Router) -> Self {
        let reply = Arc::new(Mutex::new((StatusCode::OK, body.into())));
        let hits = Arc::new(AtomicUsize::new(0));
        let (shared_reply, shared_hits) = (reply.clone(), hits.clone());
        let metrics = get(async move || {
            let reply = shared_reply.lock().clone();
            shared_hits.fetch_add(1, Ordering::SeqCst);
            reply
        });
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let task =
            tokio::spawn(async { axum::serve(listener, routes.route("/metrics", metrics)).await.unwrap() });
        Self { address, reply, hits, _task: AbortOnDropHandle::new(task) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set(&self, status: u16, body: impl Into<String>) {
        *self.reply.lock() = (StatusCode::from_u16(status).unwrap(), body.into());
    }

    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::SeqCst)
    }

    /// Waits until the current reply has been read, and the scrape after it has begun.
    pub async fn scraped(&self) {
        let before = self.hits();
        super::eventually("two scrapes", async || (self.hits() >= before + 2).then_some(())).await;
    }
}

/// A constructed vLLM body after `requests` requests, each of 100 prompt and 10 output tokens,
/// with a first token after 0.2 s.
pub fn vllm_body(requests: u64, started_s: u64) -> String {
    let labels = r#"engine="0",model_name="test-model""#;
    format!(
        "process_start_time_seconds {started_s}\n\
         vllm:num_requests_running{{{labels}}} 1\n\
         vllm:num_requests_waiting{{{labels}}} 0\n\
         vllm:prompt_tokens_total{{{labels}}} {}\n\
         vllm:generation_tokens_total{{{labels}}} {}\n\
         vllm:request_success_total{{{labels},finished_reason=\"stop\"}} {requests}\n\
         vllm:time_to_first_token_seconds_bucket{{{labels},le=\"0.1\"}} 0\n\
         vllm:time_to_first_token_seconds_bucket{{{labels},le=\"0.25\"}} {requests}\n\
         vllm:time_to_first_token_seconds_bucket{{{labels},le=\"+Inf\"}} {requests}\n\
         vllm:time_to_first_token_seconds_count{{{labels}}} {requests}\n\
         vllm:time_to_first_token_seconds_sum{{{labels}}} {}\n",
        requests * 100,
        requests * 10,
        requests as f64 * 0.2,
    )
}

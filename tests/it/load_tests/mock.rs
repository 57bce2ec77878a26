//! A constructed inference server with known timings, which keeps its own account of what it served.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// The mock's tokenizer gives three tokens for two words, and its chat template adds these.
pub const TEMPLATE_TOKENS: u64 = 12;
const TOKENS_PER_CHUNK: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Status(u16),
    ErrorInStream,
    CutShort,
    NoTokens,
    Hang,
}

/// How the mock answers. Times run from when a request gets a slot.
#[derive(Clone)]
pub struct Behaviour {
    pub slots: usize,
    pub role_at_ms: u64,
    pub reasoning_at_ms: u64,
    pub content_at_ms: u64,
    /// Longer requests are refused.
    pub context: u64,
    pub lists_context: bool,
    pub metrics_status: u16,
    /// The value of a setting that its metrics show.
    pub caches_prefixes: &'static str,
    pub has_usage: bool,
    pub accepts_ignore_eos: bool,
    pub api_key: Option<&'static str>,
    /// A request that finds this many waiting is refused with status 429.
    pub max_queue: usize,
    /// The request of this number, counted from 1, freezes the whole server for two seconds.
    pub freeze_at: Option<usize>,
    /// What goes wrong with the request of each number.
    pub fault: fn(usize) -> Option<Fault>,
}

pub fn two_slots() -> Behaviour {
    Behaviour { slots: 2, content_at_ms: 200, ..Behaviour::default() }
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            slots: 10_000,
            role_at_ms: 0,
            reasoning_at_ms: 10,
            content_at_ms: 50,
            context: 1 << 20,
            lists_context: true,
            metrics_status: 200,
            caches_prefixes: "True",
            has_usage: true,
            accepts_ignore_eos: true,
            api_key: None,
            max_queue: usize::MAX,
            freeze_at: None,
            fault: |_| None,
        }
    }
}

#[derive(Clone)]
pub struct Received {
    pub at: Instant,
    pub prompt: String,
    pub prompt_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Default)]
pub struct Account {
    pub received: Vec<Received>,
    pub running: usize,
    pub waiting: usize,
    pub most_open: usize,
    pub completed: u64,
    prompt_tokens: u64,
    output_tokens: u64,
    ttfts_s: Vec<f64>,
    frozen_until: Option<Instant>,
}

struct Shared {
    behaviour: Mutex<Behaviour>,
    slots: Semaphore,
    account: Mutex<Account>,
}

pub struct Mock {
    pub url: String,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

impl Mock {
    pub async fn start(behaviour: Behaviour) -> Self {
        let slots = Semaphore::new(behaviour.slots);
        let shared = Arc::new(Shared { behaviour: Mutex::new(behaviour), slots, account: Mutex::default() });
        let routes = Router::new()
            .route("/v1/chat/completions", post(chat))
            .route("/v1/models", get(models))
            .route("/metrics", get(metrics))
            .with_state(shared.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        let task = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, shared, _task: AbortOnDropHandle::new(task) }
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.shared.account.lock()
    }

    pub fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.shared.behaviour.lock()
    }

    pub fn open_streams(&self) -> usize {
        let account = self.account();
        account.running + account.waiting
    }
}

async fn models(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let behaviour = shared.behaviour.lock();
    Json(
        json!({"data": [{"id": "mock-model", "max_model_len": behaviour.lists_context.then_some(behaviour.context)}]}),
    )
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    let status = StatusCode::from_u16(shared.behaviour.lock().metrics_status).unwrap();
    if !status.is_success() {
        return status.into_response();
    }
    let caches_prefixes = shared.behaviour.lock().caches_prefixes;
    let (account, labels) = (shared.account.lock(), r#"engine="0",model_name="mock-model""#);
    let Account { running, waiting, completed, prompt_tokens, output_tokens, ttfts_s, .. } = &*account;
    let (count, sum) = (ttfts_s.len(), ttfts_s.iter().sum::<f64>().abs());
    let quick = ttfts_s.iter().filter(|ttft| **ttft <= 1.0).count();
    format!(
        "process_start_time_seconds 1700000000\n\
         vllm:cache_config_info{{engine=\"0\",enable_prefix_caching=\"{caches_prefixes}\"}} 1\n\
         vllm:num_requests_running{{{labels}}} {running}\n\
         vllm:num_requests_waiting{{{labels}}} {waiting}\n\
         vllm:kv_cache_usage_perc{{{labels}}} {}\n\
         vllm:num_preemptions_total{{{labels}}} 0\n\
         vllm:prompt_tokens_total{{{labels}}} {prompt_tokens}\n\
         vllm:generation_tokens_total{{{labels}}} {output_tokens}\n\
         vllm:request_success_total{{{labels},finished_reason=\"length\"}} {completed}\n\
         vllm:time_to_first_token_seconds_bucket{{{labels},le=\"1.0\"}} {quick}\n\
         vllm:time_to_first_token_seconds_bucket{{{labels},le=\"+Inf\"}} {count}\n\
         vllm:time_to_first_token_seconds_count{{{labels}}} {count}\n\
         vllm:time_to_first_token_seconds_sum{{{labels}}} {sum}\n",
        *running as f64 / 1000.0
    )
    .into_response()
}

fn refuse(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({"error": {"message": message}}))).into_response()
}

async fn chat(State(shared): State<Arc<Shared>>, headers: HeaderMap, Json(body): Json<Value>) -> Response {
    let (at, behaviour) = (Instant::now(), shared.behaviour.lock().clone());
    let prompt = body["messages"][0]["content"].as_str().unwrap().to_owned();
    let prompt_tokens = TEMPLATE_TOKENS + prompt.split(' ').count() as u64 * 3 / 2;
    let received =
        Received { at, prompt, prompt_tokens, output_tokens: body["max_tokens"].as_u64().unwrap() };
    let key =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if behaviour.api_key.is_some_and(|wanted| key != Some(wanted)) {
        return refuse(401, "wrong key");
    }
    if body["model"] != "mock-model" {
        return refuse(404, "no such model");
    }
    if !behaviour.accepts_ignore_eos && body.get("ignore_eos").is_some() {
        return refuse(400, "unknown field ignore_eos");
    }
    if prompt_tokens + received.output_tokens > behaviour.context {
        return refuse(400, "the prompt is too long");
    }

    let mut account = shared.account.lock();
    account.received.push(received.clone());
    let number = account.received.len();
    if behaviour.freeze_at == Some(number) {
        account.frozen_until = Some(at + Duration::from_secs(2));
    }
    let fault = (behaviour.fault)(number);
    if let Some(Fault::Status(status)) = fault {
        return refuse(status, "a constructed fault");
    }
    if account.waiting >= behaviour.max_queue {
        return refuse(429, "the queue is full");
    }
    let (chunks, mut body) = mpsc::unbounded_channel();
    // An engine that hangs no longer updates its gauges, so it shows nothing of this request.
    if fault == Some(Fault::Hang) {
        tokio::spawn(async move { chunks.closed().await });
    } else {
        account.waiting += 1;
        account.most_open = account.most_open.max(account.running + account.waiting);
        tokio::spawn(serve(shared.clone(), behaviour, received, fault, chunks));
    }
    let body = futures_util::stream::poll_fn(move |context| body.poll_recv(context));
    ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(body)).into_response()
}

type Chunks = mpsc::UnboundedSender<Result<String, Infallible>>;

async fn serve(
    shared: Arc<Shared>,
    behaviour: Behaviour,
    request: Received,
    fault: Option<Fault>,
    chunks: Chunks,
) {
    let slot = tokio::select! {
        slot = shared.slots.acquire() => Some(slot),
        () = chunks.closed() => None,
    };
    {
        let mut account = shared.account.lock();
        account.waiting -= 1;
        account.running += usize::from(slot.is_some());
    }
    if slot.is_some() {
        tokio::select! {
            () = generate(&shared, &behaviour, &request, fault, &chunks) => {}
            () = chunks.closed() => {}
        }
        shared.account.lock().running -= 1;
    }
}

async fn generate(
    shared: &Shared,
    behaviour: &Behaviour,
    request: &Received,
    fault: Option<Fault>,
    chunks: &Chunks,
) {
    let started = Instant::now();
    let wait_until = async |milliseconds: u64| {
        sleep_until(started + Duration::from_millis(milliseconds)).await;
        let frozen_until = shared.account.lock().frozen_until;
        if let Some(thaw) = frozen_until {
            sleep_until(thaw).await;
        }
    };
    let send = |event: Value| _ = chunks.send(Ok(format!("data: {event}\n\n")));
    let delta =
        |delta: Value| send(json!({"model": "mock-model", "choices": [{"index": 0, "delta": delta}]}));

    wait_until(behaviour.role_at_ms).await;
    delta(json!({"role": "assistant", "content": ""}));
    if fault != Some(Fault::NoTokens) {
        wait_until(behaviour.reasoning_at_ms).await;
        delta(json!({"reasoning_content": "so"}));
        shared.account.lock().ttfts_s.push(request.at.elapsed().as_secs_f64());
        wait_until(behaviour.content_at_ms).await;
        for _ in 0..(request.output_tokens - 1).div_ceil(TOKENS_PER_CHUNK) {
            delta(json!({"content": " one two\u{2028}three four"}));
        }
    }
    match fault {
        Some(Fault::CutShort) => return,
        Some(Fault::ErrorInStream) => send(json!({"error": {"message": "a constructed fault", "code": 500}})),
        _ => send(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]})),
    }
    let mut account = shared.account.lock();
    account.completed += 1;
    account.prompt_tokens += request.prompt_tokens;
    account.output_tokens += request.output_tokens;
    if behaviour.has_usage {
        send(json!({"choices": [], "usage": {
            "prompt_tokens": request.prompt_tokens,
            "completion_tokens": request.output_tokens,
            "prompt_tokens_details": {"cached_tokens": TEMPLATE_TOKENS},
        }}));
    }
    chunks.send(Ok("data: [DONE]\n\n".to_owned())).ok();
}

//! The attributes that are kept of a span, and which spans describe a request.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::RequestSpan;
use crate::requests::reported::{finish_reason, seconds, short_name, tokens};
use crate::requests::{Outcome, RequestId, RequestRecord, Source};
use crate::signal::{Label, UnixMs};

/// An attribute's value. Of an array, only the first element is looked at.
#[derive(Clone, Copy)]
pub enum AttributeValue<'a> {
    Text(&'a str),
    Number(f64),
    Other,
}

impl AttributeValue<'_> {
    /// Dynamo sends some numbers as strings, and so does OTLP's JSON.
    fn number(self) -> Option<f64> {
        match self {
            Self::Text(text) => text.trim().parse().ok(),
            Self::Number(number) => Some(number),
            Self::Other => None,
        }
    }

    fn name(self) -> Option<Label> {
        if let Self::Text(text) = self { short_name(text) } else { None }
    }

    /// SGLang sends a list of finish reasons as JSON inside a string.
    fn first_finish_reason(self) -> Option<Label> {
        let Self::Text(text) = self else { return None };
        finish_reason(text.split(',').next()?.trim_matches(['[', ']', '"', '\'', ' ']))
    }
}

/// What traced a request. The earlier a layer is listed, the more it is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    DynamoHttp,
    DynamoTokens,
    /// vLLM, SGLang and TensorRT-LLM.
    Engine,
    /// A server that follows the GenAI conventions.
    GenAiServer,
    /// A gateway or an application that follows them.
    GenAiClient,
}

#[derive(Default)]
pub struct Resource {
    service: Option<Label>,
    pod: Option<Label>,
    host: Option<Label>,
}

impl Resource {
    pub fn set(&mut self, key: &str, value: AttributeValue<'_>) {
        match key {
            "service.name" => self.service = value.name(),
            "k8s.pod.name" => self.pod = value.name(),
            "host.name" => self.host = value.name(),
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum SpanName {
    #[default]
    Other,
    LlmRequest,
    HttpRequest,
    Generate,
    /// The first half of a disaggregated SGLang request. The decode server's span has the whole.
    PrefillHalf,
}

#[derive(Default)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
    pub is_client: bool,
    pub has_error_status: bool,
    trace_hash: u64,
    span_hash: u64,
    name: SpanName,
    /// Whether its `gen_ai.operation.name` is a call of a model, as opposed to an agent's or a tool's.
    calls_model: Option<bool>,
    has_engine_latency: bool,
    has_gen_ai_usage: bool,
    has_error_type: bool,
    is_cancelled: bool,
    is_rejected: bool,
    request_model: Option<Label>,
    response_model: Option<Label>,
    worker: Option<Label>,
    finish_reason: Option<Label>,
    status: Option<u16>,
    ttft_s: Option<f64>,
    e2e_s: Option<f64>,
    queue_s: Option<f64>,
    prefill_s: Option<f64>,
    decode_s: Option<f64>,
    prompt_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl Span {
    pub fn set_trace_id(&mut self, id: &[u8]) {
        self.trace_hash = xxh3_64_with_seed(id, 0);
    }

    pub fn set_span_id(&mut self, id: &[u8]) {
        self.span_hash = xxh3_64_with_seed(id, 0);
    }

    pub fn set_name(&mut self, name: &str) {
        self.name = match name {
            "llm_request" => SpanName::LlmRequest,
            "http-request" => SpanName::HttpRequest,
            "generate" => SpanName::Generate,
            _ if name.get(..11).is_some_and(|start| start.eq_ignore_ascii_case("prefill Req")) => {
                SpanName::PrefillHalf
            }
            _ => SpanName::Other,
        };
    }

    /// This is the whole list of allowed attributes.
    pub fn set(&mut self, key: &str, value: AttributeValue<'_>) {
        let time = || value.number().and_then(seconds);
        let count = || value.number().and_then(tokens);
        let status = || value.number().filter(|code| (100.0..600.0).contains(code)).map(|code| code as u16);
        self.has_engine_latency |= matches!(key, "gen_ai.latency.e2e" | "gen_ai.latency.time_to_first_token");
        self.has_gen_ai_usage |= key.starts_with("gen_ai.usage.");
        match key {
            "gen_ai.latency.time_to_first_token" | "gen_ai.response.time_to_first_chunk" => {
                self.ttft_s = time()
            }
            "ttft_ms" => self.ttft_s = value.number().and_then(|time| seconds(time / 1000.0)),
            "gen_ai.latency.e2e" => self.e2e_s = time(),
            "gen_ai.latency.time_in_queue" => self.queue_s = time(),
            "gen_ai.latency.time_in_model_prefill" => self.prefill_s = time(),
            "gen_ai.latency.time_in_model_decode" => self.decode_s = time(),
            "gen_ai.usage.prompt_tokens" | "gen_ai.usage.input_tokens" | "input_tokens" => {
                self.prompt_tokens = count()
            }
            "gen_ai.usage.completion_tokens" | "gen_ai.usage.output_tokens" | "output_tokens" => {
                self.output_tokens = count()
            }
            "gen_ai.usage.cached_tokens" | "gen_ai.usage.cache_read.input_tokens" => {
                self.cached_tokens = count()
            }
            "gen_ai.request.model" | "model" => self.request_model = value.name(),
            "gen_ai.response.model" => self.response_model = value.name(),
            "gen_ai.response.finish_reasons" | "finish_reason" => {
                self.finish_reason = value.first_finish_reason()
            }
            "gen_ai.operation.name" => {
                let calls = ["chat", "text_completion", "completion", "generate_content", "embeddings"];
                self.calls_model = Some(matches!(value, AttributeValue::Text(name) if calls.contains(&name)));
            }
            "decode_worker_id" => self.worker = value.name(),
            "http.response.status_code" => self.status = status().or(self.status),
            "error.type" => (self.has_error_type, self.status) = (true, self.status.or(status())),
            "cancelled" => self.is_cancelled |= matches!(value, AttributeValue::Text("true")),
            _ => {}
        }
    }

    /// Dynamo's span has an error status for a cancel and a 4xx too. Only one of its events tells which it was.
    pub fn set_from_event(&mut self, key: &str, value: AttributeValue<'_>) {
        match (key, value) {
            ("error_type", AttributeValue::Text("cancelled")) => self.is_cancelled = true,
            ("error_type", AttributeValue::Text("validation" | "not_found")) => self.is_rejected = true,
            _ => {}
        }
    }

    fn layer(&self) -> Option<Layer> {
        let has_counts = self.prompt_tokens.is_some() || self.output_tokens.is_some();
        let is_dynamo = !self.has_gen_ai_usage && (has_counts || self.request_model.is_some());
        match self.name {
            SpanName::PrefillHalf => None,
            SpanName::HttpRequest if is_dynamo => Some(Layer::DynamoHttp),
            SpanName::Generate if is_dynamo && has_counts => Some(Layer::DynamoTokens),
            SpanName::LlmRequest if has_counts => Some(Layer::Engine),
            _ if self.has_engine_latency => Some(Layer::Engine),
            _ if !self.calls_model.unwrap_or(self.has_gen_ai_usage) => None,
            _ if self.is_client => Some(Layer::GenAiClient),
            _ => Some(Layer::GenAiServer),
        }
    }

    fn outcome(&self) -> Outcome {
        let reason = self.finish_reason.as_deref();
        match self.status.map(Outcome::of_status) {
            _ if self.is_cancelled || matches!(reason, Some("abort" | "cancelled")) => Outcome::Cancelled,
            _ if self.is_rejected => Outcome::Rejected,
            Some(Outcome::Ok) | None
                if self.has_error_status || self.has_error_type || reason == Some("error") =>
            {
                Outcome::Error
            }
            of_status => of_status.unwrap_or(Outcome::Ok),
        }
    }

    pub fn request(&self, resource: &Resource) -> Option<RequestSpan> {
        let layer = self.layer().filter(|_| self.start_ns > 0)?;
        let hash = |seed: u64, more: u64| xxh3_64_with_seed(&more.to_le_bytes(), seed);
        let length_s = self.end_ns.checked_sub(self.start_ns).and_then(|length| seconds(length as f64 / 1e9));
        // A client's host is not the replica that answered.
        let host = resource.pod.as_ref().or(resource.host.as_ref()).filter(|_| layer != Layer::GenAiClient);
        let (outcome, e2e_s) = (self.outcome(), self.e2e_s.or(length_s));
        // Only vLLM and SGLang give a decode time.
        let after_first_token = || seconds(e2e_s? - self.ttft_s?).filter(|_| outcome == Outcome::Ok);
        // No prompt is empty, but Dynamo writes zeros for a request that ended before its first token.
        let has_counts = self.prompt_tokens != Some(0);
        let record = RequestRecord {
            id: RequestId(hash(hash(self.trace_hash, self.span_hash), self.start_ns)),
            model: self.response_model.clone().or_else(|| self.request_model.clone()),
            replica: self.worker.as_ref().or(host).cloned(),
            status: self.status,
            finish_reason: self.finish_reason.clone(),
            ttft_s: self.ttft_s,
            e2e_s,
            queue_time_s: self.queue_s,
            prefill_time_s: self.prefill_s,
            decode_time_s: self.decode_s.or_else(after_first_token),
            prompt_tokens: self.prompt_tokens.filter(|_| has_counts),
            cached_tokens: self.cached_tokens,
            output_tokens: self.output_tokens.filter(|count| has_counts || *count > 0),
            ..RequestRecord::new(UnixMs((self.start_ns / 1_000_000).cast_signed()), Source::Trace, outcome)
        };
        // One trace can hold many requests, as an agent's does, and their prompts tell them apart.
        let request_key = hash(self.trace_hash, self.prompt_tokens.unwrap_or_default());
        Some(RequestSpan { record, service: resource.service.clone(), layer, request_key })
    }
}

/// OTLP's numbers for `SPAN_KIND_CLIENT` and `STATUS_CODE_ERROR`.
pub const CLIENT_KIND: u64 = 3;
pub const ERROR_STATUS: u64 = 2;

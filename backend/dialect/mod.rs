//! From a target's responses to intervals. No I/O, and time is a parameter.

mod options;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::signal::{Facts, Failure, Interval, Millis, Signal, UnixMs};

pub use options::{CustomKind, CustomSeries, Mapping, ReadOptions, Selector};

/// The longest body that is read, after decompression.
pub const MAX_BODY_BYTES: usize = 32 << 20;

/// One HTTP reply of any status, or one server-sent event (as its wire text, `text/event-stream`).
#[derive(Clone, Copy, Debug)]
pub struct Response<'a> {
    pub at: UnixMs,
    pub status: u16,
    pub content_type: &'a str,
    pub body: &'a [u8],
    /// The route that was read, where a dialect reads several.
    pub path: Option<&'a str>,
    /// llama.cpp's `Process-Start-Time-Unix` header.
    pub process_start: Option<&'a str>,
}

/// Why a target gives no data: one sentence with the cause and the remedy. It never quotes a body.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub failure: Failure,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct Observation {
    pub intervals: Vec<Interval>,
    pub problem: Option<Problem>,
    /// Present when they changed.
    pub facts: Option<Arc<Facts>>,
}

/// How a dialect wants to be read. Paths are relative to the server's root.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Routes {
    /// Polled with the metrics URL at each scrape, and before it. A 404 there is no failure.
    pub also: Option<&'static str>,
    /// Server-sent events to follow between scrapes.
    pub stream: Option<&'static str>,
    pub default_interval: Option<Millis>,
}

/// A finished request, numbers only.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentRequest {
    pub at: UnixMs,
    pub prompt_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub ttft_s: Option<f64>,
    pub e2e_s: Option<f64>,
    pub tpot_s: Option<f64>,
    pub cancelled: bool,
    pub error_status: Option<u16>,
}

/// Follows one target: detects its dialect and turns its readings into differences.
pub struct Tracker {}

impl Tracker {
    /// Continues from a checkpoint if there is one; otherwise the first good scrape is a baseline.
    pub fn new(_options: ReadOptions, _checkpoint: Option<&[u8]>, _facts: Facts) -> Self {
        todo!()
    }

    /// For a discovered replica: if its start time is after `since`, it counts from zero. Under a
    /// reused address it counts as restarted.
    pub fn appeared(&mut self, _since: UnixMs) {
        todo!()
    }

    pub fn observe(&mut self, _response: &Response<'_>) -> Observation {
        todo!()
    }

    /// Records a scrape that got no reply.
    pub fn observe_failure(&mut self, _at: UnixMs, _problem: Problem) -> Observation {
        todo!()
    }

    /// Says that the wall clock was stepped by this much since the last scrape, so that the time an
    /// interval covers stays true.
    pub fn clock_stepped(&mut self, _by: Millis) {
        todo!()
    }

    pub fn checkpoint(&self) -> Vec<u8> {
        todo!()
    }

    pub fn facts(&self) -> &Facts {
        todo!()
    }

    pub fn routes(&self) -> Routes {
        todo!()
    }
}

/// The latest requests held in a checkpoint, newest first, where the engine reports them singly.
pub fn recent_requests(_checkpoint: &[u8]) -> Vec<RecentRequest> {
    Vec::new()
}

/// What `check` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub dialect: String,
    pub samples: usize,
    pub skipped_lines: usize,
    pub signals: Vec<String>,
    pub missing: Vec<String>,
    /// How to get what is missing, or why the dialect is unknown.
    pub advice: Vec<String>,
}

/// Looks at the replies of one scrape.
pub fn inspect(_responses: &[Response<'_>], _options: &ReadOptions) -> Report {
    todo!()
}

/// A body that is safe to write to a file: prompt text removed.
pub fn redact(_response: &Response<'_>) -> String {
    todo!()
}

/// The name people know a dialect by: `vLLM` for `vllm`.
pub fn title(dialect: &str) -> &str {
    dialect
}

/// Why a dialect gives no such signal, and how to get it if that is possible.
pub fn explain_missing(dialect: &str, signal: Signal) -> String {
    format!("{} does not export {}", title(dialect), signal.name())
}

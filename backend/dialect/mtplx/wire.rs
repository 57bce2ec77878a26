//! MTPLX's JSON, in its real shape and the widely quoted one, read field by field.
//!
//! Nothing that is text leaves this file but the names of the model and the chip.

use std::convert::Infallible;

use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value as Json;
use sse_stream::{Sse, SseByteStream};
use xxhash_rust::xxh3::Xxh3Default;

use super::tally::Totals;
use crate::dialect::{MAX_JSON_BYTES, short_label};
use crate::signal::{GpuFacts, Millis, Signal, UnixMs};

const RING_CAPACITY: usize = 32;
/// Of a longer ring, only the newest rows are read.
pub const MAX_ROWS: usize = 1024;
/// No count or time is this large, and sums of such values stay exact.
const MAX_NUMBER: f64 = 1e15;

/// Each outcome with the keys that add up to it. `tool_parse_fallback` repeats two of them.
pub const TOOL_OUTCOMES: [(Signal, &[&str]); 4] = [
    (Signal::ToolParsesSuccessful, &["tool_parse_success", "successful"]),
    (Signal::ToolParsesMalformed, &["malformed_tool_call", "unclosed_tool_call", "malformed"]),
    (Signal::ToolParsesUnrecognized, &["unknown_tool_name", "unrecognized"]),
    (Signal::ToolParsesSkipped, &["skipped"]),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Finished,
    Cancelled,
    Failed { status: u16 },
}

pub struct Row {
    /// This key is the same on every route, and after the row has gained fields.
    pub key: u64,
    /// Without an id or a time, equal rows can be different requests.
    pub is_identified: bool,
    pub is_quoted_shape: bool,
    pub ending: Ending,
    pub completed: Option<UnixMs>,
    pub prompt_tokens: Option<f64>,
    pub cached_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
    pub ttft_s: Option<f64>,
    pub tpot_s: Option<f64>,
    pub e2e_s: Option<f64>,
    pub queue_s: Option<f64>,
    pub prefill_s: Option<f64>,
    pub decode_s: Option<f64>,
    pub drafts: Option<f64>,
    pub draft_tokens: Option<f64>,
    pub accepted_tokens: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Lifetime {
    pub started: Option<UnixMs>,
    pub totals: Totals,
}

#[derive(Default)]
pub struct Gauges {
    pub active_requests: Option<f64>,
    pub queued: Option<f64>,
    pub cpu_usage: Option<f64>,
    pub gpu_utilization: Option<f64>,
    pub memory_bytes: Option<f64>,
    pub gpu_memory_bytes: Option<f64>,
    pub machine_memory_bytes: Option<f64>,
}

/// A reply of either polled route, or an event.
#[derive(Default)]
pub struct Message {
    /// The requests, oldest first, without those for which no model ran.
    pub(super) rows: Vec<Row>,
    pub(super) has_ring: bool,
    pub(super) ring_length: usize,
    pub(super) lifetime: Option<Lifetime>,
    pub(super) tool_parses: Option<[Option<f64>; TOOL_OUTCOMES.len()]>,
    pub(super) gauges: Gauges,
    model: Option<String>,
    chip: String,
}

impl Message {
    pub fn of_document(body: &[u8]) -> Option<Self> {
        parse_json(body).filter(is_document).map(|document| Self::read(&document))
    }

    /// Leaves out the events that say nothing we keep.
    pub fn of_events(body: &[u8]) -> impl Iterator<Item = Self> {
        events(body).into_iter().filter_map(|(name, data)| {
            if is_document(&data) {
                return Some(Self::read(&data));
            }
            let mut row = Row::read(data.get("envelope")?)?;
            row.ending = match (data["kind"].as_str().unwrap_or(&name), row.ending) {
                ("cancelled", Ending::Finished) => Ending::Cancelled,
                ("request_error", Ending::Finished) => Ending::Failed { status: 500 },
                (_, ending) => ending,
            };
            // An event without an identity is left out, because it could not be told from its own row in
            // the next ring.
            row.is_identified.then(|| Self { rows: vec![row], ..Self::default() })
        })
    }

    pub fn is_snapshot(&self) -> bool {
        self.lifetime.is_some()
    }

    pub fn rows(&self) -> usize {
        self.ring_length.max(self.rows.len())
    }

    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    pub fn gpu_facts(&self) -> GpuFacts {
        let board = super::GPU_PART.to_owned();
        GpuFacts { label: "GPU".to_owned(), product: self.chip.clone(), board, ..GpuFacts::default() }
    }

    /// Says whether the message is from `/metrics`, which has no lifetime totals.
    pub(super) fn is_plain_ring(&self) -> bool {
        self.has_ring && self.lifetime.is_none()
    }

    pub(super) fn ring_is_full(&self) -> bool {
        self.ring_length >= RING_CAPACITY
    }

    fn read(document: &Json) -> Self {
        let ring = match (document["recent"].as_array(), &document["latest"]) {
            (Some(ring), _) if !ring.is_empty() => &ring[ring.len().saturating_sub(MAX_ROWS)..],
            (_, latest @ Json::Object(_)) => std::slice::from_ref(latest),
            _ => &[],
        };
        let text =
            |value: &Json| value.as_str().map(short_label).filter(|text| !text.is_empty()).map(str::to_owned);
        Self {
            rows: ring.iter().filter_map(Row::read).collect(),
            has_ring: true,
            ring_length: ring.len(),
            lifetime: Lifetime::read(&document["lifetime"]),
            tool_parses: tool_parses(&document["tool_parse_counters"]),
            gauges: Gauges::read(document),
            model: text(&document["model_id"]),
            chip: text(&document["machine"]["chip"]).unwrap_or_default(),
        }
    }
}

impl Row {
    fn read(row: &Json) -> Option<Self> {
        let flag = |key: &str| row[key] == true;
        if !row.is_object() || flag("opencode_title_fast_path") {
            return None;
        }
        let latency_s = number(row, &["latency_ms"]).map(|millis| millis / 1000.0);
        let e2e_s = number(row, &["request_elapsed_s", "elapsed_s"]).or(latency_s);
        let prompt_tokens = number(row, &["prompt_tokens", "input_tokens"]);
        let output_tokens = number(row, &["completion_tokens", "output_tokens"]);
        let uncached =
            number(row, &["new_prefill_tokens"]).zip(prompt_tokens).map(|(new, all)| (all - new).max(0.0));
        let decode_s = number(row, &["decode_elapsed_s"]);
        let draft_tokens = number(row, &["drafted_tokens"]).or_else(|| sum_of(&row["drafted_by_depth"]));
        let completed = number(row, &["completed_at_s"]);
        let id = id_of(row);

        let mut key = Xxh3Default::new();
        key.update(id.as_deref().unwrap_or_default().as_bytes());
        for field in [prompt_tokens, output_tokens, e2e_s, completed.filter(|_| id.is_none())] {
            key.update(&field.unwrap_or(-1.0).to_le_bytes());
        }
        Some(Self {
            key: key.digest(),
            is_identified: id.is_some() || completed.is_some(),
            is_quoted_shape: latency_s.is_some() && decode_s.is_none() && row.get("ttft_s").is_none(),
            ending: if flag("stream_error") {
                Ending::Failed { status: number(row, &["error_status"]).map_or(500, |status| status as u16) }
            } else if flag("request_cancelled") || flag("cancelled") {
                Ending::Cancelled
            } else {
                Ending::Finished
            },
            completed: completed.map(moment),
            prompt_tokens,
            cached_tokens: number(row, &["cached_tokens"]).or(uncached),
            output_tokens,
            ttft_s: number(row, &["ttft_s"]),
            tpot_s: decode_s
                .zip(output_tokens.filter(|tokens| *tokens >= 2.0))
                .map(|(time, tokens)| time / (tokens - 1.0)),
            e2e_s,
            queue_s: number(row, &["queue_wait_s", "lock_wait_time_s"]),
            prefill_s: number(row, &["prompt_eval_time_s"]),
            decode_s,
            drafts: number(row, &["verify_calls"])
                .map(|calls| if draft_tokens > Some(0.0) { calls } else { 0.0 }),
            draft_tokens,
            accepted_tokens: number(row, &["accepted_drafts"]).or_else(|| sum_of(&row["accepted_by_depth"])),
        })
    }
}

impl Lifetime {
    fn read(lifetime: &Json) -> Option<Self> {
        let total = |key| number(lifetime, &[key]).unwrap_or_default();
        let totals = Totals {
            requests: number(lifetime, &["requests_total"])?,
            cancelled: total("cancelled_total"),
            prompt_tokens: total("prompt_tokens_total"),
            cached_tokens: total("cached_tokens_total"),
            output_tokens: total("completion_tokens_total"),
        };
        Some(Self { started: number(lifetime, &["started_at_s"]).map(moment), totals })
    }
}

impl Gauges {
    fn read(document: &Json) -> Self {
        let (scheduler, memory) = (&document["scheduler"], &document["mem"]);
        let queues = [
            number(&scheduler["telemetry"], &["foreground_pending"]),
            number(&scheduler["mtp_batch"], &["pending"]),
            number(&scheduler["ar_batch"], &["pending"]),
            number(&document["engine_stats"], &["scheduler_queued"]),
        ];
        let percent = |key| number(&document["latest"], &[key]).map(|percent| (percent / 100.0).min(1.0));
        Self {
            active_requests: number(document, &["active_requests"]),
            queued: queues.into_iter().flatten().reduce(f64::max),
            cpu_usage: percent("cpu_utilization"),
            gpu_utilization: percent("gpu_utilization"),
            memory_bytes: number(memory, &["phys_footprint_bytes", "active_memory_bytes"]),
            gpu_memory_bytes: number(memory, &["active_memory_bytes"]),
            machine_memory_bytes: number(&document["machine"], &["unified_memory_bytes"]),
        }
    }
}

/// A key appears with its first use, so each outcome is 0 while absent. Only the quoted shape has
/// `skipped`.
fn tool_parses(counters: &Json) -> Option<[Option<f64>; TOOL_OUTCOMES.len()]> {
    counters.is_object().then(|| {
        TOOL_OUTCOMES.map(|(outcome, keys)| {
            let total =
                keys.iter().filter_map(|key| number(counters, &[key])).reduce(|one, other| one + other);
            total.or((outcome != Signal::ToolParsesSkipped).then_some(0.0))
        })
    })
}

/// The first of these keys that holds a number we can use.
fn number(object: &Json, keys: &[&str]) -> Option<f64> {
    keys.iter().find_map(|key| object[key].as_f64().filter(|number| (0.0..MAX_NUMBER).contains(number)))
}

fn sum_of(list: &Json) -> Option<f64> {
    Some(list.as_array()?.iter().filter_map(Json::as_u64).map(|count| count as f64).sum::<f64>().abs())
}

fn moment(unix_seconds: f64) -> UnixMs {
    UnixMs::default() + Millis::from_seconds_f64(unix_seconds)
}

pub fn id_of(row: &Json) -> Option<String> {
    match &row["request_id"] {
        Json::String(id) => Some(id.clone()),
        Json::Number(id) => Some(id.to_string()),
        _ => None,
    }
}

/// A stray byte in a prompt's preview must not cost the whole reply.
pub fn parse_json(body: &[u8]) -> Option<Json> {
    if body.len() > MAX_JSON_BYTES {
        return None;
    }
    serde_json::from_str(&String::from_utf8_lossy(body)).ok()
}

pub fn is_document(json: &Json) -> bool {
    let marks = ["latest", "recent", "tool_parse_counters", "lifetime"];
    marks.iter().filter(|key| json.get(key).is_some()).count() >= 2
}

/// The name and data of each server-sent event whose data is JSON.
pub fn events(body: &[u8]) -> Vec<(String, Json)> {
    // The last event of a saved stream may lack its blank line.
    let text = format!("{}\n\n", String::from_utf8_lossy(body));
    let parsed = SseByteStream::new(stream::iter([Ok::<_, Infallible>(text.as_bytes())]));
    let events: Vec<_> = parsed.collect().now_or_never().unwrap_or_default();
    let read = |event: Sse| Some((event.event.unwrap_or_default(), parse_json(event.data?.as_bytes())?));
    events.into_iter().flatten().filter_map(read).collect()
}

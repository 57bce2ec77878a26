//! Copies of MTPLX's JSON that hold only the numbers and flags that `wire` reads.

use serde_json::{Map, Value as Json};
use xxhash_rust::xxh3::xxh3_64;

use super::wire::{TOOL_OUTCOMES, events, id_of, is_document, parse_json};

/// The keys that may be copied, at any depth. Text is dropped even under these.
const KEPT: &str = "\
    ts when_s latest recent envelope lifetime tool_parse_counters active_requests \
    scheduler telemetry foreground_pending mtp_batch ar_batch pending engine_stats scheduler_queued \
    mem phys_footprint_bytes active_memory_bytes machine unified_memory_bytes \
    started_at_s requests_total cancelled_total prompt_tokens_total cached_tokens_total completion_tokens_total \
    prompt_tokens input_tokens cached_tokens new_prefill_tokens completion_tokens output_tokens \
    ttft_s request_elapsed_s elapsed_s latency_ms decode_elapsed_s prompt_eval_time_s queue_wait_s lock_wait_time_s \
    completed_at_s verify_calls drafted_tokens drafted_by_depth accepted_drafts accepted_by_depth \
    request_cancelled cancelled stream_error error_status opencode_title_fast_path cpu_utilization gpu_utilization";

const KEPT_EVENTS: [&str; 4] = ["snapshot", "completed", "cancelled", "request_error"];

/// Returns `{}` for JSON that is not MTPLX's.
pub fn redact_document(body: &[u8]) -> String {
    parse_json(body)
        .filter(is_document)
        .map_or_else(|| "{}".to_owned(), |document| copy_document(&document).to_string())
}

pub fn redact_events(body: &[u8]) -> String {
    let kept =
        events(body).into_iter().filter(|(_, data)| is_document(data) || data.get("envelope").is_some());
    let written = kept.map(|(name, data)| {
        let kind = data["kind"].as_str().unwrap_or(&name);
        let name = KEPT_EVENTS.into_iter().find(|kept| *kept == kind).unwrap_or("message");
        format!("event: {name}\ndata: {}\n\n", copy_document(&data))
    });
    // A bare comment is an event stream that says nothing.
    written.reduce(|all, event| all + &event).unwrap_or_else(|| ":\n\n".to_owned())
}

fn copy_document(document: &Json) -> Json {
    let mut kept = copy(document);
    // These names are kept because the operator chose them. Any other text may come from a client.
    for place in ["/model_id", "/machine/chip"] {
        if let Some(name @ Json::String(_)) = document.pointer(place)
            && let Some((parent, key)) = place.rsplit_once('/')
            && let Some(Json::Object(parent)) = kept.pointer_mut(parent)
        {
            parent.insert(key.to_owned(), name.clone());
        }
    }
    kept
}

fn copy(value: &Json) -> Json {
    match value {
        Json::Null | Json::Bool(_) | Json::Number(_) => value.clone(),
        Json::String(_) => Json::Null,
        Json::Array(items) => items.iter().map(copy).collect(),
        Json::Object(fields) => {
            let kept = fields.iter().filter(|(key, _)| is_kept(key));
            let mut copied: Map<_, _> = kept.map(|(key, field)| (key.clone(), copy(field))).collect();
            if let Some(id) = id_of(value) {
                copied.insert("request_id".to_owned(), format!("{:016x}", xxh3_64(id.as_bytes())).into());
            }
            copied.into()
        }
    }
}

fn is_kept(key: &str) -> bool {
    KEPT.split_ascii_whitespace().any(|kept| kept == key)
        || TOOL_OUTCOMES.iter().any(|(_, keys)| keys.contains(&key))
}

//! MTPLX's two JSON routes.

use crate::demo::simulation::{Finished, Replica};

pub const SNAPSHOT_PATH: &str = "/v1/mtplx/snapshot";
const UNIFIED_MEMORY_BYTES: u64 = 64 << 30;

pub fn snapshot(model: &str, replica: &Replica) -> String {
    let counters = &replica.counters;
    let (prompt, output) = (counters.prompt_length.sum, counters.output_length.sum);
    let cached = prompt - counters.uncached_length.sum;
    let active = replica.running() + replica.queued();
    let memory = (18e9 + 24e9 * replica.kv_usage()).round();
    format!(
        r#"{{"ts":{now},"model_id":"{model}","active_requests":{active},{ring},"lifetime":{{"started_at_s":{started},"prompt_tokens_total":{prompt},"completion_tokens_total":{output},"cached_tokens_total":{cached},"requests_total":{completed},"cancelled_total":0}},"mem":{{"ok":true,"active_memory_bytes":{memory},"phys_footprint_bytes":{footprint}}},"scheduler":{{"mode":"serial","active_requests":{active},"telemetry":{{"foreground_pending":{queued}}}}},"machine":{{"chip":"Apple M4 Max","unified_memory_bytes":{UNIFIED_MEMORY_BYTES}}}}}"#,
        now = replica.now_s,
        ring = ring(replica),
        started = replica.started_s,
        completed = counters.totals.completed,
        footprint = memory + 1.2e9,
        queued = replica.queued(),
    )
}

/// Most answers of a coding agent call a tool, and a few of the calls are wrong.
pub fn metrics(replica: &Replica) -> String {
    let completed = replica.counters.totals.completed;
    let (successful, malformed, unknown) = (completed * 3 / 5, completed / 37, completed / 83);
    format!(
        r#"{{{ring},"tool_parse_counters":{{"tool_parse_success":{successful},"malformed_tool_call":{malformed},"unclosed_tool_call":0,"unknown_tool_name":{unknown},"tool_parse_fallback":{fallback}}}}}"#,
        ring = ring(replica),
        fallback = malformed + unknown,
    )
}

fn ring(replica: &Replica) -> String {
    let rows: Vec<String> =
        replica.recent.iter().map(|request| row(request, replica.server.draft_tokens)).collect();
    format!(r#""latest":{},"recent":[{}]"#, rows.last().map_or("null", String::as_str), rows.join(","))
}

fn row(finished: &Finished, draft_tokens: u64) -> String {
    let Finished { number, at_s, job } = finished;
    let request = job.request;
    let elapsed_s = at_s - request.arrived_s;
    let steps = ((request.output_tokens - 1) as f64 / job.tokens_per_step).ceil() as u64;
    format!(
        r#"{{"request_id":"chatcmpl-{number:x}","prompt_tokens":{},"cached_tokens":{},"completion_tokens":{},"ttft_s":{:.4},"queue_wait_s":{:.4},"prompt_eval_time_s":{:.4},"decode_elapsed_s":{:.4},"request_elapsed_s":{elapsed_s:.4},"verify_calls":{steps},"drafted_tokens":{},"accepted_drafts":{},"completed_at_s":{at_s:.3}}}"#,
        request.prompt_tokens,
        request.cached_tokens,
        request.output_tokens,
        job.ttft_s,
        job.queued_s,
        job.ttft_s - job.queued_s,
        elapsed_s - job.ttft_s,
        steps * draft_tokens,
        request.output_tokens - 1 - steps,
    )
}

//! What vLLM, SGLang and Databricks export.

use super::text::Text;
use crate::demo::simulation::{Counters, Machine, Replica};
use crate::signal::UnixMs;

const CHAT_ROUTE: &str = "/v1/chat/completions";
const KV_BYTES_PER_TOKEN: u64 = 160 << 10;
/// One answer in this many is cut off by its token limit.
const CUT_OFF_ONE_IN: u64 = 14;
/// One cached token in this many comes from the host's memory, not the GPU's.
const OFFLOADED_ONE_IN: u64 = 9;

pub fn vllm(model: &str, replica: &Replica, machine: &Machine) -> String {
    let (counters, totals, server) = (&replica.counters, replica.totals(), &replica.server);
    let mut text = Text::default();
    text.sample("process_start_time_seconds", replica.started_s);
    text.sample(
        "process_cpu_seconds_total",
        0.4 * (replica.now_s - replica.started_s - counters.idle_s).max(0.0).floor(),
    );
    text.sample("process_resident_memory_bytes", (1.4e9 + 2e8 * machine.occupancy).round());
    text.labels = format!(r#"handler="{CHAT_ROUTE}",method="POST""#);
    let replies = [("2xx", totals.completed), ("4xx", totals.client_errors), ("5xx", totals.server_errors)];
    for (class, count) in replies.into_iter().filter(|(_, count)| *count > 0) {
        text.labelled("http_requests_total", format_args!(r#"status="{class}""#), count);
    }

    text.prefix = "vllm:";
    text.labels = format!(r#"engine="0",model_name="{model}""#);
    text.sample("num_requests_running", replica.running_after_last_step());
    text.sample("num_requests_waiting", replica.queued());
    let asleep = replica.conditions.asleep;
    text.labelled("engine_sleep_state", r#"sleep_state="awake""#, u8::from(!asleep));
    text.labelled("engine_sleep_state", r#"sleep_state="weights_offloaded""#, u8::from(asleep));
    text.sample("kv_cache_usage_perc", replica.kv_usage());
    let (blocks, bytes) = (server.kv_tokens / 16, server.kv_tokens * KV_BYTES_PER_TOKEN);
    let config = format!(r#"block_size="16",kv_cache_memory_bytes="{bytes}",num_gpu_blocks="{blocks}""#);
    text.labelled("cache_config_info", config, 1);
    text.sample("num_preemptions_total", totals.preemptions);

    text.sample("request_render_duration_seconds_count", totals.arrived);
    let cut_off = totals.completed / CUT_OFF_ONE_IN;
    text.labelled("request_success_total", r#"finished_reason="stop""#, totals.completed - cut_off);
    text.labelled("request_success_total", r#"finished_reason="length""#, cut_off);
    text.sample("prompt_tokens_total", totals.prompt_tokens);
    text.sample("prompt_tokens_cached_total", totals.cached_tokens);
    let offloaded = totals.cached_tokens / OFFLOADED_ONE_IN;
    text.labelled(
        "prompt_tokens_cached_by_source_total",
        r#"source="device""#,
        totals.cached_tokens - offloaded,
    );
    text.labelled("prompt_tokens_cached_by_source_total", r#"source="host""#, offloaded);
    text.sample("prefix_cache_queries_total", totals.prompt_tokens);
    text.sample("prefix_cache_hits_total", totals.cached_tokens - offloaded);
    text.sample("generation_tokens_total", totals.output_tokens);
    if server.draft_tokens > 0 {
        let drafts = counters.request_steps as u64;
        text.sample("spec_decode_num_drafts_total", drafts);
        text.sample("spec_decode_num_draft_tokens_total", drafts * server.draft_tokens);
        text.sample("spec_decode_num_accepted_tokens_total", counters.accepted_tokens as u64);
    }

    latencies(&mut text, counters);
    text.histogram("request_queue_time_seconds", &counters.queue_time);
    text.histogram("request_prefill_time_seconds", &counters.prefill_time);
    text.histogram("request_prompt_tokens", &counters.prompt_length);
    text.histogram("request_prefill_kv_computed_tokens", &counters.uncached_length);
    text.histogram("request_generation_tokens", &counters.output_length);
    text.body
}

/// Writes the four latency histograms that vLLM and SGLang name alike.
fn latencies(text: &mut Text, counters: &Counters) {
    text.histogram("time_to_first_token_seconds", &counters.ttft);
    text.histogram("inter_token_latency_seconds", &counters.itl);
    text.histogram("request_time_per_output_token_seconds", &counters.tpot);
    text.histogram("e2e_request_latency_seconds", &counters.e2e);
}

pub fn sglang(model: &str, replica: &Replica) -> String {
    let (counters, totals) = (&replica.counters, replica.totals());
    let mut text = Text { prefix: "sglang:", ..Text::default() };
    text.labels = format!(r#"endpoint="{CHAT_ROUTE}",method="POST""#);
    text.sample("http_requests_total", totals.arrived);
    let replies = [(200, totals.completed), (400, totals.client_errors), (500, totals.server_errors)];
    for (status, count) in replies.into_iter().filter(|(_, count)| *count > 0) {
        text.labelled("http_responses_total", format_args!(r#"status_code="{status}""#), count);
    }

    text.labels = format!(r#"engine_type="unified",model_name="{model}""#);
    text.sample("num_requests_total", totals.completed);
    text.sample("prompt_tokens_total", counters.prompt_length.sum);
    text.sample("generation_tokens_total", counters.output_length.sum);
    latencies(&mut text, counters);
    text.histogram("prompt_tokens_histogram", &counters.prompt_length);
    text.histogram("generation_tokens_histogram", &counters.output_length);

    text.labels.push_str(r#",moe_ep_rank="0",pp_rank="0",tp_rank="0""#);
    sglang_scheduler(&mut text, replica);
    text.body
}

pub fn sglang_server_info(model: &str, replica: &Replica) -> String {
    let (slots, kv_tokens) = (replica.slots(), replica.server.kv_tokens);
    serde_json::json!({"model_path": model, "max_running_requests": slots, "max_total_num_tokens": kv_tokens})
        .to_string()
}

fn sglang_scheduler(text: &mut Text, replica: &Replica) {
    let (counters, totals, server) = (&replica.counters, replica.totals(), &replica.server);
    text.sample("num_running_reqs", replica.running());
    text.sample("num_queue_reqs", replica.queued());
    text.sample("token_usage", format_args!("{:.2}", replica.kv_usage()));
    text.sample("max_total_num_tokens", server.kv_tokens);
    text.sample(
        "kv_cache_memory_usage_gb",
        (server.kv_tokens * KV_BYTES_PER_TOKEN) as f64 / f64::from(1 << 30),
    );
    text.sample("gen_throughput", replica.output_tokens_per_s());
    text.sample("scheduler_idle_seconds_total", counters.idle_s);
    if totals.preemptions > 0 {
        text.sample("num_retracted_requests_total", totals.preemptions);
    }
    let offloaded = totals.cached_tokens / OFFLOADED_ONE_IN;
    let prefill = [
        ("input", totals.prompt_tokens - totals.cached_tokens),
        ("device_hit", totals.cached_tokens - offloaded),
        ("host_hit", offloaded),
        ("storage_hit", 0),
    ];
    for (mode, tokens) in prefill {
        text.labelled("prefill_effective_tokens_total", format_args!(r#"mode="{mode}""#), tokens);
    }
    text.labelled("realtime_tokens_total", r#"mode="decode""#, totals.output_tokens - totals.first_tokens);
    text.histogram("queue_time_seconds", &counters.queue_time);

    if let Some(latest) = replica.recent.back() {
        let request = latest.job.request;
        text.sample("cache_hit_rate", request.cached_tokens as f64 / request.prompt_tokens as f64);
        if server.draft_tokens > 0 {
            text.sample("spec_accept_length", latest.job.tokens_per_step);
            text.sample("spec_accept_rate", (latest.job.tokens_per_step - 1.0) / server.draft_tokens as f64);
        }
    }
}

/// Every value is of the one minute that its timestamp names.
pub fn databricks(model: &str, minute: &(UnixMs, Counters), replica: &Replica, machine: &Machine) -> String {
    let (start, counters) = minute;
    let totals = counters.totals;
    let mut text = Text {
        labels: format!(r#"endpoint="{model}""#),
        timestamp: format!(" {}", start.0),
        ..Text::default()
    };
    let busy = (1.0 - counters.idle_s / 60.0).clamp(0.0, 1.0);
    let occupancy = (counters.e2e.sum - counters.queue_time.sum) / 60.0 / replica.server.slots as f64;
    text.sample("cpu_usage_percentage", format_args!("{:.1}", 6.0 + 70.0 * occupancy.min(1.0)));
    text.sample("mem_usage_percentage", format_args!("{:.1}", 52.0 + 9.0 * occupancy.min(1.0)));
    text.sample("provisioned_concurrent_requests_total", replica.server.slots);
    text.sample("request_count_total", totals.completed + totals.client_errors + totals.server_errors);
    text.sample("request_4xx_count_total", totals.client_errors);
    text.sample("request_5xx_count_total", totals.server_errors);
    text.scaled_histogram("request_latency_ms", &counters.e2e, 1000.0);
    text.scaled_histogram("model_queue_time_ms", &counters.queue_time, 1000.0);
    for gpu in 0..machine.gpus.len() {
        let (label, unevenness) = (format!(r#"gpu="gpu{gpu}""#), 1.0 - 0.06 * gpu as f64);
        let (usage, memory) = (busy * (45.0 + 50.0 * occupancy.min(1.0)), 71.0 + 8.0 * occupancy.min(1.0));
        text.labelled("gpu_usage_percentage", &label, format_args!("{:.1}", usage * unevenness));
        text.labelled("gpu_memory_usage_percentage", &label, format_args!("{:.1}", memory * unevenness));
    }
    text.body
}

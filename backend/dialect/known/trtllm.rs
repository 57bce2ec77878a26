//! TensorRT-LLM's own server, trtllm-serve.

use super::common::{
    accepted_per_step, finish_reasons, fullest_engine, is_4xx, is_5xx, per_rank, running_unless_stale,
    speculation, uncached_prompt_tokens, zero_until_used,
};
use super::dynamo;
use crate::dialect::table::{
    Dialect, Rule, counter, first, gauge, histogram, if_positive, rule, signal, sum, zero_with,
};
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "trtllm",
    title: "TensorRT-LLM",
    prefixes: &["trtllm:"],
    rules,
    origin: dynamo::worker_origin,
    hints: &[(
        &[Running, Queued, Paused, KvCacheUsage, KvCacheCapacityTokens],
        "Set enable_iter_perf_stats: true in trtllm-serve's options",
    )],
    ..Dialect::ENGINE
};

fn rules() -> Vec<Rule> {
    // The first releases count neither tokens nor errors.
    let since_recent_releases = || ["prompt_tokens_total", "request_error_total"].map(gauge);
    // Under Dynamo, only the frontend sees errors.
    let no_errors =
        || zero_with(first(since_recent_releases().map(|series| series.only("dynamo_component", &[""]))));
    let signs_of_use =
        ["num_requests_running", "generation_tokens_total", "e2e_request_latency_seconds_count"];
    let work = sum([RequestsCompleted, OutputTokens].map(signal));
    let mut rules = vec![
        rule(Ttft, histogram("time_to_first_token_seconds")),
        // One mean per request here, unlike the same name in vLLM and SGLang.
        rule(Tpot, histogram("time_per_output_token_seconds")),
        rule(E2e, histogram("e2e_request_latency_seconds")),
        rule(QueueTime, histogram("request_queue_time_seconds")),
        rule(PrefillTime, histogram("request_prefill_time_seconds")),
        rule(DecodeTime, histogram("request_decode_time_seconds")),
        rule(RequestsCompleted, counter("request_success_total"))
            .or(zero_until_used(gauge("num_requests_running"), signs_of_use.map(gauge))),
        rule(FinishReasons, finish_reasons(counter("request_success_total"))),
        rule(Requests4xx, counter("request_error_total").matching(is_4xx)).or(no_errors()),
        rule(Requests5xx, counter("request_error_total").matching(is_5xx)).or(no_errors()),
        rule(PromptTokens, counter("prompt_tokens_total")),
        rule(CachedTokens, counter("prompt_cached_tokens_total"))
            .or(zero_with(first(since_recent_releases()))),
        rule(PrefillTokens, uncached_prompt_tokens()),
        rule(OutputTokens, counter("generation_tokens_total")),
        rule(
            Running,
            running_unless_stale(gauge("num_requests_running"), gauge("num_requests_waiting"), work),
        ),
        rule(Queued, gauge("num_requests_waiting")),
        rule(RankRunning, per_rank(gauge("num_requests_running"))),
        rule(RankQueued, per_rank(gauge("num_requests_waiting"))),
        rule(RankKvCacheUsage, per_rank(gauge("kv_cache_utilization").averaged())),
        rule(FullestRankKvCacheUsage, fullest_engine(gauge("kv_cache_utilization"))),
        rule(Paused, gauge("num_paused_requests")),
        rule(KvCacheUsage, gauge("kv_cache_utilization").averaged()),
        rule(
            KvCacheCapacityTokens,
            gauge("kv_cache_max_blocks") * gauge("kv_cache_tokens_per_block").averaged(),
        ),
        rule(ReportedSpecAcceptedPerStep, accepted_per_step(gauge("spec_decode_acceptance_length"))),
        // The PyTorch backend never sets this gauge, and leaves it at 0.
        rule(ProcessMemoryBytes, if_positive(gauge("cpu_memory_usage_bytes"))),
        // Dynamo's worker adds these.
        rule(KvTransferTime, histogram("kv_transfer_latency_seconds")),
        rule(KvTransferBytes, counter("kv_transfer_bytes_sum")),
    ];
    // It does not count drafts.
    rules.extend(speculation().into_iter().filter(|rule| rule.signal != SpecDrafts));
    rules
}

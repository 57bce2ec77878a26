//! TensorRT-LLM's own server, trtllm-serve.

use super::common::{accepted_per_step, finish_reasons, is_4xx, is_5xx, speculation, uncached_prompt_tokens};
use crate::dialect::table::{Dialect, Rule, counter, first, gauge, histogram, rule, zero_with};
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "trtllm",
    title: "TensorRT-LLM",
    prefixes: &["trtllm_"],
    rules,
    hints: &[(
        &[Running, Queued, Paused, KvCacheUsage, KvCacheCapacityTokens],
        "Set enable_iter_perf_stats: true in trtllm-serve's options",
    )],
    ..Dialect::ENGINE
};

fn rules() -> Vec<Rule> {
    // The first releases count neither tokens nor errors.
    let is_recent = || zero_with(first(["prompt_tokens_total", "request_error_total"].map(gauge)));
    let mut rules = vec![
        rule(Ttft, histogram("time_to_first_token_seconds")),
        // One mean per request here, unlike the same name in vLLM and SGLang.
        rule(Tpot, histogram("time_per_output_token_seconds")),
        rule(E2e, histogram("e2e_request_latency_seconds")),
        rule(QueueTime, histogram("request_queue_time_seconds")),
        rule(RequestsCompleted, counter("request_success_total"))
            .or(zero_with(gauge("num_requests_running"))),
        rule(FinishReasons, finish_reasons(counter("request_success_total"))),
        rule(Requests4xx, counter("request_error_total").matching(is_4xx)).or(is_recent()),
        rule(Requests5xx, counter("request_error_total").matching(is_5xx)).or(is_recent()),
        rule(PromptTokens, counter("prompt_tokens_total")),
        rule(CachedTokens, counter("prompt_cached_tokens_total")).or(is_recent()),
        rule(PrefillTokens, uncached_prompt_tokens()),
        rule(OutputTokens, counter("generation_tokens_total")),
        rule(Running, gauge("num_requests_running")),
        rule(Queued, gauge("num_requests_waiting")),
        rule(Paused, gauge("num_paused_requests")),
        rule(KvCacheUsage, gauge("kv_cache_utilization").averaged()),
        rule(
            KvCacheCapacityTokens,
            gauge("kv_cache_max_blocks") * gauge("kv_cache_tokens_per_block").averaged(),
        ),
        rule(ReportedSpecAcceptedPerStep, accepted_per_step(gauge("spec_decode_acceptance_length"))),
        rule(ProcessMemoryBytes, gauge("cpu_memory_usage_bytes")),
    ];
    // It does not count drafts.
    rules.extend(speculation().into_iter().filter(|rule| rule.signal != SpecDrafts));
    rules
}

//! vLLM, V0 and V1, alone or on Ray Serve. Rows are summed over data-parallel engines.

use super::common::{
    arrivals_from, finish_reasons, is_4xx, is_5xx, is_inference_call, process, speculation,
    uncached_prompt_tokens,
};
use crate::dialect::table::{
    Dialect, Expr, Rule, Scope, Term, change, counter, first, formula, gauge, histogram, rule, sum, zero_with,
};
use crate::dialect::{Profile, Remedies};
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "vllm",
    title: "vLLM",
    prefixes: &["vllm:", "ray_vllm:"],
    rules,
    hints: &[
        (
            &[SpecDrafts, SpecDraftTokens, SpecAcceptedTokens],
            "vLLM reports speculation when it is started with --speculative-config",
        ),
        (&[CachedTokens, PrefillTokens], "vLLM's V0 engine has no cached-token counter; V1 has"),
        (&[Tpot], "vLLM exports time per output token from release 0.11.2"),
        (&[KvCacheBytes], "vLLM reports its KV cache's size when it is started with --kv-cache-memory-bytes"),
    ],
    profile: Profile { remedies: REMEDIES, counts_tokens_live: true, ..Profile::GENERIC },
..Dialect::ENGINE};

const REMEDIES: Remedies = Remedies {
    slots_full: "Raise `--max-num-seqs`, or add replicas.",
    shed_load: "To refuse the excess instead, recent releases have `--max-num-queued-reqs`.",
    kv_cache_full: "Make room by raising `--gpu-memory-utilization` or `--tensor-parallel-size`, or admit less \
        by lowering `--max-num-seqs`. If `--kv-cache-memory-bytes` or `--num-gpu-blocks-override` is set, \
        raise that instead. `--kv-cache-dtype fp8` doubles the room but can change answers.",
    out_of_memory: "If it ran out of GPU memory, lower `--gpu-memory-utilization`.",
    slow_start: "To start sooner, keep `VLLM_CACHE_ROOT` on a disk that outlives the process.",
    stalled: "`VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS` bounds a hung step. On several GPUs, try \
        `--disable-custom-all-reduce`.",
    prefix_cache_misses: "Check that `--enable-prefix-caching` is on; `--kv-offloading-size` keeps more.",
    poor_speculation: "Lower `num_speculative_tokens` in `--speculative-config`, or drop that option.",
    slow_tokens: "A smaller `--max-num-batched-tokens` speeds up tokens and delays the first.",
    ..Remedies::GENERIC
};

pub fn rules() -> Vec<Rule> {
    latency()
        .into_iter()
        .chain(requests())
        .chain(tokens())
        .chain(load())
        .chain(speculation())
        .chain(process())
        .collect()
}

fn latency() -> Vec<Rule> {
    vec![
        rule(Ttft, histogram("time_to_first_token_seconds")),
        // The older name is this signal, and not `Tpot`.
        rule(Itl, histogram("inter_token_latency_seconds")).or(histogram("time_per_output_token_seconds")),
        rule(Tpot, histogram("request_time_per_output_token_seconds")),
        rule(E2e, histogram("e2e_request_latency_seconds")),
        rule(QueueTime, histogram("request_queue_time_seconds")),
        rule(PrefillTime, histogram("request_prefill_time_seconds")),
        rule(DecodeTime, histogram("request_decode_time_seconds")),
        rule(PromptLength, histogram("request_prompt_tokens")),
        rule(UncachedPromptLength, histogram("request_prefill_kv_computed_tokens")),
        rule(OutputLength, histogram("request_generation_tokens")),
    ]
}

fn requests() -> Vec<Rule> {
    let replies = || counter("http_requests_total").bare().matching(is_inference_call);
    // Ray serves HTTP itself, and early V0 releases do not count it.
    let counts_http = || {
        let since_v1 = gauge("num_requests_running").except("engine", &[""]).only("WorkerId", &[""]);
        first([gauge("http_requests_total").bare(), since_v1])
    };
    // NIM has the reasons under the first name, and repeats the count under the second.
    let [finished, succeeded] = ["request_finish_total", "request_success_total"];
    vec![
        rule(RequestsCompleted, counter(finished))
            .or(counter(succeeded))
            .or(zero_with(gauge("num_requests_running"))),
        rule(FinishReasons, finish_reasons(counter(finished))).or(finish_reasons(counter(succeeded))),
        rule(RequestsArrived, rendered_requests())
            .or(arrivals_from(["num_requests_running", "num_requests_waiting"].map(change))),
        rule(Requests4xx, replies().matching(is_4xx)).or(zero_with(counts_http())),
        rule(Requests5xx, replies().matching(is_5xx))
            .or(zero_with(counts_http()))
            .or(counter("request_failure_total")),
    ]
}

/// A prompt is rendered on arrival, except by the Responses API, and also when only its tokens are counted.
fn rendered_requests() -> Expr {
    let rendered = || counter("request_render_duration_seconds_count");
    let answered = |route| {
        let calls = counter("http_requests_total").bare().only("handler", &[route]).only("status", &["2xx"]);
        // The calls name no model, and a server renders for only one.
        first([calls.per(Scope::Target).into(), zero_with(rendered())])
    };
    rendered() + answered("/v1/responses") - answered("/v1/messages/count_tokens")
}

fn tokens() -> Vec<Rule> {
    let by_tier = |tiers| counter("prompt_tokens_cached_by_source_total").only("source", tiers);
    let by_source = |source| counter("prompt_tokens_by_source_total").only("source", &[source]);
    vec![
        rule(PromptTokens, counter("prompt_tokens_total")),
        rule(CachedTokens, counter("prompt_tokens_cached_total"))
            .or(sum([counter("prefix_cache_hits_total"), counter("external_prefix_cache_hits_total")]))
            .or(in_tokens("gpu_prefix_cache_hits_total")),
        rule(PrefillTokens, by_source("local_compute")).or(uncached_prompt_tokens()),
        rule(OutputTokens, counter("generation_tokens_total")),
        rule(CachedTokensDevice, by_tier(&["device"])).or(by_source("local_cache_hit")),
        rule(CachedTokensHost, by_tier(&["host"])),
        rule(
            CachedTokensStorage,
            counter("prompt_tokens_cached_by_source_total").except("source", &["device", "host"]),
        )
        .or(by_source("external_kv_transfer")),
        rule(ReportedCacheHits, counter("prefix_cache_hits_total"))
            .or(counter("gpu_prefix_cache_hits_total")),
        rule(ReportedCacheQueries, counter("prefix_cache_queries_total"))
            .or(counter("gpu_prefix_cache_queries_total")),
        rule(ReportedCacheHitRatio, gauge("gpu_prefix_cache_hit_rate").averaged()),
        rule(ReportedOutputTokensPerS, gauge("avg_generation_throughput_toks_per_s")),
    ]
}

fn load() -> Vec<Rule> {
    let usage = |name| gauge(name).weighted_by(capacity(), "engine");
    let awake = gauge("engine_sleep_state").only("sleep_state", &["awake"]).averaged();
    vec![
        rule(Running, gauge("num_requests_running")),
        rule(Queued, gauge("num_requests_waiting")),
        rule(QueuedDeferred, gauge("num_requests_waiting_by_reason").only("reason", &["deferred"])),
        rule(Paused, gauge("num_requests_swapped")),
        rule(Asleep, formula([awake], |[awake]| Some(1.0 - awake))),
        rule(KvCacheUsage, usage("kv_cache_usage_perc")).or(usage("gpu_cache_usage_perc")),
        rule(KvCacheCapacityTokens, capacity()),
        rule(
            KvCacheBytes,
            gauge("cache_config_info").read_from_labels(|labels| labels.number("kv_cache_memory_bytes")),
        ),
        rule(Preemptions, counter("num_preemptions_total")),
    ]
}

/// The product is wrong for hybrid models, so it is only the fallback.
fn capacity() -> Term {
    gauge("cache_config_info").read_from_labels(|labels| {
        let product = || Some(labels.number("num_gpu_blocks")? * labels.number("block_size")?);
        labels.number("kv_cache_size_tokens").or_else(product)
    })
}

/// The first V1 releases counted blocks under the name that later counts tokens.
fn in_tokens(name: &str) -> Expr {
    let block_size =
        gauge("cache_config_info").read_from_labels(|labels| labels.number("block_size")).averaged();
    first([
        counter(name).if_help_has("blocks", false).into(),
        counter(name).if_help_has("blocks", true) * block_size,
    ])
}

//! vLLM, V0 and V1, alone or on Ray Serve. Rows are summed over data-parallel engines.

use super::common::{
    Rows, arrivals_from, estimated_work, finish_reasons, fullest_engine, is_2xx, is_4xx, is_5xx,
    is_inference_call, once_above_zero, per_rank, process, route, speculation, uncached_prompt_tokens,
};
use super::dynamo;
use crate::dialect::table::{
    Dialect, Expr, Rule, Scope, Term, change, counter, first, formula, gauge, highest, histogram, or_zero,
    rule, signal, sum, zero_with,
};
use crate::dialect::{ExtraRoute, InfoSeries, Profile, Remedies, RenamedSetting};
use crate::exposition::Labels;
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "vllm",
    title: "vLLM",
    prefixes: &["vllm:", "ray_vllm:"],
    rules,
    origin: dynamo::worker_origin,
    hints: &[
        (
            &[SpecDrafts, SpecDraftTokens, SpecAcceptedTokens],
            "vLLM reports speculation when it is started with --speculative-config",
        ),
        (&[CachedTokens, PrefillTokens], "vLLM's V0 engine has no cached-token counter; V1 has"),
        (
            &[Requests4xx, Requests5xx],
            "vLLM counts errors only when it serves HTTP itself, not under Ray Serve or Dynamo",
        ),
        (&[Tpot], "vLLM exports time per output token from release 0.11.2"),
        (&[KvCacheBytes], "vLLM reports its KV cache's size when it is started with --kv-cache-memory-bytes"),
    ],
    profile: Profile {
        remedies: REMEDIES,
        extra_routes: &[VERSION, MODELS],
        info_series: &[CACHE_CONFIG],
        counts_tokens_live: true,
        ..Profile::GENERIC
    },
    ..Dialect::ENGINE
};

const VERSION: ExtraRoute =
    ExtraRoute { paths: &["/version"], settings: &["version"], ..ExtraRoute::SETTINGS };

/// The base model is listed first, and any LoRA adapters after it.
const MODELS: ExtraRoute = ExtraRoute {
    paths: &["/v1/models"],
    renamed_settings: &[
        RenamedSetting { name: "served_model_name", pointer: "/data/0/id" },
        RenamedSetting { name: "model", pointer: "/data/0/root" },
        RenamedSetting { name: "max_model_len", pointer: "/data/0/max_model_len" },
    ],
    ..ExtraRoute::SETTINGS
};

const CACHE_CONFIG: InfoSeries = InfoSeries {
    name: "cache_config_info",
    settings: &[
        "block_size",
        "cache_dtype",
        "calculate_kv_scales",
        "cpu_offload_gb",
        "enable_prefix_caching",
        "gpu_memory_utilization",
        "kv_cache_memory_bytes",
        "kv_cache_size_tokens",
        "kv_offloading_backend",
        "kv_offloading_size",
        "mamba_cache_mode",
        "num_gpu_blocks",
        "num_gpu_blocks_override",
        "prefix_caching_hash_algo",
        "sliding_window",
        "swap_space",
    ],
};

const REMEDIES: Remedies = Remedies {
    slots_full: "Raise `--max-num-seqs`, or add replicas.",
    shed_load: "To refuse the excess instead, recent releases have `--max-num-queued-reqs`.",
    queue_full: "Add replicas, or raise `--max-num-queued-reqs` and `--max-num-queued-tokens` if longer waits are \
        acceptable.",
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
        .chain(kv_transfers())
        .chain(speculation())
        .chain(estimated_work())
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
    // Ray and Dynamo serve HTTP themselves, and early V0 releases do not count it.
    let counts_http = || {
        let since_v1 = gauge("num_requests_running").except("engine", &[""]);
        first([
            gauge("http_requests_total").bare(),
            since_v1.only("WorkerId", &[""]).only("dynamo_component", &[""]),
        ])
    };
    let http_errors = || first([replies().matching(is_5xx).into(), zero_with(counts_http())]);
    // A stream that fails has already sent status 200, so only the engine's own counters show it.
    let seen_by_engine: Rows = |read| sum([read("admission_rejections_total"), failed_in_engine(read)]);
    // NIM has the reasons under the first name, and repeats the count under the second.
    let [finished, succeeded] = ["request_finish_total", "request_success_total"];
    // A request that is refused inside its stream has been rendered, and has status 200.
    let refused_with_5xx =
        formula([signal(RequestsRefused), or_zero(replies().matching(is_5xx))], |[refused, http]| {
            Some(refused.min(http))
        });
    let refused_unrendered =
        first([refused_with_5xx.provided(gauge("http_requests_total").bare()), signal(RequestsRefused)]);
    let never_completed = signal(Requests5xx) - or_zero(failed_in_engine(counter));
    vec![
        rule(RequestsCompleted, counter(finished)).or(counter(succeeded)),
        rule(FinishReasons, finish_reasons(counter(finished))).or(finish_reasons(counter(succeeded))),
        rule(Requests4xx, replies().matching(is_4xx)).or(zero_with(counts_http())),
        rule(
            Requests5xx,
            formula([http_errors(), or_zero(seen_by_engine(counter))], |[http, engine]| {
                Some(http.max(engine))
            }),
        )
        .or(highest([counter("request_failure_total").into(), once_above_zero(seen_by_engine)])),
        rule(RequestsRefused, counter("admission_rejections_total")),
        rule(RepliesEnded, replies().matching(is_2xx)),
        rule(RequestsArrived, rendered_requests() + or_zero(refused_unrendered)).or(arrivals_from(
            change("num_requests_running"),
            change("num_requests_waiting"),
            never_completed,
        )),
    ]
}

fn failed_in_engine(read: fn(&str) -> Term) -> Term {
    read("request_success_total").only("finished_reason", &["error"])
}

/// Chat and completion requests are counted on arrival, when their prompt is rendered. Calls of
/// the other inference routes are counted when they end.
fn rendered_requests() -> Expr {
    let answered = |is_wanted: fn(&Labels<'_>) -> bool| {
        // The calls name no model, and a server renders for only one.
        or_zero(counter("http_requests_total").bare().matching(is_2xx).matching(is_wanted).per(Scope::Target))
    };
    let runs_without_rendering = answered(|labels| {
        let rendering = ["/completions", "/messages", "/chat", "/invocations"];
        is_inference_call(labels) && !rendering.iter().any(|end| route(labels).ends_with(end))
    });
    let renders_without_running = answered(|labels| {
        ["/count_tokens", "/completions/render", "/messages/render", "/chat/render"]
            .iter()
            .any(|end| route(labels).ends_with(end))
    });
    counter("request_render_duration_seconds_count") + runs_without_rendering - renders_without_running
}

fn tokens() -> Vec<Rule> {
    let by_tier = |tiers| counter("prompt_tokens_cached_by_source_total").only("source", tiers);
    let by_source = |source| counter("prompt_tokens_by_source_total").only("source", &[source]);
    vec![
        rule(PromptTokens, counter("prompt_tokens_total")),
        rule(CachedTokens, counter("prompt_tokens_cached_total"))
            .or(hits_within_prompts(
                |read| sum(["prefix_cache_hits_total", "external_prefix_cache_hits_total"].map(read)),
                |read| read("prefix_cache_queries_total").into(),
            ))
            .or(hits_within_prompts(
                |read| in_tokens(read("gpu_prefix_cache_hits_total")),
                |read| in_tokens(read("gpu_prefix_cache_queries_total")),
            )),
        rule(PrefillTokens, by_source("local_compute")).or(uncached_prompt_tokens()),
        rule(OutputTokens, counter("generation_tokens_total")),
        rule(CachedTokensDevice, by_tier(&["device"])).or(by_source("local_cache_hit")),
        rule(CachedTokensHost, by_tier(&["host"])),
        rule(
            CachedTokensStorage,
            counter("prompt_tokens_cached_by_source_total").except("source", &["device", "host"]),
        )
        .or(by_source("external_kv_transfer"))
        .or(counter("external_prefix_cache_hits_total")),
        rule(ReportedCacheHits, counter("prefix_cache_hits_total"))
            .or(counter("gpu_prefix_cache_hits_total")),
        rule(ReportedCacheQueries, counter("prefix_cache_queries_total"))
            .or(counter("gpu_prefix_cache_queries_total")),
        rule(ReportedCacheHitRatio, gauge("gpu_prefix_cache_hit_rate").averaged()),
        rule(ReportedOutputTokensPerS, gauge("avg_generation_throughput_toks_per_s")),
    ]
}

/// Cached tokens for a release that only counts cache lookups.
///
/// A request that finds no room is looked up again at every step, and its hits are counted each
/// time. Where the lookups have outrun the prompts, their hit ratio is applied to the prompt tokens.
fn hits_within_prompts(hits: Rows, queries: Rows) -> Expr {
    let operands = [
        hits(counter),
        queries(counter),
        signal(PromptTokens),
        hits(gauge),
        queries(gauge),
        gauge("prompt_tokens_total").into(),
    ];
    let corrected = formula(operands, |[hits, queries, prompt, all_hits, all_queries, all_prompts]| {
        // A prompt is looked up when it is scheduled, but counted only with its first token.
        let is_in_step = all_queries - all_prompts <= queries && all_queries <= 2.0 * all_prompts;
        let ratio = if queries > 0.0 { hits / queries } else { all_hits / all_queries };
        Some(if is_in_step { hits } else { (prompt * ratio.min(1.0)).round() })
    });
    first([corrected, hits(counter)])
}

/// Transfers by the NIXL and Mooncake connectors, between prefill and decode servers.
fn kv_transfers() -> Vec<Rule> {
    let of_connectors = |read: fn(&str) -> Term, name: &str| {
        sum(["nixl", "mooncake"].map(|connector| read(&format!("{connector}_{name}"))))
    };
    let failed = [
        of_connectors(counter, "num_failed_transfers_total"),
        counter("mooncake_num_failed_recvs_total").into(),
    ];
    vec![
        rule(KvTransferTime, of_connectors(histogram, "xfer_time_seconds")),
        rule(KvTransferBytes, of_connectors(counter, "bytes_transferred_sum")),
        rule(KvTransfersFailed, sum(failed)),
        rule(KvTransfersExpired, of_connectors(counter, "num_kv_expired_reqs_total")),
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
        rule(RankRunning, per_rank(gauge("num_requests_running"))),
        rule(RankQueued, per_rank(gauge("num_requests_waiting"))),
        rule(RankKvCacheUsage, per_rank(gauge("kv_cache_usage_perc").averaged()))
            .or(per_rank(gauge("gpu_cache_usage_perc").averaged())),
        rule(FullestRankKvCacheUsage, fullest_engine(gauge("kv_cache_usage_perc")))
            .or(fullest_engine(gauge("gpu_cache_usage_perc"))),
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
fn in_tokens(lookups: Term) -> Expr {
    let block_size =
        gauge("cache_config_info").read_from_labels(|labels| labels.number("block_size")).averaged();
    first([
        lookups.clone().if_help_has("blocks", false).into(),
        lookups.if_help_has("blocks", true) * block_size,
    ])
}

//! SGLang. The tokenizer's rows add up; the scheduler's repeat on each rank of a data-parallel group.

use super::common::{
    MEBIBYTE, MILLI, accepted_per_step, arrivals_from, estimated_work, fullest_engine, is_4xx, is_5xx,
    is_inference_call, per_rank, uncached_prompt_tokens, zero_until_used,
};
use super::dynamo;
use crate::dialect::table::{
    Dialect, Expr, RowOrigin, Rule, Scope, Term, change, counter, first, formula, gauge, highest, histogram,
    rate, rule, signal, sum, zero_with,
};
use crate::dialect::{ExtraRoute, Profile, Remedies};
use crate::exposition::Labels;
use crate::signal::Signal::{self, *};
use crate::signal::{Millis, ServingRole};

const GIBIBYTE: f64 = (1 << 30) as f64;

/// Queues in which a request waits for room in the batch or in the KV cache.
const CAPACITY_QUEUES: [&str; 2] = ["num_queue_reqs", "num_decode_prealloc_queue_reqs"];
/// Queues in which a request waits for its grammar, or for the server of the other role. The
/// bootstrap queue was once called the prefill prealloc queue.
const DEFERRED_QUEUES: [&str; 5] = [
    "num_grammar_queue_reqs",
    "num_prefill_bootstrap_queue_reqs",
    "num_prefill_prealloc_queue_reqs",
    "num_prefill_inflight_queue_reqs",
    "num_decode_transfer_queue_reqs",
];

pub static DIALECT: Dialect = Dialect {
    name: "sglang",
    title: "SGLang",
    prefixes: &["sglang:"],
    rules: || {
        latency()
            .into_iter()
            .chain(requests())
            .chain(tokens())
            .chain(load())
            .chain(kv_transfers())
            .chain(estimated_work())
            .collect()
    },
    origin,
    hints: &[
        (&[Ttft], "SGLang's time to first token is read from streamed requests only"),
        (&[Tpot, IdleRatio, KvCacheBytes], "SGLang exports this from release 0.5.22"),
        (&[Preemptions, Requests4xx, Requests5xx], "SGLang exports this from release 0.5.9"),
        (&[QueueTime, KvCacheCapacityTokens], "SGLang exports this from release 0.5.6"),
        (
            &[SpecDrafts, ReportedSpecAcceptedPerStep, ReportedSpecAcceptanceRatio],
            "SGLang reports speculation when it is started with --speculative-algorithm",
        ),
    ],
    profile: Profile {
        remedies: REMEDIES,
        extra_routes: &[SERVER_INFO],
        slots_setting: Some("max_running_requests"),
        gauge_lag: Millis::seconds(30),
        ..Profile::GENERIC
    },
    ..Dialect::ENGINE
};

/// The reply holds every flag, `api_key` among them. `/health` is never requested, as it generates a token.
const SERVER_INFO: ExtraRoute = ExtraRoute {
    paths: &["/server_info", "/get_server_info"],
    settings: &[
        "attention_backend",
        "chunked_prefill_size",
        "context_length",
        "cuda_graph_max_bs",
        "disable_cuda_graph",
        "disable_overlap_schedule",
        "disable_radix_cache",
        "disaggregation_mode",
        "dp_size",
        "dtype",
        "enable_dp_attention",
        "enable_hierarchical_cache",
        "enable_torch_compile",
        "ep_size",
        "kv_cache_dtype",
        "max_prefill_tokens",
        "max_queued_requests",
        "max_running_requests",
        "max_total_num_tokens",
        "max_total_tokens",
        "mem_fraction_static",
        "model_path",
        "page_size",
        "pp_size",
        "quantization",
        "schedule_conservativeness",
        "schedule_policy",
        "served_model_name",
        "speculative_algorithm",
        "speculative_num_draft_tokens",
        "speculative_num_steps",
        "tp_size",
        "version",
    ],
    ..ExtraRoute::SETTINGS
};

const REMEDIES: Remedies = Remedies {
    slots_full: "Raise `--max-running-requests`, or add replicas.",
    shed_load: "To refuse the excess instead, set `--max-queued-requests`.",
    queue_full: "Add replicas, or raise `--max-queued-requests` if longer waits are acceptable.",
    kv_cache_full: "Make room by raising `--mem-fraction-static`, or admit less with \
        `--schedule-conservativeness 1.3`.",
    out_of_memory: "If it ran out of GPU memory, lower `--mem-fraction-static` or `--chunked-prefill-size`.",
    slow_start: "To spare the first requests, do not pass `--skip-server-warmup`.",
    stalled: "`--watchdog-timeout` bounds a hung step. On several GPUs, try `--disable-custom-all-reduce`.",
    prefix_cache_misses: "Check that `--disable-radix-cache` is off; `--schedule-policy lpm` and \
        `--enable-hierarchical-cache` keep more.",
    poor_speculation: "Lower `--speculative-num-steps` and `--speculative-num-draft-tokens`, or drop them.",
    slow_tokens: "A smaller `--chunked-prefill-size` speeds up tokens and delays the first.",
    uneven_ranks: "Among data-parallel ranks, use `--load-balance-method total_tokens`.",
    ..Remedies::GENERIC
};

/// A server that can switch roles labels its scheduler `dynamic`, and its tokenizer with the role
/// that it started in. SGLang's gateway adds `worker_addr` to each of its workers' rows.
fn origin<'a>(labels: &'a Labels<'_>) -> RowOrigin<'a> {
    let (engine_type, under_dynamo) = (labels.get("engine_type"), dynamo::worker_origin(labels));
    RowOrigin {
        server: labels.get("worker_addr"),
        role: ServingRole::of_worker(engine_type).or(under_dynamo.role),
        can_switch_roles: engine_type == "dynamic",
        ..under_dynamo
    }
}

/// The requests in all queues, each read as `read` says.
fn all_queues(read: impl Fn(&str) -> Term) -> Expr {
    sum(CAPACITY_QUEUES.into_iter().chain(DEFERRED_QUEUES).map(|name| scheduler(read(name))))
}

/// Reads a scheduler's series. Its row with no priority is the total of the others, and tensor-parallel
/// ranks repeat one another.
fn scheduler(term: Term) -> Term {
    term.only("priority", &[""])
        .repeated_over(|label| label == "pid" || (label.ends_with("_rank") && label != "dp_rank"))
}

/// With prefill and decode on separate servers a request passes through both. So its prompt is
/// counted on the first, and everything else on the second.
fn at_prefill(term: Term) -> Term {
    term.except_on(ServingRole::Decode)
}

fn at_decode(term: Term) -> Term {
    term.except_on(ServingRole::Prefill)
}

/// A request can fail on either server, and then usually fails on the other too. So the higher count is
/// used. Where the two are separate targets, the store does the same when it reads them.
fn failures_on_either_side<const N: usize>(counters: [Term; N]) -> Expr {
    let on_prefill = counters.clone().map(|term| term.only_on(ServingRole::Prefill));
    highest([sum(counters.map(at_decode)), sum(on_prefill)])
}

/// Most series appear with their first request. Only a later series shows which release this is.
fn any_release() -> Term {
    gauge("num_running_reqs")
}

fn since_0_4_6() -> Term {
    any_release().except("engine_type", &[""])
}

fn since_0_5_6() -> Term {
    gauge("max_total_num_tokens")
}

fn since_0_5_9() -> Expr {
    first(["realtime_tokens_total", "http_requests_total", "kv_cache_memory_usage_gb"].map(gauge))
}

fn since_0_5_22() -> Term {
    gauge("kv_cache_memory_usage_gb")
}

fn zero_before_first_request(witness: Term) -> Expr {
    let signs = [
        "num_running_reqs",
        "realtime_tokens_total",
        "generation_tokens_total",
        "num_requests_total",
        "e2e_request_latency_seconds_count",
    ];
    zero_until_used(witness, signs.map(gauge))
}

fn latency() -> Vec<Rule> {
    // Output that is not streamed is reported only every 50 tokens.
    let streamed = histogram("time_to_first_token_seconds").only("is_streaming", &["true", "True", ""]);
    vec![
        rule(Ttft, at_decode(streamed)).or(zero_with(at_decode(any_release()))),
        rule(ItlPerToken, at_decode(histogram("inter_token_latency_seconds")))
            .or(at_decode(histogram("time_per_output_token_seconds")))
            .or(zero_with(at_decode(any_release()))),
        rule(Tpot, at_decode(histogram("request_time_per_output_token_seconds")))
            .or(zero_with(at_decode(since_0_5_22()))),
        rule(E2e, at_decode(histogram("e2e_request_latency_seconds")))
            .or(zero_with(at_decode(any_release()))),
        rule(QueueTime, at_prefill(scheduler(histogram("queue_time_seconds"))))
            .or(zero_with(at_prefill(since_0_5_6()))),
        rule(PromptLength, at_prefill(histogram("prompt_tokens_histogram"))),
        rule(UncachedPromptLength, at_prefill(histogram("uncached_prompt_tokens_histogram"))),
        rule(OutputLength, at_decode(histogram("generation_tokens_histogram"))),
    ]
}

fn requests() -> Vec<Rule> {
    let http_errors = |is_class: fn(&Labels<'_>) -> bool| {
        let replies = counter("http_responses_total").matching(is_inference_call).matching(is_class);
        first([failures_on_either_side([replies]), zero_with(gauge("http_requests_total"))])
    };
    // A stream that fails has already sent status 200, so only the scheduler's counters show it.
    let aborted = at_decode(scheduler(counter("num_retraction_aborted_requests_total")));
    let failed_streams = sum([failed_transfers(), aborted.into()]);
    let running_change = at_decode(scheduler(change("num_running_reqs")));
    vec![
        rule(RequestsCompleted, at_decode(counter("num_requests_total")))
            .or(zero_before_first_request(at_decode(since_0_4_6()))),
        // The rules need a prefill server's own requests, to judge its errors and its share of the load.
        rule(
            RepliesEnded,
            counter("num_requests_total").only_on(ServingRole::Prefill).only("worker_addr", &[""]),
        ),
        rule(RequestsCancelled, at_decode(counter("num_aborted_requests_total"))),
        rule(Requests4xx, http_errors(is_4xx)),
        rule(Requests5xx, highest([http_errors(is_5xx), failed_streams])),
        rule(RequestsArrived, at_decode(counter("http_requests_total").matching(is_inference_call))).or(
            arrivals_from(running_change, all_queues(|name| at_decode(change(name))), signal(Requests5xx)),
        ),
    ]
}

/// The scheduler's counters come first because they move at every step, not when a request ends.
/// Of those, `prefill_effective` leaves out what a retracted request computes a second time.
fn tokens() -> Vec<Rule> {
    let effective =
        |modes: &[&str]| at_prefill(scheduler(counter("prefill_effective_tokens_total"))).only("mode", modes);
    let realtime = |modes: &[&str]| scheduler(counter("realtime_tokens_total")).only("mode", modes);
    let cached = || at_prefill(counter("cached_tokens_total"));
    let tier = |signal: Signal, mode: &str, source: &str| {
        rule(signal, effective(&[mode]))
            .or(cached().only("cache_source", &[source]))
            .or(zero_with(cached().except("cache_source", &["", "total"])))
    };
    vec![
        rule(PromptTokens, effective(&["input", "device_hit", "host_hit", "storage_hit"]))
            .or(at_prefill(realtime(&["prefill_compute", "prefill_cache"])))
            .or(at_prefill(counter("prompt_tokens_total")))
            .or(zero_before_first_request(at_prefill(any_release()))),
        rule(CachedTokens, effective(&["device_hit", "host_hit", "storage_hit"]))
            .or(at_prefill(realtime(&["prefill_cache"])))
            .or(cached())
            .or(zero_with(first([since_0_4_6(), gauge("num_requests_total")].map(at_prefill)))),
        rule(PrefillTokens, effective(&["input"]))
            .or(at_prefill(realtime(&["prefill_compute"])))
            .or(uncached_prompt_tokens()),
        rule(OutputTokens, at_decode(realtime(&["decode"])))
            .or(at_decode(counter("generation_tokens_total")))
            .or(zero_before_first_request(at_decode(any_release()))),
        tier(CachedTokensDevice, "device_hit", "device"),
        tier(CachedTokensHost, "host_hit", "host"),
        tier(CachedTokensStorage, "storage_hit", "storage"),
        rule(Progress, scheduler(counter("realtime_tokens_total")))
            .or(counter("inter_token_latency_seconds_count"))
            .or(counter("time_per_output_token_seconds_count"))
            .or(zero_before_first_request(any_release())),
        rule(ReportedOutputTokensPerS, scheduler(gauge("gen_throughput"))),
        rule(ReportedCacheHitRatio, scheduler(gauge("cache_hit_rate")).averaged()),
    ]
}

/// The prefill server times each transfer.
fn kv_transfers() -> Vec<Rule> {
    let receives = || at_decode(any_release()).only("engine_type", &["decode", "dynamic"]);
    vec![
        rule(KvTransferTime, scheduler(histogram("kv_transfer_latency_ms")).scaled(MILLI)),
        rule(KvTransferBytes, scheduler(counter("kv_transfer_total_mb_sum")).scaled(MEBIBYTE)),
        rule(KvTransfersFailed, failed_transfers()).or(zero_with(receives())),
    ]
}

fn failed_transfers() -> Expr {
    let names = ["num_bootstrap_failed_reqs_total", "num_transfer_failed_reqs_total"];
    failures_on_either_side(names.map(counter).map(scheduler))
}

fn load() -> Vec<Rule> {
    let per_role = |term: Term| term.per(Scope::Part(|labels| labels.get("engine_type").to_owned()));
    let acceptance =
        [scheduler(gauge("spec_accept_rate")).averaged().into(), signal(ReportedSpecAcceptedPerStep)];
    vec![
        rule(Running, scheduler(gauge("num_running_reqs"))),
        rule(Queued, all_queues(gauge)),
        rule(QueuedDeferred, sum(DEFERRED_QUEUES.map(|name| scheduler(gauge(name))))),
        rule(RankRunning, per_rank(scheduler(gauge("num_running_reqs")))),
        rule(RankQueued, all_queues(|name| per_rank(gauge(name)))),
        rule(RankKvCacheUsage, per_rank(scheduler(gauge("token_usage")).averaged())),
        rule(FullestRankKvCacheUsage, fullest_engine(scheduler(gauge("token_usage")))),
        rule(RoleRunning, per_role(scheduler(gauge("num_running_reqs")))),
        rule(RoleQueued, all_queues(|name| per_role(gauge(name)))),
        rule(RoleKvCacheUsage, per_role(scheduler(gauge("token_usage")).averaged())),
        rule(Paused, scheduler(gauge("num_paused_reqs"))),
        rule(IdleRatio, scheduler(rate("scheduler_idle_seconds_total")).averaged()),
        rule(KvCacheUsage, scheduler(gauge("token_usage")).averaged()),
        rule(KvCacheCapacityTokens, scheduler(gauge("max_total_num_tokens"))),
        // Each rank reports its own GPU.
        rule(KvCacheBytes, gauge("kv_cache_memory_usage_gb").only("priority", &[""]).scaled(GIBIBYTE)),
        rule(Preemptions, scheduler(counter("num_retracted_requests_total"))).or(zero_with(since_0_5_9())),
        rule(ReportedRetracted, scheduler(gauge("num_retracted_reqs"))),
        rule(SpecDrafts, scheduler(counter("realtime_spec_verify_calls_total")))
            .or(counter("spec_verify_calls_total")),
        rule(ReportedSpecAcceptedPerStep, accepted_per_step(scheduler(gauge("spec_accept_length")))),
        rule(ReportedSpecAcceptanceRatio, formula(acceptance, |[ratio, _speculating]| Some(ratio))),
        rule(
            ProcessCpuSeconds,
            sum(["process_cpu_seconds_total", "scheduler_process_cpu_seconds_total"].map(counter)),
        ),
    ]
}

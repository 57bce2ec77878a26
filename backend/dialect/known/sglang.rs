//! SGLang. The tokenizer's rows add up; the scheduler's repeat on each rank of a data-parallel group.

use super::common::{
    accepted_per_step, arrivals_from, is_4xx, is_5xx, is_inference_call, uncached_prompt_tokens,
};
use crate::dialect::table::{
    Dialect, Expr, Rule, Scope, Term, change, counter, first, formula, gauge, histogram, rate, rule, signal,
    sum, zero_with,
};
use crate::dialect::{Profile, Remedies};
use crate::signal::Millis;
use crate::signal::Signal::{self, *};

const GIBIBYTE: f64 = (1 << 30) as f64;

pub static DIALECT: Dialect = Dialect {
    name: "sglang",
    title: "SGLang",
    prefixes: &["sglang:"],
    rules: || latency().into_iter().chain(requests()).chain(tokens()).chain(load()).collect(),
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
    profile: Profile { remedies: REMEDIES, gauge_lag: Millis::seconds(30), ..Profile::GENERIC },
..Dialect::ENGINE};

const REMEDIES: Remedies = Remedies {
    slots_full: "Raise `--max-running-requests`, or add replicas.",
    shed_load: "To refuse the excess instead, set `--max-queued-requests`.",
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

/// Here a row with no priority is the total of the others.
fn scheduler(term: Term) -> Term {
    term.only("priority", &[""])
        .repeated_over(|label| label == "pid" || (label.ends_with("_rank") && label != "dp_rank"))
}

/// With prefill and decode on separate servers a request passes through both. So its prompt is
/// counted on the first, and everything else on the second.
fn at_prefill(term: Term) -> Term {
    term.except("engine_type", &["decode"])
}

fn at_decode(term: Term) -> Term {
    term.except("engine_type", &["prefill"])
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
    let prefill_server = || any_release().only("engine_type", &["prefill"]).per(Scope::Target);
    let http = |calls: Term| Expr::from(calls.matching(is_inference_call)).unless(prefill_server());
    let errors = |class: Signal, is_class| {
        rule(class, http(counter("http_responses_total").matching(is_class)))
            .or(zero_with(gauge("http_requests_total")))
    };
    let derived =
        arrivals_from(["num_running_reqs", "num_queue_reqs"].map(|name| at_decode(scheduler(change(name)))));
    vec![
        rule(RequestsCompleted, at_decode(counter("num_requests_total")))
            .or(zero_with(at_decode(since_0_4_6()))),
        rule(RequestsArrived, http(counter("http_requests_total"))).or(derived),
        rule(RequestsCancelled, at_decode(counter("num_aborted_requests_total"))),
        errors(Requests4xx, is_4xx),
        errors(Requests5xx, is_5xx),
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
            .or(zero_with(at_prefill(any_release()))),
        rule(CachedTokens, effective(&["device_hit", "host_hit", "storage_hit"]))
            .or(at_prefill(realtime(&["prefill_cache"])))
            .or(cached())
            .or(zero_with(first([since_0_4_6(), gauge("num_requests_total")].map(at_prefill)))),
        rule(PrefillTokens, effective(&["input"]))
            .or(at_prefill(realtime(&["prefill_compute"])))
            .or(uncached_prompt_tokens()),
        rule(OutputTokens, at_decode(realtime(&["decode"])))
            .or(at_decode(counter("generation_tokens_total")))
            .or(zero_with(at_decode(any_release()))),
        tier(CachedTokensDevice, "device_hit", "device"),
        tier(CachedTokensHost, "host_hit", "host"),
        tier(CachedTokensStorage, "storage_hit", "storage"),
        rule(Progress, scheduler(counter("realtime_tokens_total")))
            .or(counter("inter_token_latency_seconds_count"))
            .or(counter("time_per_output_token_seconds_count"))
            .or(zero_with(any_release())),
        rule(ReportedOutputTokensPerS, scheduler(gauge("gen_throughput"))),
        rule(ReportedCacheHitRatio, scheduler(gauge("cache_hit_rate")).averaged()),
    ]
}

fn load() -> Vec<Rule> {
    let acceptance =
        [scheduler(gauge("spec_accept_rate")).averaged().into(), signal(ReportedSpecAcceptedPerStep)];
    vec![
        rule(Running, scheduler(gauge("num_running_reqs"))),
        rule(Queued, scheduler(gauge("num_queue_reqs"))),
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

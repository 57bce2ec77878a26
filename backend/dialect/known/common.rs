//! Helpers for series that several dialects have in common.

use crate::dialect::table::{
    Combine, Expr, Rule, Scope, Term, counter, formula, gauge, if_positive, or_zero, rate, rule, signal, sum,
    zero_with,
};
use crate::exposition::Labels;
use crate::signal::Signal::*;

pub const PERCENT: f64 = 0.01;
pub const MILLI: f64 = 1e-3;
pub const MICRO: f64 = 1e-6;
pub const MEBIBYTE: f64 = (1 << 20) as f64;

/// Picks some series, and reads them as it is told: `counter` gives their rise, and `gauge` their totals.
pub type Rows = fn(fn(&str) -> Term) -> Expr;

/// The last segment of each route that runs a model. Other routes are probes, listings and scrapes.
const INFERENCE_ROUTES: &[&str] = &[
    "completions",
    "generate",
    "generate_stream",
    "chat",
    "responses",
    "messages",
    "invocations",
    "embeddings",
    "embed",
    "encode",
    "pooling",
    "classify",
    "score",
    "rerank",
    "transcriptions",
    "translations",
    "batch",
    "decisions",
    "systemone",
    "generative_scoring",
    "vertex_generate",
];

pub fn route<'a>(labels: &'a Labels<'_>) -> &'a str {
    labels.first_of(&["handler", "endpoint"]).trim_end_matches('/')
}

pub fn is_inference_call(labels: &Labels<'_>) -> bool {
    matches!(labels.get("method"), "POST" | "")
        && route(labels).rsplit('/').next().is_some_and(|last| INFERENCE_ROUTES.contains(&last))
}

fn status<'a>(labels: &'a Labels<'_>) -> &'a str {
    labels.first_of(&["status_code", "http_code", "status"])
}

pub fn is_2xx(labels: &Labels<'_>) -> bool {
    status(labels).starts_with('2')
}

pub fn is_4xx(labels: &Labels<'_>) -> bool {
    status(labels).starts_with('4')
}

pub fn is_5xx(labels: &Labels<'_>) -> bool {
    status(labels).starts_with('5')
}

/// LMDeploy's `ResponseType.INTERNAL_ENGINE_ERROR` and vLLM's `error` both become `error`.
pub fn finish_reasons(completed: Term) -> Term {
    completed.except("finished_reason", &[""]).per(Scope::Part(|labels| {
        let reason = labels.get("finished_reason").rsplit('.').next().unwrap_or_default().to_lowercase();
        if reason.contains("error") { "error".to_owned() } else { reason }
    }))
}

/// Derives arrivals from the requests that ended and the change in those still in flight. It misses
/// cancelled requests, so it is only for an engine with no counter of arrivals.
///
/// `failed` counts the server errors that are not among the completed requests.
pub fn arrivals_from(running_change: impl Into<Expr>, queued_change: impl Into<Expr>, failed: Expr) -> Expr {
    signal(RequestsCompleted) + running_change + queued_change + or_zero(failed)
}

/// Zero for a counter that appears with the first request, but only while the engine shows no sign
/// of having had one. After that the counter is missing, and so its value is unknown.
pub fn zero_until_used<const N: usize>(witness: impl Into<Expr>, signs_of_use: [Term; N]) -> Expr {
    zero_with(witness).unless(if_positive(sum(signs_of_use)))
}

/// The count, once the counter has counted anything. It is for a counter that sees only some of the
/// failures, whose zero would wrongly say that there were none.
pub fn once_above_zero(rows: Rows) -> Expr {
    rows(counter).provided(if_positive(rows(gauge)))
}

/// One value for each data-parallel rank. A gateway's rows are left out, because its workers number
/// their ranks alike.
pub fn per_rank(term: Term) -> Term {
    fn rank(labels: &Labels<'_>) -> Option<u16> {
        labels.first_of(&["dp_rank", "engine"]).parse().ok().filter(|_| !labels.has("worker_addr"))
    }
    let name = |labels: &Labels<'_>| rank(labels).unwrap_or_default().to_string();
    term.matching(|labels| rank(labels).is_some()).per(Scope::Part(name))
}

/// The highest KV cache usage where a reply holds several engines: ranks,
/// Ray's replicas or a gateway's workers.
pub fn fullest_engine(usage: Term) -> Expr {
    let operands = [usage.clone().combined(Combine::Highest), usage.combined(Combine::Count)];
    formula(operands, |[fullest, engines]| (engines > 1.0).then_some(fullest))
}

/// TensorRT-LLM's gauges describe its last step, so an idle engine goes on showing its last request as
/// running. That cannot be told from one long request, so the count is then unknown.
pub fn running_unless_stale(running: Term, queued: impl Into<Expr>, work: Expr) -> Expr {
    let operands =
        [running.clone().into(), running.combined(Combine::Highest).into(), or_zero(queued), or_zero(work)];
    formula(operands, |[running, on_fullest_rank, queued, work]| {
        (on_fullest_rank != 1.0 || queued > 0.0 || work > 0.0).then_some(running)
    })
}

/// For an engine that counts output when a request ends. `generated` gives the same tokens as they are
/// generated, for the rate in each step. These rules must follow the one for `OutputTokens`.
pub fn live_output(generated: Expr) -> [Rule; 2] {
    [
        rule(OutputTokensLive, generated),
        rule(OutputTokensLate, signal(OutputTokens).provided(signal(OutputTokensLive))),
    ]
}

pub fn uncached_prompt_tokens() -> Expr {
    signal(PromptTokens) - signal(CachedTokens)
}

/// Derives accepted tokens from an acceptance length, which includes the bonus token and is 0 without
/// speculation.
pub fn accepted_per_step(length: Term) -> Expr {
    formula([length.averaged()], |[length]| (length >= 1.0).then_some(length - 1.0))
}

pub fn speculation() -> [Rule; 3] {
    [
        rule(SpecDrafts, counter("spec_decode_num_drafts_total")),
        rule(SpecDraftTokens, counter("spec_decode_num_draft_tokens_total")),
        rule(SpecAcceptedTokens, counter("spec_decode_num_accepted_tokens_total")),
    ]
}

pub fn process() -> [Rule; 2] {
    [
        rule(ProcessCpuSeconds, counter("process_cpu_seconds_total").bare()),
        rule(ProcessMemoryBytes, gauge("process_resident_memory_bytes").bare()),
    ]
}

/// Reads the bits of NVIDIA's clock-event mask. Idling and clocks that were set on purpose are not faults.
pub fn throttle_reasons(mask: fn() -> Expr) -> [Rule; 3] {
    [(GpuThrottledThermal, 0x20 | 0x40), (GpuThrottledHardware, 0x8 | 0x80), (GpuThrottledPowerCap, 0x4)].map(
        |(reason, bits)| {
            rule(reason, formula([mask()], move |[mask]| Some(f64::from(mask as u64 & bits != 0))))
        },
    )
}

/// The estimates that `--enable-mfu-metrics` turns on. They are already for one GPU, so engines are
/// averaged. Without that flag they stay at zero, so a zero is no reading.
pub fn estimated_work() -> [Rule; 2] {
    let per_gpu = |what: &str| rate(&format!("estimated_{what}_per_gpu_total")).averaged();
    let above_zero = |total: f64| (total > 0.0).then_some(total);
    [
        rule(EstimatedFlopsPerGpu, formula([per_gpu("flops")], move |[flops]| above_zero(flops))),
        rule(
            EstimatedBandwidthPerGpu,
            formula(["read_bytes", "write_bytes"].map(per_gpu), move |[read, written]| {
                above_zero(read + written)
            }),
        ),
    ]
}

//! What several dialects spell alike.

use crate::dialect::table::{Expr, Rule, Scope, Term, counter, formula, gauge, rule, signal};
use crate::exposition::Labels;
use crate::signal::Signal::*;

pub const PERCENT: f64 = 0.01;
pub const MILLI: f64 = 1e-3;
pub const MICRO: f64 = 1e-6;
pub const MEBIBYTE: f64 = (1 << 20) as f64;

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
];

pub fn is_inference_call(labels: &Labels<'_>) -> bool {
    let route = labels.first_of(&["handler", "endpoint"]).trim_end_matches('/');
    matches!(labels.get("method"), "POST" | "")
        && route.rsplit('/').next().is_some_and(|last| INFERENCE_ROUTES.contains(&last))
}

fn status<'a>(labels: &'a Labels<'_>) -> &'a str {
    labels.first_of(&["status_code", "http_code", "status"])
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

/// From the changes in running and queued requests. It misses those that were cancelled or
/// refused, so it stands in only for want of a counter.
pub fn arrivals_from([running, queued]: [Term; 2]) -> Expr {
    signal(RequestsCompleted) + running + queued
}

pub fn uncached_prompt_tokens() -> Expr {
    signal(PromptTokens) - signal(CachedTokens)
}

/// From an acceptance length, which includes the bonus token and is 0 without speculation.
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

/// From the bits of NVIDIA's clock-event mask. Idling and set clocks are no fault.
pub fn throttle_reasons(mask: fn() -> Expr) -> [Rule; 3] {
    [(GpuThrottledThermal, 0x20 | 0x40), (GpuThrottledHardware, 0x8 | 0x80), (GpuThrottledPowerCap, 0x4)].map(
        |(reason, bits)| {
            rule(reason, formula([mask()], move |[mask]| Some(f64::from(mask as u64 & bits != 0))))
        },
    )
}

//! NVIDIA Triton, with its TensorRT-LLM and vLLM backends.

use super::common::{MICRO, MILLI, running_unless_stale};
use crate::dialect::table::{
    Dialect, Expr, Gpu, Rule, Scope, Term, counter, first, formula, gauge, has_prefix, histogram,
    if_positive, mean_of, or_zero, rule, signal, sum,
};
use crate::exposition::{Labels, Sample};
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "triton",
    title: "Triton",
    prefixes: &["nv_"],
    recognises: Some(recognises),
    rules: || requests().into_iter().chain(load()).chain(machine()).collect(),
    hints: &[
        (&[Requests4xx], "Triton does not count the requests that it refuses as invalid"),
        (&[Ttft], "Start Triton with --metrics-config histogram_latencies=true"),
        (
            &[PromptTokens, OutputTokens, Itl],
            "Triton's vLLM backend exports this when REPORT_CUSTOM_METRICS is set",
        ),
    ],
    gpu: |labels| Gpu::nvidia(labels.get("gpu_uuid")),
    ..Dialect::ENGINE
};

fn recognises(sample: &Sample<'_>) -> bool {
    let from_backend =
        has_prefix(&sample.name, "vllm:") && sample.labels.has("model") && sample.labels.has("version");
    from_backend
        || ["nv_inference_", "nv_trt_llm_", "nv_gpu_"].iter().any(|prefix| sample.name.starts_with(prefix))
}

/// The metrics do not say which model is an ensemble, so this goes by the customary names.
fn is_pipeline(labels: &Labels<'_>) -> bool {
    let model = labels.get("model").to_lowercase();
    model.contains("ensemble") || model.ends_with("_bls")
}

/// A pipeline and each of its steps count the same request. Once one is in use, only it is read.
fn once(term: Term) -> Expr {
    let served = gauge("inference_request_success").matching(is_pipeline).per(Scope::Target);
    let in_use = if_positive(served);
    first([term.clone().matching(is_pipeline).into(), Expr::from(term).unless(in_use)])
}

fn in_all_pipelines(term: Term) -> Expr {
    or_zero(term.matching(is_pipeline).per(Scope::Target))
}

fn in_all_steps(term: Term) -> Expr {
    or_zero(term.matching(|labels| !is_pipeline(labels)).per(Scope::Target))
}

/// A pipeline's requests wait in the queues of its steps. That time is divided among the pipelines
/// by the requests that each completed.
fn time_in_queues() -> Expr {
    let waited = || counter("inference_queue_duration_us").scaled(MICRO);
    let successes = || counter("inference_request_success");
    let operands =
        [successes().matching(is_pipeline).into(), in_all_pipelines(successes()), in_all_steps(waited())];
    once(waited()) + or_zero(formula(operands, |[own, all, in_steps]| Some(in_steps * own / all)))
}

fn failures() -> Term {
    counter("inference_request_failure")
}

/// A step counts a failure once, with its true reason. An ensemble counts it again, up to twice and
/// always as `OTHER`. So the steps' count is used, plus what the pipelines count beyond twice that.
fn server_errors() -> Expr {
    let errors = || failures().except("reason", &["CANCELED"]);
    let operands = [
        errors().matching(is_pipeline).into(),
        in_all_pipelines(errors()),
        in_all_steps(errors()),
        in_all_steps(failures()),
    ];
    let of_pipeline = formula(operands, |[own, all, step_errors, step_failures]| {
        let distinct = step_errors + (all - 2.0 * step_failures).max(0.0);
        Some(if own > 0.0 { own * distinct / all } else { 0.0 })
    });
    let of_other_model = formula([errors().into(), in_all_pipelines(errors())], |[own, in_pipelines]| {
        Some(if in_pipelines > 0.0 { 0.0 } else { own })
    });
    first([of_pipeline, of_other_model])
}

fn requests() -> Vec<Rule> {
    let successes = || once(counter("inference_request_success"));
    let mean = |microseconds| mean_of(once(counter(microseconds).scaled(MICRO)), successes());
    vec![
        rule(Ttft, histogram("vllm:time_to_first_token_seconds").bare())
            .or(once(histogram("inference_first_response_histogram_ms").scaled(MILLI))),
        rule(Itl, histogram("vllm:time_per_output_token_seconds").bare()),
        rule(E2e, histogram("vllm:e2e_request_latency_seconds").bare())
            .or(mean("inference_request_duration_us")),
        rule(QueueTime, mean_of(time_in_queues(), successes())),
        rule(PromptLength, histogram("vllm:request_prompt_tokens").bare()),
        rule(OutputLength, histogram("vllm:request_generation_tokens").bare()),
        rule(RequestsCompleted, successes()).or(counter("vllm:e2e_request_latency_seconds_count").bare()),
        rule(RequestsCancelled, once(failures().only("reason", &["CANCELED"]))),
        rule(Requests5xx, server_errors()),
        // The scheduler rejects a request when its queue is full, or when the request has timed out in it.
        rule(RequestsRefused, failures().only("reason", &["REJECTED"])),
        rule(PromptTokens, counter("vllm:prompt_tokens_total").bare()),
        rule(OutputTokens, counter("vllm:generation_tokens_total").bare()),
        rule(Progress, counter("trt_llm_general_metrics").only("general_type", &["iteration_counter"])),
    ]
}

fn load() -> Vec<Rule> {
    let in_backend = |state| gauge("trt_llm_request_metrics").only("request_type", &[state]);
    let blocks = |kind| gauge("trt_llm_kv_cache_block_metrics").only("kv_cache_block_type", &[kind]);
    let work = sum([Progress, RequestsCompleted].map(signal));
    vec![
        // A request waits in one queue at a time: the pipeline's, a step's or the backend's.
        rule(Queued, sum([gauge("inference_pending_request_count"), in_backend("waiting")])),
        rule(Running, running_unless_stale(in_backend("active"), signal(Queued), work)),
        rule(KvCacheUsage, blocks("used") / blocks("max")),
        rule(KvCacheCapacityTokens, blocks("max") * blocks("tokens_per").averaged()),
    ]
}

fn machine() -> Vec<Rule> {
    vec![
        rule(GpuUtilization, gauge("gpu_utilization")),
        rule(GpuMemoryBytes, gauge("gpu_memory_used_bytes")),
        rule(GpuMemoryUsage, gauge("gpu_memory_used_bytes") / gauge("gpu_memory_total_bytes")),
        rule(GpuPower, gauge("gpu_power_usage")),
        rule(GpuPowerLimit, gauge("gpu_power_limit")),
        rule(CpuUsage, gauge("cpu_utilization")),
        rule(MemoryBytes, gauge("cpu_memory_used_bytes")),
        rule(MemoryUsage, gauge("cpu_memory_used_bytes") / gauge("cpu_memory_total_bytes")),
    ]
}

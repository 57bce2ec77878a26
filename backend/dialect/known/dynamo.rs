//! NVIDIA Dynamo's frontend. Its workers describe the same requests in their own engine's dialect.

use super::common::{uncached_prompt_tokens, zero_until_used};
use crate::dialect::Profile;
use crate::dialect::table::{
    Dialect, RowOrigin, Rule, change, counter, first, formula, gauge, histogram, rule, zero_with,
};
use crate::exposition::Labels;
use crate::signal::ServingRole;
use crate::signal::Signal::{self, *};

const CLIENT_ERRORS: &[&str] = &["validation", "not_found"];

pub static DIALECT: Dialect = Dialect {
    name: "dynamo",
    title: "Dynamo",
    prefixes: &["dynamo_frontend_"],
    rules,
    origin: |_| RowOrigin { role: Some(ServingRole::Frontend), ..RowOrigin::default() },
    profile: Profile { counts_tokens_live: true, ..Profile::GENERIC },
    ..Dialect::ENGINE
};

/// Dynamo adds `dynamo_component` to the series of a worker's engine. Its usual value, `backend`,
/// covers both decode and unified workers.
pub fn worker_origin<'a>(labels: &'a Labels<'_>) -> RowOrigin<'a> {
    let component = labels.get("dynamo_component");
    RowOrigin {
        role: ServingRole::of_worker(component),
        is_worker: !component.is_empty(),
        ..RowOrigin::default()
    }
}

fn rules() -> Vec<Rule> {
    let is_serving = || first(["inflight_requests", "model_context_length"].map(gauge));
    let none_yet = || zero_with(is_serving());
    let unused = || zero_until_used(is_serving(), ["inflight_requests", "output_tokens_total"].map(gauge));
    let on_use = |signal: Signal, source| rule(signal, source).or(none_yet());
    let errors = || counter("requests_total").only("status", &["error"]);
    let no_errors = || first([zero_with(gauge("requests_total")), unused()]);
    // "Queued" means that no token has come yet, and is part of what is in flight.
    let load = [gauge("inflight_requests").into(), first([gauge("queued_requests").into(), none_yet()])];
    vec![
        on_use(Ttft, histogram("time_to_first_token_seconds")),
        on_use(ItlPerToken, histogram("inter_token_latency_seconds")),
        on_use(E2e, histogram("request_duration_seconds")),
        rule(PromptLength, histogram("input_sequence_tokens")),
        rule(OutputLength, histogram("output_sequence_tokens")),
        rule(RequestsArrived, counter("requests_started_total"))
            .or(counter("requests_total") + change("inflight_requests")),
        rule(RequestsCompleted, counter("requests_total").only("status", &["success"])).or(unused()),
        rule(RequestsCancelled, errors().only("error_type", &["cancelled"])),
        rule(Requests4xx, errors().only("error_type", CLIENT_ERRORS)).or(no_errors()),
        rule(Requests5xx, errors().except("error_type", CLIENT_ERRORS).except("error_type", &["cancelled"]))
            .or(no_errors()),
        rule(RequestsRefused, errors().only("error_type", &["overload"])),
        rule(PromptTokens, counter("input_sequence_tokens_sum")).or(unused()),
        rule(CachedTokens, counter("cached_tokens_sum")),
        rule(PrefillTokens, uncached_prompt_tokens()),
        rule(OutputTokens, counter("output_tokens_total"))
            .or(counter("output_sequence_tokens_sum"))
            .or(unused()),
        rule(Running, formula(load, |[in_flight, queued]| Some((in_flight - queued).max(0.0)))),
        rule(Queued, gauge("queued_requests")),
        rule(KvCacheCapacityTokens, gauge("model_total_kv_blocks") * gauge("model_kv_cache_block_size")),
    ]
}

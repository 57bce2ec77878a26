//! Hugging Face's Text Generation Inference. Its counters lack `_total`, and appear on first use.

use super::common::{live_output, zero_until_used};
use crate::dialect::table::{
    Dialect, Expr, Rule, counter, first, formula, gauge, histogram, rule, zero_with,
};
use crate::signal::Signal::{self, *};

pub static DIALECT: Dialect =
    Dialect { name: "tgi", title: "TGI", prefixes: &["tgi_"], rules, ..Dialect::ENGINE };

fn rules() -> Vec<Rule> {
    let running = || first(["queue_size", "request_count", "batch_max_total_tokens"].map(gauge));
    let on_use = |signal: Signal, source| rule(signal, source).or(zero_with(running()));
    let failures = |kinds: &[&str]| counter("request_failure").only("err", kinds);
    let signs_of_use = ["batch_current_size", "batch_inference_success", "request_success"];
    let after_use =
        |signal: Signal, source| rule(signal, source).or(zero_until_used(running(), signs_of_use.map(gauge)));
    // TGI answers an overload with status 429.
    let client_errors = ["validation", "template", "overloaded"];
    // The summary counts every step, even with speculation off.
    let speculated = |name| {
        let never =
            formula([gauge("request_skipped_tokens_sum")], |[skipped]| (skipped == 0.0).then_some(0.0));
        Expr::from(counter(name)).unless(never)
    };
    let mut rules = vec![
        on_use(E2e, histogram("request_duration")),
        on_use(QueueTime, histogram("request_queue_duration")),
        on_use(Tpot, histogram("request_mean_time_per_token_duration")),
        rule(PromptLength, histogram("request_input_length")),
        rule(OutputLength, histogram("request_generated_tokens")),
        after_use(RequestsArrived, counter("request_count")),
        after_use(RequestsCompleted, counter("request_success")),
        on_use(RequestsCancelled, failures(&["dropped"])),
        on_use(Requests4xx, failures(&client_errors)),
        on_use(
            Requests5xx,
            counter("request_failure").except("err", &client_errors).except("err", &["dropped"]),
        ),
        after_use(PromptTokens, counter("request_input_length_sum")),
        after_use(OutputTokens, counter("request_generated_tokens_sum")),
        after_use(Progress, counter("batch_inference_success")),
        rule(Running, gauge("batch_current_size")),
        rule(Queued, gauge("queue_size")),
        rule(KvCacheCapacityTokens, gauge("batch_max_total_tokens")),
        rule(KvCacheUsage, gauge("batch_current_max_tokens") / gauge("batch_max_total_tokens")),
        rule(SpecDrafts, speculated("request_skipped_tokens_count")),
        rule(SpecAcceptedTokens, speculated("request_skipped_tokens_sum")),
    ];
    // Each step gives a request one token, and those that speculation let it skip.
    rules
        .extend(live_output(counter("request_skipped_tokens_count") + counter("request_skipped_tokens_sum")));
    rules
}

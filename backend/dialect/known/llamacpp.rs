//! llama.cpp's server: a few counters and gauges, with no labels and no histograms.

use super::common::speculation;
use crate::dialect::table::{Dialect, Rule, counter, gauge, mean_of, rule, signal};
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "llamacpp",
    title: "llama.cpp",
    prefixes: &["llamacpp:"],
    rules,
    hints: &[
        (&[Ttft, Itl, ItlPerToken, E2e, QueueTime], "llama.cpp does not export latency"),
        (
            &[PromptTokens, CachedTokens],
            "This llama.cpp build has no cached-token counter; newer builds have",
        ),
    ],
    ..Dialect::ENGINE
};

fn rules() -> Vec<Rule> {
    let mut rules = vec![
        // Unlike other engines' prompt counters, this one leaves out cached tokens.
        rule(PrefillTokens, counter("prompt_tokens_total")),
        rule(CachedTokens, counter("prompt_tokens_cached_total")),
        rule(PromptTokens, signal(PrefillTokens) + signal(CachedTokens)),
        rule(OutputTokens, counter("tokens_predicted_total")),
        rule(Progress, counter("n_decode_total")),
        rule(Tpot, mean_of(counter("tokens_predicted_seconds_total"), counter("tokens_predicted_total"))),
        rule(Running, gauge("requests_processing")),
        rule(Queued, gauge("requests_deferred")),
        rule(KvCacheUsage, gauge("kv_cache_usage_ratio").averaged()),
    ];
    rules.extend(speculation());
    rules
}

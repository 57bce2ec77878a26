//! llama.cpp's server: a few counters and gauges, with no labels and no histograms.

use super::common::speculation;
use crate::dialect::table::{Dialect, Rule, counter, gauge, mean_of, rule, signal};
use crate::dialect::{Profile, Remedies};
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
    profile: Profile { remedies: REMEDIES, ..Profile::GENERIC },
..Dialect::ENGINE};

const REMEDIES: Remedies = Remedies {
    slots_full: "Raise `--parallel`, and `--ctx-size` with it.",
    kv_cache_full: "Raise `--ctx-size`. `--cache-type-k q8_0 --cache-type-v q8_0` makes room for that but can \
        change answers.",
    out_of_memory: "If it ran out of memory, lower `--ctx-size` or `--parallel`.",
    slow_start: "To spare the first requests, do not pass `--no-warmup`.",
    metrics_fail: "llama.cpp replies 503 while it loads a model. If that does not end, read its log.",
    prefix_cache_misses: "`--cache-ram` and `--cache-reuse` keep more.",
    poor_speculation: "Lower `--spec-draft-n-max` or raise `--spec-draft-p-min`, or drop the draft model.",
    slow_tokens: "A smaller `--batch-size` speeds up tokens and delays the first.",
    ..Remedies::GENERIC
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

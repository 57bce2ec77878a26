//! llama.cpp's server: a few counters and gauges, with no labels and no histograms.

use serde_json::Value as Json;

use super::common::{live_output, speculation};
use crate::dialect::table::{
    Dialect, Expr, Rule, change, counter, first, formula, gauge, mean_of, rule, signal,
};
use crate::dialect::{EngineState, ExtraRoute, Profile, Purpose, Remedies, RenamedSetting};
use crate::signal::SeriesKey;
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "llamacpp",
    title: "llama.cpp",
    prefixes: &["llamacpp:"],
    rules,
    hints: &[
        (
            &[Ttft, Itl, ItlPerToken, E2e, QueueTime],
            "llama.cpp does not export latency. The tap measures it: start inferscope with --tap PORT",
        ),
        (
            &[PromptTokens, CachedTokens],
            "This llama.cpp build has no cached-token counter; newer builds have",
        ),
    ],
    profile: Profile {
        remedies: REMEDIES,
        streams_counts_unasked: true,
        extra_routes: &[PROPS, HEALTH],
        slots_setting: Some("total_slots"),
        ..Profile::GENERIC
    },
    ..Dialect::ENGINE
};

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

/// Unlike `/metrics`, this route does not wake a sleeping server.
const PROPS: ExtraRoute = ExtraRoute {
    paths: &["/props"],
    purpose: Purpose::State { needs: &["/is_sleeping"], read: read_props },
    settings: &["build_info", "model_alias", "model_path", "total_slots"],
    renamed_settings: &[RenamedSetting { name: "n_ctx", pointer: "/default_generation_settings/n_ctx" }],
};

/// This route is answered at once, while `/metrics` can wait for the batch that is being decoded.
const HEALTH: ExtraRoute =
    ExtraRoute { paths: &["/health"], purpose: Purpose::Liveness, ..ExtraRoute::SETTINGS };

fn read_props(props: &Json) -> Option<EngineState> {
    let is_sleeping = props["is_sleeping"].as_bool();
    if is_sleeping.is_none() && !props["total_slots"].is_u64() {
        return None;
    }
    // Without `--alias`, some builds give the model's whole path as its alias.
    let path = props["model_path"].as_str();
    let alias = props["model_alias"].as_str().filter(|alias| !alias.is_empty() && Some(*alias) != path);
    let model = alias.or_else(|| path?.rsplit(['/', '\\']).next()).filter(|name| !name.is_empty());
    let gauges: &[_] = match is_sleeping {
        Some(true) => &[(Asleep, 1.0), (Running, 0.0), (Queued, 0.0)],
        Some(false) => &[(Asleep, 0.0)],
        None => &[],
    };
    Some(EngineState {
        replaces_metrics: is_sleeping == Some(true),
        models: model.into_iter().map(str::to_owned).collect(),
        gauges: gauges.iter().map(|(signal, reading)| (SeriesKey::whole(*signal), *reading)).collect(),
        loaded_models: None,
    })
}

/// Output tokens are counted when a request ends, but decode steps are counted as they happen. A step
/// gives a token to each busy slot, so this estimates the tokens generated since the last scrape.
fn tokens_generated() -> Expr {
    /// After this many, requests in flight are too few to distort the lifetime ratio of tokens to steps.
    const SETTLED_SLOT_STEPS: f64 = 10_000.0;
    let (steps, busy) = ("n_decode_total", "n_busy_slots_per_decode");
    // The engine gives the mean of busy slots over its lifetime. Times the steps, that is a running total.
    let slot_steps = || {
        first([
            formula(
                [counter(steps), gauge(steps), gauge(busy), change(busy)],
                |[new_steps, steps, busy, busy_change]| {
                    Some(new_steps * busy + (steps - new_steps) * busy_change)
                },
            ),
            formula([counter(steps), gauge("requests_processing")], |[new_steps, running]| {
                Some(new_steps * running.max(1.0))
            }),
        ])
    };
    // Speculation gives more than one token for a step, and a step that only reads a prompt gives none.
    let tokens_per_slot_step =
        formula([gauge("tokens_predicted_total"), gauge(steps), gauge(busy)], |[tokens, steps, busy]| {
            let ratio = tokens / (steps * busy).max(1.0);
            Some(if steps * busy < SETTLED_SLOT_STEPS { ratio.max(1.0) } else { ratio })
        });
    let counts_no_steps = formula([gauge(steps), gauge("tokens_predicted_total")], |[steps, tokens]| {
        (steps == 0.0 && tokens > 0.0).then_some(0.0)
    });
    first([slot_steps() * tokens_per_slot_step, slot_steps()]).unless(counts_no_steps)
}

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
    rules.extend(live_output(tokens_generated()));
    rules.extend(speculation());
    rules
}

//! The prefix cache serves far less of the prompts than it used to.

use serde::{Deserialize, Serialize};

use super::dip::{Change, Dip, Levels, Needed, Sample};
use super::{Finding, RuleInput, Verdict, sentences};
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense};
use crate::signal::UnixMs;
use crate::text;

/// From this usage of the KV cache on, running requests push cached prefixes out.
const EVICTING_USAGE: f64 = 0.9;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CacheCollapse(pub Dip);

impl CacheCollapse {
    pub fn observe(&mut self, input: &RuleInput<'_>) -> Verdict {
        let RuleInput { tick, reading, .. } = input;
        let limits = &input.thresholds.cache_collapse;
        let tokens = reading.cached_tokens.zip(reading.prompt_tokens);
        let Some((part, whole)) = tokens.filter(|_| !input.cold && !tick.after_gap) else {
            return Verdict::Quiet;
        };
        let sample = Sample { part, whole, samples: reading.finished(), ..Sample::default() };
        let levels = |baseline: Option<f64>| {
            let baseline = baseline.filter(|baseline| *baseline >= limits.least_baseline).unwrap_or(0.0);
            Levels {
                low_below: baseline * limits.of_baseline,
                recovered_above: baseline * limits.clear_of_baseline,
            }
        };
        match self.0.observe(
            tick,
            sample,
            Needed { duration: limits.after, samples: limits.requests },
            levels,
        ) {
            Some(Change::Low { since, now, baseline }) => {
                Verdict::Fires(finding(input, since, &now, baseline.unwrap_or_default()))
            }
            Some(Change::Recovering(since)) => Verdict::Recovering(since),
            Some(Change::Recovered(since)) => Verdict::Clears(since),
            None => Verdict::Quiet,
        }
    }
}

fn finding(input: &RuleInput<'_>, since: UnixMs, now: &Sample, baseline: f64) -> Finding {
    let share = now.value().unwrap_or_default();
    let kv_usage = input.reading.kv_usage.map(|usage| usage.mean());
    const TRAFFIC: &str = "Look for something new at the head of the prompt, such as a timestamp, or for a router \
                           that no longer keeps a conversation on one replica.";
    let flags = input.engine.remedies.prefix_cache_misses;
    let remedy = match kv_usage >= Some(EVICTING_USAGE) {
        true => {
            sentences(["The KV cache is full, so prefixes are evicted before they are used again.", flags])
        }
        // A cache that is turned off gives no hit at all, so the flags are the first thing to check.
        false if now.part == 0.0 => sentences([flags, TRAFFIC]),
        false => sentences([TRAFFIC, flags]),
    };
    Finding {
        since,
        severity: Severity::Warning,
        weight: now.samples,
        summary: Summary::new(|tense: Tense| {
            format!(
                "The prefix cache {} {} of prompt tokens, down from a usual {}. The rest {} to be computed.",
                tense.pick("is serving", "served"),
                text::percent(share),
                text::percent(baseline),
                tense.pick("has", "had")
            )
        }),
        evidence: Evidence::default()
            .number("cache_hit_ratio", share)
            .number("usual_cache_hit_ratio", baseline)
            .number("prefill_tokens_per_s", (now.whole - now.part) / now.seconds)
            .number("requests", input.reading.completed.map(|_| now.samples))
            .number("kv_cache_usage", kv_usage),
        remedy,
    }
}

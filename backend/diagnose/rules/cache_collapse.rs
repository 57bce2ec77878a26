//! The prefix cache serves far less of the prompts than it used to.

use serde::{Deserialize, Serialize};

use super::dip::{Change, Dip, Levels, Sample};
use super::{Finding, Scene, Verdict, sentences};
use crate::diagnose::{Evidence, Severity};
use crate::signal::UnixMs;
use crate::text;

/// From here on, running requests push cached prefixes out.
const EVICTING_USAGE: f64 = 0.9;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CacheCollapse(Dip);

impl CacheCollapse {
    pub fn observe(&mut self, scene: &Scene<'_>) -> Verdict {
        let Scene { moment, reading, .. } = scene;
        let limits = &scene.thresholds.cache_collapse;
        let tokens = reading.cached_tokens.zip(reading.prompt_tokens);
        let Some((part, whole)) = tokens.filter(|_| !scene.cold && !moment.after_gap) else {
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
        match self.0.observe(moment, sample, (limits.after, limits.requests), levels) {
            Some(Change::Low { since, now, baseline }) => {
                Verdict::Fires(finding(scene, since, &now, baseline.unwrap_or_default()))
            }
            Some(Change::Recovered(since)) => Verdict::Clears(since),
            None => Verdict::Quiet,
        }
    }
}

fn finding(scene: &Scene<'_>, since: UnixMs, now: &Sample, baseline: f64) -> Finding {
    let share = now.value().unwrap_or_default();
    let kv_usage = scene.reading.kv_usage.map(|usage| usage.mean());
    let cause = match kv_usage >= Some(EVICTING_USAGE) {
        true => "The KV cache is full, so prefixes are evicted before they are used again.",
        false => {
            "Look for something new at the head of the prompt, such as a timestamp, or for a router that no \
             longer keeps a conversation on one replica."
        }
    };
    Finding {
        since,
        severity: Severity::Warning,
        weight: now.samples,
        summary: format!(
            "The prefix cache serves {} of prompt tokens, down from {}, so each prompt takes {} times the \
             prefill work.",
            text::percent(share),
            text::percent(baseline),
            text::number((1.0 - share) / (1.0 - baseline).max(0.01))
        ),
        evidence: Evidence::default()
            .number("cache_hit_ratio", share)
            .number("usual_cache_hit_ratio", baseline)
            .number("prefill_tokens_per_s", (now.whole - now.part) / now.seconds)
            .number("requests", scene.reading.completed.map(|_| now.samples))
            .number("kv_cache_usage", kv_usage),
        remedy: sentences([cause, scene.engine.remedies.prefix_cache_misses]),
    }
}

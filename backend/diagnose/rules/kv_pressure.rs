//! The KV cache is too small for the work: requests are preempted, or wait for room.

use serde::{Deserialize, Serialize};

use super::{Finding, Scene, Verdict};
use crate::diagnose::rolling::{Streak, Window, ratio, sums};
use crate::diagnose::{Evidence, Severity};
use crate::signal::UnixMs;
use crate::text;

sums! {
    struct Counts { preemptions, finished, prompt_tokens, output_tokens, }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KvPressure {
    recent: Window<Counts>,
    full: Streak,
    relieved: Streak,
}

impl KvPressure {
    pub fn observe(&mut self, scene: &Scene<'_>) -> Verdict {
        let Scene { moment, reading, .. } = scene;
        let limits = &scene.thresholds.kv_pressure;
        if reading.kv_usage.is_none() && reading.preemptions.is_none() {
            return Verdict::Quiet;
        }
        let usage = reading.kv_usage.map_or(0.0, |usage| usage.mean());
        let preemptions = reading.preemptions.unwrap_or(0.0);
        self.full.track(moment, usage >= limits.usage && reading.waiting() > Some(0.0));
        self.relieved.track(moment, preemptions <= 0.0 && usage < limits.clear_usage);
        if moment.after_gap {
            return Verdict::Quiet;
        }
        let counts = Counts {
            preemptions,
            finished: reading.finished(),
            prompt_tokens: reading.prompt_tokens.unwrap_or(0.0),
            output_tokens: reading.output_tokens.unwrap_or(0.0),
        };
        self.recent.add(moment, limits.window, counts);

        let preempting_since = (preemptions > 0.0).then(|| self.recent.total()).and_then(|recent| {
            let least = limits.preemptions.max(limits.preempted_ratio * recent.finished);
            self.recent.first(|slot| slot.preemptions > 0.0).filter(|_| recent.preemptions >= least)
        });
        match preempting_since.into_iter().chain(self.full.lasted(limits.after)).min() {
            Some(since) => Verdict::Fires(finding(scene, since, &self.recent.total())),
            None if self.full.since().is_some() => Verdict::Suspect,
            None => Verdict::clears_if(self.relieved.lasted(limits.window)),
        }
    }
}

fn finding(scene: &Scene<'_>, since: UnixMs, recent: &Counts) -> Finding {
    let usage = scene.reading.kv_usage.map(|usage| usage.highest);
    let fullness = usage.map(|usage| format!(", and is {} full", text::percent(usage))).unwrap_or_default();
    let effect = match recent.preemptions > 0.0 {
        true => format!(
            "{} within {}, against {}",
            text::count(recent.preemptions, "preemption"),
            text::span(scene.thresholds.kv_pressure.window),
            text::count(recent.finished, "completed request")
        ),
        false => "requests queue for room in it".to_owned(),
    };
    Finding {
        since,
        severity: Severity::Warning,
        weight: recent.preemptions.max(1.0) * usage.unwrap_or(1.0),
        summary: format!("The KV cache is too small for the load{fullness}: {effect}."),
        evidence: Evidence::default()
            .number("kv_cache_usage", usage)
            .number("preemptions", scene.reading.preemptions.map(|_| recent.preemptions))
            .number("preemptions_per_100_requests", ratio(100.0 * recent.preemptions, recent.finished))
            .number("queued", scene.reading.waiting())
            .number("mean_prompt_tokens", ratio(recent.prompt_tokens, recent.finished))
            .number("mean_output_tokens", ratio(recent.output_tokens, recent.finished)),
        remedy: scene.engine.remedies.kv_cache_full.to_owned(),
    }
}

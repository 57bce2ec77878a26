//! The engine answers scrapes and holds requests, but does no work.

use serde::{Deserialize, Serialize};

use super::{Finding, Scene, Verdict, sentences};
use crate::diagnose::reading::Reading;
use crate::diagnose::rolling::{Fraction, Moment, Streak};
use crate::diagnose::{Evidence, Severity};
use crate::signal::{GaugeStats, Millis, UnixMs};
use crate::text;

const SUSPECT_AFTER: Millis = Millis::seconds(15);
const WORKING_SCRAPES_TO_CLEAR: u64 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stall {
    /// Starts at the last scrape that showed work, if requests were in flight then.
    frozen: Streak,
    working: Streak,
    kv_usage: Option<f64>,
    prefill: Prefill,
}

impl Stall {
    /// `steps_show` is whether any of the engine's counters moves while it generates.
    pub fn observe(&mut self, scene: &Scene<'_>, steps_show: bool, open: bool) -> Verdict {
        let Scene { moment, reading, .. } = scene;
        let kv_before = std::mem::replace(&mut self.kv_usage, reading.kv_usage.map(|usage| usage.highest));
        // During a long prefill, vLLM's only sign of life is its filling cache.
        let kv_rose = kv_before.zip(self.kv_usage).is_some_and(|(before, now)| now > before);
        let (Some(in_flight), Some(worked)) = (reading.in_flight(|gauge| gauge.lowest), reading.worked())
        else {
            self.frozen = Streak::default();
            return Verdict::Quiet;
        };
        let worked = worked || kv_rose || reading.restarts > 0.0;
        let busy = in_flight > 0.0 && !reading.asleep;
        if !open {
            self.prefill.observe(moment.at, reading);
        }
        if worked {
            self.frozen = Streak::default();
        }
        // Where a step holds several scrapes, the work may have been seen by the last of them.
        let ambiguous = worked && moment.scrapes > 1;
        self.frozen.track(moment, busy && !ambiguous);
        if worked || self.frozen.length() >= SUSPECT_AFTER {
            self.working.track(&Moment { after_gap: false, ..*moment }, worked);
        }

        let wait = self.wait(scene, steps_show);
        if let Some(since) = self.frozen.lasted(wait) {
            Verdict::Fires(self.finding(scene, since, wait))
        } else if !busy || self.working.scrapes() >= WORKING_SCRAPES_TO_CLEAR && open {
            Verdict::Clears(self.working.since().unwrap_or(moment.at))
        } else if steps_show && self.frozen.length() >= SUSPECT_AFTER {
            Verdict::Suspect
        } else {
            Verdict::Quiet
        }
    }

    /// The longest that honest work could look like this.
    fn wait(&self, scene: &Scene<'_>, steps_show: bool) -> Millis {
        let limits = &scene.thresholds.stall;
        let mut wait = match self.prefill.longest_s() {
            _ if !steps_show => limits.unseen_progress_after,
            Some(longest) => limits.after.max(Millis::from_seconds_f64(limits.prefill_times * longest)),
            None => limits.unmeasured_after,
        };
        if scene.engine.gauge_lag > Millis::ZERO {
            wait = wait.max(limits.after + scene.engine.gauge_lag);
        }
        if scene.cold { wait * 2 } else { wait }
    }

    fn finding(&self, scene: &Scene<'_>, since: UnixMs, wait: Millis) -> Finding {
        let (reading, length) = (scene.reading, self.frozen.length());
        let in_flight = reading.in_flight(GaugeStats::mean).unwrap_or_default();
        Finding {
            since,
            severity: Severity::Critical,
            weight: length.as_seconds(),
            summary: format!(
                "No token for {} with {} in flight, although the engine still answers scrapes.",
                text::span(length),
                text::count(in_flight, "request")
            ),
            evidence: Evidence::default()
                .number("time_without_progress_s", length.as_seconds())
                .number("time_allowed_s", wait.as_seconds())
                .number("running", reading.running.map(|running| running.mean()))
                .number("queued", reading.queued.map(|queued| queued.mean()))
                .number("kv_cache_usage", self.kv_usage)
                .number("scrapes_answered", self.frozen.scrapes() as f64),
            remedy: sentences([
                "Take the replica out of rotation, save its log and restart it.",
                scene.engine.remedies.stalled,
            ]),
        }
    }
}

/// Prefill speed and prompt length over the last two hours that had traffic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Prefill {
    hour: UnixMs,
    /// This hour's, then the one before.
    tokens_per_s: [Fraction; 2],
    longest_prompt: [f64; 2],
}

impl Prefill {
    fn observe(&mut self, at: UnixMs, reading: &Reading<'_>) {
        let lengths = reading.prompt_lengths.or(reading.uncached_lengths);
        let top = lengths.and_then(|lengths| lengths.buckets.last());
        if top.is_some() && at - self.hour >= Millis::HOUR {
            self.hour = at;
            self.tokens_per_s = [Fraction::default(), self.tokens_per_s[0]];
            self.longest_prompt = [0.0, self.longest_prompt[0]];
        }
        if let Some(top) = top {
            let mean = lengths.and_then(|lengths| lengths.mean()).unwrap_or_default();
            let longest = if top.high.is_finite() { top.high } else { (2.0 * top.low).max(mean) };
            self.longest_prompt[0] = self.longest_prompt[0].max(longest);
        }
        let tokens = reading.uncached_lengths.and_then(|lengths| lengths.sum).or(reading.prefill_tokens);
        if let Some((part, whole)) = tokens.zip(reading.prefill_times.and_then(|times| times.sum)) {
            self.tokens_per_s[0] += Fraction { part, whole };
        }
    }

    fn longest_s(&self) -> Option<f64> {
        let [mut speed, earlier] = self.tokens_per_s;
        speed += earlier;
        let longest = self.longest_prompt[0].max(self.longest_prompt[1]);
        speed.value().filter(|speed| *speed > 0.0 && longest > 0.0).map(|speed| longest / speed)
    }
}

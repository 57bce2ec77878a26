//! The engine answers scrapes and holds requests or fails its probes, but does no work.

use serde::{Deserialize, Serialize};

use super::{Finding, RuleInput, Verdict, sentences};
use crate::diagnose::reading::Reading;
use crate::diagnose::rolling::{Fraction, Streak, Tick};
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense};
use crate::signal::{GaugeStats, Millis, UnixMs};
use crate::text;

const SUSPECT_AFTER: Millis = Millis::seconds(15);
const WORKING_SCRAPES_TO_CLEAR: u64 = 2;
const FAILED_PROBES_TO_OPEN: f64 = 2.0;
const RESTART_IT: &str = "Take the replica out of rotation, save its log and restart it.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stall {
    /// This starts at the last scrape that showed work, if requests were in flight then.
    frozen: Streak,
    /// The most requests that were in flight during `frozen`.
    most_in_flight: f64,
    working: Streak,
    /// This starts at the first scrape that shows a failed probe.
    failing_probes: Streak,
    kv_usage: Option<f64>,
    prefill: Prefill,
    hang_ups: HangUps,
}

impl Stall {
    /// `steps_show` is whether any of the engine's counters moves while it generates.
    pub fn observe(&mut self, input: &RuleInput<'_>, steps_show: bool, open: bool) -> Verdict {
        let RuleInput { tick, reading, .. } = input;
        let kv_before =
            std::mem::replace(&mut self.kv_usage, reading.kv_usage_of_all_ranks.map(|usage| usage.highest));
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
            self.prefill.observe(tick.at, reading);
        }
        if worked {
            self.frozen = Streak::default();
        }
        self.hang_ups.observe(reading, worked);
        // Where a step holds several scrapes, the work may have been seen by the last of them.
        let ambiguous = worked && tick.scrapes > 1;
        self.frozen.track(tick, busy && !ambiguous);
        let earlier = if self.frozen.length() > Millis::ZERO { self.most_in_flight } else { 0.0 };
        self.most_in_flight = reading.in_flight(|gauge| gauge.highest).unwrap_or(in_flight).max(earlier);
        if worked || self.frozen.length() >= SUSPECT_AFTER {
            self.working.track(&Tick { after_gap: false, ..*tick }, worked);
        }

        let failed_probes = reading.probe_failures.map_or(0.0, |failures| failures.highest);
        self.failing_probes.track(tick, failed_probes > 0.0);
        if failed_probes > 0.0 {
            self.working = Streak::default();
        }

        let wait = self.wait(input, steps_show);
        if let Some(since) = self.frozen.lasted(wait) {
            Verdict::Fires(self.finding(input, since, wait))
        } else if failed_probes >= FAILED_PROBES_TO_OPEN {
            Verdict::Fires(self.probe_finding(input, failed_probes))
        } else if !busy || self.working.scrapes() >= WORKING_SCRAPES_TO_CLEAR && open {
            Verdict::Clears(self.working.since().unwrap_or(tick.at))
        } else if let Some(since) = self.working.since().filter(|_| open && worked) {
            Verdict::Recovering(since)
        } else if steps_show && self.frozen.length() >= SUSPECT_AFTER {
            Verdict::Suspect
        } else {
            Verdict::Quiet
        }
    }

    /// Forgets the present freeze, but not how fast the engine is.
    pub fn interrupt(&mut self) {
        self.frozen = Streak::default();
    }

    /// Returns the longest time for which an engine that is working could show no progress.
    fn wait(&self, input: &RuleInput<'_>, steps_show: bool) -> Millis {
        let limits = &input.thresholds.stall;
        let mut wait = match self.prefill.longest_s() {
            _ if !steps_show => limits.unseen_progress_after,
            Some(longest) => limits.after.max(Millis::from_seconds_f64(limits.prefill_times * longest)),
            None => limits.unmeasured_after,
        };
        if input.engine.gauge_lag > Millis::ZERO {
            wait = wait.max(limits.after + input.engine.gauge_lag);
        }
        if input.cold { wait * 2 } else { wait }
    }

    fn finding(&self, input: &RuleInput<'_>, since: UnixMs, wait: Millis) -> Finding {
        let (reading, length) = (input.reading, self.frozen.length());
        let in_flight = reading.in_flight(GaugeStats::mean).unwrap_or_default();
        let may_be_stale = self.hang_ups.could_explain(in_flight);
        let [caveat, first_step] = match may_be_stale {
            true => [
                "Its HTTP counter shows that as many calls have ended, so its gauges may only be stale.",
                "Send it one request. If that is answered, the gauges were stale and nothing is wrong.",
            ],
            false => ["", ""],
        };
        Finding {
            since,
            severity: if may_be_stale { Severity::Warning } else { Severity::Critical },
            weight: length.as_seconds(),
            summary: Summary::new(|tense: Tense| {
                let frozen = format!(
                    "No token for {} with {}{} in flight, although the engine still {} scrapes.",
                    text::span(length),
                    if self.most_in_flight > in_flight { "up to " } else { "" },
                    text::count(self.most_in_flight, "request"),
                    tense.pick("answers", "answered")
                );
                sentences([frozen.as_str(), caveat])
            }),
            evidence: Evidence::default()
                .number("time_without_progress_s", length.as_seconds())
                .number("time_allowed_s", wait.as_seconds())
                .number("running", reading.running.map(|running| running.mean()))
                .number("queued", reading.queued.map(|queued| queued.mean()))
                .number("kv_cache_usage", self.kv_usage)
                .number("scrapes_answered", self.frozen.scrapes() as f64),
            remedy: sentences([
                first_step,
                if may_be_stale { "Otherwise save its log and restart it." } else { RESTART_IT },
                input.engine.remedies.stalled,
            ]),
        }
    }

    fn probe_finding(&self, input: &RuleInput<'_>, failed_probes: f64) -> Finding {
        Finding {
            since: self.failing_probes.since().unwrap_or(input.tick.at),
            severity: Severity::Critical,
            weight: failed_probes,
            summary: Summary::new(|tense: Tense| {
                format!(
                    "It {} {} in a row, each a request of one token, although it still {} scrapes.",
                    tense.pick("has failed", "failed"),
                    text::count(failed_probes, "probe"),
                    tense.pick("answers", "answered")
                )
            }),
            evidence: Evidence::default()
                .number("failed_probes", failed_probes)
                .number("running", input.reading.running.map(|running| running.mean()))
                .number("queued", input.reading.queued.map(|queued| queued.mean())),
            remedy: sentences([RESTART_IT, input.engine.remedies.stalled]),
        }
    }
}

/// The calls that ended without a completed request, since the last step with work. Older vLLM
/// updates its gauges only while it works, so they freeze when all of its clients hang up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct HangUps {
    in_last_working_step: f64,
    since_then: f64,
    /// A new request would have refreshed the gauges, unless the engine hangs.
    has_new_requests: bool,
}

impl HangUps {
    fn observe(&mut self, reading: &Reading<'_>, worked: bool) {
        let hang_ups = (reading.replies_ended.unwrap_or_default() - reading.finished()).max(0.0);
        if worked {
            *self = Self { in_last_working_step: hang_ups, ..Self::default() };
        } else {
            self.since_then += hang_ups;
            // Some routes count an arrival only when the call ends.
            self.has_new_requests |= reading.arrived > Some(hang_ups);
        }
    }

    fn could_explain(&self, in_flight: f64) -> bool {
        self.in_last_working_step + self.since_then >= in_flight && !self.has_new_requests
    }
}

/// Prefill speed and prompt length over the last two hours that had traffic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Prefill {
    hour: UnixMs,
    /// Each array holds this hour's value, then that of the hour before.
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

//! Requests queue, and for long enough to matter.

mod step_times;
mod totals;

use serde::{Deserialize, Serialize};

use super::{Finding, RuleInput, Verdict, sentences};
use crate::diagnose::limit::Limit;
use crate::diagnose::rolling::{Fraction, SpellTotals, Streak, Window, ratio, sums};
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense, Thresholds, thresholds};
use crate::signal::{GaugeStats, Millis, UnixMs};
use crate::text;
use step_times::StepTimes;
use totals::Totals;

/// How long a queue must stand, unless `after` is configured.
const USUAL_AFTER: Millis = Millis::minutes(2);
/// With waits longer than `LONG_WAIT`, a queue needs to stand for only this long.
const LONG_WAITS_AFTER: Millis = Millis::seconds(45);
const LONG_WAIT: Millis = Millis::seconds(10);
/// Where the wait cannot be worked out, it counts as long if the queue has stood for this long and
/// holds `DEEP_QUEUE_TIMES` as many requests as are running.
const DEEP_QUEUE_AFTER: Millis = Millis::MINUTE;
const DEEP_QUEUE_TIMES: f64 = 2.0;
/// After this long without waits, the spell is over and another queue has to last by itself.
const SPELL_ENDS_AFTER: Millis = Millis::seconds(30);
/// The engine times only the requests that got through, and those may have come before the queue did. Their
/// wait is not quoted if the queue's length implies one that is this many times as long.
const MAX_WAIT_LAG_TIMES: f64 = 10.0;

sums! {
    /// Gauges are multiplied by the seconds that they stand for.
    struct Load { seconds, seconds_without_queue, waiting, running, finished, scrapes, queue_time_s, }
}

impl Load {
    fn of(input: &RuleInput<'_>, waiting: f64) -> Self {
        let (reading, seconds) = (input.reading, input.tick.elapsed.as_seconds());
        let sometimes_empty = reading.queued.is_some_and(|queued| queued.lowest <= 0.0);
        let empty_share = if sometimes_empty { 0.5 } else { 0.0 };
        Self {
            seconds,
            seconds_without_queue: seconds * if waiting > 0.0 { empty_share } else { 1.0 },
            waiting: waiting * seconds,
            running: reading.running.map_or(0.0, |running| running.mean()) * seconds,
            finished: reading.finished(),
            scrapes: 1.0,
            queue_time_s: reading
                .queue_times
                .and_then(|times| times.sum)
                .filter(|_| waiting > 0.0)
                .unwrap_or(0.0),
        }
    }

    /// Returns the time that requests spent waiting. The engine's own queue time is recorded only when a
    /// request leaves or ends, so it lags. The queue's length over time does not, but it misses what
    /// happens between scrapes. Either can only be too low, so the larger one is used.
    fn waited_s(&self) -> f64 {
        self.waiting.max(self.queue_time_s)
    }

    /// By Little's law, the mean wait is the time spent waiting divided by the requests that got through.
    fn waits_longer_than(&self, wait_s: f64) -> bool {
        self.waited_s() > self.finished * wait_s
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saturation {
    /// How long the present queue has stood. It may have been empty for a small share of that time.
    queueing: Streak,
    recent: Window<Load>,
    spell: Option<SpellTotals<Totals>>,
    /// The present queue has lasted long enough to be reported.
    has_fired: bool,
    has_long_waits: bool,
    /// How long the mean wait, which `calm_wait` sums up, has been under half of the limit.
    calm: Streak,
    calm_wait: Fraction,
    /// When the last reported spell ended, and how long the replica has been watched since.
    last_end: Option<UnixMs>,
    since_last_end: Streak,
    step_times: StepTimes,
    /// The requests in flight at the last reading, if none of them waited.
    in_flight_without_queue: Option<f64>,
}

impl Saturation {
    pub fn observe(&mut self, input: &RuleInput<'_>, is_stalled: bool, is_open: bool) -> Verdict {
        let (tick, limits) = (&input.tick, &input.thresholds.saturation);
        let Some(waiting) = input.reading.waiting() else { return Verdict::Quiet };
        let load = Load::of(input, waiting);
        self.in_flight_without_queue = input.reading.in_flight(GaugeStats::mean).filter(|_| waiting <= 0.0);
        self.step_times.observe(input);
        // An incident that release 0.1.0 opened has no spell here yet.
        self.has_fired |= is_open && self.last_end.is_none();
        let is_calm = self.track_calm(input, &load);

        // A queue that builds up behind a stall is the stall's symptom.
        if !self.has_fired && (tick.after_gap || is_stalled || (self.spell.is_none() && waiting <= 0.0)) {
            self.forget_queue();
            return self.after_spell(input, true);
        }
        self.queueing.track(tick, true);
        self.recent.add(tick, limits.after.unwrap_or(USUAL_AFTER), load);
        let holds = waiting > 0.0 && !(self.has_fired && is_calm);
        self.spell.get_or_insert_with(|| SpellTotals::new(tick.at)).add(tick, Totals::of(input), holds);
        self.has_long_waits = self.finds_long_waits(input);
        self.has_fired = self.has_fired || self.has_lasted(limits, waiting);

        match &self.spell {
            Some(spell) if self.has_fired && holds => {
                let finding = self.finding(input, spell, waiting);
                (self.calm, self.calm_wait, self.since_last_end) = Default::default();
                Verdict::Fires(finding)
            }
            Some(spell) if self.has_fired => {
                self.last_end = Some(spell.until);
                if self.calm.lasted(SPELL_ENDS_AFTER).is_some() {
                    self.forget_queue();
                }
                self.after_spell(input, true)
            }
            _ => self.after_spell(input, is_calm || self.spell.is_none()),
        }
    }

    /// Forgets the present queue and the last spell, but not how fast the engine is.
    pub fn interrupt(&mut self) {
        *self = Self { step_times: std::mem::take(&mut self.step_times), ..Self::default() };
    }

    pub fn has_long_waits(&self) -> bool {
        self.has_long_waits
    }

    /// Says whether the present queue can only have been reported for its long waits.
    pub fn is_early(&self, thresholds: &Thresholds) -> bool {
        self.queueing.length() < thresholds.saturation.after.unwrap_or(USUAL_AFTER)
    }

    pub fn in_flight_without_queue(&self) -> Option<f64> {
        self.in_flight_without_queue
    }

    fn track_calm(&mut self, input: &RuleInput<'_>, load: &Load) -> bool {
        let limits = &input.thresholds.saturation;
        self.calm_wait += Fraction { part: load.waited_s(), whole: load.finished };
        let is_calm = self.calm_wait.part <= self.calm_wait.whole * limits.wait.as_seconds() / 2.0;
        self.calm.track(&input.tick, is_calm);
        if !is_calm || self.calm.lasted(limits.clear_after * 2).is_some() {
            self.calm_wait = Fraction::default();
        }
        is_calm
    }

    fn finds_long_waits(&self, input: &RuleInput<'_>) -> bool {
        let (recent, limits) = (self.recent.total(), &input.thresholds.saturation);
        let has_stood = recent.seconds_without_queue <= (1.0 - limits.queued_ratio) * recent.seconds;
        // Without a request counter, a scrape shows only whether any request ended. That is close to the
        // number of requests if most scrapes show none.
        let is_counted = input.reading.completed.is_some() || 2.0 * recent.finished <= recent.scrapes;
        let is_deep =
            self.queueing.length() >= DEEP_QUEUE_AFTER && recent.waiting >= DEEP_QUEUE_TIMES * recent.running;
        has_stood
            && (is_counted || is_deep)
            && recent.waits_longer_than(LONG_WAIT.max(limits.wait).as_seconds())
    }

    /// Says whether the queue is worth an incident. Forgets it if it has been too often empty or too short.
    fn has_lasted(&mut self, limits: &thresholds::Saturation, waiting: f64) -> bool {
        let (recent, after, wait_s) =
            (self.recent.total(), limits.after.unwrap_or(USUAL_AFTER), limits.wait.as_seconds());
        let is_old = self.queueing.lasted(after).is_some();
        if recent.seconds_without_queue > (1.0 - limits.queued_ratio) * after.as_seconds()
            || (is_old && !recent.waits_longer_than(wait_s / 2.0))
        {
            self.forget_queue();
            return false;
        }
        let is_urgent =
            limits.after.is_none() && self.has_long_waits && self.queueing.lasted(LONG_WAITS_AFTER).is_some();
        waiting > 0.0 && (is_urgent || (is_old && recent.waits_longer_than(wait_s)))
    }

    fn forget_queue(&mut self) {
        (self.queueing, self.spell, self.has_fired, self.has_long_waits) = Default::default();
        self.recent.clear();
    }

    /// `may_clear` is false while a new queue stands that may yet become the next spell.
    fn after_spell(&mut self, input: &RuleInput<'_>, may_clear: bool) -> Verdict {
        let Some(end) = self.last_end else { return Verdict::Quiet };
        self.since_last_end.track(&input.tick, true);
        match self.since_last_end.lasted(input.thresholds.saturation.clear_after) {
            Some(_) if may_clear => Verdict::Clears(end),
            _ => Verdict::Recovering(end),
        }
    }

    /// Every figure is for the whole spell so far, except the number that is waiting now.
    fn finding(&self, input: &RuleInput<'_>, spell: &SpellTotals<Totals>, waiting_now: f64) -> Finding {
        let totals = &spell.totals;
        let mut figures = totals.figures();
        let batch = figures.running_mean.zip(figures.time_per_token_s);
        figures.light_load_time_per_token_s =
            batch.and_then(|(size, time_s)| self.step_times.at_light_load(size, time_s));
        let limit = Limit::with_configured_slots(&figures, input.slots);
        let queued = totals.queued.value().unwrap_or(waiting_now);
        let (arrived, completed) = (totals.arrived.value(), totals.completed.value());
        let implied_wait = completed.and_then(|completed| ratio(queued, completed));
        let wait = totals.queue_time.value().filter(|wait| implied_wait <= Some(wait * MAX_WAIT_LAG_TIMES));

        let write = |tense: Tense| {
            let queue = match tense {
                Tense::Present => {
                    format!("Requests are queueing, with {} waiting now.", text::number(waiting_now))
                }
                Tense::Past => format!("Requests queued, {} at a time on average.", text::number(queued)),
            };
            let cause = text::sentence(&limit.explain(&figures, tense));
            let wait = wait.map(|wait| {
                format!(
                    "{} waited about {} each.",
                    tense.pick("Those served so far", "They"),
                    text::seconds(wait)
                )
            });
            // The burst that began a queue can precede its span, and fewer arrivals would then mislead.
            let rates = completed.map(|completed| {
                let (time, done) = (tense.pick("this", "that"), text::number(completed));
                match arrived.filter(|arrived| *arrived > completed).map(text::number) {
                    Some(arrived) => {
                        format!("Over {time} time, {arrived} requests/s arrived and {done} completed.")
                    }
                    None => format!("Over {time} time, {done} requests/s completed."),
                }
            });
            sentences([
                &queue,
                wait.as_deref().unwrap_or_default(),
                &cause,
                rates.as_deref().unwrap_or_default(),
            ])
        };
        let estimated_wait = implied_wait.filter(|_| wait.is_none());
        let remedies = &input.engine.remedies;
        Finding {
            since: spell.since,
            severity: Severity::Warning,
            weight: totals.queued.part,
            summary: Summary::new(write),
            evidence: Evidence::default()
                .number("queued", queued)
                .number("wait_s", wait.or(estimated_wait))
                .text("wait_is", estimated_wait.map_or("", |_| "estimated from the queue's length"))
                .number("arrived_per_s", arrived)
                .number("completed_per_s", completed)
                .number("running", figures.running_mean)
                .number("slots", figures.slots().filter(|_| limit == Limit::Slots))
                .number("kv_cache_usage", figures.kv_cache_usage)
                .number("time_per_token_s", figures.time_per_token_s)
                .number("time_per_token_at_light_load_s", figures.light_load_time_per_token_s)
                .text("limit", limit.name()),
            remedy: sentences([limit.remedy(remedies), remedies.shed_load]),
        }
    }
}

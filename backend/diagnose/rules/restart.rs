//! Restarts, the cold start after one, and crash loops.

use serde::{Deserialize, Serialize};

use super::{Finding, RuleInput, Verdict, sentences};
use crate::diagnose::rolling::{SpellTotals, Streak, Window};
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense, Thresholds};
use crate::signal::{GaugeStats, UnixMs};
use crate::text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Restart {
    latest: Option<UnixMs>,
    finished_since: f64,
    recent: Window<f64>,
    stable: Streak,
    previous_answer: Option<UnixMs>,
    previous_in_flight: Option<f64>,
    /// The restarts of the present crash loop.
    crash_loop: Option<SpellTotals<f64>>,
}

impl Restart {
    /// Only a restart that was seen makes a replica cold. Being scraped for the first time does not.
    pub fn is_cold(&self, at: UnixMs, thresholds: &Thresholds) -> bool {
        self.latest.is_some_and(|latest| thresholds.restart.is_cold(at - latest, self.finished_since))
    }

    /// Says whether the replica would be cold however many requests it had completed.
    pub fn is_starting(&self, at: UnixMs, thresholds: &Thresholds) -> bool {
        self.latest.is_some_and(|latest| thresholds.restart.is_cold(at - latest, f64::INFINITY))
    }

    pub fn observe(&mut self, input: &RuleInput<'_>, is_open: bool) -> Verdict {
        let RuleInput { tick, reading, thresholds, .. } = input;
        let restarted = reading.restarts > 0.0 && !reading.mixed;
        self.stable.track(tick, !restarted);
        let verdict = if restarted {
            self.latest = Some(tick.at);
            self.finished_since = 0.0;
            self.recent.add(tick, thresholds.restart.loop_window, reading.restarts);
            self.report(input, is_open)
        } else {
            self.crash_loop.take_if(|_| !is_open);
            // The loop is recovering once the process has outlived two of the loop's usual runs.
            let two_runs = self
                .crash_loop
                .as_ref()
                .map(|all| (all.until - all.since).as_seconds() * 2.0 / (all.totals - 1.0).max(1.0));
            match self.stable.lasted(thresholds.restart.loop_window) {
                None if two_runs > Some(self.stable.length().as_seconds()) => Verdict::Quiet,
                _ => Verdict::of_absence(&self.stable, thresholds.restart.loop_window),
            }
        };
        if reading.mixed {
            (self.latest, self.recent) = Default::default();
        }
        // An engine that counts no requests is warm after `cold_for`.
        self.finished_since += reading.completed.unwrap_or(thresholds.restart.cold_requests);
        self.previous_answer = Some(tick.at);
        self.previous_in_flight = reading.in_flight(GaugeStats::mean);
        verdict
    }

    fn report(&mut self, input: &RuleInput<'_>, is_open: bool) -> Verdict {
        let (tick, limits) = (&input.tick, &input.thresholds.restart);
        if let Some(crash_loop) = &mut self.crash_loop {
            crash_loop.add(tick, input.reading.restarts, true);
        } else if is_open || self.recent.total() >= limits.loop_restarts {
            let since = self.recent.first(|_| true).unwrap_or(tick.at);
            self.crash_loop = Some(SpellTotals::from_window(since, tick, &self.recent));
        }
        let restarts = self.crash_loop.as_ref().map_or(input.reading.restarts, |all| all.totals);
        let unseen = self.previous_answer.map(|previous| tick.at - previous);
        let lost = self.previous_in_flight.map(f64::round);
        let evidence = Evidence::default()
            .number("restarts", restarts)
            .number("time_between_answers_s", unseen.map(|unseen| unseen.as_seconds()))
            .number("in_flight_before", lost);
        if let Some(crash_loop) = &self.crash_loop {
            let (times, length) =
                (text::count(restarts, "time"), text::span(crash_loop.until - crash_loop.since));
            let write = |tense: Tense| {
                format!(
                    "Crash loop: the engine {} {times} in {length}.",
                    tense.pick("has restarted", "restarted")
                )
            };
            return Verdict::Fires(Finding {
                since: crash_loop.since,
                severity: Severity::Critical,
                weight: restarts,
                summary: Summary::new(write),
                evidence,
                remedy: sentences([
                    "Read the log from just before an exit.",
                    input.engine.remedies.out_of_memory,
                ]),
            });
        }
        let mut summary = match restarts > 1.0 {
            true => format!("The engine restarted {}", text::count(restarts, "time")),
            false => "The engine restarted".to_owned(),
        };
        if let Some(lost) = lost.filter(|lost| *lost >= 1.0) {
            summary += &format!(", with {} in flight when last seen", text::count(lost, "request"));
        }
        Verdict::Happened(Finding {
            since: tick.at,
            severity: Severity::Info,
            weight: restarts,
            summary: Summary::of_event(
                summary
                    + ". A new process starts with an empty prefix cache, which can slow its first requests.",
            ),
            evidence,
            remedy: sentences([
                "If nobody asked for it, read the engine's log.",
                input.engine.remedies.slow_start,
            ]),
        })
    }
}

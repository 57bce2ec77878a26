//! Restarts, the cold start after one, and crash loops.

use serde::{Deserialize, Serialize};

use super::{Finding, Scene, Verdict, sentences};
use crate::diagnose::rolling::{Streak, Window};
use crate::diagnose::{Evidence, Severity, Thresholds};
use crate::signal::{GaugeStats, UnixMs};
use crate::text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Restart {
    latest: Option<UnixMs>,
    finished_since: f64,
    recent: Window<f64>,
    stable: Streak,
    previous_answer: Option<UnixMs>,
    previous_in_flight: Option<f64>,
}

impl Restart {
    /// Only a restart that we saw makes a replica cold; our first sight of it does not.
    pub fn is_cold(&self, at: UnixMs, thresholds: &Thresholds) -> bool {
        let limits = &thresholds.restart;
        self.latest
            .is_some_and(|latest| at - latest < limits.cold_for || self.finished_since < limits.cold_requests)
    }

    pub fn observe(&mut self, scene: &Scene<'_>, open: bool) -> Verdict {
        let Scene { moment, reading, thresholds, .. } = scene;
        let restarted = reading.restarts > 0.0 && !reading.mixed;
        self.stable.track(moment, !restarted);
        let verdict = if restarted {
            self.latest = Some(moment.at);
            self.finished_since = 0.0;
            self.recent.add(moment, thresholds.restart.loop_window, reading.restarts);
            self.report(scene, open)
        } else {
            Verdict::clears_if(self.stable.lasted(thresholds.restart.loop_window))
        };
        if reading.mixed {
            (self.latest, self.recent) = Default::default();
        }
        self.finished_since += reading.finished();
        self.previous_answer = Some(moment.at);
        self.previous_in_flight = reading.in_flight(GaugeStats::mean);
        verdict
    }

    fn report(&self, scene: &Scene<'_>, open: bool) -> Verdict {
        let (at, limits) = (scene.moment.at, &scene.thresholds.restart);
        let restarts = self.recent.total();
        let unseen = self.previous_answer.map(|previous| at - previous);
        let lost = self.previous_in_flight.map(f64::round);
        let evidence = Evidence::default()
            .number("restarts", restarts)
            .number("time_between_answers_s", unseen.map(|unseen| unseen.as_seconds()))
            .number("in_flight_before", lost);
        let times = format!("{} within {}", text::count(restarts, "time"), text::span(limits.loop_window));
        if open || restarts >= limits.loop_restarts {
            return Verdict::Fires(Finding {
                since: self.recent.first(|_| true).unwrap_or(at),
                severity: Severity::Critical,
                weight: restarts,
                summary: format!("Crash loop: the engine restarted {times}."),
                evidence,
                remedy: sentences([
                    "Read the log from just before an exit.",
                    scene.engine.remedies.out_of_memory,
                ]),
            });
        }
        let mut summary = match restarts > 1.0 {
            true => format!("The engine restarted {times}"),
            false => "The engine restarted".to_owned(),
        };
        if let Some(lost) = lost.filter(|lost| *lost >= 1.0) {
            summary += &format!(", with {} in flight when last seen", text::count(lost, "request"));
        }
        Verdict::Happened(Finding {
            since: at,
            severity: Severity::Info,
            weight: restarts,
            summary: summary + ". Its first requests are slower, and its prefix cache starts empty.",
            evidence,
            remedy: sentences([
                "If nobody asked for it, read the engine's log.",
                scene.engine.remedies.slow_start,
            ]),
        })
    }
}

//! A burst of server errors.

use serde::{Deserialize, Serialize};

use super::{Finding, Scene, Verdict, sentences};
use crate::diagnose::rolling::{Streak, Window, sums};
use crate::diagnose::series::Series;
use crate::diagnose::{Evidence, Severity};
use crate::query::Group;
use crate::signal::{Signal, UnixMs};
use crate::text;

sums! {
    pub struct Outcomes { server_errors, finished_in_error, completed, }
}

impl Outcomes {
    /// `None` where the step did not count failures, which is not the same as having none.
    pub fn of(whole: &Group, step: usize) -> Option<Self> {
        let count = |signal| Series::of(whole, signal).increase(step);
        let server_errors = count(Signal::Requests5xx);
        let finished_in_error = Series::named(whole, Signal::FinishReasons, "error").increase(step);
        server_errors.or(finished_in_error)?;
        Some(Self {
            server_errors: server_errors.unwrap_or(0.0),
            finished_in_error: finished_in_error.unwrap_or(0.0),
            completed: count(Signal::RequestsCompleted)? - count(Signal::ErrorsAmongCompleted).unwrap_or(0.0),
        })
    }

    /// One request can be counted both ways, so the larger count stands.
    pub fn failed(&self) -> f64 {
        self.server_errors.max(self.finished_in_error)
    }

    pub fn requests(&self) -> f64 {
        (self.completed - self.finished_in_error).max(0.0) + self.failed()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Errors {
    recent: Window<Outcomes>,
    client_errors: Window<f64>,
    watched: Streak,
    last_bad: UnixMs,
}

impl Errors {
    pub fn observe(&mut self, scene: &Scene<'_>, open: bool) -> Verdict {
        let Scene { moment, reading, .. } = scene;
        let limits = &scene.thresholds.errors;
        if reading.server_errors.is_none() && reading.finished_in_error.is_none() {
            return Verdict::Quiet;
        }
        self.watched.track(moment, true);
        if moment.after_gap {
            return Verdict::Quiet;
        }
        let outcomes = Outcomes {
            server_errors: reading.server_errors.unwrap_or(0.0),
            finished_in_error: reading.finished_in_error.unwrap_or(0.0),
            completed: reading.finished() - reading.errors_among_completed.unwrap_or(0.0),
        };
        self.recent.add(moment, limits.window, outcomes);
        self.client_errors.add(moment, limits.window, reading.client_errors.unwrap_or(0.0));
        if outcomes.failed() <= 0.0 && !open {
            return Verdict::Quiet;
        }

        let recent = self.recent.total();
        let share = recent.failed() / (recent.requests() + self.client_errors.total()).max(1.0);
        if share < limits.clear_ratio {
            return Verdict::clears_if(self.watched.lasted(limits.window).map(|_| self.last_bad));
        }
        if outcomes.failed() <= 0.0 {
            return Verdict::Quiet;
        }
        self.last_bad = moment.end;
        if recent.failed() < limits.errors || share < limits.ratio {
            return Verdict::Quiet;
        }
        let since = self.recent.first(|slot| slot.failed() > limits.clear_ratio * slot.requests());
        Verdict::Fires(self.finding(scene, since.unwrap_or(moment.at), share))
    }

    fn finding(&self, scene: &Scene<'_>, since: UnixMs, share: f64) -> Finding {
        let (reading, recent) = (scene.reading, self.recent.total());
        let overload = match reading.waiting() >= Some(1.0) {
            true => "Requests are queueing too, so it may be refusing an overload; add capacity.",
            false => scene.engine.remedies.out_of_memory,
        };
        Finding {
            since,
            severity: Severity::Critical,
            weight: recent.failed(),
            summary: format!(
                "{} of requests fail with a server error: {} within {}.",
                text::percent(share),
                text::number(recent.failed()),
                text::span(scene.thresholds.errors.window)
            ),
            evidence: Evidence::default()
                .number("error_ratio", share)
                .number("requests_5xx", reading.server_errors.map(|_| recent.server_errors))
                .number("finished_in_error", reading.finished_in_error.map(|_| recent.finished_in_error))
                .number("requests_4xx", reading.client_errors.map(|_| self.client_errors.total()))
                .number("requests_completed", reading.completed.map(|_| recent.completed))
                .number("queued", reading.waiting()),
            remedy: sentences(["Read the engine's log from the first error on.", overload]),
        }
    }
}

//! A burst of server errors.

use serde::{Deserialize, Serialize};

use super::{Finding, RECOVERING_AFTER, RuleInput, Verdict, sentences};
use crate::diagnose::rolling::{SpellTotals, Streak, Window, sums};
use crate::diagnose::series::Series;
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense};
use crate::query::Group;
use crate::signal::{Signal, UnixMs};
use crate::text;

sums! {
    pub struct Outcomes {
        server_errors,
        finished_in_error,
        completed,
        /// The server errors that were refusals for overload.
        refused,
        client_errors,
    }
}

impl Outcomes {
    /// Returns `None` where the step did not count failures, which is not the same as having none.
    pub fn of(whole: &Group, step: usize) -> Option<Self> {
        let count = |signal| Series::of(whole, signal).increase(step);
        let server_errors = count(Signal::Requests5xx);
        let finished_in_error = Series::named(whole, Signal::FinishReasons, "error").increase(step);
        server_errors.or(finished_in_error)?;
        Some(Self {
            server_errors: server_errors.unwrap_or(0.0),
            finished_in_error: finished_in_error.unwrap_or(0.0),
            completed: count(Signal::RequestsCompleted)? - count(Signal::ErrorsAmongCompleted).unwrap_or(0.0),
            ..Self::default()
        })
    }

    /// One request can be counted both ways, so the larger count is used.
    pub fn failed(&self) -> f64 {
        self.server_errors.max(self.finished_in_error)
    }

    pub fn requests(&self) -> f64 {
        (self.completed - self.finished_in_error).max(0.0) + self.failed()
    }

    /// Returns the share of all requests that failed, counting those that were invalid.
    fn failed_share(&self) -> f64 {
        self.failed() / (self.requests() + self.client_errors).max(1.0)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Errors {
    recent: Window<Outcomes>,
    watched: Streak,
    /// The end of the last step whose errors kept the share above the level at which it clears.
    last_bad: UnixMs,
    /// This is set from when the rule fires until it clears.
    spell: Option<SpellTotals<Outcomes>>,
}

impl Errors {
    pub fn observe(&mut self, input: &RuleInput<'_>, is_open: bool) -> Verdict {
        let RuleInput { tick, reading, .. } = input;
        let limits = &input.thresholds.errors;
        if reading.server_errors.is_none() && reading.finished_in_error.is_none() {
            return Verdict::Quiet;
        }
        self.watched.track(tick, true);
        if tick.after_gap {
            return Verdict::Quiet;
        }
        let outcomes = Outcomes {
            server_errors: reading.server_errors.unwrap_or(0.0),
            finished_in_error: reading.finished_in_error.unwrap_or(0.0),
            completed: reading.finished() - reading.errors_among_completed.unwrap_or(0.0),
            refused: reading.refused.unwrap_or(0.0),
            client_errors: reading.client_errors.unwrap_or(0.0),
        };
        self.recent.add(tick, limits.window, outcomes);
        if outcomes.failed() <= 0.0 && !is_open && self.spell.is_none() {
            return Verdict::Quiet;
        }

        let recent = self.recent.total();
        let is_rare = recent.failed_share() < limits.clear_ratio;
        let holds = outcomes.failed() > 0.0 && !is_rare;
        let is_burst = recent.failed() >= limits.errors && recent.failed_share() >= limits.ratio;
        if let Some(spell) = &mut self.spell {
            spell.add(tick, outcomes, holds);
        } else if holds && (is_burst || is_open) {
            let since = self.recent.first(|slot| slot.failed() > limits.clear_ratio * slot.requests());
            self.spell = Some(SpellTotals::from_window(since.unwrap_or(tick.at), tick, &self.recent));
        }
        if holds {
            self.last_bad = tick.end;
            self.spell.as_ref().map_or(Verdict::Quiet, |spell| Verdict::Fires(finding(input, spell)))
        } else if is_rare && self.watched.lasted(limits.window).is_some() {
            self.spell = None;
            Verdict::Clears(self.last_bad)
        } else if tick.at - self.last_bad >= RECOVERING_AFTER {
            Verdict::Recovering(self.last_bad)
        } else {
            Verdict::Quiet
        }
    }
}

fn finding(input: &RuleInput<'_>, spell: &SpellTotals<Outcomes>) -> Finding {
    const READ_LOG: &str = "Read the engine's log from the first error on.";
    let (reading, totals, remedies) = (input.reading, &spell.totals, &input.engine.remedies);
    let is_refusing = 2.0 * totals.refused >= totals.failed();
    let remedy = match is_refusing {
        true => remedies.queue_full.to_owned(),
        false if reading.waiting() >= Some(1.0) => sentences([
            READ_LOG,
            "Requests are queueing too. If the log shows refusals or timeouts, add replicas.",
            remedies.false_errors,
        ]),
        false => sentences([READ_LOG, remedies.out_of_memory, remedies.false_errors]),
    };
    let write = |tense: Tense| {
        let failures = format!(
            "{} of requests {} with a server error: {} {}.",
            text::percent(totals.failed_share()),
            tense.pick("have failed", "failed"),
            text::number(totals.failed()),
            tense.pick("so far", "in all")
        );
        let cause =
            tense.pick("The engine refuses them as overload.", "The engine refused them as overload.");
        sentences([failures.as_str(), if is_refusing { cause } else { "" }])
    };
    Finding {
        since: spell.since,
        severity: Severity::Critical,
        weight: totals.failed(),
        summary: Summary::new(write),
        evidence: Evidence::default()
            .number("error_ratio", totals.failed_share())
            .number("requests_5xx", reading.server_errors.map(|_| totals.server_errors))
            .number("finished_in_error", reading.finished_in_error.map(|_| totals.finished_in_error))
            .number("requests_4xx", reading.client_errors.map(|_| totals.client_errors))
            .number("requests_completed", reading.completed.map(|_| totals.completed))
            .number("queued", reading.waiting())
            .text("cause", if is_refusing { "refusals" } else { "" }),
        remedy,
    }
}

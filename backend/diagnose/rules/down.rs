//! The replica does not answer, or answers with something other than its metrics.

use serde::{Deserialize, Serialize};

use super::{Finding, RuleInput, Verdict};
use crate::diagnose::rolling::Streak;
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense};
use crate::dialect::Profile;
use crate::signal::{Failure, GaugeStats, UnixMs};
use crate::text;

const ANSWERS_TO_CLEAR: u64 = 2;
/// A reply such as a 401 or 404 is reported when it has lasted this many times as long as an outage must.
const UNREADABLE_AFTER_TIMES: i64 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Down {
    failing: Streak,
    /// This leaves out timeouts, which a busy engine can cause.
    refusing: Streak,
    /// The server replies, but not with metrics.
    unreadable: Streak,
    answering: Streak,
    first_scrape: Option<UnixMs>,
    last_answer: Option<UnixMs>,
    /// The number of requests in flight at the last answer.
    in_flight: Option<f64>,
    asleep: bool,
}

impl Down {
    /// Unlike the other rules, this one is shown failed scrapes too.
    pub fn observe(&mut self, input: &RuleInput<'_>, is_open: bool) -> Verdict {
        let RuleInput { tick, reading, thresholds, .. } = input;
        let failure = reading.failure.filter(|_| reading.answered == 0 && !self.asleep);
        let outage = failure.filter(|failure| *failure != Failure::Setup);
        self.failing.track(tick, outage.is_some());
        if outage != Some(Failure::Timeout) || tick.after_gap {
            self.refusing.track(tick, outage.is_some_and(|failure| failure != Failure::Timeout));
        }
        self.unreadable.track(tick, failure == Some(Failure::Setup));
        self.answering.track(tick, reading.answered > 0);
        if reading.answered > 0 {
            self.last_answer = Some(tick.at);
            self.in_flight = reading.in_flight(GaugeStats::mean);
            self.asleep = reading.asleep;
        }

        let limits = &thresholds.down;
        // A new engine can take many minutes to load its model.
        let is_new = tick.at - *self.first_scrape.get_or_insert(tick.at) < limits.first_answer_after;
        let is_new = is_new
            && input
                .pod
                .is_none_or(|pod| !pod.has_failed() && tick.at - pod.created < limits.first_answer_after);
        let is_awaited = is_new && self.last_answer.is_none() && !is_open;
        let has_lasted =
            self.refusing.lasted(limits.after).or(self.failing.lasted(limits.timeouts_after)).is_some();
        let streak = match failure {
            Some(Failure::Setup)
                if self.unreadable.lasted(limits.after * UNREADABLE_AFTER_TIMES).is_some() =>
            {
                Some(&self.unreadable)
            }
            _ => (has_lasted && !is_awaited).then_some(&self.failing),
        };
        match (failure.zip(streak), self.answering.since()) {
            (Some((failure, streak)), _) => Verdict::Fires(self.finding(input, failure, streak)),
            (None, Some(since)) if self.answering.scrapes() >= ANSWERS_TO_CLEAR => Verdict::Clears(since),
            (None, Some(since)) => Verdict::Recovering(since),
            (None, None) => Verdict::Quiet,
        }
    }

    /// Forgets the present failures, but not that the replica has answered before.
    pub fn interrupt(&mut self) {
        (self.failing, self.refusing, self.unreadable, self.in_flight) = Default::default();
    }

    fn finding(&self, input: &RuleInput<'_>, failure: Failure, streak: &Streak) -> Finding {
        let length = streak.length() + input.tick.elapsed;
        let is_outage = failure != Failure::Setup;
        let lost = self.in_flight.filter(|count| is_outage && *count >= 1.0);
        let lost = lost.map(|count| format!(" It had {} in flight.", text::count(count.round(), "request")));
        let missing = match self.last_answer {
            _ if !is_outage => "No metrics for",
            Some(_) => "No answer for",
            None => "No first answer after",
        };
        let write = |tense| {
            format!(
                "{missing} {}: {}.{}",
                text::span(length),
                cause(failure, tense),
                lost.as_deref().unwrap_or_default()
            )
        };
        Finding {
            since: streak.since().unwrap_or(input.tick.at),
            severity: if is_outage { Severity::Critical } else { Severity::Warning },
            weight: length.as_seconds(),
            summary: Summary::new(write),
            evidence: Evidence::default()
                .text("failure", failure.name())
                .number("failed_scrapes", streak.scrapes() as f64)
                .number("unavailable_s", length.as_seconds())
                .time("last_good_scrape", self.last_answer)
                .number("in_flight_before", self.in_flight),
            remedy: remedy(failure, input.engine).to_owned(),
        }
    }
}

fn cause(failure: Failure, tense: Tense) -> &'static str {
    match failure {
        Failure::Dns => tense.pick("its name does not resolve", "its name did not resolve"),
        Failure::Tls => tense.pick("the TLS handshake fails", "the TLS handshake failed"),
        Failure::Timeout => tense
            .pick("it accepts connections but never replies", "it accepted connections but never replied"),
        Failure::ServerError => {
            tense.pick("it replies with a server error", "it replied with a server error")
        }
        Failure::Connection => tense.pick("connections fail", "connections failed"),
        Failure::Setup => tense.pick(
            "the server replies with something else, such as a 401 or 404, so no fault in it can be seen",
            "the server replied with something else, such as a 401 or 404, so no fault in it could be seen",
        ),
    }
}

fn remedy(failure: Failure, engine: &Profile) -> &'static str {
    match failure {
        Failure::Dns => "Check the target's host name and its DNS record.",
        Failure::Tls => "Check the certificate's name, expiry and issuer.",
        Failure::Timeout => "The process may be hung or starved of CPU. Save its log, then restart it.",
        Failure::ServerError => engine.remedies.metrics_fail,
        Failure::Connection => {
            "Check that the engine is running. The end of its log and the GPU's events (`dmesg | grep Xid`) \
             usually say why it stopped."
        }
        Failure::Setup => {
            "Check the target's URL and credentials, and that the engine's metrics are turned on. \
             `inferscope check URL` shows the reply."
        }
    }
}

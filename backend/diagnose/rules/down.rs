//! The replica does not answer.

use serde::{Deserialize, Serialize};

use super::{Finding, Scene, Verdict};
use crate::diagnose::rolling::Streak;
use crate::diagnose::{Evidence, Severity};
use crate::dialect::Profile;
use crate::signal::{Failure, GaugeStats, UnixMs};
use crate::text;

const ANSWERS_TO_CLEAR: u64 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Down {
    failing: Streak,
    /// Failures other than timeouts, which a busy engine can cause.
    refusing: Streak,
    answering: Streak,
    last_answer: Option<UnixMs>,
    in_flight: Option<f64>,
    asleep: bool,
}

impl Down {
    /// Unlike the other rules, it is shown failed scrapes too.
    pub fn observe(&mut self, scene: &Scene<'_>) -> Verdict {
        let Scene { moment, reading, thresholds, .. } = scene;
        let failure = reading.failure.filter(|_| reading.answered == 0 && !self.asleep);
        self.failing.track(moment, failure.is_some());
        if failure != Some(Failure::Timeout) || moment.after_gap {
            self.refusing.track(moment, failure.is_some_and(|failure| failure != Failure::Timeout));
        }
        self.answering.track(moment, reading.answered > 0);
        if reading.answered > 0 {
            self.last_answer = Some(moment.at);
            self.in_flight = reading.in_flight(GaugeStats::mean);
            self.asleep = reading.asleep;
        }

        let limits = &thresholds.down;
        let is_down =
            self.refusing.lasted(limits.after).or(self.failing.lasted(limits.timeouts_after)).is_some();
        match failure.zip(self.failing.since()) {
            Some((failure, since)) if is_down => Verdict::Fires(self.finding(scene, failure, since)),
            _ => Verdict::clears_if(
                self.answering.since().filter(|_| self.answering.scrapes() >= ANSWERS_TO_CLEAR),
            ),
        }
    }

    fn finding(&self, scene: &Scene<'_>, failure: Failure, since: UnixMs) -> Finding {
        let (cause, remedy) = explain(failure, scene.engine);
        let length = self.failing.length() + scene.moment.elapsed;
        let lost = match self.in_flight.filter(|count| *count >= 1.0) {
            Some(count) => format!(" It had {} in flight.", text::count(count.round(), "request")),
            None => String::new(),
        };
        Finding {
            since,
            severity: Severity::Critical,
            weight: length.as_seconds(),
            summary: format!("No answer for {}: {cause}.{lost}", text::span(length)),
            evidence: Evidence::default()
                .text("failure", failure.name())
                .number("failed_scrapes", self.failing.scrapes() as f64)
                .number("unavailable_s", length.as_seconds())
                .time("last_good_scrape", self.last_answer)
                .number("in_flight_before", self.in_flight),
            remedy: remedy.to_owned(),
        }
    }
}

fn explain(failure: Failure, engine: &Profile) -> (&'static str, &'static str) {
    match failure {
        Failure::Dns => ("its name does not resolve", "Check the target's host name and its DNS record."),
        Failure::Tls => ("the TLS handshake fails", "Check the certificate's name, expiry and issuer."),
        Failure::Timeout => (
            "it accepts connections but never replies",
            "The process is hung or starved of CPU. Save its log, then restart it.",
        ),
        Failure::ServerError => ("it replies with a server error", engine.remedies.metrics_fail),
        Failure::Connection | Failure::Setup => (
            "connections fail",
            "Check that the engine is running. The end of its log and the GPU's events (`dmesg | grep Xid`) \
             usually say why it stopped.",
        ),
    }
}

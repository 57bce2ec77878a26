//! Tells a hung replica from an idle one, by sending it a request of one token.
//!
//! An engine updates its gauges only when it steps, so one that hangs while idle goes on showing
//! that nothing runs. The prober watches each scrape for progress, sends a probe when there has
//! been none for long enough, and adds the number of failures in a row to the scrape's interval.
//! It also removes the probe's own counts from the interval, so that an idle replica stays idle.

mod activity;
mod request;

use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::activity::Activity;
pub use self::activity::Correction;
use self::request::{Answer, Probe, Route, Verdict};
use crate::config::{EndpointSpec, Source, TargetSpec};
use crate::dialect::{Observation, Profile};
use crate::input::Credential;
use crate::requests::RequestRecord;
use crate::signal::{Facts, Millis, Role, Signal};

/// A probe has as long to answer as the replica may be quiet, within these bounds.
const SHORTEST_TIMEOUT: Millis = Millis::seconds(10);
const LONGEST_TIMEOUT: Millis = Millis::MINUTE;
/// An engine may count a request just after it answers, so its counts are expected in this many scrapes.
const SCRAPES_TO_SHOW: u8 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct ProbeSpec {
    /// How long a replica may show no progress.
    after: Millis,
    /// The endpoint's `api_key`. Without one, a probe has the credential of the scrapes.
    credential: Option<Credential>,
}

impl ProbeSpec {
    pub fn of(endpoint: &EndpointSpec) -> Option<Self> {
        let credential = endpoint.inference.api_key.clone().map(Credential::Bearer);
        Some(Self { after: endpoint.inference.probe?, credential })
    }
}

pub struct Prober {
    after: Millis,
    target: TargetSpec,
    source: Source,
    route: Route,
    /// The later of the last progress and the end of the last probe.
    quiet_since: Instant,
    failures_in_a_row: u32,
    kv_cache_usage: Option<f64>,
    last: Option<LastProbe>,
    has_warned: bool,
}

/// The latest probe. It is forgotten as soon as other requests show.
struct LastProbe {
    task: Option<AbortOnDropHandle<Answer>>,
    ended: Option<Instant>,
    /// How many more scrapes after its end may hold its counts.
    scrapes_left: u8,
    /// What has been taken for its doing so far.
    removed: Activity,
    /// Whether the gauges showed no request when it was sent.
    was_idle: bool,
}

impl Prober {
    pub fn new(spec: ProbeSpec, mut target: TargetSpec, source: Source) -> Self {
        target.options.credential = spec.credential.or(target.options.credential);
        Self {
            after: spec.after,
            target,
            source,
            route: Route::Chat,
            quiet_since: Instant::now(),
            failures_in_a_row: 0,
            kv_cache_usage: None,
            last: None,
            has_warned: false,
        }
    }

    /// Takes in the scrape that began at `started`, and sends a probe if one is due. Returns the
    /// change to make to the scrape's intervals, and the record of a probe that has just ended.
    pub fn after_scrape(
        &mut self,
        started: Instant,
        observations: &[Observation],
        facts: &Facts,
    ) -> (Correction, Option<RequestRecord>) {
        let record = self.collect_answer();
        let profile = Profile::of(facts.dialect.as_deref());
        let activity = Activity::of(observations.iter().flat_map(|observation| &observation.intervals));
        let kv_before = std::mem::replace(&mut self.kv_cache_usage, activity.kv_cache_usage);
        // Only an engine that shows each of its steps is probed. Silence proves nothing of the others,
        // which include the servers and gateways that load a model when they are asked for it.
        let shows_steps = profile.counts_tokens_live || facts.signals.contains(&Signal::Progress);
        if facts.role != Role::Replica || !shows_steps || !activity.is_awake {
            self.start_over();
            return (Correction::default(), record);
        }

        let (mut correction, mut may_send) = (Correction::default(), true);
        if let Some(last) = &mut self.last {
            correction.removes_counts =
                last.scrapes_left > 0 && last.removed.add_if_within_one_probe(&activity);
            let gauges_may_show_it =
                last.ended.is_none_or(|ended| started < ended + profile.gauge_lag.to_duration());
            correction.removes_in_flight = last.was_idle && gauges_may_show_it && activity.in_flight <= 1.0;
            if last.ended.is_some_and(|ended| ended < started) {
                last.scrapes_left =
                    if last.removed.has_output() { 0 } else { last.scrapes_left.saturating_sub(1) };
            }
            may_send = last.scrapes_left == 0;
        }
        // During a long prefill, the only sign of life is a KV cache that fills.
        let cache_fills = kv_before.zip(activity.kv_cache_usage).is_some_and(|(before, now)| now > before);
        if (activity.has_work() || cache_fills) && !correction.removes_counts {
            self.start_over();
            return (Correction { failures_in_a_row: Some(0), ..Correction::default() }, record);
        }

        // After a failure the next probe follows at once, so that neither a stall nor its end is seen late.
        let is_due = self.failures_in_a_row > 0 || self.quiet_since.elapsed() >= self.after.to_duration();
        if may_send && is_due {
            self.send(&activity, correction.removes_in_flight);
        }
        (Correction { failures_in_a_row: Some(self.failures_in_a_row), ..correction }, record)
    }

    /// A probe that is still open is closed, since its result would no longer mean anything.
    fn start_over(&mut self) {
        (self.quiet_since, self.failures_in_a_row, self.last) = (Instant::now(), 0, None);
    }

    fn send(&mut self, activity: &Activity, shows_only_the_last_probe: bool) {
        let probe = Probe {
            target: self.target.clone(),
            source: self.source,
            route: self.route,
            model: activity.model.clone(),
            timeout: self.after.clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT),
        };
        self.last = Some(LastProbe {
            task: Some(AbortOnDropHandle::new(tokio::spawn(probe.send()))),
            ended: None,
            scrapes_left: SCRAPES_TO_SHOW,
            removed: Activity::default(),
            was_idle: activity.in_flight == 0.0 || shows_only_the_last_probe,
        });
    }

    fn collect_answer(&mut self) -> Option<RequestRecord> {
        let last = self.last.as_mut()?;
        let answer = last.task.take_if(|task| task.is_finished())?.now_or_never().and_then(Result::ok);
        let ended = answer.as_ref().map_or_else(Instant::now, |answer| answer.ended);
        (last.ended, self.quiet_since) = (Some(ended), ended);
        let answer = answer?;
        match answer.verdict {
            Verdict::Failed => self.failures_in_a_row += 1,
            Verdict::Answered | Verdict::Unknown => self.failures_in_a_row = 0,
            Verdict::Refused(status) => {
                self.failures_in_a_row = 0;
                // A base model has no chat template, so the other route is tried next.
                self.route = self.route.other();
                if self.route == Route::Chat && !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(
                        "{:?} refuses probes with status {status}, so they show nothing; check the endpoint's api_key",
                        self.target.display_name()
                    );
                }
            }
        }
        answer.record
    }
}

//! Follows one target from reply to reply.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::continuity::{self, Continuity, CounterTransition, ExpectedStart, Outcome};
use super::document::{Document, Readers, Route};
use super::extra::{self, ExtraReader, ExtraReply};
use super::text::Plan;
use super::{Problem, ReadOptions, Response, Routes, SLOW_METRICS};
use crate::signal::{
    CounterDelta, Facts, GatewayReading, Interval, Millis, RequestRecord, SeriesKey, Signal, UnixMs, Value,
};

/// The first byte of a checkpoint. Raise it with any change to the types inside `Checkpoint`.
const CHECKPOINT_VERSION: u8 = 1;
/// Replies to different routes that are this close belong to one scrape.
const ONE_SCRAPE: Millis = Millis::SECOND;

pub const MIXED_REPLICAS: &str = "this URL answers from several replicas in turn, as a load balancer does, \
    so its counts are withheld; give each replica's own address";

#[derive(Debug, Default)]
pub struct Observation {
    pub intervals: Vec<Interval>,
    pub problem: Option<Problem>,
    /// The target is up, but its user should know this.
    pub warning: Option<String>,
    /// The target's facts, if they have changed.
    pub facts: Option<Arc<Facts>>,
    /// This is present only for a good scrape of a gateway.
    pub gateway: Option<GatewayReading>,
}

/// Everything in a checkpoint.
#[derive(Default, Serialize, Deserialize)]
struct Checkpoint {
    responses_observed: u64,
    continuity: Continuity,
    readers: Readers,
    last_health: Option<Health>,
}

/// The reply that last counted towards `up`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Health {
    at: UnixMs,
    is_up: bool,
    is_from_second_route: bool,
}

impl Checkpoint {
    fn restore(checkpoint: &[u8]) -> Option<Self> {
        postcard::from_bytes(checkpoint.strip_prefix(&[CHECKPOINT_VERSION])?).ok()
    }

    /// Forgets all readings, because another kind of server answers at the address.
    fn start_over(&mut self) {
        self.continuity.forget_scrapes();
        self.readers = Readers::default();
    }
}

/// Detects a target's dialect, and turns its readings into differences.
pub struct Tracker {
    options: ReadOptions,
    facts: Facts,
    facts_changed: bool,
    state: Checkpoint,
    plan: Option<Arc<Plan>>,
    extra: ExtraReader,
}

impl Tracker {
    /// Continues from a checkpoint if there is one that can be read; otherwise the first good
    /// scrape is a baseline.
    pub fn new(options: ReadOptions, checkpoint: Option<&[u8]>, mut facts: Facts) -> Self {
        let mut facts_changed =
            std::mem::replace(&mut facts.serving.configured, options.role) != options.role;
        for series in &options.series {
            let before = facts.custom_units.insert(series.name.clone(), series.unit.clone());
            facts_changed |= before.as_ref() != Some(&series.unit);
        }
        let state = checkpoint.and_then(Checkpoint::restore).unwrap_or_default();
        Self { options, facts, facts_changed, state, plan: None, extra: ExtraReader::default() }
    }

    /// Says that a discovered replica appeared. It counts from zero if its start time is after `since`, and
    /// counts as restarted if its address was in use before. `reported` is the start time that its platform
    /// gives, which is used if the engine gives none.
    pub fn appeared(&mut self, since: UnixMs, reported: Option<UnixMs>) {
        self.state.continuity.expect(ExpectedStart::Possible { since, reported });
    }

    /// Says that the target started at that moment, so that even its first scrape counts from zero.
    pub fn born_at(&mut self, moment: UnixMs) {
        self.state.continuity.expect(ExpectedStart::Certain(moment));
    }

    /// States the time between scrapes. Every interval from here on carries it.
    pub fn set_period(&mut self, period: Millis) {
        self.state.continuity.period = Some(period);
    }

    pub fn observe(&mut self, response: &Response<'_>) -> Observation {
        self.state.responses_observed += 1;
        let route = Route::of(response);
        let observation = if extra::is_extra(response) {
            self.read_extra(response)
        } else {
            // The documents borrow the plan while the rest of the tracker changes.
            let mut plan = self.plan.take();
            let documents =
                Document::parse(response, &self.options, self.facts.dialect.as_deref(), &mut plan);
            let read = documents.and_then(|documents| self.read(&documents, response));
            self.plan = plan;
            read.unwrap_or_else(|problem| self.fail(response.at, route, problem))
        };
        self.with_facts(observation)
    }

    /// Records a scrape that got no reply.
    pub fn observe_failure(&mut self, at: UnixMs, problem: Problem) -> Observation {
        self.state.responses_observed += 1;
        let observation = self.fail(at, Route::Metrics, problem);
        self.with_facts(observation)
    }

    /// Returns the counts that were held back for the next scrape. Call this when there will be none.
    pub fn finish(&mut self) -> Observation {
        Observation { intervals: self.state.continuity.release(), ..Observation::default() }
    }

    /// Says that the wall clock was stepped by this much since the last scrape, so that the time an
    /// interval covers stays true.
    pub fn clock_stepped(&mut self, by: Millis) {
        self.state.continuity.clock_stepped(by);
    }

    pub fn checkpoint(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(4096);
        bytes.push(CHECKPOINT_VERSION);
        // Writing plain data to a vector cannot fail, and an empty checkpoint only means a new baseline.
        postcard::to_extend(&self.state, bytes).unwrap_or_default()
    }

    /// Says whether this target is one of the processes that another target's checkpoint has seen, going by
    /// their start times. Returns `None` if either of them states no start time.
    pub fn is_same_process_as(&self, checkpoint: &[u8]) -> Option<bool> {
        self.state.continuity.shares_start_with(&Checkpoint::restore(checkpoint)?.continuity)
    }

    /// The requests that the engine has listed since the last call. Few engines list any.
    pub fn take_requests(&mut self) -> Vec<RequestRecord> {
        self.state.readers.take_requests()
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn routes(&self) -> Routes {
        Routes::of(self.facts.dialect.as_deref())
    }

    fn read(&mut self, documents: &[Document<'_>], response: &Response<'_>) -> Result<Observation, Problem> {
        let mut all = Observation::default();
        for document in documents {
            let dialect = document.dialect();
            if self.facts.role != dialect.role
                || self.state.readers.have_read_other_format(document, &self.facts)
            {
                self.state.start_over();
            }
            if !self.state.readers.has_news(document, response.at, &self.state.continuity) {
                continue;
            }
            self.facts_changed |=
                document.add_facts(response, &mut self.facts, !self.state.continuity.is_mixed());
            let mut serving = self.facts.serving;
            let mut outcome =
                self.state.readers.read(document, response, &self.state.continuity, &mut serving)?;
            self.facts_changed |= std::mem::replace(&mut self.facts.serving, serving) != serving;
            outcome.signals.extend(self.extra.add_state_to(&mut outcome.values));
            // A minute replaces what is stored under its time, which must not be a scrape's health.
            let clashes = dialect.per_minute
                && (response.at.floor(Millis::MINUTE) == response.at
                    || outcome.minutes.iter().any(|minute| minute.at == response.at));
            let at = if clashes { response.at + Millis(1) } else { response.at };
            let observation = self.succeed(at, outcome, document.route());
            all.intervals.extend(observation.intervals);
            let read_gateway = dialect.gateway_counters.filter(|_| !self.state.continuity.is_mixed());
            all.gateway = read_gateway.map(|read| GatewayReading { at, counters: read(response.body) });
            all.warning = observation.warning.or_else(|| document.warning().map(str::to_owned));
        }
        Ok(all)
    }

    fn read_extra(&mut self, response: &Response<'_>) -> Observation {
        let (at, mut facts) = (response.at, self.facts.clone());
        let reply = self.extra.read(response, &mut facts, !self.state.continuity.is_mixed());
        self.facts_changed |= facts != self.facts;
        self.facts = facts;
        match reply {
            ExtraReply::Supplement => Observation::default(),
            ExtraReply::WholeScrape(values) => {
                let signals = values.iter().map(|(key, _)| key.signal).collect();
                self.succeed(at, Outcome { values, signals, ..Outcome::default() }, Route::Metrics)
            }
            // The counters were not read, so the next good scrape's counts will cover this time too.
            ExtraReply::Alive => {
                let values = self.health(Health { at, is_up: true, is_from_second_route: false });
                let intervals = vec![Interval::new(at, values)];
                Observation { intervals, warning: Some(SLOW_METRICS.to_owned()), ..Observation::default() }
            }
        }
    }

    fn succeed(&mut self, at: UnixMs, mut outcome: Outcome, route: Route) -> Observation {
        if outcome.transition == CounterTransition::Replayed {
            return Observation::default();
        }
        let mut intervals = std::mem::take(&mut outcome.minutes);
        let given = intervals.iter().flat_map(|minute| &minute.values).map(|(key, _)| key.signal);
        for signal in given.chain(std::mem::take(&mut outcome.signals)) {
            self.facts_changed |= self.facts.signals.insert(signal);
        }
        intervals.extend(self.state.continuity.intervals_to_store(at, self.facts.role, outcome));
        // An event is not a scrape, so it says nothing about the target's health.
        let health = (route != Route::EventStream)
            .then(|| self.health(Health { at, is_up: true, is_from_second_route: route == Route::Second }));
        if let Some(scrape) = intervals.last_mut() {
            scrape.values.extend(health.unwrap_or_default());
            for (key, _) in scrape.values.iter().filter(|(key, _)| key.signal.is_bookkeeping()) {
                self.facts_changed |= self.facts.signals.insert(key.signal);
            }
        }
        let warning = self.state.continuity.is_mixed().then(|| MIXED_REPLICAS.to_owned());
        Observation { intervals, warning, ..Observation::default() }
    }

    fn fail(&mut self, at: UnixMs, route: Route, problem: Problem) -> Observation {
        self.state.continuity.interrupt();
        let mut intervals = self.state.continuity.release();
        let covered = self.state.last_health.map_or(Millis::ZERO, |last| (at - last.at).max(Millis::ZERO));
        let mut values =
            self.health(Health { at, is_up: false, is_from_second_route: route == Route::Second });
        if !values.is_empty() {
            let kind = SeriesKey::with_part(Signal::FailedScrapes, problem.failure.name().into());
            values.push((kind, Value::Counter(CounterDelta { increase: 1.0, covered })));
            for (key, _) in &values {
                self.facts_changed |= self.facts.signals.insert(key.signal);
            }
            intervals.push(Interval::new(at, values));
        }
        Observation { intervals, problem: Some(problem), ..Observation::default() }
    }

    /// Returns `Up`, unless another route of the same scrape has already given the same result.
    fn health(&mut self, now: Health) -> Vec<(SeriesKey, Value)> {
        let is_repeat = self.state.last_health.is_some_and(|last| {
            last.is_up == now.is_up
                && last.is_from_second_route != now.is_from_second_route
                && (now.at - last.at) < ONE_SCRAPE
        });
        if is_repeat {
            return Vec::new();
        }
        self.state.last_health = Some(now);
        continuity::up(self.facts.role, now.is_up)
    }

    fn with_facts(&mut self, mut observation: Observation) -> Observation {
        observation.intervals.iter_mut().for_each(|interval| interval.period = self.state.continuity.period);
        let facts = std::mem::take(&mut self.facts_changed).then(|| Arc::new(self.facts.clone()));
        Observation { facts, ..observation }
    }
}

/// Returns how many replies and failures led to a checkpoint. That count comes first in every version of
/// the format.
pub fn responses_observed(checkpoint: &[u8]) -> u64 {
    checkpoint
        .get(1..)
        .and_then(|fields| postcard::take_from_bytes(fields).ok())
        .map_or(0, |(count, _)| count)
}

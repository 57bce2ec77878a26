//! Follows one target from reply to reply.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::continuity::{self, Birth, Continuity, Course, Outcome};
use super::extra::{self, ExtraReader, ExtraReply};
use super::mtplx::{self, Message, MtplxMemory};
use super::response::Body;
use super::text::{self, Plan, TextMemory};
use super::{
    ExtraRoute, MAX_BODY_BYTES, MAX_GPUS, MAX_JSON_BYTES, MAX_MODELS, Problem, Profile, ReadOptions,
    Response, SLOW_METRICS, known,
};
use crate::signal::{
    CounterDelta, Facts, Interval, Millis, RequestRecord, Role, SeriesKey, Signal, UnixMs, Value,
};

/// The first byte of a checkpoint. Raise it with any change to the types inside `Memory`.
const CHECKPOINT_VERSION: u8 = 1;
/// Replies to different routes that are this close belong to one scrape.
const ONE_SCRAPE: Millis = Millis::SECOND;

pub const MIXED_REPLICAS: &str = "this URL answers from several replicas in turn, as a load balancer does, \
    so its counts are withheld; give each replica's own address";
const MERGED_BUCKETS: &str = "a histogram has more than the limit of 256 buckets, so neighbouring ones are \
    merged; counts and means stay exact, and percentiles are coarser";
const EMPTY_SELECTION: &str =
    "the selector matches nothing that this exporter reports; check `select` in the config file";

#[derive(Debug, Default)]
pub struct Observation {
    pub intervals: Vec<Interval>,
    pub problem: Option<Problem>,
    /// The target is up, but its user should know this.
    pub warning: Option<String>,
    /// Present when they changed.
    pub facts: Option<Arc<Facts>>,
}

/// How a dialect wants to be read. Paths are relative to the server's root.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Routes {
    /// Polled with the metrics URL at each scrape, and before it. A 404 there is no failure.
    pub also: Option<&'static str>,
    /// Server-sent events to follow between scrapes.
    pub stream: Option<&'static str>,
    pub default_interval: Option<Millis>,
    pub extra: &'static [ExtraRoute],
}

/// Everything in a checkpoint.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    responses_observed: u64,
    continuity: Continuity,
    text: TextMemory,
    mtplx: Option<Box<MtplxMemory>>,
    last_health: Option<Health>,
}

/// The reply that last counted towards `up`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Health {
    at: UnixMs,
    is_up: bool,
    from_snapshot: bool,
}

impl Memory {
    fn restore(checkpoint: &[u8]) -> Option<Self> {
        postcard::from_bytes(checkpoint.strip_prefix(&[CHECKPOINT_VERSION])?).ok()
    }

    /// For when another kind of server answers at the address.
    fn start_over(&mut self) {
        self.continuity.forget_scrapes();
        (self.text, self.mtplx) = Default::default();
    }
}

/// Detects a target's dialect, and turns its readings into differences.
pub struct Tracker {
    options: ReadOptions,
    facts: Facts,
    facts_changed: bool,
    memory: Memory,
    plan: Option<Plan>,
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
        let memory = checkpoint.and_then(Memory::restore).unwrap_or_default();
        Self { options, facts, facts_changed, memory, plan: None, extra: ExtraReader::default() }
    }

    /// For a discovered replica: if its start time is after `since`, it counts from zero. Under a
    /// reused address it counts as restarted.
    pub fn appeared(&mut self, since: UnixMs) {
        self.memory.continuity.expect(Birth::Possible(since));
    }

    /// For a target known to have begun at that moment: even its first scrape counts from zero.
    pub fn born_at(&mut self, moment: UnixMs) {
        self.memory.continuity.expect(Birth::Certain(moment));
    }

    /// States the time between scrapes. Every interval from here on carries it.
    pub fn set_period(&mut self, period: Millis) {
        self.memory.continuity.period = Some(period);
    }

    pub fn observe(&mut self, response: &Response<'_>) -> Observation {
        self.memory.responses_observed += 1;
        let body = Body::of(response);
        let is_optional = response.status == 404 && is_extra_route(response);
        let read = match body {
            _ if extra::is_extra(response) => Ok(self.read_extra(response)),
            _ if is_optional => Ok(Observation::default()),
            _ if !response.is_success() => Err(Problem::of_status(response, self.facts.dialect.as_deref())),
            _ if response.body.len() > MAX_BODY_BYTES => Err(Problem::too_large()),
            Body::Text => self.read_text(response),
            Body::Events => Ok(self.read_events(response)),
            Body::JsonObject if response.body.len() > MAX_JSON_BYTES => {
                Err(Problem::larger_than(MAX_JSON_BYTES))
            }
            Body::JsonObject => match Message::of_document(response.trimmed_body()) {
                Some(message) => Ok(self.read_poll(response, &message)),
                None => Err(Problem::not_metrics(body)),
            },
            _ => Err(Problem::not_metrics(body)),
        };
        let observation =
            read.unwrap_or_else(|problem| self.fail(response.at, is_snapshot(response), problem));
        self.with_facts(observation)
    }

    /// Records a scrape that got no reply.
    pub fn observe_failure(&mut self, at: UnixMs, problem: Problem) -> Observation {
        self.memory.responses_observed += 1;
        let observation = self.fail(at, false, problem);
        self.with_facts(observation)
    }

    /// Gives up any counts that were waiting for the next scrape, when there will be none.
    pub fn finish(&mut self) -> Observation {
        Observation { intervals: self.memory.continuity.release(), ..Observation::default() }
    }

    /// Says that the wall clock was stepped by this much since the last scrape, so that the time an
    /// interval covers stays true.
    pub fn clock_stepped(&mut self, by: Millis) {
        self.memory.continuity.clock_stepped(by);
    }

    pub fn checkpoint(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(4096);
        bytes.push(CHECKPOINT_VERSION);
        // Writing plain data to a vector cannot fail, and an empty checkpoint only means a new baseline.
        postcard::to_extend(&self.memory, bytes).unwrap_or_default()
    }

    /// Says whether this target is one of the processes that another target's checkpoint has seen, going by
    /// their start times. Returns `None` if either of them states no start time.
    pub fn is_same_process_as(&self, checkpoint: &[u8]) -> Option<bool> {
        self.memory.continuity.shares_start_with(&Memory::restore(checkpoint)?.continuity)
    }

    /// The requests that the engine has listed since the last call. Few engines list any.
    pub fn take_requests(&mut self) -> Vec<RequestRecord> {
        self.memory.mtplx.as_mut().map(|mtplx| mtplx.take_requests()).unwrap_or_default()
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn routes(&self) -> Routes {
        match self.facts.dialect.as_deref() {
            Some(mtplx::NAME) => Routes {
                also: Some(mtplx::SNAPSHOT_ROUTE),
                stream: Some(mtplx::STREAM_ROUTE),
                ..Routes::default()
            },
            // Twice a minute, so that none is skipped.
            Some(name) if known::named(name).is_some_and(|dialect| dialect.per_minute) => {
                Routes { default_interval: Some(Millis::seconds(30)), ..Routes::default() }
            }
            name => Routes { extra: Profile::of(name).extra_routes, ..Routes::default() },
        }
    }

    fn read_text(&mut self, response: &Response<'_>) -> Result<Observation, Problem> {
        let planned = text::prepare(&mut self.plan, response.body, &self.options)?;
        let dialect = planned.plan.table.dialect;
        let warning = dialect
            .notice
            .or(planned.plan.selector_took_nothing.then_some(EMPTY_SELECTION))
            .or(planned.plan.merges_buckets.then_some(MERGED_BUCKETS))
            .map(str::to_owned);
        if planned.plan_is_new {
            if self.facts.role != dialect.role || self.memory.mtplx.is_some() {
                self.memory.start_over();
            }
            let mut facts = with_plan(self.facts.clone(), planned.plan);
            if !self.memory.continuity.is_mixed() {
                ExtraReader::read_info_series(dialect, response.body, response.at, &mut facts);
            }
            self.facts_changed |= facts != self.facts;
            self.facts = facts;
        }
        let mut serving = self.facts.serving;
        let mut outcome = self.memory.text.read(&planned, response, &self.memory.continuity, &mut serving)?;
        self.facts_changed |= std::mem::replace(&mut self.facts.serving, serving) != serving;
        outcome.signals.extend(self.extra.add_state_to(&mut outcome.values));
        // A minute replaces what is stored under its time, which must not be a scrape's health.
        let clashes = dialect.per_minute
            && (response.at.floor(Millis::MINUTE) == response.at
                || outcome.minutes.iter().any(|minute| minute.at == response.at));
        let at = if clashes { response.at + Millis(1) } else { response.at };
        let observation = self.succeed(at, outcome, Some(false));
        Ok(Observation { warning: observation.warning.or(warning), ..observation })
    }

    fn read_extra(&mut self, response: &Response<'_>) -> Observation {
        let (at, mut facts) = (response.at, self.facts.clone());
        let reply = self.extra.read(response, &mut facts, !self.memory.continuity.is_mixed());
        self.facts_changed |= facts != self.facts;
        self.facts = facts;
        match reply {
            ExtraReply::Supplement => Observation::default(),
            ExtraReply::WholeScrape(values) => {
                let signals = values.iter().map(|(key, _)| key.signal).collect();
                self.succeed(at, Outcome { values, signals, ..Outcome::default() }, Some(false))
            }
            // The counters were not read, so the next good scrape's counts will cover this time too.
            ExtraReply::Alive => {
                let values = self.health(Health { at, is_up: true, from_snapshot: false });
                let intervals = vec![Interval::new(at, values)];
                Observation { intervals, warning: Some(SLOW_METRICS.to_owned()), ..Observation::default() }
            }
        }
    }

    fn read_poll(&mut self, response: &Response<'_>, message: &Message) -> Observation {
        let outcome = self.read_message(response.at, message);
        self.succeed(response.at, outcome, Some(message.is_snapshot()))
    }

    fn read_events(&mut self, response: &Response<'_>) -> Observation {
        let mut all = Observation::default();
        for message in Message::of_events(response.trimmed_body()) {
            let gap = self.memory.continuity.meet(response.at, None).gap;
            if self.memory.mtplx.as_ref().is_none_or(|memory| memory.has_news(&message, gap)) {
                let outcome = self.read_message(response.at, &message);
                let observation = self.succeed(response.at, outcome, None);
                all.intervals.extend(observation.intervals);
                all.warning = observation.warning;
            }
        }
        all
    }

    fn read_message(&mut self, at: UnixMs, message: &Message) -> Outcome {
        if self.facts.dialect.as_deref() != Some(mtplx::NAME) {
            if self.facts.dialect.is_some() {
                self.memory.start_over();
            }
            (self.facts.dialect, self.facts.role) = (Some(mtplx::NAME.to_owned()), Role::Replica);
            (self.facts_changed, self.plan) = (true, None);
        }
        if let Some(model) = message.model().filter(|_| self.facts.models.len() < MAX_MODELS) {
            self.facts_changed |= self.facts.models.insert(model.to_owned());
        }
        let outcome = self.memory.mtplx.get_or_insert_default().read(at, message, &self.memory.continuity);
        if self.facts.gpus.is_empty() && outcome.values.iter().any(|(key, _)| &*key.part == mtplx::GPU_PART) {
            self.facts.gpus.insert(mtplx::GPU_PART.to_owned(), message.gpu_facts());
            self.facts_changed = true;
        }
        outcome
    }

    /// `polled` says whether the reply came from the snapshot route. An event is no scrape.
    fn succeed(&mut self, at: UnixMs, mut outcome: Outcome, polled: Option<bool>) -> Observation {
        if outcome.course == Course::Replayed {
            return Observation::default();
        }
        let mut intervals = std::mem::take(&mut outcome.minutes);
        let given = intervals.iter().flat_map(|minute| &minute.values).map(|(key, _)| key.signal);
        for signal in given.chain(std::mem::take(&mut outcome.signals)) {
            self.facts_changed |= self.facts.signals.insert(signal);
        }
        intervals.extend(self.memory.continuity.settle(at, self.facts.role, outcome));
        let health = polled.map(|from_snapshot| self.health(Health { at, is_up: true, from_snapshot }));
        if let Some(scrape) = intervals.last_mut() {
            scrape.values.extend(health.unwrap_or_default());
            for (key, _) in scrape.values.iter().filter(|(key, _)| key.signal.is_bookkeeping()) {
                self.facts_changed |= self.facts.signals.insert(key.signal);
            }
        }
        let warning = self.memory.continuity.is_mixed().then(|| MIXED_REPLICAS.to_owned());
        Observation { intervals, warning, ..Observation::default() }
    }

    fn fail(&mut self, at: UnixMs, from_snapshot: bool, problem: Problem) -> Observation {
        self.memory.continuity.interrupt();
        let mut intervals = self.memory.continuity.release();
        let covered = self.memory.last_health.map_or(Millis::ZERO, |last| (at - last.at).max(Millis::ZERO));
        let mut values = self.health(Health { at, is_up: false, from_snapshot });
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

    /// `Up`, unless another route of the same scrape has said the same.
    fn health(&mut self, now: Health) -> Vec<(SeriesKey, Value)> {
        let is_repeat = self.memory.last_health.is_some_and(|last| {
            last.is_up == now.is_up
                && last.from_snapshot != now.from_snapshot
                && (now.at - last.at) < ONE_SCRAPE
        });
        if is_repeat {
            return Vec::new();
        }
        self.memory.last_health = Some(now);
        continuity::up(self.facts.role, now.is_up)
    }

    fn with_facts(&mut self, mut observation: Observation) -> Observation {
        observation.intervals.iter_mut().for_each(|interval| interval.period = self.memory.continuity.period);
        let facts = std::mem::take(&mut self.facts_changed).then(|| Arc::new(self.facts.clone()));
        Observation { facts, ..observation }
    }
}

/// Past a limit only the present names are kept, so names that keep changing cannot pile up.
fn with_plan(mut facts: Facts, Plan { table, models, gpus, .. }: &Plan) -> Facts {
    (facts.dialect, facts.role) = (Some(table.dialect.name.to_owned()), table.dialect.role);
    facts.models.extend(models.clone());
    if facts.models.len() > MAX_MODELS {
        facts.models.clone_from(models);
    }
    facts.gpus.extend(gpus.clone());
    if facts.gpus.len() > MAX_GPUS {
        facts.gpus.clone_from(gpus);
    }
    facts
}

fn is_snapshot(response: &Response<'_>) -> bool {
    response.path.is_some_and(|path| path.contains(mtplx::SNAPSHOT_ROUTE))
}

fn is_extra_route(response: &Response<'_>) -> bool {
    is_snapshot(response) || response.path.is_some_and(|path| path.contains(mtplx::STREAM_ROUTE))
}

/// How many replies and failures led to a checkpoint. It comes first in every version of one.
pub fn responses_observed(checkpoint: &[u8]) -> u64 {
    checkpoint
        .get(1..)
        .and_then(|fields| postcard::take_from_bytes(fields).ok())
        .map_or(0, |(count, _)| count)
}

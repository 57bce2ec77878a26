//! Reads MTPLX's JSON: a ring buffer of its last requests, lifetime totals and a stream of events.
//!
//! A request may be seen on all three routes, and counts once. Where the lifetime totals exist
//! they decide the counts, so those stay exact when the ring overflows.

mod redact;
mod requests;
mod ring;
mod tally;
mod wire;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub(super) use self::redact::{redact_document, redact_events};
use self::requests::CheckpointedRequest;
use self::ring::SeenRequests;
use self::tally::{MessageCounts, ReportedFields, Totals};
pub(super) use self::wire::Message;
use self::wire::{Gauges, TOOL_OUTCOMES};
use super::continuity::{
    Continuity, CounterTransition, Outcome, ProcessIdentity, ProcessStart, ScrapeComparison,
};
use crate::dialect::MAX_MODELS;
use crate::signal::{
    Facts, GaugeStats, Kind, Label, Millis, RequestRecord, SeriesKey, Signal, UnixMs, Value,
};

/// Apple Silicon has one GPU, with no identifier.
const GPU_PART: &str = "gpu0";

/// Snapshots are streamed five times a second. One that brings no new request is stored at most this often.
const MIN_GAP_FOR_A_CHANGE: Millis = Millis::SECOND;
const MIN_GAP_FOR_NO_CHANGE: Millis = Millis::seconds(10);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct MtplxReader {
    run: ServerRun,
    model: Label,
    reported: ReportedFields,
    /// Only a checkpoint of release 0.1.0 has any. They become records, like `unrecorded`.
    checkpointed: Vec<CheckpointedRequest>,
    #[serde(skip)]
    unrecorded: Vec<RequestRecord>,
    active_requests: Option<f64>,
}

/// What is known of one run of the server. A field that is `None` has not been seen yet, and its first
/// value is a baseline.
#[derive(Default, Serialize, Deserialize)]
struct ServerRun {
    seen: Option<SeenRequests>,
    /// The last lifetime totals, plus the requests met since on other routes.
    known: Totals,
    /// The highest that `known` has been. All of that has been counted.
    counted: Totals,
    has_lifetime: bool,
    failed: f64,
    arrived: Option<f64>,
    tool_parses: Option<[f64; TOOL_OUTCOMES.len()]>,
    /// The length of the ring on `/metrics`, which never shrinks while the server runs.
    ring_length: usize,
    /// The counters alone showed this run's start, so a new start time is not a second restart.
    awaits_start_time: bool,
}

impl ServerRun {
    fn from_zero() -> Self {
        Self {
            seen: Some(SeenRequests::default()),
            has_lifetime: true,
            arrived: Some(0.0),
            tool_parses: Some(Default::default()),
            ..Self::default()
        }
    }

    /// Says whether a message shows a restart by its counters, since `/metrics` has no start time.
    fn is_ended_by(&self, message: &Message) -> bool {
        let tools_before: f64 = self.tool_parses.iter().flatten().sum();
        match message.tool_parses {
            Some(now) if tools_before > 0.0 => now.iter().flatten().sum::<f64>() < tools_before,
            _ => {
                let is_all_new = self.seen.as_ref().is_some_and(|seen| !seen.knows_any(&message.rows));
                message.is_plain_ring() && message.ring_length < self.ring_length && is_all_new
            }
        }
    }
}

/// The signals of a server that reports everything. No release has had CPU or GPU utilisation, which
/// are read only because a published description of MTPLX lists them.
pub(super) fn signals() -> BTreeSet<Signal> {
    let model = Label::default();
    let counted = MessageCounts::default().into_values(&model, Millis::ZERO).map(|(key, _)| key.signal);
    let all = counted.chain(gauge_readings(&Gauges::default(), &model).map(|(key, _)| key.signal));
    all.filter(|signal| !matches!(signal, Signal::CpuUsage | Signal::GpuUtilization)).collect()
}

/// Adds the model and the GPU that a message names. Returns whether the facts changed.
pub(super) fn add_facts(message: &Message, facts: &mut Facts) -> bool {
    let model = message.model().filter(|_| facts.models.len() < MAX_MODELS);
    let is_new_model = model.is_some_and(|model| facts.models.insert(model.to_owned()));
    let is_new_gpu =
        facts.gpus.is_empty() && message.gauges.gpu_utilization.or(message.gauges.gpu_memory_bytes).is_some();
    facts.gpus.extend(is_new_gpu.then(|| (GPU_PART.to_owned(), message.gpu_facts())));
    is_new_model || is_new_gpu
}

impl MtplxReader {
    pub fn take_requests(&mut self) -> Vec<RequestRecord> {
        let mut records = std::mem::take(&mut self.unrecorded);
        records.extend(self.checkpointed.drain(..).map(|request| request.record(&self.model)));
        records
    }

    /// Whether a streamed message is worth an interval, `gap` after the last one.
    pub fn has_news(&self, message: &Message, gap: Millis) -> bool {
        let is_changed = message.gauges.active_requests != self.active_requests;
        self.run.seen.as_ref().is_none_or(|seen| seen.lacks_any(&message.rows))
            || message.lifetime.is_some_and(|lifetime| lifetime.totals.requests > self.run.counted.requests)
            || (message.is_snapshot()
                && gap >= if is_changed { MIN_GAP_FOR_A_CHANGE } else { MIN_GAP_FOR_NO_CHANGE })
    }

    pub fn read(&mut self, at: UnixMs, message: &Message, continuity: &Continuity) -> Outcome {
        let start = message.lifetime.and_then(|lifetime| lifetime.started).map(ProcessStart::at);
        let comparison = continuity.compare(at, start);
        let transition = self.find_transition(message, &comparison);
        if transition == CounterTransition::Replayed {
            return Outcome { transition, ..Outcome::default() };
        }
        if let Some(model) = message.model() {
            self.model = model.into();
        }
        self.reported.learn(message);

        let is_baseline = message.has_ring && self.run.seen.is_none();
        let mut tally = MessageCounts::default();
        self.count_requests(at, message, is_baseline, &mut tally);
        self.count_tool_parses(message, &mut tally);
        self.active_requests = message.gauges.active_requests.or(self.active_requests);
        let counted =
            tally.into_values(&self.model, comparison.gap).filter(|(key, _)| self.reported.gives(key.signal));
        let measured = gauge_readings(&message.gauges, &self.model)
            .into_iter()
            .filter_map(|(key, level)| Some((key, Value::Gauge(GaugeStats::of(level?)))));
        let mut values: Vec<_> = counted.chain(measured).collect();
        let signals = values.iter().map(|(key, _)| key.signal).collect();
        if is_baseline {
            values.retain(|(key, _)| key.signal.kind() == Kind::Gauge);
        }
        Outcome { values, signals, transition, start, ..Outcome::default() }
    }

    fn find_transition(&mut self, message: &Message, comparison: &ScrapeComparison) -> CounterTransition {
        let fell = self.run.is_ended_by(message);
        let was_expected = message.lifetime.is_some() && std::mem::take(&mut self.run.awaits_start_time);
        let tokens = message.lifetime.map_or(0.0, |lifetime| lifetime.totals.prompt_tokens);
        let (run, transition) = match comparison.identity {
            _ if comparison.is_late && (fell || comparison.is_another_process()) => {
                return CounterTransition::Replayed;
            }
            ProcessIdentity::JustStarted => (ServerRun::from_zero(), CounterTransition::Steady),
            ProcessIdentity::Returned => (ServerRun::default(), CounterTransition::Returned),
            ProcessIdentity::Changed { .. } if was_expected => return CounterTransition::Steady,
            ProcessIdentity::Changed { .. } if comparison.was_running_before_first_scrape(tokens) => {
                (ServerRun::default(), comparison.restart())
            }
            ProcessIdentity::Changed { .. } => (ServerRun::from_zero(), comparison.restart()),
            _ if fell => (
                ServerRun {
                    awaits_start_time: true,
                    has_lifetime: false,
                    arrived: None,
                    ..ServerRun::from_zero()
                },
                CounterTransition::Restarted { is_unconfirmed: false },
            ),
            _ => return CounterTransition::Steady,
        };
        self.run = run;
        transition
    }

    fn count_requests(
        &mut self,
        at: UnixMs,
        message: &Message,
        is_baseline: bool,
        tally: &mut MessageCounts,
    ) {
        // An event that comes before any ring is left for the baseline.
        let Some(seen) = (if message.has_ring {
            Some(self.run.seen.get_or_insert_default())
        } else {
            self.run.seen.as_mut()
        }) else {
            return;
        };
        let new_rows = seen.admit(message);
        let may_have_overflowed =
            message.is_plain_ring() && message.ring_is_full() && new_rows.len() == message.rows.len();
        for row in &new_rows {
            // A request that was listed before we looked, and gives no time, could be of any age.
            let ended = row.completed.or((!is_baseline).then_some(at));
            self.unrecorded.extend(ended.map(|ended| requests::record(row, ended, &self.model)));
            if !is_baseline {
                tally.add_row(row);
            }
        }
        let run = &mut self.run;
        run.failed += tally.failed();
        if message.is_plain_ring() {
            run.ring_length = message.ring_length;
        }
        match message.lifetime {
            Some(lifetime) if run.has_lifetime => run.known = lifetime.totals,
            // The first totals are only a baseline, so for this one message the rows give the counts.
            Some(lifetime) => {
                (run.known, run.has_lifetime) = (lifetime.totals, true);
                run.counted = lifetime.totals.combine(tally.of_rows, |total, of_rows| total - of_rows);
            }
            None => run.known = run.known.combine(tally.of_rows, |known, of_rows| known + of_rows),
        }
        tally.totals = run.known.combine(run.counted, |known, counted| (known - counted).max(0.0));
        run.counted = run.known.combine(run.counted, f64::max);
        // How many were lost is unknown then, but the percentiles must be marked as sampled.
        let unknown_loss = may_have_overflowed && !is_baseline && !self.reported.has_lifetime;
        tally.untimed = (tally.totals.requests - tally.of_rows.requests).max(unknown_loss.into());

        if let Some((lifetime, active)) = message.lifetime.zip(message.gauges.active_requests) {
            let arrived = lifetime.totals.requests + lifetime.totals.cancelled + run.failed + active;
            let before = run.arrived.unwrap_or(arrived - tally.ended());
            tally.arrived = (arrived - before).max(0.0);
            run.arrived = Some(arrived.max(before));
        }
    }

    fn count_tool_parses(&mut self, message: &Message, tally: &mut MessageCounts) {
        let Some(now) = message.tool_parses else { return };
        let before = self.run.tool_parses.get_or_insert(now.map(Option::unwrap_or_default));
        for ((increase, before), now) in tally.tool_parses.iter_mut().zip(before).zip(now) {
            *increase = (now.unwrap_or_default() - *before).max(0.0);
            *before += *increase;
        }
    }
}

fn gauge_readings(gauges: &Gauges, model: &Label) -> [(SeriesKey, Option<f64>); 8] {
    let share = |part: Option<f64>| {
        Some((part? / gauges.machine_memory_bytes.filter(|total| *total > 0.0)?).min(1.0))
    };
    let running = gauges.active_requests.map(|active| (active - gauges.queued.unwrap_or_default()).max(0.0));
    let of_model = |signal| SeriesKey { model: model.clone(), ..SeriesKey::whole(signal) };
    let of_gpu = |signal| SeriesKey::with_part(signal, GPU_PART.into());
    [
        (of_model(Signal::Running), running),
        (of_model(Signal::Queued), gauges.queued),
        (SeriesKey::whole(Signal::CpuUsage), gauges.cpu_usage),
        (SeriesKey::whole(Signal::MemoryBytes), gauges.memory_bytes),
        (SeriesKey::whole(Signal::MemoryUsage), share(gauges.memory_bytes)),
        (of_gpu(Signal::GpuUtilization), gauges.gpu_utilization),
        (of_gpu(Signal::GpuMemoryBytes), gauges.gpu_memory_bytes),
        (of_gpu(Signal::GpuMemoryUsage), share(gauges.gpu_memory_bytes)),
    ]
}

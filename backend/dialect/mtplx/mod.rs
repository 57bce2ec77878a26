//! MTPLX, which answers in JSON: a ring of its last requests, lifetime totals and a stream of events.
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
use self::ring::Seen;
use self::tally::{Abilities, Tally, Totals};
pub(super) use self::wire::Message;
use self::wire::{Gauges, TOOL_OUTCOMES};
use super::continuity::{Continuity, Course, Identity, Meeting, Outcome, Start};
use crate::signal::{GaugeStats, Kind, Label, Millis, RequestRecord, SeriesKey, Signal, UnixMs, Value};

pub(super) const NAME: &str = "mtplx";
pub(super) const SNAPSHOT_ROUTE: &str = "/v1/mtplx/snapshot";
pub(super) const STREAM_ROUTE: &str = "/v1/mtplx/metrics/stream";
/// Apple Silicon has one GPU, with no identifier.
pub(super) const GPU_PART: &str = "gpu0";

/// Snapshots are streamed five times a second. One that brings no request is stored this seldom.
const MIN_GAP_FOR_A_CHANGE: Millis = Millis::SECOND;
const MIN_GAP_FOR_NO_CHANGE: Millis = Millis::seconds(10);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct MtplxMemory {
    life: Life,
    model: Label,
    abilities: Abilities,
    /// Only a checkpoint of release 0.1.0 has any. They become records, like `unrecorded`.
    checkpointed: Vec<CheckpointedRequest>,
    #[serde(skip)]
    unrecorded: Vec<RequestRecord>,
    active_requests: Option<f64>,
}

/// What is known of one run of the server. `None` is "not seen yet": the first sight is a baseline.
#[derive(Default, Serialize, Deserialize)]
struct Life {
    seen: Option<Seen>,
    /// The last lifetime totals, plus the requests met since on other routes.
    known: Totals,
    /// The highest that `known` has been, all of which is counted.
    counted: Totals,
    has_lifetime: bool,
    failed: f64,
    arrived: Option<f64>,
    tool_parses: Option<[f64; TOOL_OUTCOMES.len()]>,
    /// The length of the ring on `/metrics`, which never shrinks while the server runs.
    ring_length: usize,
    /// The counters alone showed this life's start, so a new start time is no second restart.
    awaits_start_time: bool,
}

impl Life {
    fn from_zero() -> Self {
        Self {
            seen: Some(Seen::default()),
            has_lifetime: true,
            arrived: Some(0.0),
            tool_parses: Some(Default::default()),
            ..Self::default()
        }
    }

    /// For `/metrics`, which has no start time.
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
    let counted = Tally::default().into_values(&model, Millis::ZERO).map(|(key, _)| key.signal);
    let all = counted.chain(levels(&Gauges::default(), &model).map(|(key, _)| key.signal));
    all.filter(|signal| !matches!(signal, Signal::CpuUsage | Signal::GpuUtilization)).collect()
}

impl MtplxMemory {
    pub fn take_requests(&mut self) -> Vec<RequestRecord> {
        let mut records = std::mem::take(&mut self.unrecorded);
        records.extend(self.checkpointed.drain(..).map(|request| request.record(&self.model)));
        records
    }

    /// Whether a streamed message is worth an interval, `gap` after the last one.
    pub fn has_news(&self, message: &Message, gap: Millis) -> bool {
        let is_changed = message.gauges.active_requests != self.active_requests;
        self.life.seen.as_ref().is_none_or(|seen| seen.lacks_any(&message.rows))
            || message.lifetime.is_some_and(|lifetime| lifetime.totals.requests > self.life.counted.requests)
            || (message.is_snapshot()
                && gap >= if is_changed { MIN_GAP_FOR_A_CHANGE } else { MIN_GAP_FOR_NO_CHANGE })
    }

    pub fn read(&mut self, at: UnixMs, message: &Message, continuity: &Continuity) -> Outcome {
        let start = message.lifetime.and_then(|lifetime| lifetime.started).map(Start::at);
        let meeting = continuity.meet(at, start);
        let course = self.follow(message, &meeting);
        if course == Course::Replayed {
            return Outcome { course, ..Outcome::default() };
        }
        if let Some(model) = message.model() {
            self.model = model.into();
        }
        self.abilities.learn(message);

        let is_baseline = message.has_ring && self.life.seen.is_none();
        let mut tally = Tally::default();
        self.count_requests(at, message, is_baseline, &mut tally);
        self.count_tool_parses(message, &mut tally);
        self.active_requests = message.gauges.active_requests.or(self.active_requests);
        let counted =
            tally.into_values(&self.model, meeting.gap).filter(|(key, _)| self.abilities.gives(key.signal));
        let measured = levels(&message.gauges, &self.model)
            .into_iter()
            .filter_map(|(key, level)| Some((key, Value::Gauge(GaugeStats::of(level?)))));
        let mut values: Vec<_> = counted.chain(measured).collect();
        let signals = values.iter().map(|(key, _)| key.signal).collect();
        if is_baseline {
            values.retain(|(key, _)| key.signal.kind() == Kind::Gauge);
        }
        Outcome { values, signals, course, start, ..Outcome::default() }
    }

    fn follow(&mut self, message: &Message, meeting: &Meeting) -> Course {
        let fell = self.life.is_ended_by(message);
        let was_expected = message.lifetime.is_some() && std::mem::take(&mut self.life.awaits_start_time);
        let tokens = message.lifetime.map_or(0.0, |lifetime| lifetime.totals.prompt_tokens);
        let (life, course) = match meeting.identity {
            _ if meeting.is_late && (fell || meeting.is_another_process()) => return Course::Replayed,
            Identity::Newborn => (Life::from_zero(), Course::Steady),
            Identity::Returned => (Life::default(), Course::Returned),
            Identity::Changed { .. } if was_expected => return Course::Steady,
            Identity::Changed { .. } if meeting.is_stranger(tokens) => (Life::default(), meeting.restart()),
            Identity::Changed { .. } => (Life::from_zero(), meeting.restart()),
            _ if fell => (
                Life { awaits_start_time: true, has_lifetime: false, arrived: None, ..Life::from_zero() },
                Course::Restarted { doubtful: false },
            ),
            _ => return Course::Steady,
        };
        self.life = life;
        course
    }

    fn count_requests(&mut self, at: UnixMs, message: &Message, is_baseline: bool, tally: &mut Tally) {
        // An event that comes before any ring is left for the baseline.
        let Some(seen) = (if message.has_ring {
            Some(self.life.seen.get_or_insert_default())
        } else {
            self.life.seen.as_mut()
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
        let life = &mut self.life;
        life.failed += tally.failed();
        if message.is_plain_ring() {
            life.ring_length = message.ring_length;
        }
        match message.lifetime {
            Some(lifetime) if life.has_lifetime => life.known = lifetime.totals,
            // The first sight of the totals is their baseline, so the rows have to do this once.
            Some(lifetime) => {
                (life.known, life.has_lifetime) = (lifetime.totals, true);
                life.counted = lifetime.totals.combine(tally.of_rows, |total, of_rows| total - of_rows);
            }
            None => life.known = life.known.combine(tally.of_rows, |known, of_rows| known + of_rows),
        }
        tally.totals = life.known.combine(life.counted, |known, counted| (known - counted).max(0.0));
        life.counted = life.known.combine(life.counted, f64::max);
        // How many were lost is unknown then, but the percentiles must be marked as sampled.
        let unknown_loss = may_have_overflowed && !is_baseline && !self.abilities.has_lifetime;
        tally.untimed = (tally.totals.requests - tally.of_rows.requests).max(unknown_loss.into());

        if let Some((lifetime, active)) = message.lifetime.zip(message.gauges.active_requests) {
            let arrived = lifetime.totals.requests + lifetime.totals.cancelled + life.failed + active;
            let before = life.arrived.unwrap_or(arrived - tally.ended());
            tally.arrived = (arrived - before).max(0.0);
            life.arrived = Some(arrived.max(before));
        }
    }

    fn count_tool_parses(&mut self, message: &Message, tally: &mut Tally) {
        let Some(now) = message.tool_parses else { return };
        let before = self.life.tool_parses.get_or_insert(now.map(Option::unwrap_or_default));
        for ((increase, before), now) in tally.tool_parses.iter_mut().zip(before).zip(now) {
            *increase = (now.unwrap_or_default() - *before).max(0.0);
            *before += *increase;
        }
    }
}

fn levels(gauges: &Gauges, model: &Label) -> [(SeriesKey, Option<f64>); 8] {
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

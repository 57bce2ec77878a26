//! Measures the time that each of a target's scrapes stands for. No I/O.
//!
//! A scrape stands for the time since the one before it, whether or not either was answered. After a
//! gap it stands for no time, because nobody watched. These times are stored as counters, so every
//! tier and every fleet adds them up like any other count.

use std::collections::BTreeMap;

use crate::signal::{
    CounterDelta, GaugeStats, Label, Millis, Part, SeriesKey, Signal, UnixMs, Value, is_gap,
};
use crate::store::row::{Key, Row, Scope, Span};

/// If any of these is above zero, something ran, waited or ended.
const WORK: [Signal; 11] = [
    Signal::Running,
    Signal::Queued,
    Signal::Paused,
    Signal::RequestsArrived,
    Signal::RequestsCompleted,
    Signal::RequestsCancelled,
    Signal::Requests4xx,
    Signal::Requests5xx,
    Signal::PromptTokens,
    Signal::OutputTokens,
    Signal::ReportedOutputTokensPerS,
];

/// The stored signals that a `Meter` looks at.
pub fn sources() -> Vec<Signal> {
    let hardware = [Signal::GpuUtilization, Signal::GpuMemoryBytes, Signal::GpuMemoryUsage, Signal::GpuPower];
    [&WORK[..], &hardware, &[Signal::GpuTemperature, Signal::Up, Signal::ExporterUp]].concat()
}

#[derive(Default)]
pub struct Meter {
    last_scrape: Option<UnixMs>,
    last_gpu_reading: Option<UnixMs>,
    /// Whether a row that came between two scrapes, such as an event of a stream, showed work.
    worked_since_scrape: bool,
}

type Values = Vec<(Key, Value)>;

impl Meter {
    /// Adds the measured times to the target's next row.
    pub fn add_to(&mut self, row: &mut Row) {
        let measured = self.measure(row.span(), row.replaces, &row.values);
        row.values.extend(measured);
    }

    /// The times of the target's next row, which may be a coarse row that holds many scrapes. Such a
    /// row is idle only if all of it is.
    pub fn measure(&mut self, span: Span, replaces: bool, values: &[(Key, Value)]) -> Values {
        let gauge = |signal| values.iter().find(|(key, _)| key.series.signal == signal)?.1.as_gauge();
        let (up, work) = (gauge(Signal::Up), shows_work(values));
        let mut measured = Vec::new();
        let mut add = |signal, part: &Label, increase: f64, covered: Millis| {
            let key = Key { series: SeriesKey::with_part(signal, part.clone()), scope: Scope::Both };
            measured.push((key, Value::Counter(CounterDelta { increase: increase.round(), covered })));
        };

        let whole = Label::default();
        let is_summary = replaces && up.is_none() && gauge(Signal::ExporterUp).is_none();
        if let Some(up) = up {
            let worked_earlier = !replaces && std::mem::take(&mut self.worked_since_scrape);
            if let Some(time) = watched(&mut self.last_scrape, span, up.readings, replaces) {
                add(Signal::ReplicaMs, &whole, time.0 as f64, time);
                if let Some(work) = work {
                    let idle = if work || worked_earlier { 0.0 } else { time.0 as f64 * up.mean() };
                    add(Signal::IdleMs, &whole, idle, time);
                }
            }
        } else if let Some(work) = work.filter(|_| is_summary) {
            // A platform such as Databricks sums up each minute in a row of its own.
            add(Signal::IdleMs, &whole, if work { 0.0 } else { span.period.0 as f64 }, span.period);
        } else {
            self.worked_since_scrape |= work == Some(true);
        }

        let boards = boards(values);
        let scrapes = up.or(gauge(Signal::ExporterUp)).map(|up| up.sum as u64);
        let readings = match boards.values().map(|board| board.readings).max() {
            // This host's GPUs are sampled several times for each row.
            Some(_) if span.first == span.last => 1,
            Some(readings) => scrapes.unwrap_or(readings),
            None => return measured,
        };
        if let Some(time) = watched(&mut self.last_gpu_reading, span, readings, is_summary) {
            for board in boards.values() {
                add(Signal::GpuMs, board.part, time.0 as f64, time);
                if let Some(power) = board.power {
                    add(Signal::GpuEnergyMj, board.part, power.mean() * time.0 as f64, time);
                }
            }
        }
        measured
    }
}

/// The time that a row of so many scrapes stands for, given the time of the scrape before it.
fn watched(previous: &mut Option<UnixMs>, span: Span, scrapes: u64, replaces: bool) -> Option<Millis> {
    if replaces {
        return Some(span.period);
    }
    let lead = previous.replace(span.last).map(|previous| span.first - previous);
    let lead = lead.filter(|lead| *lead > Millis::ZERO && !is_gap(*lead, span.period)).unwrap_or_default();
    // A coarse row that is much longer than its scrapes account for has a gap inside.
    let (length, regular) = (span.last - span.first, span.period * (scrapes.max(1) as i64 - 1));
    let inside = if length * 10 <= regular * 11 { length } else { regular };
    Some(lead + inside).filter(|time| *time > Millis::ZERO)
}

/// `None` if the row measures no kind of work.
fn shows_work(values: &[(Key, Value)]) -> Option<bool> {
    let amounts = values.iter().filter(|(key, _)| WORK.contains(&key.series.signal));
    let is_above_zero = |(_, value): &(Key, Value)| {
        value.as_counter().is_some_and(|counter| counter.increase > 0.0)
            || value.as_gauge().is_some_and(|gauge| gauge.highest > 0.0)
    };
    amounts.map(is_above_zero).reduce(|one, other| one || other)
}

/// A whole GPU, however many slices it has.
struct Board<'a> {
    /// The first of its parts, under which its time is stored.
    part: &'a Label,
    readings: u64,
    power: Option<&'a GaugeStats>,
}

fn boards(values: &[(Key, Value)]) -> BTreeMap<&str, Board<'_>> {
    let mut boards: BTreeMap<&str, Board<'_>> = BTreeMap::new();
    for (Key { series, .. }, value) in values.iter().filter(|(key, _)| key.series.signal.part() == Part::Gpu)
    {
        let Some(gauge) = value.as_gauge() else { continue };
        let part = &series.part;
        let board = boards.entry(Part::board_of(part)).or_insert(Board { part, readings: 0, power: None });
        board.part = board.part.min(part);
        board.readings = board.readings.max(gauge.readings);
        board.power = board.power.or((series.signal == Signal::GpuPower).then_some(gauge));
    }
    boards
}

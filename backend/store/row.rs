//! An interval as it is kept: totalled over its models, and knowing when the next one is due.

use serde::{Deserialize, Serialize};

use crate::signal::{
    Across, GaugeStats, Interval, Kind, Label, Millis, SeriesKey, Signal, TimeRange, UnixMs, Value,
    is_next_scrape,
};

/// This period is assumed for an import until its second scrape shows the real one.
pub const DEFAULT_PERIOD: Millis = Millis::seconds(5);
/// No period is longer than this. Scrapes that are further apart have a gap between them.
pub const MAX_PERIOD: Millis = Millis::minutes(10);
/// A replacing interval that is no scrape of its own is a minute that the source has summed up.
const REVISION_PERIOD: Millis = Millis::MINUTE;

/// Says whether a series is for reads by model, for reads of the total, or for both.
///
/// Models are totalled as they are stored, while their readings are still known to be simultaneous.
/// Whatever a reader then finds for one signal of one target merges over time alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Scope {
    /// The only model that gave the signal, and so the total as well.
    Both,
    /// One model of several.
    Model,
    /// Several models together.
    Total,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub series: SeriesKey,
    pub scope: Scope,
}

/// When some of a target's scrapes happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: UnixMs,
    pub last: UnixMs,
    /// The usual time between them.
    pub period: Millis,
}

impl Span {
    pub fn merged(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            period: self.period.max(other.period),
        }
    }

    pub fn next_due(self) -> UnixMs {
        self.last + self.period
    }

    /// Whether a scrape at `next` is the following one, perhaps late, with none missed between.
    pub fn is_followed_at(self, next: UnixMs) -> bool {
        is_next_scrape(next - self.last, self.period)
    }

    /// The moments whose combined values these scrapes can affect.
    pub fn reach(self) -> TimeRange {
        TimeRange::new(self.first - self.period, self.last + self.period * 2)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub at: UnixMs,
    pub period: Millis,
    pub replaces: bool,
    pub values: Vec<(Key, Value)>,
}

impl Row {
    pub fn new(interval: Interval, period: Millis) -> Self {
        let Interval { at, replaces, mut values, .. } = interval;
        values.retain_mut(|(series, value)| make_storable(series.signal, value));
        values.sort_by(|(a, _), (b, _)| a.signal.cmp(&b.signal).then_with(|| a.part.cmp(&b.part)));
        let mut keyed: Vec<_> =
            values.into_iter().map(|(series, value)| (Key { series, scope: Scope::Both }, value)).collect();
        let same_quantity = |(a, _): &(Key, Value), (b, _): &(Key, Value)| {
            a.series.signal == b.series.signal && a.series.part == b.series.part
        };
        let totals: Vec<_> = keyed.chunk_by_mut(same_quantity).filter_map(total_of_models).collect();
        keyed.extend(totals);
        // Times are stored as floats, which hold every year of the calendar exactly.
        Self { at: at.timestamp().into(), period, replaces, values: keyed }
    }

    pub fn span(&self) -> Span {
        Span { first: self.at, last: self.at, period: self.period }
    }

    /// Merges an earlier row into this one, which keeps its own time.
    pub fn absorb(&mut self, earlier: Self) {
        for (key, value) in earlier.values {
            match self.values.iter_mut().find(|(ours, _)| *ours == key) {
                Some((_, ours)) => ours.merge(&value),
                None => self.values.push((key, value)),
            }
        }
    }
}

/// Sums of time are kept in whole microseconds, which pack far better than the noise below them.
pub fn to_millionths(number: f64) -> f64 {
    let rounded = (number * 1e6).round() / 1e6;
    if rounded.is_finite() { rounded } else { number }
}

/// Rounds the sums that are stored rounded. Returns false for a value that is not finite or of the wrong
/// kind, which would spoil every sum that it entered.
fn make_storable(signal: Signal, value: &mut Value) -> bool {
    match (signal.kind(), value) {
        (Kind::Counter, Value::Counter(count)) => {
            if signal == Signal::ProcessCpuSeconds {
                count.increase = to_millionths(count.increase);
            }
            count.increase.is_finite()
        }
        (Kind::Gauge, Value::Gauge(gauge)) => gauge.readings > 0 && gauge.sum.is_finite(),
        (Kind::Histogram, Value::Histogram(histogram)) => {
            histogram.sum = histogram.sum.filter(|sum| sum.is_finite()).map(to_millionths);
            true
        }
        _ => false,
    }
}

/// Gives the total of several models' values of one quantity, and marks each of them as one of several.
fn total_of_models(models: &mut [(Key, Value)]) -> Option<(Key, Value)> {
    let [(key, _), _, ..] = &*models else { return None };
    let series = SeriesKey { model: Label::default(), ..key.series.clone() };
    let total = combine_models(series.signal, models.iter().map(|(_, value)| value))?;
    models.iter_mut().for_each(|(key, _)| key.scope = Scope::Model);
    Some((Key { series, scope: Scope::Total }, total))
}

/// Combines the values that several models gave in the same scrape.
pub fn combine_models<'a>(
    signal: Signal,
    mut values: impl ExactSizeIterator<Item = &'a Value>,
) -> Option<Value> {
    let count = values.len();
    let mut total = values.next()?.clone();
    values.for_each(|value| add_simultaneous(&mut total, value, signal.across()));
    if let (Value::Gauge(gauge), Across::Average) = (&mut total, signal.across()) {
        *gauge = GaugeStats::of(gauge.mean() / count as f64);
    }
    Some(total)
}

fn add_simultaneous(total: &mut Value, other: &Value, across: Across) {
    match (total, other) {
        (Value::Counter(total), Value::Counter(other)) => {
            total.increase += other.increase;
            total.covered = total.covered.max(other.covered);
        }
        (Value::Gauge(total), Value::Gauge(other)) if across == Across::Highest => {
            *total = GaugeStats::of(total.mean().max(other.mean()));
        }
        (Value::Gauge(total), Value::Gauge(other)) => *total = GaugeStats::of(total.mean() + other.mean()),
        (total, other) => total.merge(other),
    }
}

/// Gives each of a target's intervals its scrape period. A live scrape states it. For an import, it is
/// estimated from the times of the intervals.
#[derive(Clone, Debug, Default)]
pub struct PeriodEstimator {
    period: Option<Millis>,
    last: Option<UnixMs>,
    last_gap: Option<Millis>,
    /// Once a target marks its scrapes with `Up`, its other intervals are events between them.
    marks_scrapes: bool,
    revises: bool,
}

impl PeriodEstimator {
    pub fn resume(period: Option<Millis>) -> Self {
        Self { period, ..Self::default() }
    }

    /// The finest step that the target's data can fill.
    pub fn resolution(&self) -> Option<Millis> {
        self.period.max(self.revises.then_some(REVISION_PERIOD))
    }

    pub fn is_new(&self) -> bool {
        self.last.is_none() && !self.revises
    }

    /// Says when the latest scrape happened.
    pub fn last(&self) -> Option<Span> {
        self.last.map(|at| Span { first: at, last: at, period: self.period.unwrap_or(DEFAULT_PERIOD) })
    }

    pub fn row(&mut self, interval: Interval) -> Row {
        let marked =
            interval.values.iter().any(|(key, _)| matches!(key.signal, Signal::Up | Signal::ExporterUp));
        if interval.replaces && !marked {
            self.revises = true;
            return Row::new(interval, REVISION_PERIOD);
        }
        self.marks_scrapes |= marked;
        if !interval.replaces && (marked || !self.marks_scrapes) {
            self.observe(interval.at);
        }
        self.period = interval.period.map(|period| period.min(MAX_PERIOD)).or(self.period);
        Row::new(interval, self.period.unwrap_or(DEFAULT_PERIOD))
    }

    /// The period changes only when two spacings in a row agree, so jitter, an outage or a clock step does
    /// not change it.
    fn observe(&mut self, at: UnixMs) {
        let gap = self.last.replace(at).map(|last| at - last);
        let Some(gap) = gap.filter(|gap| *gap > Millis::ZERO && *gap <= MAX_PERIOD) else { return };
        let near = |other: Millis| (gap - other).0.abs() * 10 <= other.0;
        if self.period.is_none_or(|period| !near(period) && self.last_gap.is_some_and(near)) {
            self.period = Some(two_digits(gap));
        }
        self.last_gap = Some(gap);
    }
}

fn two_digits(gap: Millis) -> Millis {
    let unit = 10_i64.pow(gap.0.ilog10().saturating_sub(1));
    Millis((gap.0 + unit / 2) / unit * unit)
}

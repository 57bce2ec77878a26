//! The lanes of one cell, combined.

use super::grid::{CELL, Cell, PEAK_CELL, Pass};
use crate::signal::{Across, CounterDelta, GaugeStats, Kind, Millis, Signal, UnixMs, Value};
use crate::store::row::Span;

/// The sum and the extremes of some numbers.
#[derive(Clone, Copy)]
struct Totals {
    sum: f64,
    least: f64,
    most: f64,
}

impl Totals {
    const EMPTY: Self = Self { sum: 0.0, least: f64::INFINITY, most: f64::NEG_INFINITY };

    fn add(&mut self, number: f64) {
        self.sum += number;
        self.least = self.least.min(number);
        self.most = self.most.max(number);
    }
}

/// Lanes that ran side by side add up as they are. Lanes that came and went, as an autoscaler's
/// replicas do within a long step, each count for the share of the time that they were there.
pub struct Tally {
    pub cell: Cell,
    /// Of the lanes scraped in the cell; `None` while it has only held readings.
    span: Option<Span>,
    /// The latest scrape before the cell, among the lanes that have run without a break since.
    earlier: Option<UnixMs>,
    shortest_span: Millis,
    /// How long each scraped lane was measured, in milliseconds.
    presence: Totals,
    /// The sum of each scraped lane's mean times its presence.
    weighted: f64,
    lanes: u32,
    held_lanes: u32,
    increase: f64,
    /// Each lane's mean, or its increase per millisecond.
    means: Totals,
    lowest: Totals,
    highest: Totals,
}

impl Tally {
    pub fn new(cell: Cell) -> Self {
        Self {
            cell,
            span: None,
            earlier: None,
            shortest_span: Millis(i64::MAX),
            presence: Totals::EMPTY,
            weighted: 0.0,
            lanes: 0,
            held_lanes: 0,
            increase: 0.0,
            means: Totals::EMPTY,
            lowest: Totals::EMPTY,
            highest: Totals::EMPTY,
        }
    }

    pub fn latest(&self) -> Option<UnixMs> {
        self.span.map(|span| span.last)
    }

    pub fn follows(&mut self, scrape: UnixMs) {
        self.earlier = self.earlier.max(Some(scrape));
    }

    /// Adds a lane that was scraped in the cell.
    pub fn hear(&mut self, span: Span, value: &Value) {
        self.span = Some(self.span.map_or(span, |ours| ours.merged(span)));
        self.shortest_span = self.shortest_span.min(span.last - span.first);
        self.lanes += 1;
        match value {
            Value::Counter(count) => {
                self.increase += count.increase;
                self.presence.add(count.covered.0 as f64);
                self.means.add(per_millisecond(count));
            }
            Value::Gauge(level) => {
                let at_most = (span.next_due() - span.first).0 as f64;
                let presence = at_most.min(level.readings as f64 * span.period.0 as f64);
                self.presence.add(presence);
                self.weighted += level.mean() * presence;
                self.add_level(level);
            }
            Value::Histogram(_) => {}
        }
    }

    /// Adds a lane whose earlier reading still stands. Its rate counts, but its increase already has.
    pub fn hold(&mut self, value: &Value) {
        self.lanes += 1;
        self.held_lanes += 1;
        match value {
            Value::Counter(count) => self.means.add(per_millisecond(count)),
            Value::Gauge(level) => self.add_level(&GaugeStats::of(level.mean())),
            Value::Histogram(_) => {}
        }
    }

    pub fn value(&self, signal: Signal, pass: Pass) -> Option<Value> {
        let span = self.span?;
        let elapsed = self.presence.sum.min((span.next_due() - span.first).0 as f64).max(self.presence.most);
        Some(match signal.kind() {
            Kind::Counter => Value::Counter(self.count(elapsed)),
            _ => {
                let readings = self.readings(signal, pass, span, elapsed).round().max(1.0);
                let mean = self.mean(signal.across(), elapsed);
                let (lowest, highest) = self.extremes(signal);
                let (lowest, highest) = (lowest.min(mean), highest.max(mean));
                Value::Gauge(GaugeStats { sum: mean * readings, readings: readings as u64, lowest, highest })
            }
        })
    }

    /// A level's weight when it is merged over time: its scrapes or, in a fleet, the cells it stands for.
    fn readings(&self, signal: Signal, pass: Pass, span: Span, elapsed: f64) -> f64 {
        let width = if signal.has_peak() { PEAK_CELL } else { CELL };
        let measured = elapsed.min(self.cell.range.length().0 as f64);
        match pass {
            Pass::Steps | Pass::Refine => measured / span.period.0 as f64,
            Pass::Coarse(_) => measured / width.0 as f64,
            // A cell without a scrape has no value, so its time goes to the next that has one.
            Pass::Grid(_) => {
                let since = |earlier: UnixMs| span.last.floor(width) - earlier.floor(width);
                self.earlier.map_or(span.period, since).0 as f64 / width.0 as f64
            }
        }
    }

    pub fn can_refine(&self) -> bool {
        self.held_lanes == 0 && self.cell.range.length() >= Pass::MIN_REFINED_STEP && self.side_by_side()
    }

    /// Whether lanes' peaks were added though they may have come at different moments.
    pub fn peak_is_bound(&self) -> bool {
        self.lanes > 1
            && self.cell.range.length() > PEAK_CELL
            && !self.took_turns()
            && self.highest.sum > self.means.sum
    }

    fn add_level(&mut self, level: &GaugeStats) {
        self.means.add(level.mean());
        self.lowest.add(level.lowest);
        self.highest.add(level.highest);
    }

    /// The time covered is whatever makes `increase / covered` the sum of the lanes' rates.
    fn count(&self, elapsed: f64) -> CounterDelta {
        let covered = if !self.side_by_side() {
            elapsed
        } else if self.means.sum > 0.0 && self.increase > 0.0 {
            (self.increase / self.means.sum).max(1.0)
        } else if self.means.sum > 0.0 {
            0.0
        } else {
            self.presence.sum / f64::from(self.lanes)
        };
        CounterDelta { increase: self.increase, covered: Millis(covered.round() as i64) }
    }

    fn mean(&self, across: Across, elapsed: f64) -> f64 {
        match (across, self.side_by_side()) {
            (Across::Highest, _) => self.means.most,
            (Across::Add, true) => self.means.sum,
            (Across::Add, false) => self.weighted / elapsed,
            (Across::Average, true) => self.means.sum / f64::from(self.lanes),
            (Across::Average, false) => self.weighted / self.presence.sum,
        }
    }

    fn extremes(&self, signal: Signal) -> (f64, f64) {
        let lanes = f64::from(self.lanes);
        match (signal.across(), self.side_by_side()) {
            (Across::Add, true) => (self.lowest.sum, self.highest.sum),
            (Across::Add, false) if !self.took_turns() => (self.lowest.least, self.highest.sum),
            (Across::Average, true) if signal.has_peak() => {
                (self.lowest.sum / lanes, self.highest.sum / lanes)
            }
            (Across::Highest, true) => (self.lowest.most, self.highest.most),
            _ => (self.lowest.least, self.highest.most),
        }
    }

    /// Lanes that are scraped at different moments start and end up to a period apart.
    fn side_by_side(&self) -> bool {
        let Some(span) = self.span else { return false };
        let slack = (span.period * 2).max(CELL);
        let uneven =
            self.presence.most - self.presence.least > (slack.0 as f64).max(self.presence.most / 4.0);
        let length = span.last - span.first;
        length <= slack || (length - self.shortest_span <= slack && !uneven)
    }

    fn took_turns(&self) -> bool {
        !self.side_by_side()
            && self.span.is_some_and(|span| self.presence.sum <= (span.next_due() - span.first).0 as f64)
    }
}

fn per_millisecond(count: &CounterDelta) -> f64 {
    count.per_second().unwrap_or(0.0) / 1000.0
}

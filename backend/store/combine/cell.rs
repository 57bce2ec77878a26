//! Combines the inputs of one cell into one value.
//!
//! Inputs that ran side by side through the cell add up as they are. Inputs that came and went, as an
//! autoscaler's replicas do within a long step, each count for the share of the time that they were there.

use super::grid::{CELL, Cell, PEAK_CELL, Pass};
use crate::signal::{Across, CounterDelta, GaugeStats, Kind, Millis, Signal, UnixMs, Value};
use crate::store::row::Span;

/// The sum and the extremes of one number from each input.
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

/// What all the inputs of one output series have given for one cell.
pub struct CellTotals {
    pub cell: Cell,
    /// When the cell's scrapes happened. It is `None` while the cell has only readings carried forward.
    span: Option<Span>,
    /// The latest scrape before the cell, among the inputs that have run without a break since.
    previous_scrape: Option<UnixMs>,
    /// The shortest time from first to last scrape that any input has in the cell.
    shortest_span: Millis,
    /// How long each scraped input was measured, in milliseconds.
    presence: Totals,
    /// The sum of each scraped gauge's mean times its presence.
    weighted: f64,
    inputs: u32,
    carried_inputs: u32,
    increase: f64,
    /// Each gauge's mean, or each counter's increase per millisecond.
    means: Totals,
    lowest: Totals,
    highest: Totals,
}

impl CellTotals {
    pub fn new(cell: Cell) -> Self {
        Self {
            cell,
            span: None,
            previous_scrape: None,
            shortest_span: Millis(i64::MAX),
            presence: Totals::EMPTY,
            weighted: 0.0,
            inputs: 0,
            carried_inputs: 0,
            increase: 0.0,
            means: Totals::EMPTY,
            lowest: Totals::EMPTY,
            highest: Totals::EMPTY,
        }
    }

    pub fn latest_scrape(&self) -> Option<UnixMs> {
        self.span.map(|span| span.last)
    }

    pub fn note_previous_scrape(&mut self, scrape: UnixMs) {
        self.previous_scrape = self.previous_scrape.max(Some(scrape));
    }

    /// Adds an input that was scraped in the cell.
    pub fn add_scraped(&mut self, span: Span, value: &Value) {
        self.span = Some(self.span.map_or(span, |ours| ours.merged(span)));
        self.shortest_span = self.shortest_span.min(span.last - span.first);
        self.inputs += 1;
        match value {
            Value::Counter(delta) => {
                self.increase += delta.increase;
                self.presence.add(delta.covered.0 as f64);
                self.means.add(per_millisecond(delta));
            }
            Value::Gauge(gauge) => {
                let at_most = (span.next_due() - span.first).0 as f64;
                let presence = at_most.min(gauge.readings as f64 * span.period.0 as f64);
                self.presence.add(presence);
                self.weighted += gauge.mean() * presence;
                self.add_gauge(gauge);
            }
            Value::Histogram(_) => {}
        }
    }

    /// Adds an input's reading from an earlier cell. A counter adds its rate, but not its increase,
    /// which was counted in the cell where it was scraped.
    pub fn add_carried_forward(&mut self, value: &Value) {
        self.inputs += 1;
        self.carried_inputs += 1;
        match value {
            Value::Counter(delta) => self.means.add(per_millisecond(delta)),
            Value::Gauge(gauge) => self.add_gauge(&GaugeStats::of(gauge.mean())),
            Value::Histogram(_) => {}
        }
    }

    /// Gives the combined value, or `None` if nothing was scraped in the cell.
    pub fn value(&self, signal: Signal, pass: Pass) -> Option<Value> {
        let span = self.span?;
        // The time in which at least one input was measured, in milliseconds.
        let elapsed = self.presence.sum.min((span.next_due() - span.first).0 as f64).max(self.presence.most);
        Some(match signal.kind() {
            Kind::Counter => Value::Counter(self.counter(elapsed)),
            _ => {
                let readings = self.weight(signal, pass, span, elapsed).round().max(1.0);
                let mean = self.mean(signal.across(), elapsed);
                let (lowest, highest) = self.extremes(signal);
                let (lowest, highest) = (lowest.min(mean), highest.max(mean));
                Value::Gauge(GaugeStats::new(mean * readings, readings as u64, lowest, highest))
            }
        })
    }

    /// Says how many readings the combined gauge counts as when cells are merged over time.
    fn weight(&self, signal: Signal, pass: Pass, span: Span, elapsed: f64) -> f64 {
        let width = if signal.has_peak() { PEAK_CELL } else { CELL };
        let measured = elapsed.min(self.cell.range.length().0 as f64);
        match pass {
            Pass::Steps | Pass::Refine => measured / span.period.0 as f64,
            Pass::Coarse(_) => measured / width.0 as f64,
            // A cell without a scrape has no value, so its time goes to the next cell that has one.
            Pass::Grid(_) => {
                let since = |earlier: UnixMs| span.last.floor(width) - earlier.floor(width);
                self.previous_scrape.map_or(span.period, since).0 as f64 / width.0 as f64
            }
        }
    }

    /// Corrects a step's value from the grid with `own`, which is this cell's value for the same whole step.
    pub fn refine(&self, from_grid: &mut Value, own: &Value) {
        if self.carried_inputs > 0 || self.cell.range.length() < Pass::MIN_REFINED_STEP {
            return;
        }
        match (from_grid, own) {
            // Replicas that came and went have no exact sum, but cannot cover more than the time that passed.
            (Value::Counter(rough), Value::Counter(own))
                if self.ran_side_by_side() || covers_more_than(rough.covered, own.covered) =>
            {
                rough.covered = own.covered;
            }
            (Value::Gauge(rough), Value::Gauge(own)) if self.ran_side_by_side() => {
                rough.sum = own.mean().max(rough.lowest).min(rough.highest) * rough.readings as f64;
            }
            _ => {}
        }
    }

    /// Says whether the inputs' peaks were added although they may have come at different moments.
    pub fn peak_is_upper_bound(&self) -> bool {
        self.inputs > 1
            && self.cell.range.length() > PEAK_CELL
            && !self.took_turns()
            && self.highest.sum > self.means.sum
    }

    fn add_gauge(&mut self, gauge: &GaugeStats) {
        self.means.add(gauge.mean());
        self.lowest.add(gauge.lowest);
        self.highest.add(gauge.highest);
    }

    /// The increases add up. For inputs that ran side by side, the time covered is chosen so that
    /// `increase / covered` is the sum of their rates.
    fn counter(&self, elapsed: f64) -> CounterDelta {
        let covered = if !self.ran_side_by_side() {
            elapsed
        } else if self.means.sum > 0.0 && self.increase > 0.0 {
            (self.increase / self.means.sum).max(1.0)
        } else if self.means.sum > 0.0 {
            // Only a carried reading has a rate, and its own cell has already covered this time.
            0.0
        } else {
            self.presence.sum / f64::from(self.inputs)
        };
        CounterDelta { increase: self.increase, covered: Millis(covered.round() as i64) }
    }

    fn mean(&self, across: Across, elapsed: f64) -> f64 {
        match (across, self.ran_side_by_side()) {
            (Across::Highest, _) => self.means.most,
            (Across::Add, true) => self.means.sum,
            (Across::Add, false) => self.weighted / elapsed,
            (Across::Average, true) => self.means.sum / f64::from(self.inputs),
            (Across::Average, false) => self.weighted / self.presence.sum,
        }
    }

    /// Gives the lowest and the highest value of the combined gauge.
    fn extremes(&self, signal: Signal) -> (f64, f64) {
        let inputs = f64::from(self.inputs);
        match (signal.across(), self.ran_side_by_side()) {
            (Across::Add, true) => (self.lowest.sum, self.highest.sum),
            (Across::Add, false) if !self.took_turns() => (self.lowest.least, self.highest.sum),
            (Across::Average, true) if signal.has_peak() => {
                (self.lowest.sum / inputs, self.highest.sum / inputs)
            }
            (Across::Highest, true) => (self.lowest.most, self.highest.most),
            _ => (self.lowest.least, self.highest.most),
        }
    }

    /// Says whether every input was there for all of the cell. Inputs that are scraped at different
    /// moments start and end up to a period apart, which `slack` allows for.
    fn ran_side_by_side(&self) -> bool {
        let Some(span) = self.span else { return false };
        let slack = (span.period * 2).max(CELL);
        let uneven =
            self.presence.most - self.presence.least > (slack.0 as f64).max(self.presence.most / 4.0);
        let length = span.last - span.first;
        length <= slack || (length - self.shortest_span <= slack && !uneven)
    }

    /// Says whether the inputs were there one after another, and never together.
    fn took_turns(&self) -> bool {
        !self.ran_side_by_side()
            && self.span.is_some_and(|span| self.presence.sum <= (span.next_due() - span.first).0 as f64)
    }
}

/// Says whether a counter claims over 0.2% more time than has `passed`, which jitter does not explain.
pub fn covers_more_than(covered: Millis, passed: Millis) -> bool {
    covered * 500 > passed * 501
}

fn per_millisecond(delta: &CounterDelta) -> f64 {
    delta.per_second().unwrap_or(0.0) / 1000.0
}

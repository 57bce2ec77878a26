//! The steps of one endpoint, replica, model or GPU, and the columns computed from them on demand.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use super::{Column, Percentile, Spread, latency_order};
use crate::signal::{self, CounterDelta, Histogram, Label, Millis, Signal, Value};

/// A rolling window is widened until it typically holds this many observations.
const WINDOW_OBSERVATIONS: u64 = 20;

/// A rolling window is never wider than the range divided by this.
const WINDOWS_PER_RANGE: usize = 12;

#[derive(Clone, Copy)]
pub(super) enum Scope {
    EachStep,
    /// The whole range is taken as one step.
    Overall,
}

/// One signal's steps. What is derived from them is computed once, and only if it is asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct Series {
    steps: Vec<Option<Value>>,
    overall: OnceLock<Option<Value>>,
    spreads: OnceLock<Vec<Spread>>,
    overall_spread: OnceLock<Spread>,
}

impl Series {
    fn boxed(steps: Vec<Option<Value>>) -> Box<Self> {
        Box::new(Self { steps, ..Self::default() })
    }

    pub fn values(&self, scope: Scope) -> &[Option<Value>] {
        match scope {
            Scope::EachStep => &self.steps,
            Scope::Overall => std::slice::from_ref(self.overall.get_or_init(|| merged(&self.steps))),
        }
    }

    /// After a replica's failed scrapes, its fleet's next step covers time that earlier steps did too.
    /// `slack` is how far the time that the steps cover may exceed their span without that being the cause.
    fn overall_rate(&self, step: Millis, slack: Millis) -> Option<f64> {
        let total = *self.values(Scope::Overall).first()?.as_ref()?.as_counter()?;
        let ends = (1..)
            .zip(&self.steps)
            .filter_map(|(end, value)| Some((step * end, value.as_ref()?.as_counter()?)));
        let (first, last) = ends
            .map(|(end, count)| (end - count.covered, end))
            .reduce(|(first, _), (start, end)| (first.min(start), end))?;
        let span = last - first;
        CounterDelta { covered: if total.covered > span + slack { span } else { total.covered }, ..total }
            .per_second()
    }

    pub fn spreads(&self, scope: Scope) -> &[Spread] {
        let each = || {
            self.spreads.get_or_init(|| {
                self.steps.iter().map(|step| distribution(step).map(Spread::of).unwrap_or_default()).collect()
            })
        };
        match scope {
            Scope::EachStep => each(),
            Scope::Overall => std::slice::from_ref(self.overall_spread.get_or_init(|| Spread::mix(each()))),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Group {
    /// A target's name, a model, or a GPU's `part`. Empty without a split.
    pub key: String,
    steps: usize,
    step: Millis,
    /// A map allocates room for eleven values at once, and most signals have one series. Without the box, a
    /// group would take over 100 KB, and a split by replica has thousands of groups.
    series: BTreeMap<Signal, BTreeMap<Label, Box<Series>>>,
    periods: BTreeMap<Signal, Millis>,
}

impl Group {
    pub(super) fn new(stored: signal::Group, steps: usize, step: Millis) -> Self {
        let mut group =
            Self { key: stored.key, steps, step, series: BTreeMap::new(), periods: stored.periods };
        for ((signal, label), mut values) in stored.series {
            values.resize(steps, None);
            group.series.entry(signal).or_default().insert(label, Series::boxed(values));
        }
        group
    }

    /// Returns a value for each step. What was not measured is `None`, never zero.
    pub fn values(&self, column: &Column) -> Vec<Option<f64>> {
        self.cells(column, Scope::EachStep)
    }

    /// Returns the value for the whole range. Percentiles mix the estimates of the single steps.
    pub fn overall(&self, column: &Column) -> Option<f64> {
        self.cells(column, Scope::Overall).pop().flatten()
    }

    /// The signals that the column's values come from here, which shows whether a fallback is in use.
    /// `None` if the column is not measured anywhere in the range.
    pub fn sources(&self, column: &Column) -> Option<Vec<Signal>> {
        column.formula.sources(&|signal, label| self.series(signal, label).is_some())
    }

    /// The longest time between the scrapes that gave the signal, to be given to `signal::is_gap`.
    pub fn period(&self, signal: Signal) -> Option<Millis> {
        self.periods.get(&signal).copied()
    }

    /// Whether the signal is measured anywhere in the range.
    pub fn has(&self, signal: Signal) -> bool {
        self.series.contains_key(&signal)
    }

    /// A value for each step, or an empty slice if the signal is not measured anywhere in the range.
    pub fn raw(&self, signal: Signal) -> &[Option<Value>] {
        self.series(signal, "").map_or(&[], |series| series.values(Scope::EachStep))
    }

    pub fn raw_overall(&self, signal: Signal) -> Option<&Value> {
        self.series(signal, "")?.values(Scope::Overall).first()?.as_ref()
    }

    /// Each finish reason, kind of failure or custom series, with a value for each step.
    pub fn parts(&self, signal: Signal) -> impl Iterator<Item = (&Label, &[Option<Value>])> {
        let parts = self.series.get(&signal).into_iter().flatten();
        parts.map(|(label, series)| (label, series.values(Scope::EachStep)))
    }

    /// A distribution's percentile in each step, with its bounds and count.
    pub fn percentiles(&self, signal: Signal, fraction: f64) -> Vec<Option<Percentile>> {
        latency_order::percentiles(self, signal, Scope::EachStep, fraction)
            .unwrap_or_else(|| vec![None; self.steps])
    }

    /// Returns the estimated distribution over the whole range.
    pub fn spread(&self, signal: Signal) -> Option<&Spread> {
        self.series(signal, "")?.spreads(Scope::Overall).first()
    }

    /// Returns a copy with only these steps.
    pub fn slice(&self, steps: Range<usize>) -> Self {
        let steps = steps.start.min(steps.end).min(self.steps)..steps.end.min(self.steps);
        self.derive(steps.len(), |_| true, |values| values[steps.clone()].to_vec())
    }

    /// These signals, with each step merged with the `window - 1` before it. A step that was not
    /// measured stays a gap. Only means, rates and percentiles of its steps make sense.
    pub fn rolling(&self, signals: &[Signal], window: usize) -> Self {
        self.derive(
            self.steps,
            |signal| signals.contains(&signal),
            |values| rolling_windows(values, window.max(1)),
        )
    }

    /// How many steps a rolling window needs to typically hold 20 of this signal's observations.
    pub fn window_for(&self, signal: Signal) -> usize {
        let counts: Vec<u64> =
            self.raw(signal).iter().map(|step| distribution(step).map_or(0, Histogram::count)).collect();
        let widest = (self.steps / WINDOWS_PER_RANGE).max(1);
        let mut held = vec![0_u64; counts.len()];
        // "Typically" is in half of the windows that hold any, so that idle nights widen nothing.
        let holds_enough = |window: &usize| {
            for (total, earlier) in held.iter_mut().skip(window - 1).zip(&counts) {
                *total = total.saturating_add(*earlier);
            }
            let at_least = |least| held.iter().filter(|total| **total >= least).count();
            2 * at_least(WINDOW_OBSERVATIONS) >= at_least(1)
        };
        (1..widest).find(holds_enough).unwrap_or(widest)
    }

    pub(super) fn series(&self, signal: Signal, label: &str) -> Option<&Series> {
        self.series.get(&signal)?.get(label).map(Box::as_ref)
    }

    pub(super) fn rates(&self, series: &Series, scope: Scope) -> Vec<Option<f64>> {
        match scope {
            Scope::EachStep => {
                series.steps.iter().map(|step| step.as_ref()?.as_counter()?.per_second()).collect()
            }
            Scope::Overall => {
                // A scrape can come up to a period before its step's end, and a day can be an hour longer.
                let period = self.periods.values().copied().max().filter(|_| self.step < Millis::DAY);
                vec![series.overall_rate(self.step, period.map_or(self.step, |period| period.min(self.step)))]
            }
        }
    }

    pub(super) fn cells(&self, column: &Column, scope: Scope) -> Vec<Option<f64>> {
        let length = match scope {
            Scope::EachStep => self.steps,
            Scope::Overall => 1,
        };
        let mut cells = column.formula.values(self, scope).unwrap_or_else(|| vec![None; length]);
        // Adding zero turns -0 into 0.
        cells
            .iter_mut()
            .for_each(|cell| *cell = cell.filter(|value| value.is_finite()).map(|value| value + 0.0));
        cells
    }

    /// Takes the whole-range percentiles from the same data in finer steps. A series that has gained
    /// observations between the two reads keeps its own, so that they agree with its count.
    pub(super) fn take_overall_spreads_from(&mut self, finer: &Self) {
        for signal in finer.series.keys().filter(|_| finer.key == self.key) {
            let ours = self.series.get_mut(signal).and_then(|parts| parts.get_mut(""));
            let Some((ours, spread)) = ours.zip(finer.spread(*signal)) else { continue };
            if distribution(&ours.values(Scope::Overall)[0]).map(Histogram::count) == Some(spread.count()) {
                ours.overall_spread = OnceLock::from(spread.clone());
            }
        }
    }

    /// Lists the series that are measured anywhere in the range.
    pub(super) fn series_keys(&self) -> Vec<(Signal, Label)> {
        self.series
            .iter()
            .flat_map(|(signal, parts)| parts.keys().map(|label| (*signal, label.clone())))
            .collect()
    }

    /// Marks these series as measured. They are those of a longer range that this one is a part of, so
    /// that every part chooses the same fallbacks.
    pub(super) fn add_missing_series(&mut self, keys: &[(Signal, Label)]) {
        for (signal, label) in keys {
            let ours = self.series.entry(*signal).or_default();
            ours.entry(label.clone()).or_insert_with(|| Series::boxed(vec![None; self.steps]));
        }
    }

    fn derive(
        &self,
        steps: usize,
        keeps: impl Fn(Signal) -> bool,
        change: impl Fn(&[Option<Value>]) -> Vec<Option<Value>>,
    ) -> Self {
        let changed = |parts: &BTreeMap<Label, Box<Series>>| {
            parts
                .iter()
                .map(|(label, series)| (label.clone(), Series::boxed(change(&series.steps))))
                .collect()
        };
        let kept = self.series.iter().filter(|(signal, _)| keeps(**signal));
        Self {
            key: self.key.clone(),
            steps,
            step: self.step,
            periods: self.periods.clone(),
            series: kept.map(|(signal, parts)| (*signal, changed(parts))).collect(),
        }
    }
}

fn distribution(step: &Option<Value>) -> Option<&Histogram> {
    step.as_ref()?.as_histogram()
}

fn merged<'a>(steps: impl IntoIterator<Item = &'a Option<Value>>) -> Option<Value> {
    let mut values = steps.into_iter().flatten();
    let mut total = values.next()?.clone();
    values.for_each(|value| total.merge(value));
    Some(total)
}

/// Cuts the steps into blocks of `window`. A window is then the tail of one block and the head of the
/// next, so it costs three merges however wide it is.
fn rolling_windows(steps: &[Option<Value>], window: usize) -> Vec<Option<Value>> {
    let mut windows = Vec::with_capacity(steps.len());
    // The merged last 1, 2, ... steps of the block before, the longest on top.
    let mut tails: Vec<Option<Value>> = Vec::new();
    for block in steps.chunks(window) {
        let mut head = None;
        for step in block {
            merge_into(&mut head, step);
            let mut whole = tails.pop().flatten();
            merge_into(&mut whole, &head);
            windows.push(whole.filter(|_| step.is_some()));
        }
        let mut tail = None;
        for step in block.iter().skip(1).rev() {
            merge_into(&mut tail, step);
            tails.push(tail.clone());
        }
    }
    windows
}

fn merge_into(total: &mut Option<Value>, more: &Option<Value>) {
    match (total.as_mut(), more) {
        (Some(total), Some(more)) => total.merge(more),
        (None, _) => total.clone_from(more),
        (Some(_), None) => {}
    }
}

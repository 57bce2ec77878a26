//! Combines the values of many targets, models and GPUs into one value for each step. No I/O.
//!
//! An *input* is one series of one target, or of one GPU. An *output* is one series of the answer.
//! Histograms simply merge into their step. Counters and gauges cannot, because replicas are not scraped
//! at the same moments, so they go through a grid of short *cells*:
//!
//! 1. Each input's scrapes are merged within each cell (this file).
//! 2. An input that has no scrape in a cell carries its last reading forward, until its next scrape is
//!    due (`output.rs`).
//! 3. The inputs of each cell are combined (`cell.rs`), and a step's cells are merged over time.
//!
//! For example, two replicas are scraped every 5 s, and the step is 10 s:
//!
//! | Time  | Replica | Tokens | Running | The fleet's running, in 1 s cells |
//! |-------|---------|--------|---------|-----------------------------------|
//! | 0.2 s | A       | 50     | 4       | 4                                 |
//! | 2.3 s | B       | 20     | 1       | 4 carried forward + 1 = 5         |
//! | 5.2 s | A       | 100    | 0       | 0 + 1 carried forward = 1         |
//! | 7.3 s | B       | 30     | 6       | 0 carried forward + 6 = 6         |
//!
//! The step's peak is 6. Adding each replica's own peak would give 10, which never happened. Tokens use
//! cells of 5 s: the first has 70 at 10 + 4 a second, and the second has 130 at 20 + 6 a second. Each
//! covers 5 s, so the step has 200 tokens in 10 s.
//!
//! Had B missed a minute of scrapes, its next one would bring that minute's tokens, and its cell would
//! cover more than 5 s so as not to show a spike. A step that holds the whole minute then covers some of
//! it twice. `Combiner::overcounted_steps` finds such steps, and `Pass::Refine` corrects them.

mod cell;
mod grid;
mod output;
pub mod roles;
mod route;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

pub use grid::{CELL, Pass};
pub(super) use output::extend;
pub use route::Source;

use super::block::Block;
use super::row::{DEFAULT_PERIOD, Key, Span};
use crate::signal::{
    Frame, GaugeStats, Group, Kind, Label, Millis, Part, Read, Signal, Split, TimeRange, UnixMs, Value,
};
use cell::covers_more_than;
use grid::{Cell, Grid, Grids};
use output::{CellValue, Output};

const UPPER_BOUND: &str = "Only coarse data remain for part of this range, so its peaks are upper bounds: \
                           the sum of each replica's own peak.";

/// Gives the time that a read covers, or `None` if it has no steps.
pub fn range_of(read: &Read) -> Option<TimeRange> {
    Some(TimeRange::new(*read.edges.first()?, *read.edges.last()?)).filter(|range| range.from < range.to)
}

/// Says whether each group of the read combines all replicas.
pub fn is_of_fleet(read: &Read) -> bool {
    read.replica.is_none() && matches!(read.by, None | Some(Split::Model))
}

/// Takes one target at a time, so its memory follows the size of the answer and not of the fleet.
pub struct Combiner<'a> {
    read: &'a Read,
    grids: Grids<'a>,
    source: Source,
    outputs: Vec<Output>,
    /// Finds an output by its group, signal and name.
    output_index: HashMap<(Label, Signal, Label), usize>,
    inputs: Vec<Input>,
    /// Finds an input by its output and its GPU.
    input_index: HashMap<(usize, Label), usize>,
    /// The inputs that each of the current target's series feeds.
    routes: HashMap<Key, Arc<[usize]>>,
    /// The same, in the order of the last scrape's values. The next scrape nearly always has that order too.
    routes_in_order: Vec<(Key, Arc<[usize]>)>,
    inputs_in_use: Vec<usize>,
    peaks_are_bounds: bool,
    /// It is set while the current target's gauges are weighted by time. See `weight_by_time`.
    first_scrape: Option<UnixMs>,
    /// For each step of a fleet's read, the first and the last cell that has a counter.
    measured: Vec<Option<TimeRange>>,
}

/// One series of the current target, or of one of its GPUs.
struct Input {
    output: usize,
    gpu: Label,
    values: Vec<CellValue>,
}

impl<'a> Combiner<'a> {
    pub fn new(read: &'a Read) -> Self {
        Self {
            read,
            grids: Grids::new(&read.edges, Pass::Steps),
            source: Source::default(),
            outputs: Vec::new(),
            output_index: HashMap::default(),
            inputs: Vec::new(),
            input_index: HashMap::default(),
            routes: HashMap::default(),
            routes_in_order: Vec::new(),
            inputs_in_use: Vec::new(),
            peaks_are_bounds: false,
            first_scrape: None,
            measured: vec![None; if is_of_fleet(read) { read.edges.len() } else { 0 }],
        }
    }

    /// Starts a pass. Its values are merged over time with those of earlier passes, so their ranges must
    /// not overlap.
    pub fn begin_pass(&mut self, pass: Pass) {
        self.end_pass();
        self.grids = Grids::new(&self.read.edges, pass);
    }

    pub fn begin_target(&mut self, source: &Source) {
        self.end_target();
        self.first_scrape = None;
        if !source.routes_like(&self.source, self.read) {
            self.routes.clear();
            self.routes_in_order.clear();
            self.source = source.clone();
        }
    }

    /// Weights the current target's gauges by the time between its scrapes. Its very first scrape is left
    /// out of that, because the period stored with it may be only an assumption.
    pub fn weight_by_time(&mut self, first_scrape: Option<UnixMs>) {
        self.first_scrape = first_scrape;
    }

    /// Gives the long steps whose counters cover more time than passed in them, and whose rate is therefore
    /// too low if it stays as it is. `period` is the longest among the targets.
    pub fn overcounted_steps(&mut self, period: Millis) -> Vec<TimeRange> {
        self.end_pass();
        // A rare counter's cells cover too much or too little by chance, so the main ones decide if any was read.
        let has_main = self.outputs.iter().any(|output| output.signal.is_main_counter());
        let deciding: Vec<_> =
            self.outputs.iter().filter(|output| !has_main || output.signal.is_main_counter()).collect();
        let mut overcounted = Vec::new();
        for (step, (edges, measured)) in self.read.edges.windows(2).zip(&self.measured).enumerate() {
            let range = TimeRange::new(edges[0], edges[1]);
            let Some(measured) = measured.filter(|_| range.length() >= Pass::MIN_REFINED_STEP) else {
                continue;
            };
            let passed = measured.length() + period.max(CELL) - CELL;
            let mut deltas =
                deciding.iter().filter_map(|output| output.steps.get(step)?.as_ref()?.as_counter());
            if deltas.any(|delta| covers_more_than(delta.covered, passed)) {
                extend(&mut overcounted, range);
            }
        }
        overcounted
    }

    /// Returns a function that adds one of the values of the scrape at `span`.
    pub fn scrape_at(&mut self, span: Span) -> impl FnMut(&Key, Value) {
        let (cells, mut position) = (self.grids.cells(span.first), 0);
        move |key, value| {
            if self.routes_in_order.get(position).is_none_or(|(known, _)| known != key) {
                let route = (key.clone(), self.route(key));
                self.routes_in_order.truncate(position);
                self.routes_in_order.push(route);
            }
            let signal = key.series.signal;
            let cell = cells[Grids::index_for(signal)];
            if self.grids.takes(signal) && (cell.step.is_some() || signal.kind() != Kind::Histogram) {
                for index in 0..self.routes_in_order[position].1.len() {
                    self.add(self.routes_in_order[position].1[index], cell, span, Cow::Borrowed(&value));
                }
            }
            position += 1;
        }
    }

    /// `place` gives the moment that decides a row's step, or `None` to leave the row out.
    pub fn add_block(&mut self, block: &Block, place: impl Fn(Span) -> Option<UnixMs>) {
        let places: Vec<_> = block.spans.iter().copied().map(place).collect();
        let runs = self.grids.both.map(|grid| runs(block, &places, &grid));
        for (key, column) in &block.columns {
            for &input in self.route(key).iter() {
                for run in &runs[Grids::index_for(key.series.signal)] {
                    let Some(rows) = column.measured_within(run.rows.clone()) else { continue };
                    let (first, last) = (block.spans[rows.start].first, block.spans[rows.end - 1].last);
                    let span = Span { first, last, period: run.period };
                    self.add(input, run.cell, span, Cow::Owned(column.merged(rows)));
                }
            }
        }
    }

    pub fn finish(mut self) -> Frame {
        self.end_pass();
        let mut groups: BTreeMap<Label, Group> = BTreeMap::new();
        if self.read.by.is_none() {
            groups.insert(Label::default(), Group::default());
        }
        for ((key, signal, name), output) in self.output_index {
            let steps = std::mem::take(&mut self.outputs[output].steps);
            if !steps.is_empty() {
                let group = || Group { key: key.to_string(), ..Group::default() };
                let group = groups.entry(key.clone()).or_insert_with(group);
                group.series.insert((signal, name), steps);
                let period = group.periods.entry(signal).or_default();
                *period = self.outputs[output].period.max(*period);
            }
        }
        let warnings = self.peaks_are_bounds.then(|| UPPER_BOUND.to_owned()).into_iter().collect();
        Frame { groups: groups.into_values().collect(), warnings }
    }

    fn add(&mut self, input_index: usize, cell: Cell, span: Span, mut value: Cow<'_, Value>) {
        let input = &mut self.inputs[input_index];
        let period = &mut self.outputs[input.output].period;
        *period = span.period.max(*period);
        if let Value::Histogram(_) = *value {
            if let Some(step) = cell.step {
                self.outputs[input.output].merge_into_step(step, value);
            }
            return;
        }
        if let (Value::Counter(_), Some(measured)) =
            (&*value, cell.step.and_then(|step| self.measured.get_mut(step)))
        {
            let (from, to) = (span.first.floor(CELL), span.last.floor(CELL) + CELL);
            let known = measured.get_or_insert(TimeRange::new(from, to));
            *known = TimeRange::new(known.from.min(from), known.to.max(to));
        }
        if let Some(first_scrape) = self.first_scrape
            && let Value::Gauge(gauge) = value.to_mut()
            && let Some(time) = time_of(gauge, span, first_scrape)
        {
            gauge.set_time(time);
        }
        match input.values.last_mut() {
            Some(last) if last.cell == cell => return last.merge(span, &value),
            Some(_) => {}
            None => self.inputs_in_use.push(input_index),
        }
        input.values.push(CellValue { cell, span, value: value.into_owned() });
    }

    fn route(&mut self, key: &Key) -> Arc<[usize]> {
        if let Some(inputs) = self.routes.get(key) {
            return inputs.clone();
        }
        let groups = self.source.groups_of(key, self.read);
        let inputs: Arc<[usize]> = groups.into_iter().map(|group| self.input(group, key)).collect();
        self.routes.insert(key.clone(), inputs.clone());
        inputs
    }

    fn input(&mut self, group: Label, key: &Key) -> usize {
        let (signal, part) = (key.series.signal, key.series.part.clone());
        let (name, gpu) = match signal.part() {
            Part::Name => (part, Label::default()),
            Part::Gpu | Part::Whole => (Label::default(), part),
        };
        let output = *self.output_index.entry((group, signal, name)).or_insert_with(|| {
            self.outputs.push(Output::new(signal, self.read.edges.len().saturating_sub(1)));
            self.outputs.len() - 1
        });
        *self.input_index.entry((output, gpu.clone())).or_insert_with(|| {
            self.inputs.push(Input { output, gpu, values: Vec::new() });
            self.inputs.len() - 1
        })
    }

    fn end_target(&mut self) {
        for input in self.inputs_in_use.drain(..) {
            let Input { output, gpu, values } = &mut self.inputs[input];
            self.outputs[*output].add_input(gpu, values, &self.grids);
        }
    }

    fn end_pass(&mut self) {
        self.end_target();
        for output in &mut self.outputs {
            self.peaks_are_bounds |= output.finish_pass(&self.grids);
        }
    }
}

/// Gives the time that a gauge's readings stand for, unless their period is in doubt.
fn time_of(gauge: &GaugeStats, span: Span, first_scrape: UnixMs) -> Option<Millis> {
    let is_in_doubt = span.first <= first_scrape && span.period == DEFAULT_PERIOD;
    let by_period = span.period * gauge.readings.cast_signed();
    // A coarse row has the longest period of its scrapes, which can be too long for most of them.
    let at_most = if span.first < span.last { span.next_due() - span.first } else { by_period };
    (!is_in_doubt).then_some(by_period.min(at_most))
}

/// Neighbouring rows of a block that fall in one cell, and that were scraped at about the same period.
struct Run {
    rows: Range<usize>,
    cell: Cell,
    period: Millis,
}

impl Run {
    fn has_period(&self, period: Millis) -> bool {
        !GaugeStats::spacings_differ(self.period.0 as f64, period.0 as f64)
    }
}

fn runs(block: &Block, places: &[Option<UnixMs>], grid: &Grid<'_>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (row, (span, place)) in block.spans.iter().zip(places).enumerate() {
        let Some(place) = *place else { continue };
        match runs.last_mut() {
            Some(run)
                if run.rows.end == row && run.cell.range.contains(place) && run.has_period(span.period) =>
            {
                run.rows.end += 1;
                run.period = run.period.max(span.period);
            }
            _ => runs.push(Run { rows: row..row + 1, cell: grid.cell(place), period: span.period }),
        }
    }
    runs
}

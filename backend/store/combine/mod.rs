//! How the values of many targets, models and GPUs become one per step. No I/O.
//!
//! Distributions simply merge. Counts and levels are first merged over time within each *lane* (one
//! target's series, or one GPU's) and each *cell* of a grid. A cell's lanes are then combined, and a
//! step's cells are merged over time. A lane's reading holds until its next scrape is due, so lanes
//! need not be scraped together.

mod grid;
pub mod roles;
mod route;
mod slot;
mod tally;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

pub use grid::{CELL, Pass};
pub use route::Source;
pub(super) use slot::extend;

use super::block::Block;
use super::row::{Key, Row, Span};
use crate::signal::{Frame, Group, Kind, Label, Millis, Part, Read, Signal, Split, TimeRange, UnixMs, Value};
use grid::{Cell, Grid, Grids};
use slot::{Piece, Slot};

const UPPER_BOUND: &str = "Only coarse data remain for part of this range, so its peaks are upper bounds: \
                           the sum of each replica's own peak.";

/// `None` for a read of no steps.
pub fn range_of(read: &Read) -> Option<TimeRange> {
    Some(TimeRange::new(*read.edges.first()?, *read.edges.last()?)).filter(|range| range.from < range.to)
}

/// Whether a read's groups each gather every replica.
pub fn is_of_fleet(read: &Read) -> bool {
    read.replica.is_none() && matches!(read.by, None | Some(Split::Model))
}

/// Takes one target at a time, so its memory follows the size of the answer and not of the fleet.
pub struct Combiner<'a> {
    read: &'a Read,
    grids: Grids<'a>,
    source: Source,
    slots: Vec<Slot>,
    /// By group, signal and name.
    slot_index: HashMap<(Label, Signal, Label), usize>,
    lanes: Vec<Lane>,
    /// By slot and GPU.
    lane_index: HashMap<(usize, Label), usize>,
    /// The lanes that each of the current target's series feeds.
    routes: HashMap<Key, Arc<[usize]>>,
    lanes_in_use: Vec<usize>,
    peaks_are_bounds: bool,
}

struct Lane {
    slot: usize,
    gpu: Label,
    pieces: Vec<Piece>,
}

impl<'a> Combiner<'a> {
    pub fn new(read: &'a Read) -> Self {
        Self {
            read,
            grids: Grids::new(&read.edges, Pass::Steps),
            source: Source::default(),
            slots: Vec::new(),
            slot_index: HashMap::default(),
            lanes: Vec::new(),
            lane_index: HashMap::default(),
            routes: HashMap::default(),
            lanes_in_use: Vec::new(),
            peaks_are_bounds: false,
        }
    }

    /// What follows is merged over time with what came before, so passes must not overlap.
    pub fn begin_pass(&mut self, pass: Pass) {
        self.end_pass();
        self.grids = Grids::new(&self.read.edges, pass);
    }

    pub fn begin_target(&mut self, source: &Source) {
        self.end_target();
        if !source.routes_like(&self.source, self.read) {
            self.routes.clear();
            self.source = source.clone();
        }
    }

    pub fn add_row(&mut self, row: &Row) {
        let span = row.span();
        let cells = self.grids.cells(row.at);
        for (key, value) in &row.values {
            let signal = key.series.signal;
            let cell = cells[Grids::index_for(signal)];
            if self.grids.takes(signal) && (cell.step.is_some() || signal.kind() != Kind::Histogram) {
                self.route(key).iter().for_each(|lane| self.add(*lane, cell, span, Cow::Borrowed(value)));
            }
        }
    }

    /// `place` gives the moment that decides a row's step, or `None` to leave the row out.
    pub fn add_block(&mut self, block: &Block, place: impl Fn(Span) -> Option<UnixMs>) {
        let places: Vec<_> = block.spans.iter().copied().map(place).collect();
        let runs = self.grids.both.map(|grid| runs(block, &places, &grid));
        for (key, column) in &block.columns {
            for &lane in self.route(key).iter() {
                for run in &runs[Grids::index_for(key.series.signal)] {
                    let Some(rows) = column.measured_within(run.rows.clone()) else { continue };
                    let (first, last) = (block.spans[rows.start].first, block.spans[rows.end - 1].last);
                    let span = Span { first, last, period: run.period };
                    self.add(lane, run.cell, span, Cow::Owned(column.merged(rows)));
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
        for ((key, signal, name), slot) in self.slot_index {
            let steps = std::mem::take(&mut self.slots[slot].steps);
            if !steps.is_empty() {
                let group = || Group { key: key.to_string(), ..Group::default() };
                let group = groups.entry(key.clone()).or_insert_with(group);
                group.series.insert((signal, name), steps);
                let period = group.periods.entry(signal).or_default();
                *period = self.slots[slot].period.max(*period);
            }
        }
        let warnings = self.peaks_are_bounds.then(|| UPPER_BOUND.to_owned()).into_iter().collect();
        Frame { groups: groups.into_values().collect(), warnings }
    }

    fn add(&mut self, lane_index: usize, cell: Cell, span: Span, value: Cow<'_, Value>) {
        let lane = &mut self.lanes[lane_index];
        let period = &mut self.slots[lane.slot].period;
        *period = span.period.max(*period);
        if let Value::Histogram(_) = *value {
            if let Some(step) = cell.step {
                self.slots[lane.slot].merge_into_step(step, value);
            }
            return;
        }
        match lane.pieces.last_mut() {
            Some(last) if last.cell == cell => return last.merge(span, &value),
            Some(_) => {}
            None => self.lanes_in_use.push(lane_index),
        }
        lane.pieces.push(Piece { cell, span, value: value.into_owned() });
    }

    fn route(&mut self, key: &Key) -> Arc<[usize]> {
        if let Some(lanes) = self.routes.get(key) {
            return lanes.clone();
        }
        let groups = self.source.groups_of(key, self.read);
        let lanes: Arc<[usize]> = groups.into_iter().map(|group| self.lane(group, key)).collect();
        self.routes.insert(key.clone(), lanes.clone());
        lanes
    }

    fn lane(&mut self, group: Label, key: &Key) -> usize {
        let (signal, part) = (key.series.signal, key.series.part.clone());
        let (name, gpu) = match signal.part() {
            Part::Name => (part, Label::default()),
            Part::Gpu | Part::Whole => (Label::default(), part),
        };
        let slot = *self.slot_index.entry((group, signal, name)).or_insert_with(|| {
            self.slots.push(Slot::new(signal, self.read.edges.len().saturating_sub(1)));
            self.slots.len() - 1
        });
        *self.lane_index.entry((slot, gpu.clone())).or_insert_with(|| {
            self.lanes.push(Lane { slot, gpu, pieces: Vec::new() });
            self.lanes.len() - 1
        })
    }

    fn end_target(&mut self) {
        for lane in self.lanes_in_use.drain(..) {
            let Lane { slot, gpu, pieces } = &mut self.lanes[lane];
            self.slots[*slot].add_lane(gpu, std::mem::take(pieces), &self.grids);
        }
    }

    fn end_pass(&mut self) {
        self.end_target();
        for slot in &mut self.slots {
            self.peaks_are_bounds |= slot.settle(&self.grids);
        }
    }
}

/// Neighbouring rows of a block that fall in one cell.
struct Run {
    rows: Range<usize>,
    cell: Cell,
    period: Millis,
}

fn runs(block: &Block, places: &[Option<UnixMs>], grid: &Grid<'_>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (row, (span, place)) in block.spans.iter().zip(places).enumerate() {
        let Some(place) = *place else { continue };
        match runs.last_mut() {
            Some(run) if run.rows.end == row && run.cell.range.contains(place) => {
                run.rows.end += 1;
                run.period = run.period.max(span.period);
            }
            _ => runs.push(Run { rows: row..row + 1, cell: grid.cell(place), period: span.period }),
        }
    }
    runs
}

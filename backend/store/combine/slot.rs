//! One series of the answer, and the lanes that feed it.

use std::borrow::Cow;

use foldhash::HashMap;

use super::grid::{CELL, Cell, Grid, Grids, Pass};
use super::tally::Tally;
use crate::signal::{Label, Millis, Signal, TimeRange, UnixMs, Value};
use crate::store::row::Span;

/// A lane's scrapes within one cell.
pub struct Piece {
    pub cell: Cell,
    pub span: Span,
    pub value: Value,
}

impl Piece {
    pub fn merge(&mut self, span: Span, value: &Value) {
        self.span = self.span.merged(span);
        self.value.merge(value);
    }
}

/// A reading carried into a later cell, where its lane has no scrape.
struct Held {
    cell: Cell,
    /// It counts if the cell's latest scrape is before this: till then, its own is not overdue.
    until: UnixMs,
    scraped: UnixMs,
    value: Value,
}

impl Held {
    fn add_to(&self, tally: &mut Tally) {
        tally.follows(self.scraped);
        tally.hold(&self.value);
    }
}

pub struct Slot {
    signal: Signal,
    step_count: usize,
    /// Empty until there is a value.
    pub steps: Vec<Option<Value>>,
    /// The longest scrape period among the rows that were added.
    pub period: Millis,
    /// The pass's first lane, set aside in the hope that it stays alone and needs no combining.
    first_lane: Option<(Label, Vec<Piece>)>,
    has_lanes: bool,
    cells: HashMap<UnixMs, Tally>,
    /// Readings that fall due within their cell, which can be judged once all its scrapes are known.
    doubtful: Vec<Held>,
    /// The times for which each GPU has been counted, by whichever target reported it first.
    counted: HashMap<Label, Vec<TimeRange>>,
}

impl Slot {
    pub fn new(signal: Signal, step_count: usize) -> Self {
        Self {
            signal,
            step_count,
            steps: Vec::new(),
            period: Millis::ZERO,
            first_lane: None,
            has_lanes: false,
            cells: HashMap::default(),
            doubtful: Vec::new(),
            counted: HashMap::default(),
        }
    }

    pub fn merge_into_step(&mut self, step: usize, value: Cow<'_, Value>) {
        if self.steps.is_empty() {
            self.steps.resize(self.step_count, None);
        }
        match &mut self.steps[step] {
            Some(merged) => merged.merge(&value),
            empty => *empty = Some(value.into_owned()),
        }
    }

    pub fn add_lane(&mut self, gpu: &Label, pieces: Vec<Piece>, grids: &Grids<'_>) {
        if !std::mem::replace(&mut self.has_lanes, true) && grids.pass == Pass::Steps {
            self.first_lane = Some((gpu.clone(), pieces));
            return;
        }
        let grid = grids.of(self.signal);
        if let Some((gpu, pieces)) = self.first_lane.take() {
            self.tally_lane(gpu, pieces, grid);
        }
        self.tally_lane(gpu.clone(), pieces, grid);
    }

    /// Moves the pass's cells into their steps. Says whether a peak is only an upper bound.
    pub fn settle(&mut self, grids: &Grids<'_>) -> bool {
        for piece in self.first_lane.take().into_iter().flat_map(|(_, pieces)| pieces) {
            if let Some(step) = piece.cell.step {
                self.merge_into_step(step, Cow::Owned(piece.value));
            }
        }
        for held in self.doubtful.drain(..) {
            let tally = self.cells.get_mut(&held.cell.range.from);
            if let Some(tally) =
                tally.filter(|tally| tally.latest().is_some_and(|latest| latest < held.until))
            {
                held.add_to(tally);
            }
        }
        self.has_lanes = false;
        self.counted.clear();
        let mut cells: Vec<_> = std::mem::take(&mut self.cells).into_values().collect();
        cells.sort_unstable_by_key(|tally| tally.cell.range.from);
        let mut peak_is_bound = false;
        for tally in cells {
            let Some((step, value)) = tally.cell.step.zip(tally.value(self.signal, grids.pass)) else {
                continue;
            };
            if grids.pass != Pass::Refine {
                peak_is_bound |= self.signal.has_peak() && tally.peak_is_bound();
                self.merge_into_step(step, Cow::Owned(value));
            } else if let Some(Some(rough)) = self.steps.get_mut(step).filter(|_| tally.can_refine()) {
                refine(rough, &value);
            }
        }
        peak_is_bound
    }

    fn tally_lane(&mut self, gpu: Label, mut pieces: Vec<Piece>, grid: &Grid<'_>) {
        pieces.sort_by_key(|piece| piece.cell.range.from);
        pieces.dedup_by(|later, kept| {
            let same = later.cell == kept.cell;
            if same {
                kept.merge(later.span, &later.value);
            }
            same
        });
        let mut ledger =
            (!gpu.is_empty()).then(|| Ledger::new(self.counted.remove(&gpu).unwrap_or_default()));
        let mut is_new = |cell, span| ledger.as_mut().is_none_or(|ledger| ledger.count(cell, span));
        for (index, piece) in pieces.iter().enumerate() {
            if piece.cell.step.is_some() && is_new(piece.cell, piece.span) {
                let tally = self.tally(piece.cell);
                tally.hear(piece.span, &piece.value);
                let before =
                    pieces[..index].last().filter(|before| before.span.is_followed_at(piece.span.first));
                before.inspect(|before| tally.follows(before.span.last));
            }
            for held in holds(piece, pieces.get(index + 1), grid) {
                let start = held.cell.range.from;
                if !is_new(held.cell, Span { first: start, last: start, ..piece.span }) {
                    continue;
                }
                if held.until >= held.cell.range.to {
                    held.add_to(self.tally(held.cell));
                } else {
                    self.doubtful.push(held);
                }
            }
        }
        if let Some(ledger) = ledger {
            self.counted.insert(gpu, ledger.close());
        }
    }

    fn tally(&mut self, cell: Cell) -> &mut Tally {
        self.cells.entry(cell.range.from).or_insert_with(|| Tally::new(cell))
    }
}

/// A piece's reading in each cell between its own and the lane's next, for as long as it holds.
fn holds(piece: &Piece, next: Option<&Piece>, grid: &Grid<'_>) -> impl Iterator<Item = Held> {
    let until = match next {
        Some(next) if piece.span.is_followed_at(next.span.first) => next.span.first,
        _ => piece.span.next_due(),
    };
    let end = next.map_or(until, |next| next.cell.range.from.min(until)).min(grid.range.to);
    let cell_at = move |at: UnixMs| (at < end).then(|| grid.cell(at));
    let first = cell_at(piece.cell.range.to.max(grid.range.from));
    std::iter::successors(first, move |cell| cell_at(cell.range.to)).map(move |cell| Held {
        cell,
        until,
        scraped: piece.span.last,
        value: piece.value.clone(),
    })
}

fn refine(rough: &mut Value, exact: &Value) {
    match (rough, exact) {
        (Value::Counter(rough), Value::Counter(exact)) => rough.covered = exact.covered,
        (Value::Gauge(rough), Value::Gauge(exact)) => {
            rough.sum = exact.mean().max(rough.lowest).min(rough.highest) * rough.readings as f64;
        }
        _ => {}
    }
}

/// Keeps a GPU that two targets report from counting twice.
struct Ledger {
    by_others: Vec<TimeRange>,
    by_this_lane: Vec<TimeRange>,
}

impl Ledger {
    fn new(by_others: Vec<TimeRange>) -> Self {
        Self { by_others, by_this_lane: Vec::new() }
    }

    /// Says whether these scrapes tell of a time that no other target has.
    fn count(&mut self, cell: Cell, span: Span) -> bool {
        let margin = span.period.max(CELL);
        let ours =
            TimeRange::new(cell.range.from.max(span.first - margin), cell.range.to.min(span.last + margin));
        let from = self.by_others.partition_point(|theirs| theirs.to <= ours.from);
        let overlapping = self.by_others[from..].iter().take_while(|theirs| theirs.from < ours.to);
        let shared = overlapping
            .fold(Millis::ZERO, |sum, theirs| sum + (theirs.to.min(ours.to) - theirs.from.max(ours.from)));
        if shared * 2 >= ours.length() {
            return false;
        }
        extend(&mut self.by_this_lane, ours);
        true
    }

    fn close(mut self) -> Vec<TimeRange> {
        self.by_others.append(&mut self.by_this_lane);
        self.by_others.sort_by_key(|range| range.from);
        let mut merged = Vec::new();
        self.by_others.into_iter().for_each(|range| extend(&mut merged, range));
        merged
    }
}

/// Adds a range that starts no earlier than the last one does, joining the two if they touch.
pub fn extend(ranges: &mut Vec<TimeRange>, range: TimeRange) {
    match ranges.last_mut() {
        Some(last) if range.from <= last.to => last.to = last.to.max(range.to),
        _ if range.from < range.to => ranges.push(range),
        _ => {}
    }
}

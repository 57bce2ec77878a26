//! One series of the answer. It takes its inputs one at a time, and carries their readings forward.

use std::borrow::Cow;

use foldhash::HashMap;

use super::cell::CellTotals;
use super::grid::{CELL, Cell, Grid, Grids, Pass};
use crate::signal::{Label, Millis, Signal, TimeRange, UnixMs, Value};
use crate::store::row::Span;

/// One input's scrapes within one cell, merged.
pub struct CellValue {
    pub cell: Cell,
    pub span: Span,
    pub value: Value,
}

impl CellValue {
    pub fn merge(&mut self, span: Span, value: &Value) {
        self.span = self.span.merged(span);
        self.value.merge(value);
    }
}

/// A reading that is carried forward into a later cell, in which its input has no scrape.
struct CarriedReading {
    cell: Cell,
    /// When this input's next scrape is due. The reading is used only if the cell's last scrape is earlier.
    until: UnixMs,
    scraped: UnixMs,
    value: Value,
}

impl CarriedReading {
    fn add_to(&self, totals: &mut CellTotals) {
        totals.note_previous_scrape(self.scraped);
        totals.add_carried_forward(&self.value);
    }
}

pub struct Output {
    pub signal: Signal,
    step_count: usize,
    /// One entry for each step. It stays empty until some step has a value.
    pub steps: Vec<Option<Value>>,
    /// The longest scrape period among the rows that were added.
    pub period: Millis,
    /// The first input of the pass is kept here until a second arrives, because a single one needs no combining.
    first_input: Option<(Label, Vec<CellValue>)>,
    has_inputs: bool,
    cells: HashMap<UnixMs, CellTotals>,
    /// Readings whose next scrape is due within their cell. Whether they count is decided once all of the
    /// cell's scrapes are known.
    undecided: Vec<CarriedReading>,
    /// The times for which each GPU has been counted, by whichever target reported it first.
    counted: HashMap<Label, Vec<TimeRange>>,
}

impl Output {
    pub fn new(signal: Signal, step_count: usize) -> Self {
        Self {
            signal,
            step_count,
            steps: Vec::new(),
            period: Millis::ZERO,
            first_input: None,
            has_inputs: false,
            cells: HashMap::default(),
            undecided: Vec::new(),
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

    /// Leaves `values` empty, for the next target to fill.
    pub fn add_input(&mut self, gpu: &Label, values: &mut Vec<CellValue>, grids: &Grids<'_>) {
        if !std::mem::replace(&mut self.has_inputs, true) && grids.pass == Pass::Steps {
            self.first_input = Some((gpu.clone(), std::mem::take(values)));
            return;
        }
        let grid = grids.of(self.signal);
        if let Some((gpu, mut values)) = self.first_input.take() {
            self.add_to_cells(&gpu, &mut values, grid);
        }
        self.add_to_cells(gpu, values, grid);
        values.clear();
    }

    /// Moves the pass's cells into their steps. Says whether a peak is only an upper bound.
    pub fn finish_pass(&mut self, grids: &Grids<'_>) -> bool {
        for scraped in self.first_input.take().into_iter().flat_map(|(_, values)| values) {
            if let Some(step) = scraped.cell.step {
                self.merge_into_step(step, Cow::Owned(scraped.value));
            }
        }
        for carried in self.undecided.drain(..) {
            let totals = self.cells.get_mut(&carried.cell.range.from);
            if let Some(totals) =
                totals.filter(|totals| totals.latest_scrape().is_some_and(|latest| latest < carried.until))
            {
                carried.add_to(totals);
            }
        }
        self.has_inputs = false;
        self.counted.clear();
        let mut cells: Vec<_> = std::mem::take(&mut self.cells).into_values().collect();
        cells.sort_unstable_by_key(|totals| totals.cell.range.from);
        let mut peak_is_bound = false;
        for totals in cells {
            let Some((step, value)) = totals.cell.step.zip(totals.value(self.signal, grids.pass)) else {
                continue;
            };
            if grids.pass != Pass::Refine {
                peak_is_bound |= self.signal.has_peak() && totals.peak_is_upper_bound();
                self.merge_into_step(step, Cow::Owned(value));
            } else if let Some(Some(from_grid)) = self.steps.get_mut(step) {
                totals.refine(from_grid, &value);
            }
        }
        peak_is_bound
    }

    fn add_to_cells(&mut self, gpu: &Label, values: &mut Vec<CellValue>, grid: &Grid<'_>) {
        values.sort_by_key(|scraped| scraped.cell.range.from);
        values.dedup_by(|later, kept| {
            let same = later.cell == kept.cell;
            if same {
                kept.merge(later.span, &later.value);
            }
            same
        });
        let mut coverage =
            (!gpu.is_empty()).then(|| GpuCoverage::new(self.counted.remove(gpu).unwrap_or_default()));
        let mut is_new = |cell, span| coverage.as_mut().is_none_or(|coverage| coverage.claim(cell, span));
        for (index, scraped) in values.iter().enumerate() {
            if scraped.cell.step.is_some() && is_new(scraped.cell, scraped.span) {
                let totals = self.totals_of(scraped.cell);
                totals.add_scraped(scraped.span, &scraped.value);
                let before =
                    values[..index].last().filter(|before| before.span.is_followed_at(scraped.span.first));
                before.inspect(|before| totals.note_previous_scrape(before.span.last));
            }
            for carried in carry_forward(scraped, values.get(index + 1), grid) {
                let start = carried.cell.range.from;
                if !is_new(carried.cell, Span { first: start, last: start, ..scraped.span }) {
                    continue;
                }
                if carried.until >= carried.cell.range.to {
                    carried.add_to(self.totals_of(carried.cell));
                } else {
                    self.undecided.push(carried);
                }
            }
        }
        if let Some(coverage) = coverage {
            self.counted.insert(gpu.clone(), coverage.close());
        }
    }

    fn totals_of(&mut self, cell: Cell) -> &mut CellTotals {
        self.cells.entry(cell.range.from).or_insert_with(|| CellTotals::new(cell))
    }
}

/// Carries a reading into each cell before its input's next scrape, until that scrape is overdue.
fn carry_forward(
    scraped: &CellValue,
    next: Option<&CellValue>,
    grid: &Grid<'_>,
) -> impl Iterator<Item = CarriedReading> {
    let until = match next {
        Some(next) if scraped.span.is_followed_at(next.span.first) => next.span.first,
        _ => scraped.span.next_due(),
    };
    let end = next.map_or(until, |next| next.cell.range.from.min(until)).min(grid.range.to);
    let cell_at = move |at: UnixMs| (at < end).then(|| grid.cell(at));
    let first = cell_at(scraped.cell.range.to.max(grid.range.from));
    std::iter::successors(first, move |cell| cell_at(cell.range.to)).map(move |cell| CarriedReading {
        cell,
        until,
        scraped: scraped.span.last,
        value: scraped.value.clone(),
    })
}

/// Keeps a GPU that two targets report from counting twice.
struct GpuCoverage {
    by_others: Vec<TimeRange>,
    by_this_input: Vec<TimeRange>,
}

impl GpuCoverage {
    fn new(by_others: Vec<TimeRange>) -> Self {
        Self { by_others, by_this_input: Vec::new() }
    }

    /// Records the time of these scrapes and returns true, unless another target has reported most of it.
    fn claim(&mut self, cell: Cell, span: Span) -> bool {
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
        extend(&mut self.by_this_input, ours);
        true
    }

    fn close(mut self) -> Vec<TimeRange> {
        self.by_others.append(&mut self.by_this_input);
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

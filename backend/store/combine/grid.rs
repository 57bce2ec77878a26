//! The cells within which inputs are combined.

use crate::signal::{Kind, Millis, Part, Signal, TimeRange, UnixMs};

/// The grid on which a fleet's rates and means are added.
pub const CELL: Millis = Millis::seconds(5);
/// The finer grid on which its peaks are found.
pub const PEAK_CELL: Millis = Millis::SECOND;

/// How one pass over the targets' data divides time into cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Each step is one cell. This is exact for a single input, and works on rows of any width.
    Steps,
    /// Within the range, steps are cut into cells of `CELL`. This needs the single scrapes.
    Grid(TimeRange),
    /// This replaces `Grid` where only coarse data remain: within the range, each step is one cell.
    Coarse(TimeRange),
    /// This adds no data. Where inputs ran side by side for a whole step, it sets the step's rate or mean to
    /// exactly the sum of theirs, which a grid misses by a part of one scrape at either end.
    Refine,
}

impl Pass {
    /// In a shorter step those ends are most of the step, so the grid's value is the better one.
    pub const MIN_REFINED_STEP: Millis = Millis::seconds(30);

    pub fn takes(self, signal: Signal) -> bool {
        self != Self::Refine || (signal.kind() != Kind::Histogram && signal.part() != Part::Gpu)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub range: TimeRange,
    /// It is `None` outside the pass's range, where a reading matters only for being carried forward.
    pub step: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Grid<'a> {
    edges: &'a [UnixMs],
    pub range: TimeRange,
    width: Option<Millis>,
}

impl Grid<'_> {
    pub fn cell(&self, at: UnixMs) -> Cell {
        let next_edge = self.edges.partition_point(|edge| *edge <= at);
        let step =
            next_edge.checked_sub(1).filter(|_| next_edge < self.edges.len() && self.range.contains(at));
        let Some(step) = step else {
            return Cell { range: TimeRange::new(at, at + Millis(1)), step: None };
        };
        let mut from = self.edges[step].max(self.range.from);
        let mut to = self.edges[next_edge].min(self.range.to);
        if let Some(width) = self.width {
            from = from.max(at.floor(width));
            to = to.min(at.floor(width) + width);
        }
        Cell { range: TimeRange::new(from, to), step: Some(step) }
    }
}

/// The two grids of a pass. The second is for signals whose peak is shown, and the first for all others.
pub struct Grids<'a> {
    pub pass: Pass,
    pub both: [Grid<'a>; 2],
}

impl<'a> Grids<'a> {
    pub fn new(edges: &'a [UnixMs], pass: Pass) -> Self {
        let edge = |edge: Option<&UnixMs>| edge.copied().unwrap_or_default();
        let (range, widths) = match pass {
            Pass::Grid(range) => (range, [Some(CELL), Some(PEAK_CELL)]),
            Pass::Coarse(range) => (range, [None; 2]),
            Pass::Steps | Pass::Refine => {
                (TimeRange::new(edge(edges.first()), edge(edges.last())), [None; 2])
            }
        };
        Self { pass, both: widths.map(|width| Grid { edges, range, width }) }
    }

    pub fn index_for(signal: Signal) -> usize {
        usize::from(signal.has_peak())
    }

    pub fn of(&self, signal: Signal) -> &Grid<'a> {
        &self.both[Self::index_for(signal)]
    }

    pub fn cells(&self, at: UnixMs) -> [Cell; 2] {
        self.both.map(|grid| grid.cell(at))
    }

    pub fn takes(&self, signal: Signal) -> bool {
        self.pass.takes(signal)
    }
}

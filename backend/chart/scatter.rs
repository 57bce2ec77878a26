//! A chart with a dot for each of many things, such as requests.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use askama::Template;
use jiff::tz::TimeZone;
use xxhash_rust::xxh3::xxh3_64;

use super::axis::Axis;
use super::{Colour, Scale};
use crate::signal::TimeRange;
use crate::text::Unit;

/// The size of the SVG's coordinate system, which is stretched to the plot.
const WIDTH: f64 = 2000.0;
const HEIGHT: f64 = 1000.0;
/// The finest grid of the dots that outline a crowded chart.
const COLUMNS: usize = 320;
const ROWS: usize = 96;
/// A chart with more points draws an outline that keeps the outliers, and an even sample that shows
/// where most points are. Each of the two gets about half of the dots.
const MAX_DOTS: usize = 2400;
/// An axis becomes logarithmic if its highest value is this many times the median.
const MAX_PEAK_RATIO: f64 = 12.0;
/// That median is judged from an even sample of at most this many items.
const MAX_MEDIAN_SAMPLE: usize = 20_000;

pub enum ScatterAxis<'a> {
    Time(TimeRange, &'a TimeZone),
    Quantity(Unit),
}

#[derive(Clone, Copy)]
pub struct ScatterPoint {
    pub x: f64,
    pub y: f64,
    /// An index into the chart's groups. Later groups are drawn on top.
    pub group: usize,
}

pub struct ScatterGroup {
    pub label: &'static str,
    pub colour: Colour,
}

/// A chart of `items`, of which those without a point are left out.
pub struct Scatter<'a, Item> {
    pub items: &'a [Item],
    pub x: ScatterAxis<'a>,
    pub y_unit: Unit,
    pub groups: &'a [ScatterGroup],
    /// Horizontal lines with their labels.
    pub levels: Vec<(f64, String)>,
    /// This point gets a ring.
    pub selected: Option<ScatterPoint>,
}

/// Renders as the plot's SVG, inside an element that tells the page's script its axes.
#[derive(Template)]
#[template(path = "chart/scatter.html")]
pub struct ScatterPlot {
    x: Axis,
    y: Axis,
    x_unit: Option<String>,
    y_unit: String,
    layers: Vec<Layer>,
    levels: Vec<(f64, String)>,
    selected: Option<[f64; 2]>,
    /// How many items have a point, and how many of those are drawn.
    pub points: usize,
    pub drawn: usize,
}

struct Layer {
    label: &'static str,
    colour: Colour,
    path: String,
    /// The key of each dot of the path, separated by spaces.
    keys: String,
}

impl<Item> Scatter<'_, Item> {
    pub fn plot(
        self,
        point_of: impl Fn(&Item) -> Option<ScatterPoint>,
        key_of: impl Fn(&Item) -> String,
    ) -> ScatterPlot {
        let y = fitting_axis(self.items, |item| Some(point_of(item)?.y), self.y_unit, 1e-3);
        let (x, x_unit) = match self.x {
            ScatterAxis::Time(range, zone) => (Axis::time(range, zone, 8), None),
            ScatterAxis::Quantity(unit) => {
                (fitting_axis(self.items, |item| Some(point_of(item)?.x), unit, 1.0), Some(unit.describe()))
            }
        };
        let (columns, rows) = (CellEdges::of(&x, COLUMNS), CellEdges::of(&y, ROWS));
        // Each cell keeps its highest point, so that the slowest request is always there to click.
        let mut cells: Vec<Option<(usize, f64)>> = vec![None; self.groups.len() * COLUMNS * ROWS];
        let mut count = 0;
        for (index, point) in
            self.items.iter().enumerate().filter_map(|(index, item)| Some((index, point_of(item)?)))
        {
            let cell =
                &mut cells[(point.group * ROWS + rows.cell(point.y)) * COLUMNS + columns.cell(point.x)];
            if cell.is_none_or(|(_, highest)| point.y > highest) {
                *cell = Some((index, point.y));
            }
            count += 1;
        }
        let mut kept = outline(&cells);
        let stride = if count <= MAX_DOTS { 1 } else { count.div_ceil(MAX_DOTS - kept.len()) };
        kept.extend(
            (0..self.items.len()).step_by(stride).filter(|index| point_of(&self.items[*index]).is_some()),
        );
        let mut layers: Vec<Layer> = (self.groups.iter())
            .map(|group| Layer {
                label: group.label,
                colour: group.colour,
                path: String::new(),
                keys: String::new(),
            })
            .collect();
        for (item, point) in
            kept.iter().filter_map(|index| Some((&self.items[*index], point_of(&self.items[*index])?)))
        {
            let Layer { path, keys, .. } = &mut layers[point.group];
            write!(path, "M{:.0} {:.0}h0", x.share(point.x) * WIDTH, (1.0 - y.share(point.y)) * HEIGHT).ok();
            write!(keys, "{} ", key_of(item)).ok();
        }
        layers.retain(|layer| !layer.path.is_empty());
        ScatterPlot {
            levels: self.levels.into_iter().map(|(level, label)| (down(&y, level), label)).collect(),
            selected: self.selected.map(|point| [along(&x, point.x), down(&y, point.y)]),
            x,
            y,
            x_unit,
            y_unit: self.y_unit.describe(),
            layers,
            points: count,
            drawn: kept.len(),
        }
    }
}

/// Finds a value's cell without taking its logarithm, which would be most of the work for a million points.
struct CellEdges {
    low: f64,
    cells_per_unit: f64,
    is_log: bool,
    last: usize,
}

impl CellEdges {
    fn of(axis: &Axis, cells: usize) -> Self {
        let is_log = axis.scale == Scale::Log;
        let [low, high] = [axis.low, axis.high].map(|end| Self::measure(end, is_log));
        Self { low, cells_per_unit: cells as f64 / (high - low), is_log, last: cells - 1 }
    }

    /// The bits of a positive float grow with its logarithm, closely enough for a grid.
    fn measure(value: f64, is_log: bool) -> f64 {
        if is_log { value.to_bits() as f64 } else { value }
    }

    fn cell(&self, value: f64) -> usize {
        (((Self::measure(value, self.is_log) - self.low) * self.cells_per_unit) as usize).min(self.last)
    }
}

/// One item of each cell and the highest of each column, on the finest grid that leaves few enough.
fn outline(cells: &[Option<(usize, f64)>]) -> BTreeSet<usize> {
    // Always taking a cell's highest point would line the dots up in rows that the data do not have.
    let luck = |index: usize| xxh3_64(&index.to_le_bytes());
    let outline_with = |size: usize| -> BTreeSet<usize> {
        let (mut of_cells, mut highest) = (BTreeMap::new(), BTreeMap::new());
        for (place, (index, y)) in
            cells.iter().enumerate().filter_map(|(place, cell)| Some((place, (*cell)?)))
        {
            let (group, row, column) = (place / (COLUMNS * ROWS), place / COLUMNS % ROWS, place % COLUMNS);
            let chosen = of_cells.entry((group, column / size, row / size)).or_insert(index);
            *chosen = std::cmp::max_by_key(*chosen, index, |index| luck(*index));
            let top = highest.entry((group, column / size)).or_insert((index, f64::MIN));
            *top = std::cmp::max_by(*top, (index, y), |one, other| one.1.total_cmp(&other.1));
        }
        of_cells.into_values().chain(highest.into_values().map(|(index, _)| index)).collect()
    };
    (1..ROWS).map(outline_with).find(|kept| kept.len() <= MAX_DOTS / 2).unwrap_or_default()
}

/// A linear axis, unless a few high values would press all the others against its foot.
fn fitting_axis<Item>(
    items: &[Item],
    value_of: impl Fn(&Item) -> Option<f64>,
    unit: Unit,
    floor: f64,
) -> Axis {
    let (lowest, highest) = (items.iter().filter_map(&value_of))
        .fold((f64::MAX, 0.0_f64), |(lowest, highest), value| (lowest.min(value), highest.max(value)));
    let sample = items.iter().step_by(1 + items.len() / MAX_MEDIAN_SAMPLE).filter_map(&value_of);
    let far_below_peak = sample.clone().filter(|value| value.max(floor) * MAX_PEAK_RATIO < highest).count();
    if far_below_peak * 2 > sample.count() {
        Axis::log(lowest.max(floor), highest, unit, 5)
    } else {
        Axis::linear(0.0, highest, unit, 4)
    }
}

/// Where a value lies on an x axis, in percent of the width.
fn along(axis: &Axis, value: f64) -> f64 {
    (axis.share(value) * 10_000.0).round() / 100.0
}

/// Where a value lies on a y axis, in percent of the height from the top.
fn down(axis: &Axis, value: f64) -> f64 {
    ((1.0 - axis.share(value)) * 10_000.0).round() / 100.0
}

impl ScatterPlot {
    pub fn is_logarithmic(&self) -> bool {
        self.x.scale == Scale::Log || self.y.scale == Scale::Log
    }

    fn x_ticks(&self) -> impl Iterator<Item = (f64, &str)> {
        self.x.ticks.iter().map(|tick| (along(&self.x, tick.value), tick.label.as_str()))
    }

    fn y_ticks(&self) -> impl Iterator<Item = (f64, &str)> {
        self.y.ticks.iter().map(|tick| (down(&self.y, tick.value), tick.label.as_str()))
    }
}

/// An axis for the page's script, as `low,high` or `low,high,log`.
fn described(axis: &Axis) -> String {
    format!("{},{}{}", axis.low, axis.high, if axis.scale == Scale::Log { ",log" } else { "" })
}

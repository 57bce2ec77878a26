//! Draws a histogram over time. The darker a cell, the more observations its bucket held.

use super::Colour;
use super::axis::Axis;
use super::canvas::{Point, path};
use super::layers::{Layer, Paint};
use crate::signal::Histogram;

/// Buckets are snapped to these, so that the very narrow ones of exact timings stay visible.
const ROWS: usize = 72;
const SHADES: [f32; 7] = [0.12, 0.24, 0.38, 0.53, 0.68, 0.84, 1.0];

/// The values that the axis must hold. The open-ended buckets at either end get some room too.
pub(super) fn extent(steps: &[Option<Histogram>]) -> impl Iterator<Item = f64> {
    let buckets = steps.iter().flatten().flat_map(|histogram| &histogram.buckets);
    buckets.flat_map(|bucket| {
        let low = if bucket.low > 0.0 { bucket.low } else { bucket.high / 2.0 };
        let high = if bucket.high.is_finite() { bucket.high } else { bucket.low * 2.0 };
        [low, high]
    })
}

pub(super) fn layers(steps: &[Option<Histogram>], y: &Axis) -> Vec<Layer> {
    let columns: Vec<[u64; ROWS]> = steps.iter().map(|step| column(step.as_ref(), y)).collect();
    let most = columns.iter().flatten().copied().max().unwrap_or(0) as f64;
    // The square root keeps the tail visible beside the busiest bucket.
    let shade = |count: u64| ((count as f64 / most).sqrt() * SHADES.len() as f64).ceil() as usize;
    let corner = |step: usize, row: usize| (step as f64 / steps.len() as f64, row as f64 / ROWS as f64);

    let mut cells: [Vec<(Point, Point)>; SHADES.len()] = Default::default();
    for (step, column) in columns.iter().enumerate() {
        let mut row = 0;
        for run in column.chunk_by(|below, above| shade(*below) == shade(*above)) {
            if let Some(cells) = shade(run[0]).checked_sub(1).and_then(|shade| cells.get_mut(shade)) {
                cells.push((corner(step, row), corner(step + 1, row + run.len())));
            }
            row += run.len();
        }
    }
    let layer = |(cells, opacity): (Vec<(Point, Point)>, f32)| Layer {
        colour: Colour::Indigo,
        paint: Paint::Fill(opacity),
        data: path(|pen| cells.into_iter().for_each(|(from, to)| pen.rectangle(from, to))),
    };
    cells.into_iter().zip(SHADES).filter(|(cells, _)| !cells.is_empty()).map(layer).collect()
}

fn column(histogram: Option<&Histogram>, y: &Axis) -> [u64; ROWS] {
    let row = |value: f64| (y.share(value) * ROWS as f64).round() as usize;
    let mut counts = [0_u64; ROWS];
    for bucket in histogram.iter().flat_map(|histogram| &histogram.buckets) {
        let first = row(bucket.low).min(ROWS - 1);
        for count in &mut counts[first..row(bucket.high).max(first + 1)] {
            *count = count.saturating_add(bucket.count);
        }
    }
    counts
}

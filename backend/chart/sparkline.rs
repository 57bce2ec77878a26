//! Draws a line that is small enough for a table cell and has no axes.

use askama::Template;

use super::axis::Axis;
use super::gaps::skipped_steps;
use super::layers::{Layer, layers};
use super::{Chart, Colour, Line, Scale, Stroke, canvas};
use crate::query::{Column, Group};
use crate::signal::Millis;
use crate::text::Unit;

#[derive(Template)]
#[template(path = "chart/sparkline.svg")]
struct Sparkline {
    layers: Vec<Layer>,
}

/// Starts at zero, as every chart does. It only decorates a figure that stands beside it.
pub fn sparkline(group: &Group, column: &Column, step: Millis, unit: Unit) -> askama::Result<String> {
    let mut line = Line::new("", Colour::Indigo, group.values(column));
    line.stroke = Stroke::Filled;
    if let Some(&signal) = group.sources(column).iter().flatten().next() {
        line.skipped = skipped_steps(group, signal, step);
    }
    let steps = line.values.len();
    let axis = |high: f64| Axis { low: 0.0, high, scale: Scale::Linear, ticks: Vec::new() };
    // A fraction of one waiting request must not look like a full queue.
    let least_top = if unit == Unit::Count { 1.0 } else { 0.0 };
    let y = axis(line.values.iter().flatten().copied().fold(least_top, f64::max));
    let mut chart = Chart::against(Unit::Number, (0..steps).map(|step| step as f64).collect(), unit);
    chart.lines.push(line);
    Sparkline { layers: layers(&chart, &axis(steps.saturating_sub(1) as f64), &y) }.render()
}

//! A line small enough for a table cell, with no axes.

use askama::Template;

use super::axis::Axis;
use super::layers::{Layer, layers};
use super::{Chart, Colour, Line, Scale, Stroke, Unit, canvas};

#[derive(Template)]
#[template(path = "chart/sparkline.svg")]
struct Sparkline {
    layers: Vec<Layer>,
}

/// Starts at zero, as every chart does. It only decorates a figure that stands beside it.
pub fn sparkline(values: Vec<Option<f64>>) -> askama::Result<String> {
    let axis = |high: f64| Axis { low: 0.0, high, scale: Scale::Linear, ticks: Vec::new() };
    let x = axis(values.len().saturating_sub(1) as f64);
    let y = axis(values.iter().flatten().copied().fold(0.0, f64::max));
    let mut chart =
        Chart::against(Unit::Number, (0..values.len()).map(|step| step as f64).collect(), Unit::Number);
    chart.lines.push(Line { stroke: Stroke::Filled, ..Line::new("", Colour::Indigo, values) });
    Sparkline { layers: layers(&chart, &x, &y) }.render()
}

//! From a table to SVG, with plotters. Nothing here queries.

mod axis;
mod canvas;
mod heatmap;
mod layers;
mod markup;
mod model;
mod plot;
mod sparkline;
mod unit;

pub use model::{Certainty, Chart, Colour, Line, Mark, Scale, Shape, Span, Stroke, Target, Tone};
pub use sparkline::sparkline;
pub use unit::{Unit, counted, thousands};

use crate::query::Column;

/// A column whose name the code itself spells.
pub fn column(name: &str) -> Column {
    Column::named(name).expect("the code names only columns that exist")
}

//! From a table to SVG, with plotters. Nothing here queries.
//!
//! `panels` lists what there is to see. `drawing` turns a panel and its tables into a `Chart`, which
//! holds only numbers and labels. `plot` and `markup` turn that into SVG.

mod axis;
mod cadence;
mod canvas;
mod crowd;
mod drawing;
mod heatmap;
mod layers;
mod markup;
mod model;
mod panel;
mod panels;
mod plot;
mod sparkline;

pub use crowd::median;
pub use drawing::{Choices, Drawing, Material, observation_noun, observations_needed};
pub use model::{Certainty, Chart, Colour, Line, Mark, Scale, Shape, Span, Stroke, Target, Tone};
pub use panel::{Form, Given, Panel, gives};
pub use panels::{Area, SECTIONS, Section, custom_panel};
pub use sparkline::sparkline;

use crate::query::Column;

/// A column whose name the code itself spells.
pub fn column(name: &str) -> Column {
    Column::named(name).expect("the code names only columns that exist")
}

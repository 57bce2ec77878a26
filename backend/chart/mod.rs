//! From a table to SVG, with plotters. Nothing here queries.
//!
//! `panels` lists what there is to see. `drawing` turns a panel and its tables into a `Chart`, which
//! holds only numbers and labels. `plot` and `markup` turn that into SVG.

mod axis;
mod canvas;
mod drawing;
mod gaps;
mod heatmap;
mod layers;
mod markup;
mod model;
mod outliers;
mod panel;
mod panels;
mod plot;
mod scale;
mod scatter;
mod sparkline;
mod timeline;

pub use drawing::{Choices, Drawing, PanelData, observation_noun, observations_needed};
pub use model::{Certainty, Chart, Colour, Line, Mark, Scale, Shape, Span, Stroke, Target, Tone};
pub use outliers::median;
pub use panel::{AvailableSignals, Form, Panel, has_column};
pub use panels::{OVERVIEW, SECTIONS, Section, custom_panel};
pub use scatter::{Scatter, ScatterAxis, ScatterGroup, ScatterPoint};
pub use sparkline::sparkline;
pub use timeline::{Timeline, TimelineEntry};

use crate::query::{Column, Group};

/// Finds a column whose name is written in the code.
pub fn column(name: &str) -> Column {
    Column::named(name).expect("the code names only columns that exist")
}

/// Formats a column's value for the whole range, or gives a dash if it was not measured. A percentile
/// that lies past the histogram's last bucket reads "over 60 s", since no more is known about it.
pub fn overall_text(group: &Group, column: &Column) -> String {
    match exceeded_edge(group, column) {
        Some(edge) => format!("over {}", column.unit().format(edge)),
        None => column.unit().format_or_dash(group.overall(column)),
    }
}

/// If the column is a percentile that lies past the histogram's last bucket, gives that bucket's edge.
pub fn exceeded_edge(group: &Group, column: &Column) -> Option<f64> {
    let (percentile, suffix) = column.name().rsplit_once('_')?;
    let bound = |side: &str| group.overall(&Column::find(&format!("{percentile}_{side}_{suffix}"))?);
    bound("low").filter(|_| bound("high").is_none() && group.overall(column).is_some())
}

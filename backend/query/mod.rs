//! Turns a range and a step into a table of columns. Pages, exports and rules all read such tables.

mod column;
mod encode;
mod export;
mod formula;
mod group;
mod latency_order;
mod params;
mod percentile;
mod refine;
mod request;
mod steps;
mod summary;
mod table;
mod time;
mod vocabulary;

pub use column::{Column, Field, signals_of};
pub use encode::{csv_writer, escape_formulas, json_number};
pub use export::{Export, Format};
pub use group::Group;
pub use params::Params;
pub use percentile::{Percentile, Spread};
pub use request::{Context, Query};
pub use steps::DEFAULT_STEPS;
pub use summary::summary;
pub use table::Table;
pub use time::{format_time, parse_time, parse_zone};
pub use vocabulary::columns;

/// Says why a query cannot be answered, in one sentence with the cause and the remedy.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct BadQuery(String);

impl BadQuery {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

//! The text of numbers, units and durations. Pages, incidents, alerts and commands all use it, so a
//! value reads the same everywhere.

mod nearest;
mod number;
mod sentence;
mod unit;

pub use nearest::suggestion;
pub use number::{count, counted, number, percent, seconds, span, thousands};
pub use sentence::{capitalised, sentence};
pub use unit::{Unit, significant};

//! Incidents, objectives and the alert queue.

mod incidents;
mod policies;

pub use incidents::Progress;
pub use policies::{Policy, Stored};

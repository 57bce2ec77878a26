//! From a table to incidents, objectives, headroom and comparisons. No I/O, and time is a parameter.

mod evidence;
mod incident;
mod objective;
pub mod thresholds;
pub mod words;

pub use evidence::{Evidence, Figure};
pub use incident::{Acknowledgement, Incident, IncidentKind, Severity, Symptom};
pub use objective::{ConfiguredObjective, Measure, Objective, TypedShare};
pub use thresholds::Thresholds;

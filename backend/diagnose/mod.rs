//! From a table to incidents, objectives, headroom and comparisons. No I/O, and time is a parameter.

pub mod attainment;
pub mod change;
pub mod comparison;
mod detector;
mod evidence;
pub mod headroom;
mod incident;
mod ledger;
pub mod minute;
mod objective;
mod reading;
mod replica;
mod rolling;
mod roster;
mod rules;
mod series;
pub mod thresholds;
pub mod words;

pub use detector::{Criteria, Detector, Tables};
pub use evidence::{Evidence, Figure};
pub use incident::{Acknowledgement, Incident, IncidentJson, IncidentKind, Severity, Symptom};
pub use ledger::Changes;
pub use objective::{ConfiguredObjective, Measure, Objective, TypedShare};
pub use roster::Roster;
pub use rules::threshold::ThresholdRule;
pub use rules::xid::explain as explain_xid;
pub use thresholds::Thresholds;

//! From a table to incidents, objectives, headroom and comparisons. No I/O, and time is a parameter.

mod alert;
pub mod attainment;
pub mod change;
pub mod comparison;
mod detector;
mod evidence;
pub mod headroom;
mod incident;
mod ledger;
pub mod minute;
mod mute;
mod objective;
mod reading;
mod replica;
mod rolling;
mod roster;
mod rules;
mod series;
pub mod thresholds;

pub use alert::{About, Alert, ReceiverKind, Status};
pub use detector::{Criteria, Detector, Tables};
pub use evidence::{Evidence, Figure};
pub use incident::{Acknowledgement, Incident, IncidentJson, IncidentKind, Severity, Symptom};
pub use ledger::Changes;
pub use mute::Mute;
pub use objective::{ConfiguredObjective, Measure, Objective, TypedShare};
pub use rolling::median_of_others;
pub use roster::Roster;
pub use rules::threshold::ThresholdRule;
pub use rules::xid::explain as explain_xid;
pub use thresholds::Thresholds;

//! From a table to incidents, objectives, headroom and comparisons. No I/O, and time is a parameter.

mod alert;
pub mod attainment;
pub mod change;
pub mod comparison;
mod detector;
mod evidence;
pub mod headroom;
mod incident;
mod lifecycle;
pub mod limit;
pub mod minute;
mod mute;
mod objective;
mod reading;
mod removal;
mod replica;
mod rolling;
mod rollouts;
mod rules;
mod series;
pub mod slowest;
mod state;
mod summary;
pub mod thresholds;
mod topology;
mod tracked_incident;
mod warm_up;

pub use alert::{About, Alert, ReceiverKind, Status, Summary};
pub use detector::{Criteria, Detector, Pods, Tables};
pub use evidence::{Evidence, Figure};
pub use incident::{
    Acknowledgement, Incident, IncidentJson, IncidentKind, Resolution, Severity, Spell, Symptom,
};
pub use lifecycle::Changes;
pub use mute::Mute;
pub use objective::{ConfiguredObjective, Measure, Objective, TypedShare};
pub use removal::ListedTarget;
pub use rolling::median_of_others;
pub use rules::threshold::ThresholdRule;
pub use rules::xid::explain as explain_xid;
pub use summary::Tense;
pub use thresholds::Thresholds;
pub use topology::Topology;

//! Incidents, objectives and the alert queue.

mod alerts;
mod incidents;
mod policies;
mod search;
mod summaries;

pub use alerts::{Announcement, DueIncident, Queued, StoredReceiver};
pub use incidents::Progress;
pub use policies::{Policy, StoredPolicy};
pub use search::{FoundIncident, FoundIncidents, IncidentFilter};
pub use summaries::SummaryReceiver;

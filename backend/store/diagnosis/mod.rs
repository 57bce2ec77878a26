//! Incidents, objectives and the alert queue.

mod alerts;
mod incidents;
mod policies;

pub use alerts::{Announcement, DueIncident, Queued, StoredReceiver};
pub use incidents::Progress;
pub use policies::{Policy, Stored};

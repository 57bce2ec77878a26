//! Tells Slack, webhooks and Alertmanager of incidents, and of trouble with inferscope itself.
//!
//! An incident's alerts wait in a stored queue, so they survive a restart. Alerts about the service
//! wait in memory instead, because the database may be the very thing that has failed.

mod announce;
mod delivery;
mod format;
mod heartbeat;
mod message;
mod queue;
mod receiver;
mod sender;
mod settings;
mod unstored;

pub use announce::queue_due_alerts;
pub use delivery::{Destinations, run};
pub use receiver::Receiver;
pub use settings::Settings;

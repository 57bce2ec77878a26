//! Telling Slack, webhooks and Alertmanager of incidents, through a stored queue.

mod announce;
mod delivery;
mod lane;
mod message;
mod receiver;
mod settings;

pub use announce::announce_due;
pub use delivery::Delivery;
pub use receiver::Receiver;
pub use settings::Settings;

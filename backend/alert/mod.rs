//! Telling Slack, webhooks and Alertmanager of incidents, through a stored queue.

mod announce;
mod delivery;
mod lane;
mod message;
mod mute;
mod receiver;
mod settings;

pub use announce::{Alert, Status, announce_due};
pub use delivery::Delivery;
pub use mute::Mute;
pub use receiver::{Receiver, ReceiverKind};
pub use settings::Settings;

//! Delivering alerts.

/// The config's `[alerts]` table.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {}

//! What the status page says of the database.

use anyhow::Result;

use super::{Retention, Store};
use crate::signal::UnixMs;

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// On disk, with the write-ahead log.
    pub size_bytes: u64,
    /// Over the last day, or as much of it as is known; `None` for the first hours.
    pub growth_bytes_per_day: Option<f64>,
    pub oldest: Option<UnixMs>,
    pub retention: Retention,
    /// Set while a jump of the clock keeps old data from being deleted.
    pub deletion_paused_until: Option<UnixMs>,
}

impl Store {
    pub async fn status(&self) -> Result<Status> {
        Ok(Status { size_bytes: self.0.database.file().metadata()?.len(), ..Status::default() })
    }
}

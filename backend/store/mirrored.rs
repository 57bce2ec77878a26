//! Targets whose measurements lie in a remote store.

use anyhow::Result;

use super::Store;
use crate::signal::{TargetId, UnixMs};

impl Store {
    /// Widens each target's `first_seen` and `last_seen`, as its intervals would.
    pub async fn mark_seen(&self, seen: &[(TargetId, UnixMs, UnixMs)]) -> Result<()> {
        sqlx::query(
            "UPDATE targets SET first_ms = min(coalesce(first_ms, seen.value ->> 1), seen.value ->> 1),
                 last_ms = max(coalesce(last_ms, seen.value ->> 2), seen.value ->> 2)
             FROM json_each(?) AS seen WHERE targets.id = seen.value ->> 0",
        )
        .bind(serde_json::to_string(seen)?)
        .execute(self.writer()?)
        .await?;
        Ok(())
    }
}

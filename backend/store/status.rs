//! What the status page says of the database.

use anyhow::Result;

use super::{Retention, Store};
use crate::signal::{Millis, UnixMs};

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The size on disk, including the write-ahead log.
    pub size_bytes: u64,
    /// It is measured over the last day, or as much of it as is known, and is `None` for the first hours.
    pub growth_bytes_per_day: Option<f64>,
    pub oldest: Option<UnixMs>,
    pub retention: Retention,
    /// It is set while a jump of the clock keeps old data from being deleted.
    pub deletion_paused_until: Option<UnixMs>,
}

impl Store {
    pub async fn status(&self) -> Result<Status> {
        let (oldest, paused_until, growth): (Option<i64>, Option<i64>, Option<f64>) = sqlx::query_as(
            "SELECT (SELECT min(first_ms) FROM targets), iif(paused_until_ms > seen_ms, paused_until_ms, NULL), (
                 SELECT (newest.bytes - oldest.bytes) * 86400000.0 / (newest.hour_ms - oldest.hour_ms)
                 FROM (SELECT bytes, min(hour_ms) AS hour_ms FROM sizes) AS oldest,
                     (SELECT bytes, max(hour_ms) AS hour_ms FROM sizes) AS newest
                 WHERE newest.hour_ms - oldest.hour_ms > 3600000)
             FROM clock",
        )
        .fetch_one(self.readers())
        .await?;
        let file = self.0.database.file();
        let log_bytes = file.with_extension("db-wal").metadata().map_or(0, |log| log.len());
        Ok(Status {
            size_bytes: file.metadata()?.len() + log_bytes,
            growth_bytes_per_day: growth,
            oldest: oldest.map(UnixMs),
            retention: self.0.retention.clone(),
            deletion_paused_until: paused_until.map(UnixMs),
        })
    }

    /// The size that the file has once its free pages are returned.
    pub(super) async fn used_bytes(&self) -> Result<u64> {
        let used = "SELECT (page_count - freelist_count) * page_size
                    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(sqlx::query_scalar(used).fetch_one(self.readers()).await?)
    }

    pub(super) async fn note_size(&self, now: UnixMs) -> Result<()> {
        sqlx::query(
            "INSERT OR IGNORE INTO sizes VALUES (?1, ?2);
             DELETE FROM sizes WHERE hour_ms NOT BETWEEN ?1 - 86400000 AND ?1",
        )
        .bind(now.floor(Millis::HOUR).0)
        .bind(self.used_bytes().await?.cast_signed())
        .execute(self.writer()?)
        .await?;
        Ok(())
    }
}

//! Retention of records and totals, which is separate from the history's.

use anyhow::Result;

use crate::signal::{EndpointId, Millis, UnixMs};
use crate::store::{Retention, Store};

/// Deleting goes in small steps, between which scrapes are stored.
const ROWS_PER_DELETE: u32 = 256;

impl Store {
    /// Like the history's retention, this counts back from each endpoint's newest data.
    pub(in crate::store) async fn expire_requests(&self, retention: &Retention, now: UnixMs) -> Result<()> {
        let newest_totals: Vec<(i64, Option<i64>)> = sqlx::query_as(
            "SELECT id, (SELECT max(quarter_ms) FROM request_totals WHERE endpoint = id AND quarter_ms <= ?)
             FROM endpoints",
        )
        .bind((now + Millis::HOUR).0)
        .fetch_all(self.readers())
        .await?;
        for (endpoint, newest_total) in newest_totals {
            let Some(newest_total) = newest_total.map(UnixMs) else { continue };
            if let Some(newest) = self.newest_request(EndpointId(endpoint), now).await? {
                let blocks = "DELETE FROM request_blocks WHERE id IN (
                    SELECT id FROM request_blocks WHERE endpoint = ?1 AND last_ms < ?2 LIMIT ?3)";
                self.delete_in_steps(blocks, endpoint, newest.min(now) - retention.requests.0).await?;
            }
            let totals = "DELETE FROM request_totals WHERE endpoint = ?1 AND quarter_ms IN (
                SELECT quarter_ms FROM request_totals WHERE endpoint = ?1 AND quarter_ms < ?2 LIMIT ?3)";
            let kept = retention.hours.0.max(retention.requests.0) + Millis::HOUR;
            self.delete_in_steps(totals, endpoint, newest_total.min(now) - kept).await?;
        }
        Ok(())
    }

    async fn delete_in_steps(&self, sql: &'static str, endpoint: i64, before: UnixMs) -> Result<()> {
        let step = || sqlx::query(sql).bind(endpoint).bind(before.0).bind(ROWS_PER_DELETE);
        while step().execute(self.writer()?).await?.rows_affected() > 0 {}
        Ok(())
    }

    /// Deletes the records that were written first until the rest fit their cap. Returns the bytes that
    /// records and totals then take, which do not count towards the history's cap.
    pub(in crate::store) async fn enforce_request_cap(&self, retention: &Retention) -> Result<u64> {
        let cap = retention.requests_max_size.as_u64();
        // Measuring a table reads all of it, which is not worth doing while the whole file is within both caps.
        if self.used_bytes().await? <= cap.min(retention.max_size_bytes()) {
            return Ok(0);
        }
        let mut record_bytes = self.table_bytes("request_blocks").await?;
        while record_bytes > cap {
            // The sizes of the blobs leave out some overhead, so this can delete slightly more than it must.
            let mut excess = record_bytes - cap;
            while excess > 0 {
                let oldest = "DELETE FROM request_blocks WHERE id IN (
                        SELECT id FROM (SELECT id, sum(size) OVER (ORDER BY id) - size AS before FROM (
                            SELECT id, length(data) AS size FROM request_blocks ORDER BY id LIMIT ?1))
                        WHERE before < ?2)
                    RETURNING length(data)";
                let query = sqlx::query_scalar(oldest).bind(ROWS_PER_DELETE).bind(excess.cast_signed());
                let deleted: Vec<u64> = query.fetch_all(self.writer()?).await?;
                if deleted.is_empty() {
                    return self.table_bytes("request_totals").await;
                }
                excess = excess.saturating_sub(deleted.iter().sum());
            }
            record_bytes = self.table_bytes("request_blocks").await?;
        }
        Ok(record_bytes + self.table_bytes("request_totals").await?)
    }

    /// The pages that a table and its indexes take.
    async fn table_bytes(&self, table: &str) -> Result<u64> {
        let size = "SELECT coalesce(sum(pgsize), 0) FROM sqlite_schema AS object
                    CROSS JOIN dbstat ON dbstat.name = object.name AND aggregate = TRUE WHERE tbl_name = ?";
        Ok(sqlx::query_scalar(size).bind(table).fetch_one(self.readers()).await?)
    }
}

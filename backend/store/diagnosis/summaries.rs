//! Which receivers get the weekly summary, and which week each has been sent.

use anyhow::Result;

use crate::diagnose::Alert;
use crate::signal::UnixMs;
use crate::store::Store;

/// A receiver that gets the weekly summary.
pub struct SummaryReceiver {
    pub id: i64,
    /// It needs no summary of a week that ends by this time.
    pub queued_until: UnixMs,
}

impl Store {
    pub async fn summary_receivers(&self) -> Result<Vec<SummaryReceiver>> {
        let query = sqlx::query_as("SELECT receiver_id, queued_until_ms FROM summary_receivers");
        let rows: Vec<(i64, i64)> = query.fetch_all(self.readers()).await?;
        Ok(rows.into_iter().map(|(id, until)| SummaryReceiver { id, queued_until: UnixMs(until) }).collect())
    }

    /// A receiver's first summary is that of the first week that ends after `now`.
    pub async fn choose_summary(&self, receiver: &str, is_wanted: bool, now: UnixMs) -> Result<()> {
        let statement = match is_wanted {
            true => sqlx::query("INSERT OR IGNORE INTO summary_receivers SELECT id, ?2 FROM receivers WHERE name = ?1")
                .bind(receiver)
                .bind(now.0),
            false => sqlx::query("DELETE FROM summary_receivers WHERE receiver_id IN (SELECT id FROM receivers WHERE name = ?)").bind(receiver),
        };
        statement.execute(self.writer()?).await?;
        Ok(())
    }

    /// Queues a week's summary for each receiver that has not had it, in the transaction that says so.
    pub async fn queue_summary(&self, week_end: UnixMs, summary: &Alert) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        sqlx::query(
            "INSERT INTO alert_queue (receiver_id, alert) SELECT receiver_id, ?2 FROM summary_receivers WHERE queued_until_ms < ?1;
             UPDATE summary_receivers SET queued_until_ms = ?1 WHERE queued_until_ms < ?1",
        )
        .bind(week_end.0)
        .bind(serde_json::to_string(summary)?)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }
}

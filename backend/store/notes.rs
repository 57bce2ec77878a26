//! Deploys and other events that people mark on an endpoint's charts.

use anyhow::Result;

use super::Store;
use crate::signal::{EndpointId, TimeRange, UnixMs};

/// The most notes that one read gives. The newest are kept.
const MAX_NOTES: i64 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub id: i64,
    pub time: UnixMs,
    pub text: String,
}

impl Store {
    /// Adds a note. Adding the same text at the same time again changes nothing.
    pub async fn add_note(&self, endpoint: EndpointId, time: UnixMs, text: &str) -> Result<Note> {
        let mut transaction = self.begin_write().await?;
        let id = sqlx::query_scalar(
            "INSERT INTO notes (endpoint_id, time_ms, text) VALUES (?, ?, ?)
             ON CONFLICT DO UPDATE SET text = excluded.text RETURNING id",
        )
        .bind(endpoint.0)
        .bind(time.0)
        .bind(text)
        .fetch_one(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(Note { id, time, text: text.to_owned() })
    }

    /// Lists the notes in a range, oldest first.
    pub async fn notes(&self, endpoint: EndpointId, range: TimeRange) -> Result<Vec<Note>> {
        let rows: Vec<(i64, i64, String)> = sqlx::query_as(
            "SELECT id, time_ms, text FROM notes WHERE endpoint_id = ? AND time_ms >= ? AND time_ms < ?
             ORDER BY time_ms DESC, id DESC LIMIT ?",
        )
        .bind(endpoint.0)
        .bind(range.from.0)
        .bind(range.to.0)
        .bind(MAX_NOTES)
        .fetch_all(self.readers())
        .await?;
        Ok(rows.into_iter().rev().map(|(id, time, text)| Note { id, time: UnixMs(time), text }).collect())
    }

    /// Removes a note, and says whether the endpoint had it.
    pub async fn remove_note(&self, endpoint: EndpointId, id: i64) -> Result<bool> {
        let mut transaction = self.begin_write().await?;
        let removal =
            sqlx::query("DELETE FROM notes WHERE endpoint_id = ? AND id = ?").bind(endpoint.0).bind(id);
        let removed = removal.execute(&mut *transaction).await?.rows_affected();
        transaction.commit().await?;
        Ok(removed > 0)
    }
}

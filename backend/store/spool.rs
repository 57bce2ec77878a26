//! The queue of what is still to be sent to a remote store. This file never looks inside its blobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use sqlx::SqliteConnection;

use super::Store;
use crate::signal::{Facts, Millis, TargetId, UnixMs};

pub struct SpoolTarget {
    pub id: TargetId,
    pub endpoint: String,
    pub key: String,
    pub name: String,
    pub facts: Facts,
    pub checkpoint: Option<Vec<u8>>,
    pub ledger: Option<Vec<u8>>,
}

pub struct SpoolWrite {
    pub target: TargetId,
    pub entry: Vec<u8>,
    pub checkpoint: Option<Vec<u8>>,
    pub facts: Option<Arc<Facts>>,
    pub retired: Option<UnixMs>,
}

/// Neighbouring entries of the queue.
#[derive(Default)]
pub struct SpoolSlice {
    /// Each target's entries, oldest first.
    pub entries: BTreeMap<TargetId, Vec<Vec<u8>>>,
    ids: BTreeSet<i64>,
}

/// One entry for each of some targets.
pub type Blobs = Vec<(TargetId, Vec<u8>)>;

impl Store {
    pub async fn spool_register(&self, endpoint: &str, key: &str, name: &str) -> Result<SpoolTarget> {
        let mut write = self.begin_write().await?;
        let id = sqlx::query_scalar(
            "INSERT INTO spool_targets (endpoint, key, name) VALUES (?, ?, ?)
             ON CONFLICT DO UPDATE SET name = excluded.name, retired_ms = NULL RETURNING id",
        )
        .bind(endpoint)
        .bind(key)
        .bind(name)
        .fetch_one(&mut *write)
        .await?;
        let target = read_target(&mut write, TargetId(id)).await?;
        write.commit().await?;
        Ok(target)
    }

    pub async fn spool_target(&self, id: TargetId) -> Result<SpoolTarget> {
        read_target(&mut *self.readers().acquire().await?, id).await
    }

    /// Drops the checkpoints of targets that another collector now scrapes. Should they come back,
    /// an old checkpoint would count again what that collector counted.
    pub async fn spool_disown(&self, is_ours: impl Fn(&str, &str) -> bool, now: UnixMs) -> Result<()> {
        let mut write = self.begin_write().await?;
        let targets: Vec<(i64, String, String)> =
            sqlx::query_as("SELECT id, endpoint, key FROM spool_targets").fetch_all(&mut *write).await?;
        for (id, endpoint, key) in targets {
            // Registering undoes the retirement, so only targets that are no longer wanted keep it.
            sqlx::query(
                "UPDATE spool_targets SET checkpoint = iif(?, checkpoint, NULL),
                     retired_ms = coalesce(retired_ms, ?) WHERE id = ?",
            )
            .bind(is_ours(&endpoint, &key))
            .bind(now.0)
            .bind(id)
            .execute(&mut *write)
            .await?;
        }
        Ok(write.commit().await?)
    }

    /// Stores all of the writes or none. Gives the spool's size in bytes.
    pub async fn spool_append(&self, writes: &[SpoolWrite]) -> Result<u64> {
        let mut write = self.begin_write().await?;
        for one in writes {
            sqlx::query(
                "UPDATE spool_targets SET checkpoint = coalesce(?, checkpoint), facts = coalesce(?, facts),
                     retired_ms = ? WHERE id = ?",
            )
            .bind(&one.checkpoint)
            .bind(one.facts.as_ref().map(serde_json::to_string).transpose()?)
            .bind(one.retired.map(|at| at.0))
            .bind(one.target.0)
            .execute(&mut *write)
            .await?;
            insert(&mut write, None, one.target, &one.entry).await?;
        }
        let bytes = size(&mut write).await?;
        write.commit().await?;
        Ok(bytes)
    }

    /// Gives the entries to send: those of an attempt that was never settled, or else up to `most` new ones.
    pub async fn spool_take(&self, most: u32) -> Result<SpoolSlice> {
        let mut write = self.begin_write().await?;
        sqlx::query(
            "UPDATE spool_state SET sending_until = (SELECT max(id) FROM (SELECT id FROM spool ORDER BY id LIMIT ?))
             WHERE sending_until < (SELECT min(id) FROM spool)",
        )
        .bind(most)
        .execute(&mut *write)
        .await?;
        let rows = sqlx::query_as(
            "SELECT id, target_id, entry FROM spool, spool_state WHERE id <= sending_until ORDER BY id",
        )
        .fetch_all(&mut *write)
        .await?;
        write.commit().await?;
        Ok(SpoolSlice::of(rows))
    }

    /// Keeps a request that the store took, and drops those that it took over `keep_for` before.
    pub async fn spool_keep_sent(&self, body: &[u8], now: UnixMs, keep_for: Millis) -> Result<()> {
        let mut write = self.begin_write().await?;
        // A time ahead means that the clock was set back.
        sqlx::query("DELETE FROM spool_sent WHERE abs(taken_ms - ?) > ?")
            .bind(now.0)
            .bind(keep_for.0)
            .execute(&mut *write)
            .await?;
        sqlx::query("INSERT INTO spool_sent (taken_ms, body) VALUES (?, ?)")
            .bind(now.0)
            .bind(body)
            .execute(&mut *write)
            .await?;
        Ok(write.commit().await?)
    }

    pub async fn spool_oldest_sent(&self) -> Result<Option<Vec<u8>>> {
        let oldest = sqlx::query_scalar("SELECT body FROM spool_sent ORDER BY id LIMIT 1");
        Ok(oldest.fetch_optional(self.readers()).await?)
    }

    pub async fn spool_drop_oldest_sent(&self) -> Result<()> {
        let mut write = self.begin_write().await?;
        sqlx::query("DELETE FROM spool_sent WHERE id = (SELECT min(id) FROM spool_sent)")
            .execute(&mut *write)
            .await?;
        Ok(write.commit().await?)
    }

    /// Deletes what was taken, stores the ledgers that follow from it, and queues `again` last.
    pub async fn spool_settle(&self, ledgers: &Blobs, again: &Blobs) -> Result<()> {
        let mut write = self.begin_write().await?;
        sqlx::query("DELETE FROM spool WHERE id <= (SELECT sending_until FROM spool_state)")
            .execute(&mut *write)
            .await?;
        for (target, ledger) in ledgers {
            sqlx::query("UPDATE spool_targets SET ledger = ? WHERE id = ?")
                .bind(ledger)
                .bind(target.0)
                .execute(&mut *write)
                .await?;
        }
        for (target, entry) in again {
            insert(&mut write, None, *target, entry).await?;
        }
        Ok(write.commit().await?)
    }

    /// Replaces each target's entries, among the oldest `most` that are not being sent, by the one
    /// that `merge` makes of them. Gives the spool's size in bytes.
    pub async fn spool_thin(&self, most: u32, merge: impl Fn(&[Vec<u8>]) -> Result<Vec<u8>>) -> Result<u64> {
        let mut write = self.begin_write().await?;
        let rows = sqlx::query_as(
            "SELECT id, target_id, entry FROM spool WHERE id > (SELECT sending_until FROM spool_state)
             ORDER BY id LIMIT max(?, 2 * (SELECT count(*) FROM spool_targets))",
        )
        .bind(most)
        .fetch_all(&mut *write)
        .await?;
        let oldest = SpoolSlice::of(rows);
        sqlx::query("DELETE FROM spool WHERE id BETWEEN ? AND ?")
            .bind(oldest.ids.first())
            .bind(oldest.ids.last())
            .execute(&mut *write)
            .await?;
        for ((target, entries), id) in oldest.entries.iter().zip(&oldest.ids) {
            insert(&mut write, Some(*id), *target, &merge(entries)?).await?;
        }
        let bytes = size(&mut write).await?;
        write.commit().await?;
        Ok(bytes)
    }

    /// Forgets the targets that went before `moment` and have nothing left to send.
    pub async fn spool_forget_retired(&self, moment: UnixMs) -> Result<()> {
        let mut write = self.begin_write().await?;
        sqlx::query(
            "DELETE FROM spool_targets WHERE retired_ms < ? AND id NOT IN (SELECT target_id FROM spool)",
        )
        .bind(moment.0)
        .execute(&mut *write)
        .await?;
        Ok(write.commit().await?)
    }
}

impl SpoolSlice {
    fn of(rows: Vec<(i64, i64, Vec<u8>)>) -> Self {
        let mut slice = Self::default();
        for (id, target, entry) in rows {
            slice.ids.insert(id);
            slice.entries.entry(TargetId(target)).or_default().push(entry);
        }
        slice
    }
}

async fn read_target(connection: &mut SqliteConnection, id: TargetId) -> Result<SpoolTarget> {
    let (endpoint, key, name, facts, checkpoint, ledger): (_, _, _, String, _, _) = sqlx::query_as(
        "SELECT endpoint, key, name, facts, checkpoint, ledger FROM spool_targets WHERE id = ?",
    )
    .bind(id.0)
    .fetch_one(connection)
    .await?;
    Ok(SpoolTarget { id, endpoint, key, name, facts: serde_json::from_str(&facts)?, checkpoint, ledger })
}

/// Adds an entry. Without an `id`, it goes to the end of the queue.
async fn insert(
    connection: &mut SqliteConnection,
    id: Option<i64>,
    target: TargetId,
    entry: &[u8],
) -> Result<()> {
    sqlx::query("INSERT INTO spool (id, target_id, entry) VALUES (?, ?, ?)")
        .bind(id)
        .bind(target.0)
        .bind(entry)
        .execute(connection)
        .await?;
    Ok(())
}

async fn size(connection: &mut SqliteConnection) -> Result<u64> {
    Ok(sqlx::query_scalar("SELECT bytes FROM spool_state").fetch_one(connection).await?)
}

//! Endpoints and their targets.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use sqlx::SqliteConnection;

use super::{Store, format};
use crate::signal::{EndpointId, Facts, Origin, Registration, Signal, TargetId, TimeRange, UnixMs};

/// Enough for the distinct facts of any real fleet; beyond it the cache starts afresh.
const CACHED_FACTS: usize = 4096;
const CHUNKS_PER_DELETE: u32 = 256;

#[derive(Clone, Debug)]
pub struct EndpointInfo {
    pub id: EndpointId,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct TargetInfo<F = Facts> {
    pub id: TargetId,
    pub name: String,
    pub origin: Origin,
    pub facts: F,
    pub first_seen: Option<UnixMs>,
    pub last_seen: Option<UnixMs>,
}

/// Id, name, whether imported, hash of the facts, first and last time.
type TargetRow = (i64, String, u8, Option<i64>, Option<i64>, Option<i64>);

impl Store {
    /// By name.
    pub async fn endpoints(&self) -> Result<Vec<EndpointInfo>> {
        let rows: Vec<(i64, String)> =
            sqlx::query_as("SELECT id, name FROM endpoints ORDER BY name").fetch_all(self.readers()).await?;
        Ok(rows.into_iter().map(|(id, name)| EndpointInfo { id: EndpointId(id), name }).collect())
    }

    pub async fn endpoint(&self, name: &str) -> Result<Option<EndpointInfo>> {
        let query = sqlx::query_scalar("SELECT id FROM endpoints WHERE name = ?").bind(name);
        let id = query.fetch_optional(self.readers()).await?;
        Ok(id.map(|id| EndpointInfo { id: EndpointId(id), name: name.to_owned() }))
    }

    pub async fn ensure_endpoint(&self, name: &str) -> Result<EndpointInfo> {
        if let Some(endpoint) = self.endpoint(name).await? {
            return Ok(endpoint);
        }
        let insert = sqlx::query("INSERT OR IGNORE INTO endpoints (name) VALUES (?)").bind(name);
        insert.execute(self.writer()?).await.map_err(|error| self.explain(error.into()))?;
        self.endpoint(name).await?.with_context(|| format!("the endpoint {name:?} has just been deleted"))
    }

    pub async fn rename_endpoint(&self, id: EndpointId, name: &str) -> Result<()> {
        let update = sqlx::query("UPDATE endpoints SET name = ? WHERE id = ?").bind(name).bind(id.0);
        match update.execute(self.writer()?).await {
            Ok(_) => Ok(()),
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                bail!("there is already an endpoint named {name:?}; choose another name")
            }
            Err(error) => Err(self.explain(error.into())),
        }
    }

    /// With its history. Other tables follow by `REFERENCES endpoints (id) ON DELETE CASCADE`.
    pub async fn delete_endpoint(&self, id: EndpointId) -> Result<()> {
        // The bulk goes in small steps, between which scrapes are stored.
        let some_chunks = "DELETE FROM chunks WHERE rowid IN (
                               SELECT chunks.rowid FROM targets JOIN chunks ON target = id WHERE endpoint = ? LIMIT ?)";
        let step = || sqlx::query(some_chunks).bind(id.0).bind(CHUNKS_PER_DELETE);
        while step().execute(self.writer()?).await?.rows_affected() > 0 {}
        sqlx::query("DELETE FROM endpoints WHERE id = ?").bind(id.0).execute(self.writer()?).await?;
        self.announce([id]);
        Ok(())
    }

    /// Every target that the endpoint has had, oldest first.
    pub async fn targets(&self, endpoint: EndpointId) -> Result<Vec<TargetInfo>> {
        let targets = self.list_targets(&mut *self.readers().acquire().await?, endpoint, None).await?;
        let owned = |TargetInfo { id, name, origin, facts, first_seen, last_seen }| TargetInfo {
            id,
            name,
            origin,
            facts: Arc::unwrap_or_clone(facts),
            first_seen,
            last_seen,
        };
        Ok(targets.into_iter().map(owned).collect())
    }

    /// Those with data around the range, which under an autoscaler are far fewer.
    pub async fn targets_in(
        &self,
        endpoint: EndpointId,
        range: TimeRange,
    ) -> Result<Vec<TargetInfo<Arc<Facts>>>> {
        self.list_targets(&mut *self.readers().acquire().await?, endpoint, Some(range)).await
    }

    /// As last stored. A damaged one counts as none, so the next scrape is a baseline.
    pub async fn checkpoint(&self, target: TargetId) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar("SELECT data FROM checkpoints WHERE target = ?").bind(target.0);
        let stored: Option<Vec<u8>> = query.fetch_optional(self.readers()).await?;
        let decoded = stored.map(|stored| format::decode_checkpoint(&stored)).transpose();
        Ok(decoded.unwrap_or_else(|error| {
            tracing::warn!(
                "a target's last readings are damaged ({error}); counting starts again from its next scrape"
            );
            None
        }))
    }

    pub(super) async fn list_targets(
        &self,
        connection: &mut SqliteConnection,
        endpoint: EndpointId,
        range: Option<TimeRange>,
    ) -> Result<Vec<TargetInfo<Arc<Facts>>>> {
        // One fat row, since each row crosses between threads.
        let json: String = sqlx::query_scalar(
            "SELECT json_group_array(json_array(id, name, origin = 'imported', facts, first_ms, last_ms))
             FROM targets WHERE endpoint = ?1 AND origin != 'fleet' AND (?2 IS NULL
                 OR (last_ms + 2 * coalesce(period_ms, 5000) > ?2 AND first_ms - coalesce(period_ms, 5000) < ?3))",
        )
        .bind(endpoint.0)
        .bind(range.map(|range| range.from.0))
        .bind(range.map(|range| range.to.0))
        .fetch_one(&mut *connection)
        .await?;
        let mut targets = Vec::new();
        for (id, name, imported, facts, first, last) in serde_json::from_str::<Vec<TargetRow>>(&json)? {
            targets.push(TargetInfo {
                id: TargetId(id),
                name,
                origin: if imported == 1 { Origin::Imported } else { Origin::Scraped },
                facts: self.facts(connection, facts).await?,
                first_seen: first.map(UnixMs),
                last_seen: last.map(UnixMs),
            });
        }
        targets.sort_unstable_by_key(|target| target.id);
        Ok(targets)
    }

    pub(super) async fn register_target(
        &self,
        endpoint: &str,
        key: &str,
        name: &str,
        origin: Origin,
    ) -> Result<Registration> {
        let endpoint = self.ensure_endpoint(endpoint).await?.id;
        let target = self.ensure_target(endpoint, key, name, origin).await?;
        // No commit may move appends from the queue to the database between the looks at each.
        let state = self.0.writer.state.lock().await;
        let mut checkpoint = self.checkpoint(target).await?;
        let mut connection = self.readers().acquire().await?;
        let query = sqlx::query_scalar("SELECT facts FROM targets WHERE id = ?").bind(target.0);
        let hash = query.fetch_one(&mut *connection).await?;
        let mut facts = self.facts(&mut connection, hash).await?;
        let mut update = |newer_checkpoint: &Option<Vec<u8>>, newer_facts: &Option<Arc<Facts>>| {
            checkpoint = newer_checkpoint.clone().or(checkpoint.take());
            facts = newer_facts.as_ref().unwrap_or(&facts).clone();
        };
        if let Some(pending) = state.backlog.get(&target) {
            update(&pending.checkpoint, &pending.facts);
        }
        self.0.writer.with_queued(target, |append| update(&append.checkpoint, &append.facts));
        Ok(Registration { endpoint, target, checkpoint, facts: Arc::unwrap_or_clone(facts) })
    }

    /// Writes only if it must, so that a server can start on a full disk.
    async fn ensure_target(
        &self,
        endpoint: EndpointId,
        key: &str,
        name: &str,
        origin: Origin,
    ) -> Result<TargetId> {
        let find = "SELECT id FROM targets WHERE endpoint = ? AND key = ? AND origin != 'fleet' AND name = ?";
        let query = sqlx::query_scalar(find).bind(endpoint.0).bind(key).bind(name);
        if let Some(id) = query.fetch_optional(self.readers()).await? {
            return Ok(TargetId(id));
        }
        let mut transaction = self.begin_write().await?;
        let id = sqlx::query_scalar(
            "INSERT INTO targets (endpoint, key, name, origin) VALUES (?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET name = iif(origin = 'imported', name, excluded.name) RETURNING id",
        )
        .bind(endpoint.0)
        .bind(key)
        .bind(name)
        .bind(if origin == Origin::Imported { "imported" } else { "scraped" })
        .fetch_one(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(TargetId(id))
    }

    async fn facts(&self, connection: &mut SqliteConnection, hash: Option<i64>) -> Result<Arc<Facts>> {
        let Some(hash) = hash else { return Ok(Arc::default()) };
        if let Some(facts) = self.0.facts.lock().get(&hash) {
            return Ok(facts.clone());
        }
        let query = sqlx::query_scalar("SELECT json FROM facts WHERE hash = ?").bind(hash);
        let json: Option<String> = query.fetch_optional(connection).await?;
        let facts = Arc::new(json.as_deref().and_then(parse_facts).unwrap_or_default());
        let mut cache = self.0.facts.lock();
        if cache.len() >= CACHED_FACTS {
            cache.clear();
        }
        cache.insert(hash, facts.clone());
        Ok(facts)
    }
}

/// Passes over signals that this release does not know.
fn parse_facts(json: &str) -> Option<Facts> {
    let mut facts: serde_json::Value = serde_json::from_str(json).ok()?;
    if let Some(signals) = facts.get_mut("signals").and_then(|signals| signals.as_array_mut()) {
        signals.retain(|name| name.as_str().and_then(Signal::from_name).is_some());
    }
    serde_json::from_value(facts).ok()
}

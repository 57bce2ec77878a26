//! Endpoints and their targets.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use sqlx::{SqliteConnection, SqlitePool};

use super::combine::{CELL, Source};
use super::row::DEFAULT_PERIOD;
use super::{Store, format};
use crate::signal::{
    EndpointId, Facts, Label, Millis, Origin, Registration, Signal, TargetId, TimeRange, UnixMs,
};

/// This is enough for the distinct facts of any real fleet. Past it the cache is emptied.
const MAX_CACHED_FACTS: usize = 4096;
const CHUNKS_PER_DELETE: u32 = 256;

#[derive(Clone, Debug)]
pub struct EndpointInfo {
    pub id: EndpointId,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct TargetInfo {
    pub id: TargetId,
    pub name: String,
    pub origin: Origin,
    /// Targets that are alike share one copy.
    pub facts: Arc<Facts>,
    pub first_seen: Option<UnixMs>,
    pub last_seen: Option<UnixMs>,
}

/// A target as reading and packing see it.
pub struct StoredTarget {
    pub id: TargetId,
    pub source: Source,
    pub is_fleet: bool,
    pub period: Millis,
    /// The time of its last row that has left the journal.
    pub folded: Option<UnixMs>,
    /// The time of its last row that is in a chunk.
    pub packed: Option<UnixMs>,
    origin: Origin,
    /// A fleet has no scrapes of its own, and so neither of these.
    pub first_seen: Option<UnixMs>,
    last_seen: Option<UnixMs>,
}

impl StoredTarget {
    pub async fn fleet(connection: &mut SqliteConnection, endpoint: EndpointId) -> Result<Option<Self>> {
        let query = sqlx::query_as(
            "SELECT id, folded_ms, packed_ms FROM targets WHERE endpoint = ? AND origin = 'fleet'",
        );
        let found: Option<(i64, Option<i64>, Option<i64>)> =
            query.bind(endpoint.0).fetch_optional(connection).await?;
        Ok(found.map(|(id, folded, packed)| Self {
            id: TargetId(id),
            source: Source::default(),
            is_fleet: true,
            period: CELL,
            folded: folded.map(UnixMs),
            packed: packed.map(UnixMs),
            origin: Origin::Scraped,
            first_seen: None,
            last_seen: None,
        }))
    }

    fn info(self) -> TargetInfo {
        let Self { id, source, origin, first_seen, last_seen, .. } = self;
        TargetInfo { id, name: source.name.to_string(), origin, facts: source.facts, first_seen, last_seen }
    }
}

/// Which of an endpoint's targets to list.
#[derive(Clone, Copy, Default)]
pub struct Listing<'a> {
    /// Lists only the targets whose scrapes can affect this range.
    pub range: Option<TimeRange>,
    /// Of those, lists only the ones for which such scrapes have left the journal.
    pub only_folded: bool,
    pub replica: Option<&'a str>,
    pub most: Option<usize>,
}

impl Listing<'_> {
    pub fn around(range: TimeRange) -> Self {
        Self { range: Some(range), ..Self::default() }
    }
}

/// One element of the JSON that `list_targets` selects. It is an array, so the fields' order matters.
#[derive(serde::Deserialize)]
struct TargetRow {
    id: TargetId,
    name: Label,
    imported: u8,
    facts_hash: Option<i64>,
    period: Millis,
    first: Option<UnixMs>,
    last: Option<UnixMs>,
    folded: Option<UnixMs>,
    packed: Option<UnixMs>,
}

impl Store {
    /// Lists the endpoints in order of name.
    pub async fn endpoints(&self) -> Result<Vec<EndpointInfo>> {
        let rows: Vec<(i64, String)> =
            sqlx::query_as("SELECT id, name FROM endpoints ORDER BY name").fetch_all(self.readers()).await?;
        Ok(rows.into_iter().map(|(id, name)| EndpointInfo { id: EndpointId(id), name }).collect())
    }

    pub async fn endpoint(&self, name: &str) -> Result<Option<EndpointInfo>> {
        find_endpoint(self.readers(), name).await
    }

    pub async fn ensure_endpoint(&self, name: &str) -> Result<EndpointInfo> {
        if let Some(endpoint) = find_endpoint(self.writer_lookups(), name).await? {
            return Ok(endpoint);
        }
        let insert = sqlx::query("INSERT OR IGNORE INTO endpoints (name) VALUES (?)").bind(name);
        insert.execute(self.writer()?).await.map_err(|error| self.explain(error.into()))?;
        let created = find_endpoint(self.writer_lookups(), name).await?;
        created.with_context(|| format!("the endpoint {name:?} has just been deleted"))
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

    /// Deletes the endpoint and its history. Other tables follow by `REFERENCES endpoints (id) ON DELETE CASCADE`.
    pub async fn delete_endpoint(&self, id: EndpointId) -> Result<()> {
        // The chunks are deleted in small steps, so that scrapes can be stored in between.
        let some_chunks = "DELETE FROM chunks WHERE rowid IN (
                               SELECT chunks.rowid FROM targets JOIN chunks ON target = id WHERE endpoint = ? LIMIT ?)";
        let step = || sqlx::query(some_chunks).bind(id.0).bind(CHUNKS_PER_DELETE);
        loop {
            self.release_reserve_if_full().await;
            if step().execute(self.writer()?).await?.rows_affected() == 0 {
                break;
            }
        }
        sqlx::query("DELETE FROM endpoints WHERE id = ?").bind(id.0).execute(self.writer()?).await?;
        self.signal_changes([id]);
        if self.0.reserve.is_released() {
            // Storing resumes only once the disk has room again, so the freed pages go back to it now.
            self.return_free_space().await.ok();
        }
        Ok(())
    }

    /// Lists every target that the endpoint has had, oldest first.
    pub async fn targets(&self, endpoint: EndpointId) -> Result<Vec<TargetInfo>> {
        let targets =
            self.list_targets(&mut *self.readers().acquire().await?, endpoint, Listing::default()).await?;
        Ok(targets.into_iter().map(StoredTarget::info).collect())
    }

    /// Gives the checkpoint as last stored. A damaged one counts as none, so the next scrape is a baseline.
    pub async fn checkpoint(&self, target: TargetId) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar("SELECT data FROM checkpoints WHERE target = ?").bind(target.0);
        let stored: Option<Vec<u8>> = query.fetch_optional(self.writer_lookups()).await?;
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
        listing: Listing<'_>,
    ) -> Result<Vec<StoredTarget>> {
        // This returns one JSON row, because sqlx sends each row through a channel from its worker thread.
        // A scrape affects one period before it and two after it. Where only coarse rows remain, each goes
        // whole to the step that holds its start, so the range is then taken to end an hour (?8) later.
        let json: String = sqlx::query_scalar(
            "SELECT json_group_array(json_array(id, name, origin = 'imported', facts, period,
                 first_ms, last_ms, folded_ms, packed_ms))
             FROM (SELECT *, coalesce(period_ms, ?7) AS period FROM targets
                 WHERE endpoint = ?1 AND origin != 'fleet' AND (?5 IS NULL OR name = ?5) AND (?2 IS NULL
                     OR (iif(?4, folded_ms, last_ms) + 2 * max(period, ?7) > ?2 AND first_ms - max(period, ?7)
                         < ?3 + iif(?3 < (SELECT scrapes_from FROM endpoints WHERE id = ?1), ?8, 0)))
                 LIMIT ?6)",
        )
        .bind(endpoint.0)
        .bind(listing.range.map(|range| range.from.0))
        .bind(listing.range.map(|range| range.to.0))
        .bind(listing.only_folded)
        .bind(listing.replica)
        .bind(listing.most.map_or(-1, |most| most as i64))
        .bind(DEFAULT_PERIOD.0)
        .bind(Millis::HOUR.0)
        .fetch_one(&mut *connection)
        .await?;
        let mut targets = Vec::new();
        for row in serde_json::from_str::<Vec<TargetRow>>(&json)? {
            let TargetRow { id, name, imported, facts_hash, period, first, last, folded, packed } = row;
            let source = Source { name, facts: self.facts(connection, facts_hash).await? };
            let origin = if imported == 1 { Origin::Imported } else { Origin::Scraped };
            let period = period.max(DEFAULT_PERIOD);
            targets.push(StoredTarget {
                id,
                source,
                is_fleet: false,
                period,
                folded,
                packed,
                origin,
                first_seen: first,
                last_seen: last,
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
        // The lock keeps a commit from moving appends from the queue to the database while both are read.
        let state = self.0.writer.state.lock().await;
        let mut checkpoint = self.checkpoint(target).await?;
        let mut connection = self.writer_lookups().acquire().await?;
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
        if let Some(id) = query.fetch_optional(self.writer_lookups()).await? {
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
        if cache.len() >= MAX_CACHED_FACTS {
            cache.clear();
        }
        cache.insert(hash, facts.clone());
        Ok(facts)
    }
}

async fn find_endpoint(pool: &SqlitePool, name: &str) -> Result<Option<EndpointInfo>> {
    let id =
        sqlx::query_scalar("SELECT id FROM endpoints WHERE name = ?").bind(name).fetch_optional(pool).await?;
    Ok(id.map(|id| EndpointInfo { id: EndpointId(id), name: name.to_owned() }))
}

/// Leaves out the signals that this release does not know.
fn parse_facts(json: &str) -> Option<Facts> {
    let mut facts: serde_json::Value = serde_json::from_str(json).ok()?;
    if let Some(signals) = facts.get_mut("signals").and_then(|signals| signals.as_array_mut()) {
        signals.retain(|name| name.as_str().and_then(Signal::from_name).is_some());
    }
    serde_json::from_value(facts).ok()
}

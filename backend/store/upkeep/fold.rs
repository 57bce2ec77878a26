//! Moves rows from the journal into fragments, and merges many small fragments into fewer.

use std::collections::BTreeMap;

use anyhow::Result;
use sqlx::SqliteConnection;

use super::{Job, compute};
use crate::signal::{EndpointId, Millis, Signal, TargetId, UnixMs};
use crate::store::Store;
use crate::store::block::Block;
use crate::store::chunks::Blob;
use crate::store::commit::execute_with_values;
use crate::store::format::journal::Page;
use crate::store::format::{self, Effort};
use crate::store::row::Span;

const JOURNAL_BYTES_PER_FOLD: i64 = 8 << 20;
/// How many fragments of one generation become one of the next.
const FRAGMENTS_PER_MERGE: i64 = 6;
const MERGES_PER_JOB: usize = 16;

/// The fragments of one target and hour, up to the generation of which it has too many.
#[derive(Clone, Copy, serde::Serialize, sqlx::FromRow)]
pub struct MergeGroup {
    target: i64,
    hour: i64,
    generation: i64,
}

pub struct Fragment {
    target: TargetId,
    generation: i64,
    span: Span,
    data: Vec<u8>,
}

impl Fragment {
    /// The block must lie within one hour. Returns `None` if it is empty.
    pub fn new(target: TargetId, generation: i64, block: &Block) -> Result<Option<Self>> {
        let Some(span) = block.span() else { return Ok(None) };
        Ok(Some(Self { target, generation, span, data: format::block::encode(block, Effort::Quick)? }))
    }
}

impl Store {
    pub(super) async fn fold_jobs(&self, last_page: i64) -> Result<Vec<Job>> {
        let query = sqlx::query_as("SELECT endpoint, max(id) FROM journal WHERE +id <= ? GROUP BY endpoint");
        let found: Vec<(i64, i64)> = query.bind(last_page).fetch_all(self.readers()).await?;
        Ok(found.into_iter().map(|(endpoint, page)| Job::Fold(EndpointId(endpoint), page)).collect())
    }

    pub(super) async fn merge_jobs(&self) -> Result<Vec<Job>> {
        let groups: Vec<MergeGroup> = sqlx::query_as(
            "SELECT target, hour_ms AS hour, max(generation) AS generation FROM (
                 SELECT target, hour_ms, generation FROM fragments GROUP BY 1, 2, 3 HAVING count(*) >= ?)
             GROUP BY 1, 2",
        )
        .bind(FRAGMENTS_PER_MERGE)
        .fetch_all(self.readers())
        .await?;
        Ok(groups.chunks(MERGES_PER_JOB).map(|groups| Job::Merge(groups.to_vec())).collect())
    }

    /// Says whether there may be more to fold.
    pub(super) async fn fold(&self, endpoint: EndpointId, last_page: i64) -> Result<bool> {
        let pages: Vec<(i64, Vec<u8>)> = sqlx::query_as(
            "SELECT id, data FROM journal WHERE id IN (
                 SELECT id FROM (SELECT id, sum(length(data)) OVER (ORDER BY id) - length(data) AS before
                     FROM journal WHERE endpoint = ? AND id <= ?) WHERE before < ?)
             ORDER BY id",
        )
        .bind(endpoint.0)
        .bind(last_page)
        .bind(JOURNAL_BYTES_PER_FOLD)
        .fetch_all(self.readers())
        .await?;
        let Some(&(folded_page, _)) = pages.last() else { return Ok(false) };
        let fragments = compute(move || fragments_of(&pages)).await?;
        let mut transaction = self.begin_write().await?;
        insert_fragments(&mut transaction, fragments).await?;
        let delete = sqlx::query("DELETE FROM journal WHERE endpoint = ? AND id <= ?");
        delete.bind(endpoint.0).bind(folded_page).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(folded_page < last_page)
    }

    /// Merges each group into one fragment. Lower generations are newer than higher ones, so it is right
    /// that the merged fragment gets the hour's highest id.
    pub(super) async fn merge(&self, groups: &[MergeGroup]) -> Result<()> {
        let rows = sqlx::query(
            "SELECT fragments.id, target, 0, first_ms, last_ms, period_ms, data
             FROM json_each(?) AS one CROSS JOIN fragments
             WHERE target = one.value ->> 'target' AND hour_ms = one.value ->> 'hour' AND generation <= one.value ->> 'generation'",
        )
        .bind(serde_json::to_string(groups)?)
        .fetch_all(self.readers())
        .await?;
        let mut blobs = rows.iter().map(Blob::from_row).collect::<Result<Vec<_>>>()?;
        drop(rows);
        blobs.sort_unstable_by_key(|blob| blob.id);
        let (ids, groups): (Vec<_>, _) = (blobs.iter().map(|blob| blob.id).collect(), groups.to_vec());
        let merge_one = move |&MergeGroup { target, hour, generation }: &MergeGroup| {
            let own = blobs.iter().filter(|blob| blob.target.0 == target && blob.window().from.0 == hour);
            Fragment::new(TargetId(target), generation + 1, &join_fragments(own)).transpose()
        };
        let fragments = compute(move || groups.iter().filter_map(merge_one).collect()).await?;
        let mut transaction = self.begin_write().await?;
        delete_fragments(&mut transaction, &ids).await?;
        insert_fragments(&mut transaction, fragments).await?;
        Ok(transaction.commit().await?)
    }
}

fn fragments_of(blobs: &[(i64, Vec<u8>)]) -> Result<Vec<Fragment>> {
    let damaged =
        |error: &anyhow::Error| tracing::warn!("a moment's scrapes are damaged and are dropped: {error}");
    let pages: Vec<_> = blobs
        .iter()
        .filter_map(|(_, blob)| Page::decode(blob, Signal::ALL).inspect_err(damaged).ok())
        .collect();
    let mut hours: BTreeMap<(TargetId, UnixMs), Vec<_>> = BTreeMap::new();
    for page in &pages {
        for entry in &page.entries {
            hours.entry((entry.target, entry.at.floor(Millis::HOUR))).or_default().push((page, entry));
        }
    }
    let mut fragments = Vec::with_capacity(hours.len());
    for ((target, _), entries) in hours {
        let rows = entries.into_iter().map(|(page, entry)| page.row(entry)).collect::<Result<Vec<_>>>()?;
        fragments.extend(Fragment::new(target, 0, &Block::from_rows(&rows))?);
    }
    Ok(fragments)
}

/// Decodes fragments, which must be given oldest first, into one block.
pub fn join_fragments<'a>(blobs: impl Iterator<Item = &'a Blob>) -> Block {
    let decode = |blob: &Blob| {
        let Span { first, last, .. } = blob.span;
        let damaged =
            |error: &_| tracing::warn!("scrapes from {first} to {last} are damaged and are dropped: {error}");
        blob.decode(Signal::ALL).inspect_err(damaged).ok()
    };
    match <[Block; 1]>::try_from(blobs.filter_map(decode).collect::<Vec<_>>()) {
        Ok([only]) => only,
        Err(blocks) => Block::join(&blocks.iter().collect::<Vec<_>>()),
    }
}

/// Stores the fragments, and skips those of a target that has just been deleted.
pub async fn insert_fragments(connection: &mut SqliteConnection, fragments: Vec<Fragment>) -> Result<()> {
    let folded: BTreeMap<_, _> =
        fragments.iter().map(|fragment| (fragment.target, fragment.span.last)).collect();
    let sql = (
        "UPDATE targets SET folded_ms = max(coalesce(folded_ms, column2), column2) FROM (",
        ") WHERE id = column1",
    );
    execute_with_values(connection, sql, folded.into_iter().collect(), |mut row, (target, last)| {
        row.push_bind(target.0).push_bind(last.0);
    })
    .await?;
    let sql = (
        "INSERT INTO fragments (target, hour_ms, generation, first_ms, last_ms, period_ms, data) SELECT * FROM (",
        ") WHERE column1 IN (SELECT id FROM targets)",
    );
    execute_with_values(connection, sql, fragments, |mut row, Fragment { target, generation, span, data }| {
        row.push_bind(target.0).push_bind(span.first.floor(Millis::HOUR).0).push_bind(generation);
        row.push_bind(span.first.0).push_bind(span.last.0).push_bind(span.period.0).push_bind(data);
    })
    .await
}

pub async fn delete_fragments(connection: &mut SqliteConnection, ids: &[i64]) -> Result<()> {
    let delete = sqlx::query("DELETE FROM fragments WHERE id IN (SELECT value FROM json_each(?))");
    delete.bind(serde_json::to_string(ids)?).execute(connection).await?;
    Ok(())
}

//! Packs a closed hour's fragments into the chunks of every tier.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sqlx::SqliteConnection;

use super::fold::{delete_fragments, join_fragments};
use super::{END_OF_TIME, Job, compute};
use crate::signal::{EndpointId, Millis, Signal, TargetId, TimeRange, UnixMs};
use crate::store::block::Block;
use crate::store::chunks::{self, Blob, Wanted};
use crate::store::commit::execute_with_values;
use crate::store::format::{self, Effort};
use crate::store::row::Span;
use crate::store::tier::{Horizons, Tier};
use crate::store::{Store, read};

/// An hour stays open this long after its end, for late scrapes and revised minutes.
const GRACE: Millis = Millis::minutes(5);
/// Targets' hours close spread over this long, so that a large fleet is not packed all at once.
const STAGGER: Millis = Millis::minutes(10);
const HOURS_PER_PACK: i64 = 72;

/// The stored chunks that packing will change, by tier and start. `Err` holds the span of a damaged chunk of scrapes, which nothing can rebuild.
type Existing = BTreeMap<(Tier, UnixMs), Result<Block, Span>>;

struct Chunk {
    tier: Tier,
    span: Span,
    data: Vec<u8>,
}

impl Store {
    /// Hours from a clock that was wrong, and has been set back, are not left waiting for their time.
    pub(super) async fn pack_jobs(&self, now: UnixMs) -> Result<Vec<Job>> {
        let query =
            sqlx::query_as("SELECT target, min(hour_ms), max(hour_ms) FROM fragments GROUP BY target");
        let open: Vec<(i64, i64, i64)> = query.fetch_all(self.readers()).await?;
        let job = |(target, earliest, latest): (i64, i64, i64)| {
            let delay = Millis::HOUR + GRACE + Millis(target.wrapping_mul(7919).rem_euclid(STAGGER.0));
            let takes_all = now == END_OF_TIME || UnixMs(latest) > now + Millis::DAY;
            let before = if takes_all { END_OF_TIME } else { now - delay };
            (UnixMs(earliest) < before).then_some(Job::Pack(TargetId(target), before))
        };
        Ok(open.into_iter().filter_map(job).collect())
    }

    /// Says whether there may be more to pack.
    pub(super) async fn pack(&self, target: TargetId, before: UnixMs) -> Result<bool> {
        let mut connection = self.readers().acquire().await?;
        let fragments = closed_fragments(&mut connection, target, before).await?;
        let hours: BTreeSet<UnixMs> = fragments.iter().map(|blob| blob.window().from).collect();
        let query = sqlx::query_scalar("SELECT endpoint FROM targets WHERE id = ?").bind(target.0);
        let Some(endpoint) = query.fetch_optional(&mut *connection).await? else { return Ok(false) };
        let Some(horizons) = read::horizons(&mut connection, EndpointId(endpoint)).await? else {
            return Ok(false);
        };
        let Some(last) = fragments.iter().map(|blob| blob.span.last).max() else { return Ok(false) };
        let existing = existing_chunks(&mut connection, target, &hours, horizons).await?;
        drop(connection);

        let ids: Vec<_> = fragments.iter().map(|blob| blob.id).collect();
        let has_more = hours.len() as i64 == HOURS_PER_PACK;
        let is_final = before == END_OF_TIME && !has_more;
        let packer =
            Packer { existing, horizons, packed_to: last.floor(Millis::HOUR) + Millis::HOUR, is_final };
        let chunks = compute(move || packer.pack(&fragments, &hours)).await?;

        let mut transaction = self.begin_write().await?;
        let update =
            sqlx::query("UPDATE targets SET packed_ms = max(coalesce(packed_ms, ?1), ?1) WHERE id = ?2");
        if update.bind(last.0).bind(target.0).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        delete_fragments(&mut transaction, &ids).await?;
        execute_with_values(
            &mut transaction,
            ("REPLACE INTO chunks ", ""),
            chunks,
            |mut row, Chunk { tier, span, data }| {
                row.push_bind(target.0)
                    .push_bind(tier.width().0)
                    .push_bind(span.first.floor(tier.window()).0);
                row.push_bind(span.first.0).push_bind(span.last.0).push_bind(span.period.0).push_bind(data);
            },
        )
        .await?;
        transaction.commit().await?;
        Ok(has_more)
    }
}

/// Gives the fragments of the oldest hours that start before `before`, oldest first.
async fn closed_fragments(
    connection: &mut SqliteConnection,
    target: TargetId,
    before: UnixMs,
) -> Result<Vec<Blob>> {
    let rows = sqlx::query(
        "SELECT id, target, 0, first_ms, last_ms, period_ms, data FROM fragments WHERE target = ?1 AND hour_ms IN (
             SELECT DISTINCT hour_ms FROM fragments WHERE target = ?1 AND hour_ms < ?2 ORDER BY hour_ms LIMIT ?3)",
    )
    .bind(target.0)
    .bind(before.0)
    .bind(HOURS_PER_PACK)
    .fetch_all(connection)
    .await?;
    let mut blobs = rows.into_iter().map(|row| Blob::from_row(&row)).collect::<Result<Vec<_>>>()?;
    blobs.sort_unstable_by_key(|blob| blob.id);
    Ok(blobs)
}

async fn existing_chunks(
    connection: &mut SqliteConnection,
    target: TargetId,
    hours: &BTreeSet<UnixMs>,
    horizons: Horizons,
) -> Result<Existing> {
    let mut wanted = Wanted::default();
    for tier in Tier::ALL {
        wanted.add(tier, hours.iter().map(|hour| Tier::Scrapes.window_at(*hour)));
    }
    let mut existing = Existing::new();
    for blob in chunks::fetch_chunks(connection, &[target], &wanted).await? {
        let block = match blob.decode(Signal::ALL) {
            Ok(block) => Ok(block),
            Err(_) if blob.tier == Tier::Scrapes => Err(blob.span),
            Err(error) => {
                let Span { first, last, .. } = blob.span;
                tracing::warn!(
                    "a chunk from {first} to {last} is damaged, and is rebuilt from finer data: {error}"
                );
                Ok(chunks::rebuild(connection, &blob, horizons, Signal::ALL).await?.0)
            }
        };
        existing.insert((blob.tier, blob.window().from), block);
    }
    Ok(existing)
}

struct Packer {
    existing: Existing,
    horizons: Horizons,
    /// A chunk that ends by this moment is complete, and so worth making small.
    packed_to: UnixMs,
    /// Whether no more rows are expected, which makes that true of every chunk.
    is_final: bool,
}

/// Rows for a coarse tier, all within one of its windows.
struct Update {
    rows: Block,
    /// Within this range they replace the tier's rows. Elsewhere they are added to them.
    overwrites: Option<TimeRange>,
}

impl Packer {
    fn pack(mut self, fragments: &[Blob], hours: &BTreeSet<UnixMs>) -> Result<Vec<Chunk>> {
        let (mut chunks, mut updates) = (Vec::new(), Vec::new());
        for &hour in hours {
            let new = join_fragments(fragments.iter().filter(|blob| blob.window().from == hour));
            updates.push(self.pack_hour(Tier::Scrapes.window_at(hour), new, &mut chunks)?);
        }
        for tier in [Tier::Minutes, Tier::TenMinutes] {
            self.update_tier(tier, &updates, &mut chunks)?;
            updates
                .iter_mut()
                .for_each(|update| update.rows = update.rows.coarsened(Tier::TenMinutes.width()));
        }
        let hourly = self.update_tier(Tier::Hours, &updates, &mut chunks)?;
        let hourly: Vec<_> = hourly.iter().collect();
        let days: BTreeSet<_> = hours.iter().map(|hour| hour.floor(Millis::DAY)).collect();
        let whole_day = |start: UnixMs| {
            let day = TimeRange::new(start, start + Millis::DAY);
            Update {
                rows: Block::gather(&hourly, Millis::DAY, |_, span| day.contains(span.first)),
                overwrites: Some(day),
            }
        };
        self.update_tier(Tier::Days, &days.into_iter().map(whole_day).collect::<Vec<_>>(), &mut chunks)?;
        Ok(chunks)
    }

    /// With all of an hour's scrapes at hand its coarse rows are made afresh, which undoes whatever
    /// has been replaced. Without them, the new rows can only be added.
    fn pack_hour(&mut self, hour: TimeRange, new: Block, chunks: &mut Vec<Chunk>) -> Result<Update> {
        let minute = Tier::Minutes.width();
        let mut whole = match self.existing.remove(&(Tier::Scrapes, hour.from)) {
            _ if hour.from < self.horizons.scrapes => {
                return Ok(Update { rows: new.coarsened(minute), overwrites: None });
            }
            Some(Err(lost)) => {
                let repeats: BTreeSet<_> =
                    new.revised().filter(|at| (lost.first..=lost.last).contains(at)).collect();
                let rows = Block::gather(&[&new], minute, |_, span| !repeats.contains(&span.first));
                return Ok(Update { rows, overwrites: None });
            }
            Some(Ok(old)) => Block::join(&[&old, &new]),
            None => new,
        };
        whole.replaces.fill(false);
        chunks.extend(self.chunk(Tier::Scrapes, &whole)?);
        Ok(Update { rows: whole.coarsened(minute), overwrites: Some(hour) })
    }

    /// Gives the new content of each window that changed.
    fn update_tier(&mut self, tier: Tier, updates: &[Update], chunks: &mut Vec<Chunk>) -> Result<Vec<Block>> {
        let mut windows: BTreeMap<UnixMs, Vec<&Update>> = BTreeMap::new();
        for update in updates {
            if let Some(span) = update.rows.span() {
                windows.entry(span.first.floor(tier.window())).or_default().push(update);
            }
        }
        let mut changed = Vec::new();
        for (start, updates) in windows {
            let old = self.existing.remove(&(tier, start)).and_then(Result::ok).unwrap_or_default();
            let blocks: Vec<_> =
                [&old].into_iter().chain(updates.iter().map(|update| &update.rows)).collect();
            let overwritten = |span: Span| {
                updates.iter().filter_map(|update| update.overwrites).any(|range| range.contains(span.first))
            };
            let block = Block::gather(&blocks, tier.width(), |index, span| index > 0 || !overwritten(span));
            chunks.extend(self.chunk(tier, &block)?);
            changed.push(block);
        }
        Ok(changed)
    }

    fn chunk(&self, tier: Tier, block: &Block) -> Result<Option<Chunk>> {
        let Some(span) = block.span() else { return Ok(None) };
        let is_complete = self.is_final || tier.window_at(span.first).to <= self.packed_to;
        let data = format::block::encode(block, if is_complete { Effort::Small } else { Effort::Quick })?;
        Ok(Some(Chunk { tier, span, data }))
    }
}

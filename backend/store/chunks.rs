//! Fetches chunks and fragments, and rebuilds damaged ones from finer data.

use anyhow::{Context, Result};
use sqlx::{Row as _, SqliteConnection, sqlite::SqliteRow};

use super::block::Block;
use super::combine::CELL;
use super::fault::{Fault, report_damaged_page, sqlite_fault};
use super::format;
use super::row::{DEFAULT_PERIOD, MAX_PERIOD, Span};
use super::tier::{Horizons, Tier};
use crate::signal::{Millis, Signal, TargetId, TimeRange, UnixMs};

/// A fragment or a chunk, not yet unpacked.
pub struct Blob {
    pub id: i64,
    pub target: TargetId,
    pub tier: Tier,
    pub span: Span,
    /// It is empty if SQLite itself cannot read it.
    pub data: Vec<u8>,
}

impl Blob {
    /// Reads the columns `id, target, width_ms, first_ms, last_ms, period_ms, data`.
    pub fn from_row(row: &SqliteRow) -> Result<Self> {
        let (first, last, period) =
            (UnixMs(row.try_get(3)?), UnixMs(row.try_get(4)?), Millis(row.try_get(5)?));
        Ok(Self {
            id: row.try_get(0)?,
            target: TargetId(row.try_get(1)?),
            tier: Tier::of_width(Millis(row.try_get(2)?)).context(Fault::Damaged)?,
            span: Span { first, last, period },
            data: row.try_get::<Option<Vec<u8>>, _>(6)?.unwrap_or_default(),
        })
    }

    pub fn window(&self) -> TimeRange {
        self.tier.window_at(self.span.first)
    }

    pub fn decode(&self, wanted: &[Signal]) -> Result<Block> {
        format::block::decode(&self.data, wanted)
    }
}

/// The chunks to fetch, each of them once. An item is a tier's width, the range of its windows'
/// starts, and the range that their rows must be able to affect.
#[derive(Default)]
pub struct Wanted(Vec<[i64; 5]>);

impl Wanted {
    /// Adds the windows that hold any part of the ranges, which must be in order.
    pub fn add(&mut self, tier: Tier, ranges: impl IntoIterator<Item = TimeRange>) {
        for range in ranges {
            let windows = TimeRange::new(range.from.floor(tier.window()), range.to.ceil(tier.window()));
            match self.0.last_mut() {
                Some([width, _, end, _, to]) if *width == tier.width().0 && windows.from.0 <= *end => {
                    (*end, *to) = (windows.to.0, windows.to.0);
                }
                _ => {
                    self.0.push([tier.width().0, windows.from.0, windows.to.0, windows.from.0, windows.to.0])
                }
            }
        }
    }

    /// Asks for the scrapes that can affect the range, which may lie a little outside it.
    pub fn around(range: TimeRange) -> Self {
        let start = (range.from - MAX_PERIOD * 2).floor(Tier::Scrapes.window());
        Self(vec![[0, start.0, (range.to + MAX_PERIOD).0, range.from.0, range.to.0]])
    }
}

/// Gives the chunks in the order of `targets`, and then in the order in which they are wanted.
pub async fn fetch_chunks(
    connection: &mut SqliteConnection,
    targets: &[TargetId],
    wanted: &Wanted,
) -> Result<Vec<Blob>> {
    if targets.is_empty() || wanted.0.is_empty() {
        return Ok(Vec::new());
    }
    let rows = sqlx::query(
        "SELECT chunks.rowid, target, width_ms, first_ms, last_ms, period_ms, data
         FROM json_each(?1) AS one CROSS JOIN json_each(?2) AS wanted CROSS JOIN chunks
         WHERE target = one.value AND width_ms = wanted.value ->> 0
             AND start_ms >= wanted.value ->> 1 AND start_ms < wanted.value ->> 2
             AND last_ms + 2 * period_ms > wanted.value ->> 3 AND first_ms - period_ms < wanted.value ->> 4",
    )
    .bind(serde_json::to_string(targets)?)
    .bind(serde_json::to_string(&wanted.0)?)
    .fetch_all(&mut *connection)
    .await;
    match rows {
        Err(error) if sqlite_fault(&error) == Some(Fault::Damaged) => report_damaged_page(),
        rows => return rows?.iter().map(Blob::from_row).collect(),
    }
    // One damaged page fails the whole statement, so each window is now fetched on its own.
    let mut blobs = Vec::new();
    for &target in targets {
        let packed = packed_range(connection, target).await?;
        for &[width, from, to, ..] in &wanted.0 {
            let tier = Tier::of_width(Millis(width)).context(Fault::Damaged)?;
            let mut window = tier.window_at(UnixMs(from).max(packed.from));
            while window.from < UnixMs(to).min(packed.to) {
                blobs.extend(fetch_window(connection, target, tier, window, packed).await?);
                window = tier.window_at(window.to);
            }
        }
    }
    Ok(blobs)
}

/// The time outside of which the target can have no chunks.
async fn packed_range(connection: &mut SqliteConnection, target: TargetId) -> Result<TimeRange> {
    // A fleet has no first scrape of its own, so that of its endpoint stands in.
    let query = sqlx::query_as(
        "SELECT coalesce(first_ms, (SELECT min(first_ms) FROM targets WHERE endpoint = own.endpoint) - ?2, 0),
             coalesce(packed_ms + 1, 0)
         FROM targets AS own WHERE id = ?1",
    );
    let (from, to) = query.bind(target.0).bind(CELL.0).fetch_one(connection).await?;
    Ok(TimeRange::new(UnixMs(from), UnixMs(to)))
}

/// Fetches one chunk. If a damaged page hides it, the blob is empty and spans all that it may have held.
async fn fetch_window(
    connection: &mut SqliteConnection,
    target: TargetId,
    tier: Tier,
    window: TimeRange,
    packed: TimeRange,
) -> Result<Option<Blob>> {
    for with_data in [true, false] {
        let row = sqlx::query(
            "SELECT rowid, target, width_ms, first_ms, last_ms, period_ms, iif(?, data, NULL)
             FROM chunks WHERE target = ? AND width_ms = ? AND start_ms = ?",
        );
        let row = row.bind(with_data).bind(target.0).bind(tier.width().0).bind(window.from.0);
        match row.fetch_optional(&mut *connection).await {
            Err(error) if sqlite_fault(&error) == Some(Fault::Damaged) => {}
            row => return row?.as_ref().map(Blob::from_row).transpose(),
        }
    }
    let (first, last) = (window.from.max(packed.from), window.to.min(packed.to) - Millis(1));
    Ok(Some(Blob {
        id: 0,
        target,
        tier,
        span: Span { first, last, period: DEFAULT_PERIOD },
        data: Vec::new(),
    }))
}

/// Gives the fragments that can affect the range, oldest first.
pub async fn fetch_fragments(
    connection: &mut SqliteConnection,
    targets: &[TargetId],
    range: TimeRange,
) -> Result<Vec<Blob>> {
    if targets.is_empty() {
        return Ok(Vec::new());
    }
    let rows = sqlx::query(
        "SELECT fragments.id, target, 0, first_ms, last_ms, period_ms, data
         FROM json_each(?) AS one CROSS JOIN fragments
         WHERE target = one.value AND last_ms + 2 * period_ms > ? AND first_ms - period_ms < ?",
    )
    .bind(serde_json::to_string(targets)?)
    .bind(range.from.0)
    .bind(range.to.0)
    .fetch_all(connection)
    .await?;
    let mut blobs = rows.iter().map(Blob::from_row).collect::<Result<Vec<_>>>()?;
    blobs.sort_unstable_by_key(|blob| blob.id);
    Ok(blobs)
}

/// Gives what the next finer tier still holds of a damaged chunk, and says whether that is all of it.
pub async fn rebuild(
    connection: &mut SqliteConnection,
    damaged: &Blob,
    horizons: Horizons,
    signals: &[Signal],
) -> Result<(Block, bool)> {
    let Some(finer) = damaged.tier.finer() else { return Ok((Block::default(), false)) };
    let mut wanted = Wanted::default();
    wanted.add(finer, [damaged.window()]);
    let blobs = fetch_chunks(connection, &[damaged.target], &wanted).await?;
    let width = damaged.tier.width();
    let blocks: Vec<_> =
        blobs.iter().filter_map(|blob| Some(blob.decode(signals).ok()?.coarsened(width))).collect();
    let is_whole = blocks.len() == blobs.len() && horizons.of(finer) <= damaged.span.first;
    let within = |_, span: Span| damaged.window().contains(span.first);
    Ok((Block::gather(&blocks.iter().collect::<Vec<_>>(), width, within), is_whole))
}

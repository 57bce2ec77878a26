//! Measures the time of scrapes that release 0.1.0 stored without it, each time that they are read.

use std::collections::BTreeMap;

use anyhow::Result;
use sqlx::SqliteConnection;

use super::meter::{self, Meter};
use crate::signal::{EndpointId, Frame, Millis, Read, Signal, TargetId, TimeRange, UnixMs};
use crate::store::block::Block;
use crate::store::catalogue::{Listing, StoredTarget};
use crate::store::chunks::{self, Wanted};
use crate::store::combine::{self, Combiner};
use crate::store::format::journal::Page;
use crate::store::row::{MAX_PERIOD, Row, Span};
use crate::store::tier::{Horizons, Tier};
use crate::store::{Store, read};

/// A read takes the finest tier of which it needs no more chunks than this, which bounds its time.
/// That is every scrape of three replicas for two weeks.
const MAX_CHUNKS: i64 = 1024;

pub struct Unmetered {
    pub frame: Frame,
    /// Coarse rows were read, so idle time is only that of whole rows in which nothing happened.
    pub is_coarse: bool,
}

/// The stretch of time that is read from each tier, oldest first.
type TierRanges = Vec<(Tier, TimeRange)>;

impl Store {
    /// `None` if the read's range holds no such scrapes.
    pub(super) async fn read_unmetered(&self, read: &Read) -> Result<Option<Unmetered>> {
        let Some(range) = combine::range_of(read) else { return Ok(None) };
        let mut connection = self.history_readers().acquire().await?;
        let until = unmetered_until(&mut connection, read.endpoint, range).await?;
        let Some(last) = until.values().max() else { return Ok(None) };
        let mut snapshot = sqlx::Connection::begin(&mut *connection).await?;
        let Some(horizons) = read::horizons(&mut snapshot, read.endpoint).await? else { return Ok(None) };
        // The scrape before the range tells how much time the first one in it stands for.
        let range = TimeRange::new(range.from - MAX_PERIOD, range.to.min(*last + Millis(1)));
        let mut targets = self.list_targets(&mut snapshot, read.endpoint, Listing::around(range)).await?;
        targets.retain(|target| target.source.is_in(read) && until.contains_key(&target.id));
        let tiers = choose_tiers(&mut snapshot, &targets, range, horizons).await?;
        let signals = meter::sources();
        let mut journal = journal_rows(&mut snapshot, read.endpoint, range, &signals).await?;

        let mut combiner = Combiner::new(read);
        let mut is_coarse = false;
        for target in &targets {
            let mut meter = Meter::default();
            combiner.begin_target(&target.source);
            let mut add_rows = |block: &Block, tier: Tier, within: TimeRange| {
                for (row, span) in block.spans.iter().enumerate() {
                    let at = span.first.floor(tier.width());
                    if !within.contains(at) || span.first > until[&target.id] {
                        continue;
                    }
                    let span = Span { last: span.last.min(until[&target.id]), ..*span };
                    let measured = block.columns.iter().filter(|(_, column)| column.readings[row] > 0.0);
                    let values: Vec<_> =
                        measured.map(|(key, column)| (key.clone(), column.merged(row..row + 1))).collect();
                    let values = meter.measure(span, block.replaces[row], &values);
                    let period = span.period.max(tier.width());
                    let mut add = combiner.scrape_at(Span { first: at, last: at, period });
                    values.into_iter().for_each(|(key, value)| add(&key, value));
                    is_coarse |= tier != Tier::Scrapes;
                }
            };
            for &(tier, within) in &tiers {
                let mut wanted = Wanted::default();
                wanted.add(tier, [within]);
                for blob in chunks::fetch_chunks(&mut snapshot, &[target.id], &wanted).await? {
                    // The ordinary read of the same range reports a damaged chunk.
                    blob.decode(&signals).iter().for_each(|block| add_rows(block, tier, within));
                    tokio::task::yield_now().await;
                }
            }
            let fragments = chunks::fetch_fragments(&mut snapshot, &[target.id], range).await?;
            let mut unpacked: Vec<_> =
                fragments.iter().filter_map(|blob| blob.decode(&signals).ok()).collect();
            unpacked.push(Block::from_rows(&journal.remove(&target.id).unwrap_or_default()));
            add_rows(&Block::join(&unpacked.iter().collect::<Vec<_>>()), Tier::Scrapes, range);
        }
        Ok(Some(Unmetered { frame: combiner.finish(), is_coarse }))
    }
}

/// The last unmetered scrape of each target that has some in the range.
async fn unmetered_until(
    connection: &mut SqliteConnection,
    endpoint: EndpointId,
    range: TimeRange,
) -> Result<BTreeMap<TargetId, UnixMs>> {
    let query = sqlx::query_as(
        "SELECT target, until_ms FROM targets JOIN unmetered ON target = id WHERE endpoint = ? AND until_ms >= ?",
    );
    let found: Vec<(i64, i64)> = query.bind(endpoint.0).bind(range.from.0).fetch_all(connection).await?;
    Ok(found.into_iter().map(|(target, until)| (TargetId(target), UnixMs(until))).collect())
}

async fn choose_tiers(
    connection: &mut SqliteConnection,
    targets: &[StoredTarget],
    range: TimeRange,
    horizons: Horizons,
) -> Result<TierRanges> {
    let ids = serde_json::to_string(&targets.iter().map(|target| target.id).collect::<Vec<_>>())?;
    let (mut tiers, mut to) = (TierRanges::new(), range.to);
    for tier in [Tier::Scrapes, Tier::Minutes, Tier::Hours] {
        let from = range.from.floor(tier.width()).max(horizons.of(tier));
        if from >= to || to <= range.from {
            continue;
        }
        let chunks: i64 = sqlx::query_scalar(
            "SELECT count(*) FROM json_each(?) CROSS JOIN chunks
             WHERE target = value AND width_ms = ? AND start_ms >= ? AND start_ms < ?",
        )
        .bind(&ids)
        .bind(tier.width().0)
        .bind(from.floor(tier.window()).0)
        .bind(to.0)
        .fetch_one(&mut *connection)
        .await?;
        // A short range has no coarser tier that could fill its steps.
        if chunks <= MAX_CHUNKS || tier == Tier::Hours || to - from <= tier.window() * 2 {
            tiers.insert(0, (tier, TimeRange::new(from, to)));
            to = from;
        }
    }
    Ok(tiers)
}

async fn journal_rows(
    connection: &mut SqliteConnection,
    endpoint: EndpointId,
    range: TimeRange,
    signals: &[Signal],
) -> Result<BTreeMap<TargetId, Vec<Row>>> {
    let query = sqlx::query_scalar(
        "SELECT data FROM journal WHERE endpoint = ? AND last_ms >= ? AND first_ms < ? ORDER BY id",
    );
    let blobs: Vec<Vec<u8>> =
        query.bind(endpoint.0).bind(range.from.0).bind(range.to.0).fetch_all(connection).await?;
    let mut rows: BTreeMap<TargetId, Vec<Row>> = BTreeMap::new();
    for page in blobs.iter().filter_map(|blob| Page::decode(blob, signals).ok()) {
        for entry in &page.entries {
            rows.entry(entry.target).or_default().push(page.row(entry)?);
        }
    }
    Ok(rows)
}

//! Answers a read.

use anyhow::Result;

use super::Store;
use super::combine::{self, CELL, Combiner, Pass, Source};
use super::format::journal::Page;
use super::row::{DEFAULT_PERIOD, Row};
use crate::signal::{EndpointId, Extent, Frame, Millis, Read, UnixMs};

impl Store {
    pub(super) async fn read_frame(&self, read: &Read) -> Result<Frame> {
        let mut combiner = Combiner::new(read);
        let Some(range) = combine::range_of(read) else { return Ok(combiner.finish()) };
        let mut snapshot = self.readers().begin().await?;
        let targets = self.list_targets(&mut snapshot, read.endpoint, Some(range)).await?;
        let blobs: Vec<Vec<u8>> = sqlx::query_scalar(
            "SELECT data FROM journal WHERE endpoint = ? AND last_ms + 2 * period_ms > ? AND first_ms - period_ms < ? ORDER BY id",
        )
        .bind(read.endpoint.0)
        .bind(range.from.0)
        .bind(range.to.0)
        .fetch_all(&mut *snapshot)
        .await?;
        let pages = blobs.iter().map(|blob| Page::decode(blob, &read.signals)).collect::<Result<Vec<_>>>()?;
        let sources = targets
            .into_iter()
            .map(|target| (target.id, Source { name: target.name.into(), facts: target.facts }));
        let sources: Vec<_> = sources.filter(|(_, source)| source.is_in(read)).collect();
        let several = sources.iter().filter(|(_, source)| source.is_replica()).count() > 1;
        let fleet = several && combine::is_of_fleet(read);
        for pass in if fleet { vec![Pass::Grid(range, CELL), Pass::Refine] } else { vec![Pass::Steps] } {
            combiner.begin_pass(pass);
            for (target, source) in &sources {
                combiner.begin_target(source);
                let mut rows: Vec<Row> = Vec::new();
                for page in &pages {
                    for entry in page
                        .entries
                        .iter()
                        .filter(|entry| entry.target == *target && entry.span().reach().overlaps(range))
                    {
                        if entry.replaces {
                            rows.retain(|row| row.at != entry.at);
                        }
                        rows.push(page.row(entry)?);
                    }
                }
                rows.iter().for_each(|row| combiner.add_row(row));
            }
        }
        Ok(combiner.finish())
    }

    pub(super) async fn read_extent(&self, endpoint: EndpointId) -> Result<Option<Extent>> {
        let (oldest, newest, period): (Option<i64>, Option<i64>, Option<i64>) = sqlx::query_as(
            "SELECT min(first_ms), max(last_ms), max(period_ms) FILTER (WHERE is_replica) FROM targets WHERE endpoint = ?",
        )
        .bind(endpoint.0)
        .fetch_one(self.readers())
        .await?;
        Ok(oldest.zip(newest).map(|(oldest, newest)| Extent {
            oldest: UnixMs(oldest),
            newest: UnixMs(newest),
            scrape_interval: period.map_or(DEFAULT_PERIOD, Millis),
            coarse_before: Vec::new(),
        }))
    }
}

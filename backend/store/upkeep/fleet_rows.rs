//! Brings a fleet's combined rows up to date. It reads all its targets with one step for each cell, and
//! stores the answer.

use anyhow::Result;

use super::fold::{Fragment, insert_fragments};
use super::{END_OF_TIME, Job};
use crate::signal::{EndpointId, Frame, Label, Millis, Read, SeriesKey, Signal, Split, TimeRange, UnixMs};
use crate::store::block::Block;
use crate::store::catalogue::{Listing, StoredTarget};
use crate::store::combine::CELL;
use crate::store::read::{self, Scan};
use crate::store::row::{Key, Row, Scope};
use crate::store::{Store, off_async_threads};

/// Most scrapes have arrived this long after their time. A later one makes its cell stale again.
const SETTLING: Millis = Millis::SECOND;
/// Rows this far ahead come from a clock that was wrong, and are not left waiting for their time.
const FAR_AHEAD: Millis = Millis::minutes(30);

impl Store {
    /// Plans a job for each stale hour, the newest first.
    pub(super) async fn combine_jobs(&self, now: UnixMs) -> Result<Vec<Job>> {
        let stale: Vec<(i64, i64, i64)> = sqlx::query_as(
            "SELECT endpoint, hour_ms, min(from_ms) FROM stale JOIN endpoints ON id = endpoint
             WHERE scrapes_from IS NULL OR hour_ms >= scrapes_from GROUP BY 1, 2 ORDER BY 2 DESC",
        )
        .fetch_all(self.readers())
        .await?;
        let job = |(endpoint, hour, from): (i64, i64, i64)| {
            let until =
                if UnixMs(from) > now + FAR_AHEAD { END_OF_TIME } else { (now - SETTLING).floor(CELL) };
            (UnixMs(from) < until).then_some(Job::Combine(EndpointId(endpoint), UnixMs(hour), until))
        };
        Ok(stale.into_iter().filter_map(job).collect())
    }

    pub(super) async fn combine(&self, endpoint: EndpointId, hour: UnixMs, until: UnixMs) -> Result<()> {
        let Some(range) = self.claim(endpoint, hour, until).await? else { return Ok(()) };
        let store = self.clone();
        let combining = off_async_threads(async move {
            let combined = store.combined_rows(endpoint, range).await?;
            combined.map(|(fleet, rows)| Fragment::new(fleet.id, 0, &Block::from_rows(&rows))).transpose()
        });
        let Some(fragment) = combining.await? else { return Ok(()) };
        let mut transaction = self.begin_write().await?;
        insert_fragments(&mut transaction, fragment.into_iter().collect()).await?;
        let release = sqlx::query("DELETE FROM stale WHERE endpoint = ? AND hour_ms = ? AND claimed");
        release.bind(endpoint.0).bind(hour.0).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Marks the hour's stale range before `until` as being combined, together with any range that an
    /// interrupted job had marked. Scrapes that arrive meanwhile then start a new stale range.
    async fn claim(&self, endpoint: EndpointId, hour: UnixMs, until: UnixMs) -> Result<Option<TimeRange>> {
        let mut transaction = self.begin_write().await?;
        let take =
            sqlx::query_as("DELETE FROM stale WHERE endpoint = ? AND hour_ms = ? RETURNING from_ms, to_ms");
        let taken: Vec<(i64, i64)> = take.bind(endpoint.0).bind(hour.0).fetch_all(&mut *transaction).await?;
        let hull = taken.into_iter().reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
        let Some((from, to)) = hull.filter(|(from, _)| *from < until.0) else { return Ok(None) };
        let middle = to.min(until.0);
        sqlx::query("INSERT INTO stale SELECT ?1, ?2, * FROM (VALUES (1, ?3, ?4), (0, ?4, ?5)) WHERE column2 < column3")
            .bind(endpoint.0)
            .bind(hour.0)
            .bind(from)
            .bind(middle)
            .bind(to)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(Some(TimeRange::new(UnixMs(from), UnixMs(middle))))
    }

    async fn combined_rows(
        &self,
        endpoint: EndpointId,
        range: TimeRange,
    ) -> Result<Option<(StoredTarget, Vec<Row>)>> {
        let mut snapshot = self.readers().begin().await?;
        let horizons =
            read::horizons(&mut snapshot, endpoint).await?.filter(|horizons| horizons.scrapes <= range.from);
        let Some((horizons, fleet)) = horizons.zip(StoredTarget::fleet(&mut snapshot, endpoint).await?)
        else {
            return Ok(None);
        };
        let only_model =
            only_model(&self.list_targets(&mut snapshot, endpoint, Listing::around(range)).await?);
        let edges: Vec<_> = (range.from.0..=range.to.0).step_by(CELL.0 as usize).map(UnixMs).collect();
        let empty_row =
            |cell: &[UnixMs]| Row { at: cell[0], period: CELL, replaces: true, values: Vec::new() };
        let mut rows: Vec<_> = edges.windows(2).map(empty_row).collect();
        let mut read = Read::new(endpoint, edges, Signal::ALL.to_vec());
        let scopes: &[_] = if only_model.is_some() { &[Scope::Both] } else { &[Scope::Total, Scope::Model] };
        for &scope in scopes {
            read.by = (scope == Scope::Model).then_some(Split::Model);
            let mut scan = Scan::new(&mut snapshot, &read, horizons);
            self.scan_scrapes(&mut scan, &read, range).await?;
            fill(&mut rows, scan.finish(), scope, only_model.as_ref());
        }
        rows.retain(|row| !row.values.is_empty());
        Ok(Some((fleet, rows)))
    }
}

/// The model that every replica serves alone, whose values are therefore the fleet's too.
fn only_model(targets: &[StoredTarget]) -> Option<Label> {
    let mut served =
        targets.iter().filter(|target| target.source.is_replica()).map(|target| &target.source.facts.models);
    let first = served.next().filter(|models| models.len() == 1)?;
    first.first().filter(|_| served.all(|models| models == first)).map(|model| model.as_str().into())
}

fn fill(rows: &mut [Row], frame: Frame, scope: Scope, only_model: Option<&Label>) {
    for group in frame.groups {
        let model = only_model.cloned().unwrap_or_else(|| group.key.into());
        for ((signal, part), steps) in group.series {
            let model = if signal.describes_machine() { Label::default() } else { model.clone() };
            let key = Key { series: SeriesKey { signal, model, part }, scope };
            for (row, value) in rows.iter_mut().zip(steps) {
                row.values.extend(value.map(|value| (key.clone(), value)));
            }
        }
    }
}

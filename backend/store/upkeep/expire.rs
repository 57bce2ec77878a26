//! Applies retention. A tier's beginning is moved first, so that reads stop using what lies before it.
//! Its chunks are then deleted a few at a time.

use anyhow::Result;

use crate::signal::{EndpointId, Millis, UnixMs};
use crate::store::tier::{Horizons, Tier};
use crate::store::{Retention, Store, read};

const CHUNKS_PER_DELETE: u32 = 64;
/// The clock has jumped if it is this far past where retention last saw it.
const JUMP: Millis = Millis::DAY;
/// After a jump, deletion pauses for as long as the jump, up to this: time to notice a wrong clock.
const MAX_PAUSE: Millis = Millis::days(30);

impl Store {
    pub(super) async fn clock_is_steady(&self, now: UnixMs) -> Result<bool> {
        let mut transaction = self.begin_write().await?;
        let query = sqlx::query_as("SELECT seen_ms, paused_until_ms FROM clock");
        let (seen, paused_until): (i64, i64) = query.fetch_one(&mut *transaction).await?;
        let (jump, mut paused_until) = (now - UnixMs(seen), UnixMs(paused_until));
        if jump > JUMP {
            paused_until = paused_until.max(now + jump);
            tracing::info!(
                "the clock has moved on from {} to {now}, so old data are kept a while longer",
                UnixMs(seen)
            );
        }
        paused_until = paused_until.min(now + MAX_PAUSE);
        let update = sqlx::query("UPDATE clock SET seen_ms = ?, paused_until_ms = ?");
        update.bind(now.0).bind(paused_until.0).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(now >= paused_until)
    }

    pub(super) async fn expire(&self, retention: &Retention, now: UnixMs) -> Result<()> {
        for endpoint in self.endpoints().await? {
            let Some((oldest, newest)) = self.stored_until(endpoint.id, now).await? else { continue };
            let kept = [
                (Tier::Scrapes, retention.scrapes),
                (Tier::Minutes, retention.minutes),
                (Tier::Hours, retention.hours),
            ];
            let cutoffs = kept.into_iter().map(|(tier, kept)| (tier, newest - kept.0));
            let expired: Vec<_> = cutoffs.filter(|(_, cutoff)| *cutoff > oldest).collect();
            if !expired.is_empty() {
                self.drop_tiers_before(endpoint.id, &expired).await?;
            }
        }
        let unused = "DELETE FROM facts WHERE hash NOT IN (SELECT facts FROM targets WHERE facts NOT NULL)";
        sqlx::query(unused).execute(self.writer()?).await?;
        Ok(())
    }

    /// Deletes data until the database fits: first the oldest scrapes, then the oldest minutes, then the oldest hours.
    /// Each endpoint keeps its newest chunks of every tier. No clock is consulted.
    pub(super) async fn enforce_cap(&self, most_bytes: u64) -> Result<()> {
        for tier in [Tier::Scrapes, Tier::Minutes, Tier::Hours] {
            while self.used_bytes().await? > most_bytes {
                let oldest: Option<(i64, i64)> = sqlx::query_as(
                    "SELECT endpoint, min(start) FROM (
                         SELECT endpoint, last_ms, (SELECT min(start_ms) FROM chunks WHERE target = id AND width_ms = ?1) AS start
                         FROM targets)
                     GROUP BY endpoint HAVING min(start) + 2 * ?2 <= max(last_ms) ORDER BY 2 LIMIT 1",
                )
                .bind(tier.width().0)
                .bind(tier.window().0)
                .fetch_optional(self.readers())
                .await?;
                let Some((endpoint, start)) = oldest else { break };
                if self
                    .drop_tiers_before(EndpointId(endpoint), &[(tier, UnixMs(start) + tier.window())])
                    .await?
                    == 0
                {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// SQLite moves pages from the end of the file into the gaps, which needs no room for a copy.
    pub(in crate::store) async fn return_free_space(&self) -> Result<()> {
        let free_pages = || sqlx::query_scalar::<_, i64>("PRAGMA freelist_count");
        let mut before = i64::MAX;
        while let free @ 1.. = free_pages().fetch_one(self.writer()?).await?
            && free < before
        {
            sqlx::query("PRAGMA incremental_vacuum(256)").execute(self.writer()?).await?;
            before = free;
        }
        sqlx::query("PRAGMA wal_checkpoint(PASSIVE)").execute(self.writer()?).await?;
        Ok(())
    }

    /// Gives the endpoint's first moment, and its last one that is not after `now`.
    async fn stored_until(&self, endpoint: EndpointId, now: UnixMs) -> Result<Option<(UnixMs, UnixMs)>> {
        let (oldest, newest): (Option<i64>, Option<i64>) = sqlx::query_as(
            "SELECT min(first_ms), min(?2, max(iif(last_ms <= ?2 + 3600000, last_ms, (
                 SELECT last_ms FROM chunks WHERE target = id AND width_ms = 0 AND start_ms <= ?2
                 ORDER BY start_ms DESC LIMIT 1))))
             FROM targets WHERE endpoint = ?1",
        )
        .bind(endpoint.0)
        .bind(now.0)
        .fetch_one(self.readers())
        .await?;
        Ok(oldest.map(UnixMs).zip(newest.map(UnixMs)))
    }

    /// Drops each tier before its moment, and says how many chunks that deleted.
    async fn drop_tiers_before(&self, endpoint: EndpointId, cutoffs: &[(Tier, UnixMs)]) -> Result<u64> {
        let Some(horizons) = self.advance_horizons(endpoint, cutoffs).await? else { return Ok(0) };
        let mut deleted = 0;
        for tier in Tier::ALL.into_iter().filter(|tier| horizons.of(*tier) > Horizons::NONE) {
            let some_chunks = "DELETE FROM chunks WHERE rowid IN (SELECT chunks.rowid FROM targets CROSS JOIN chunks
                WHERE endpoint = ?1 AND target = id AND width_ms = ?2 AND start_ms < ?3 AND chunks.last_ms < ?3 LIMIT ?4)";
            let step = || {
                sqlx::query(some_chunks)
                    .bind(endpoint.0)
                    .bind(tier.width().0)
                    .bind(horizons.of(tier).0)
                    .bind(CHUNKS_PER_DELETE)
            };
            while let count @ 1.. = step().execute(self.writer()?).await?.rows_affected() {
                deleted += count;
            }
        }
        if horizons.hours > Horizons::NONE {
            // An imported target stays, as its checkpoint is what makes a second import change nothing.
            let tidy = "DELETE FROM stale WHERE endpoint = ?1 AND to_ms <= ?2;
                        DELETE FROM targets WHERE endpoint = ?1 AND last_ms < ?2 AND origin = 'scraped';
                        UPDATE targets SET first_ms = ?2 WHERE endpoint = ?1 AND first_ms < ?2";
            sqlx::query(tidy).bind(endpoint.0).bind(horizons.hours.0).execute(self.writer()?).await?;
        }
        Ok(deleted)
    }

    /// Moves the tiers' beginnings. None passes an hour that is still to be packed or combined, as both need its scrapes.
    async fn advance_horizons(
        &self,
        endpoint: EndpointId,
        cutoffs: &[(Tier, UnixMs)],
    ) -> Result<Option<Horizons>> {
        let _alone = self.0.database.lock_upkeep().await?;
        let mut transaction = self.begin_write().await?;
        let Some(mut horizons) = read::horizons(&mut transaction, endpoint).await? else { return Ok(None) };
        let unfinished: Option<i64> = sqlx::query_scalar(
            "SELECT min(moment) FROM (
                 SELECT hour_ms AS moment FROM stale WHERE endpoint = ?1
                 UNION ALL SELECT first_ms FROM journal WHERE endpoint = ?1
                 UNION ALL SELECT hour_ms FROM targets JOIN fragments ON target = targets.id WHERE endpoint = ?1)
             WHERE moment >= ?2",
        )
        .bind(endpoint.0)
        .bind(horizons.scrapes.0)
        .fetch_one(&mut *transaction)
        .await?;
        for &(tier, cutoff) in cutoffs {
            horizons.advance(tier, unfinished.map_or(cutoff, |moment| cutoff.min(UnixMs(moment))));
        }
        let stored = |horizon: UnixMs| (horizon > Horizons::NONE).then_some(horizon.0);
        sqlx::query("UPDATE endpoints SET scrapes_from = ?, minutes_from = ?, hours_from = ? WHERE id = ?")
            .bind(stored(horizons.scrapes))
            .bind(stored(horizons.minutes))
            .bind(stored(horizons.hours))
            .bind(endpoint.0)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(Some(horizons))
    }
}

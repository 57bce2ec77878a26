//! Answers a read from the fewest rows that give it exactly.

mod plan;
mod roles;
mod scan;

use anyhow::Result;
use sqlx::SqliteConnection;

use super::Store;
use super::catalogue::{Listing, StoredTarget};
use super::combine::{self, CELL, Combiner, Pass, Source};
use super::fleet_rows::{self, MAX_TARGETS_WITHOUT_FLEET};
use super::row::DEFAULT_PERIOD;
use super::tier::{Horizons, Tier};
use crate::signal::{EndpointId, Extent, Frame, Group, Millis, Read, TimeRange, UnixMs};
use plan::FleetPlan;
pub use scan::Scan;

/// Up to this many replicas, reading each one's own rows is cheap enough to do for every step.
const MAX_REPLICAS_ALWAYS_REFINED: usize = 4;

impl Store {
    /// Combines the targets that the read asks for, whatever their roles.
    async fn read_targets(&self, read: &Read) -> Result<Frame> {
        let mut snapshot = self.history_readers().begin().await?;
        let horizons = horizons(&mut snapshot, read.endpoint).await?;
        let Some((range, horizons)) = combine::range_of(read).zip(horizons) else {
            return Ok(Combiner::new(read).finish());
        };
        let mut scan = Scan::new(&mut snapshot, read, horizons);
        let of_fleet = combine::is_of_fleet(read);
        let listing = Listing {
            replica: read.replica.as_deref(),
            most: of_fleet.then_some(MAX_TARGETS_WITHOUT_FLEET + 1),
            ..Listing::around(range)
        };
        let mut targets = self.list_targets(scan.connection, read.endpoint, listing).await?;
        targets.retain(|target| target.source.is_in(read));
        let replicas = targets.iter().filter(|target| target.source.is_replica()).count();
        if of_fleet && fleet_rows::is_needed(replicas, targets.len()) {
            self.scan_fleet(&mut scan, read, range, horizons).await?;
            let is_small =
                replicas <= MAX_REPLICAS_ALWAYS_REFINED && targets.len() <= MAX_TARGETS_WITHOUT_FLEET;
            self.refine_fleet(&mut scan, read, range, &targets, is_small).await?;
            let mut frame = scan.finish();
            frame.groups.iter_mut().for_each(|group| state_periods_of_targets(group, &targets));
            return Ok(frame);
        }
        scan.pass(Pass::Steps, &[range], &targets, None).await?;
        Ok(scan.finish())
    }

    async fn scan_fleet(
        &self,
        scan: &mut Scan<'_>,
        read: &Read,
        range: TimeRange,
        horizons: Horizons,
    ) -> Result<()> {
        let stale = fleet_rows::stale_ranges(scan.connection, read.endpoint, range).await?;
        let plan = FleetPlan::new(range, &read.edges, stale, CELL, horizons);
        let fleet = StoredTarget::fleet(scan.connection, read.endpoint).await?;
        scan.pass(Pass::Steps, &plan.combined, fleet.as_slice(), None).await?;
        for range in plan.coarse {
            let targets = self.list_targets(scan.connection, read.endpoint, Listing::around(range)).await?;
            scan.pass(Pass::Coarse(range), &[range], &targets, None).await?;
        }
        for range in plan.uncombined {
            self.scan_scrapes(scan, read, range).await?;
        }
        Ok(())
    }

    /// Corrects long steps from the replicas' own rows. The correction is the same for any number of
    /// replicas, but a large fleet is read only for the steps that are seen to need it.
    async fn refine_fleet(
        &self,
        scan: &mut Scan<'_>,
        read: &Read,
        range: TimeRange,
        some_targets: &[StoredTarget],
        is_small: bool,
    ) -> Result<()> {
        if read.edges.windows(2).all(|step| step[1] - step[0] < Pass::MIN_REFINED_STEP) {
            return Ok(());
        }
        if is_small {
            return scan.pass(Pass::Refine, &[range], some_targets, None).await;
        }
        let replicas = some_targets.iter().filter(|target| target.source.is_replica());
        let steps = scan.overcounted_steps(replicas.map(|target| target.period).max().unwrap_or(CELL));
        let Some((first, last)) = steps.first().zip(steps.last()) else { return Ok(()) };
        let listing = Listing::around(TimeRange::new(first.from, last.to));
        let mut targets = self.list_targets(scan.connection, read.endpoint, listing).await?;
        targets.retain(|target| target.source.is_in(read));
        scan.pass(Pass::Refine, &steps, &targets, None).await
    }

    /// Combines every target's scrapes within the range on the fleet's grid.
    pub(super) async fn scan_scrapes(
        &self,
        scan: &mut Scan<'_>,
        read: &Read,
        range: TimeRange,
    ) -> Result<()> {
        let all_alike = read.model.is_none() && read.by.is_none();
        let listing = Listing { only_folded: all_alike, ..Listing::around(range) };
        let targets = self.list_targets(scan.connection, read.endpoint, listing).await?;
        scan.pass(Pass::Grid(range), &[range], &targets, all_alike.then(Source::default).as_ref()).await
    }

    pub(super) async fn read_extent(&self, endpoint: EndpointId) -> Result<Option<Extent>> {
        #[derive(sqlx::FromRow)]
        struct Found {
            oldest: i64,
            newest: i64,
            scrapes_from: Option<i64>,
            minutes_from: Option<i64>,
            period: Option<i64>,
            replicas: i64,
        }
        // The period is that of the replicas seen last, or of the other targets if there are none.
        let found: Option<Found> = sqlx::query_as(
            "WITH whole AS (SELECT min(first_ms) AS oldest, max(last_ms) AS newest FROM targets WHERE endpoint = ?1)
             SELECT oldest, newest, scrapes_from, minutes_from,
                 coalesce(max(period_ms) FILTER (WHERE is_replica), max(period_ms)) AS period, sum(is_replica) AS replicas
             FROM whole, endpoints, targets
             WHERE endpoints.id = ?1 AND endpoint = ?1 AND last_ms > newest - 3600000 HAVING count(*) > 0",
        )
        .bind(endpoint.0)
        .fetch_optional(self.readers())
        .await?;
        Ok(found.map(|Found { oldest, newest, scrapes_from, minutes_from, period, replicas }| {
            let coarse = [(minutes_from, Tier::Hours), (scrapes_from, Tier::Minutes)];
            let in_effect = |(from, tier): (Option<i64>, Tier)| {
                Some((UnixMs(from.filter(|from| *from > oldest)?), tier.width()))
            };
            // Steps finer than a large fleet's combined rows would read every replica.
            let finest = if replicas > MAX_REPLICAS_ALWAYS_REFINED as i64 { CELL } else { Millis::ZERO };
            Extent {
                oldest: UnixMs(oldest),
                newest: UnixMs(newest),
                scrape_interval: period.map_or(DEFAULT_PERIOD, Millis).max(finest),
                grid: finest.max(Millis(1)),
                coarse_before: coarse.into_iter().filter_map(in_effect).collect(),
            }
        }))
    }
}

/// A fleet's combined rows all have the period `CELL`, so the real one is taken from its targets.
fn state_periods_of_targets(group: &mut Group, targets: &[StoredTarget]) {
    for (signal, period) in &mut group.periods {
        let may_give = |target: &&StoredTarget| {
            let signals = &target.source.facts.signals;
            signals.is_empty() || signals.contains(signal)
        };
        *period = targets.iter().filter(may_give).map(|target| target.period).fold(*period, Millis::max);
    }
}

/// Says where each tier of the endpoint begins, or `None` if there is no such endpoint.
pub async fn horizons(connection: &mut SqliteConnection, endpoint: EndpointId) -> Result<Option<Horizons>> {
    let query = sqlx::query_as("SELECT scrapes_from, minutes_from, hours_from FROM endpoints WHERE id = ?");
    let found = query.bind(endpoint.0).fetch_optional(connection).await?;
    Ok(found.map(|(scrapes, minutes, hours)| Horizons::new(scrapes, minutes, hours)))
}

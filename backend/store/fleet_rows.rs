//! Decides which endpoints store their targets combined, and tracks where those rows are out of date.
//!
//! The combined rows are stored under one more target, whose origin is `fleet`. So reading 200 replicas
//! costs what reading one does.

use std::collections::BTreeMap;

use anyhow::Result;
use sqlx::SqliteConnection;

use super::combine::CELL;
use super::commit::execute_with_values;
use super::format::journal::Page;
use super::tier::Horizons;
use crate::signal::{EndpointId, Millis, TimeRange, UnixMs};

/// One replica with its exporters is read directly, up to this many targets in all.
pub const MAX_TARGETS_WITHOUT_FLEET: usize = 8;

pub fn is_needed(replicas: usize, targets: usize) -> bool {
    replicas > 1 || targets > MAX_TARGETS_WITHOUT_FLEET
}

/// Adds the `fleet` target if the endpoint now needs one, and marks all that it has stored as stale.
pub async fn create_if_needed(connection: &mut SqliteConnection, endpoint: EndpointId) -> Result<()> {
    let (replicas, targets): (u32, u32) = sqlx::query_as(
        "SELECT coalesce(sum(is_replica), 0), count(*) FROM targets
         WHERE NOT EXISTS (SELECT 1 FROM targets WHERE endpoint = ?1 AND origin = 'fleet')
             AND endpoint = ?1 AND first_ms NOT NULL",
    )
    .bind(endpoint.0)
    .fetch_one(&mut *connection)
    .await?;
    if !is_needed(replicas as usize, targets as usize) {
        return Ok(());
    }
    sqlx::query(
        "INSERT INTO targets (endpoint, key, name, origin, is_replica) VALUES (?, '', '', 'fleet', 0)",
    )
    .bind(endpoint.0)
    .execute(&mut *connection)
    .await?;
    // What has already lost its scrapes can never be combined, and stays stale as one long row.
    sqlx::query("INSERT INTO stale SELECT id, ?2, 0, ?2, scrapes_from FROM endpoints WHERE id = ?1 AND scrapes_from NOT NULL")
        .bind(endpoint.0)
        .bind(Horizons::NONE.0)
        .execute(&mut *connection)
        .await?;
    all_scrapes(connection, endpoint).await?.write(connection).await
}

async fn all_scrapes(connection: &mut SqliteConnection, endpoint: EndpointId) -> Result<StaleRanges> {
    let mut stale = StaleRanges::default();
    let spans: Vec<(i64, i64)> = sqlx::query_as(
        "WITH own AS (SELECT id FROM targets WHERE endpoint = ?1)
         SELECT first_ms, last_ms FROM chunks WHERE target IN own AND width_ms = 0
         UNION ALL SELECT first_ms, last_ms FROM fragments WHERE target IN own",
    )
    .bind(endpoint.0)
    .fetch_all(&mut *connection)
    .await?;
    for (first, last) in spans {
        stale.mark(endpoint, TimeRange::new(UnixMs(first), UnixMs(last) + Millis(1)));
    }
    let query = sqlx::query_scalar("SELECT data FROM journal WHERE endpoint = ?").bind(endpoint.0);
    let blobs: Vec<Vec<u8>> = query.fetch_all(connection).await?;
    for entry in blobs.iter().filter_map(|blob| Page::decode(blob, &[]).ok()).flat_map(|page| page.entries) {
        stale.mark(endpoint, TimeRange::new(entry.at, entry.at + Millis(1)));
    }
    Ok(stale)
}

/// Gives the stale ranges in the hours that `range` touches.
pub async fn stale_ranges(
    connection: &mut SqliteConnection,
    endpoint: EndpointId,
    range: TimeRange,
) -> Result<Vec<TimeRange>> {
    let rows: Vec<(i64, i64)> =
        sqlx::query_as("SELECT from_ms, to_ms FROM stale WHERE endpoint = ? AND hour_ms < ? AND to_ms > ?")
            .bind(endpoint.0)
            .bind(range.to.0)
            .bind(range.from.floor(Millis::HOUR).0)
            .fetch_all(connection)
            .await?;
    Ok(rows.into_iter().map(|(from, to)| TimeRange::new(UnixMs(from), UnixMs(to))).collect())
}

/// The whole cells of each endpoint and hour that must be combined again, if it has a fleet.
#[derive(Default)]
pub struct StaleRanges(BTreeMap<(EndpointId, UnixMs), TimeRange>);

impl StaleRanges {
    pub fn mark(&mut self, endpoint: EndpointId, range: TimeRange) {
        let (mut from, end) = (range.from.floor(CELL), range.to.ceil(CELL));
        while from < end {
            let hour = from.floor(Millis::HOUR);
            let to = end.min(hour + Millis::HOUR);
            let marked = self.0.entry((endpoint, hour)).or_insert(TimeRange::new(from, to));
            *marked = TimeRange::new(marked.from.min(from), marked.to.max(to));
            from = to;
        }
    }

    pub async fn write(self, connection: &mut SqliteConnection) -> Result<()> {
        let sql = (
            "INSERT INTO stale SELECT column1, column2, 0, column3, column4 FROM (",
            ") WHERE EXISTS (SELECT 1 FROM targets WHERE endpoint = column1 AND origin = 'fleet')
             ON CONFLICT DO UPDATE SET from_ms = min(from_ms, excluded.from_ms), to_ms = max(to_ms, excluded.to_ms)",
        );
        execute_with_values(
            connection,
            sql,
            self.0.into_iter().collect(),
            |mut row, ((endpoint, hour), range)| {
                row.push_bind(endpoint.0).push_bind(hour.0).push_bind(range.from.0).push_bind(range.to.0);
            },
        )
        .await
    }
}

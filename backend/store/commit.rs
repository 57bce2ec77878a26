//! The one transaction that stores a batch of appends.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sqlx::query_builder::Separated;
use sqlx::{QueryBuilder, Sqlite, SqliteConnection, Transaction};

use super::fleet_rows::{self, StaleRanges};
use super::format::{self, journal};
use super::queue::{Batch, Pending};
use super::row::{Row, Span};
use crate::signal::{EndpointId, Millis, Role, TargetId, TimeRange};

const ROWS_PER_PAGE: usize = 256;
/// Each statement costs a round trip to SQLite's thread, so it carries many rows.
const ROWS_PER_STATEMENT: usize = 64;

/// A batch, encoded before the database is locked.
#[derive(Default)]
pub struct Prepared {
    /// For each target, when these scrapes happened, and the finest step that its data can fill.
    seen: Vec<(TargetId, Span, Option<Millis>)>,
    /// The journal's new pages.
    pages: Vec<(EndpointId, Span, Vec<u8>)>,
    checkpoints: Vec<(TargetId, Vec<u8>)>,
    facts: Vec<EncodedFacts>,
    stale: StaleRanges,
    /// The endpoints that may have gained a replica.
    changed: BTreeSet<EndpointId>,
}

#[derive(Clone)]
struct EncodedFacts {
    target: TargetId,
    is_replica: bool,
    /// Targets that are alike share one stored copy of the JSON, which is found by this.
    hash: i64,
    json: String,
}

impl Prepared {
    pub fn new(batch: &Batch, resolution: impl Fn(TargetId) -> Option<Millis>) -> Result<Self> {
        let mut prepared = Self::default();
        let mut by_endpoint: BTreeMap<EndpointId, Vec<(TargetId, &Row)>> = BTreeMap::new();
        for (&target, pending) in batch {
            prepared.add_target(target, pending, resolution(target))?;
            by_endpoint
                .entry(pending.endpoint)
                .or_default()
                .extend(pending.rows.iter().map(|row| (target, row)));
        }
        for (endpoint, rows) in by_endpoint {
            for page in rows.chunks(ROWS_PER_PAGE) {
                if let Some(span) = page.iter().map(|(_, row)| row.span()).reduce(Span::merged) {
                    prepared.pages.push((endpoint, span, journal::encode(page)?));
                }
            }
        }
        Ok(prepared)
    }

    fn add_target(&mut self, target: TargetId, pending: &Pending, resolution: Option<Millis>) -> Result<()> {
        if let Some(span) = pending.rows.iter().map(Row::span).reduce(Span::merged) {
            self.seen.push((target, span, resolution));
        }
        if pending.is_first || pending.facts.is_some() {
            self.changed.insert(pending.endpoint);
        }
        for row in &pending.rows {
            self.stale.mark(pending.endpoint, TimeRange::new(row.at, row.span().reach().to));
        }
        if let Some(due) = pending.late_since {
            self.stale.mark(pending.endpoint, TimeRange::new(due, due + Millis(1)));
        }
        if let Some(checkpoint) = &pending.checkpoint {
            self.checkpoints.push((target, format::encode_checkpoint(checkpoint)?));
        }
        if let Some(facts) = &pending.facts {
            let json = serde_json::to_string(facts)?;
            let hash = xxhash_rust::xxh3::xxh3_64(json.as_bytes()).cast_signed();
            self.facts.push(EncodedFacts { target, is_replica: facts.role == Role::Replica, hash, json });
        }
        Ok(())
    }

    /// Commits the batch. Every statement skips whatever belongs to an endpoint that has just been deleted.
    pub async fn commit(self, mut transaction: Transaction<'_, Sqlite>) -> Result<()> {
        let sql = (
            "INSERT INTO journal (endpoint, first_ms, last_ms, period_ms, data) SELECT * FROM (",
            ") WHERE column1 IN (SELECT id FROM endpoints)",
        );
        execute_with_values(&mut transaction, sql, self.pages, |mut row, (endpoint, span, data)| {
            row.push_bind(endpoint.0).push_bind(span.first.0).push_bind(span.last.0);
            row.push_bind(span.period.0).push_bind(data);
        })
        .await?;
        let sql = (
            "UPDATE targets SET first_ms = min(coalesce(first_ms, column2), column2),
                 last_ms = max(coalesce(last_ms, column3), column3), period_ms = coalesce(column4, period_ms)
             FROM (",
            ") WHERE id = column1",
        );
        execute_with_values(&mut transaction, sql, self.seen, |mut row, (target, span, period)| {
            row.push_bind(target.0).push_bind(span.first.0).push_bind(span.last.0);
            row.push_bind(period.map(|period| period.0));
        })
        .await?;
        let sql = (
            "INSERT INTO checkpoints SELECT * FROM (",
            ") WHERE column1 IN (SELECT id FROM targets) ON CONFLICT DO UPDATE SET data = excluded.data",
        );
        execute_with_values(&mut transaction, sql, self.checkpoints, |mut row, (target, data)| {
            row.push_bind(target.0).push_bind(data);
        })
        .await?;
        write_facts(&mut transaction, self.facts).await?;
        for endpoint in self.changed {
            fleet_rows::create_if_needed(&mut transaction, endpoint).await?;
        }
        self.stale.write(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }
}

async fn write_facts(connection: &mut SqliteConnection, facts: Vec<EncodedFacts>) -> Result<()> {
    let sql = ("INSERT OR IGNORE INTO facts ", "");
    execute_with_values(connection, sql, facts.clone(), |mut row, EncodedFacts { hash, json, .. }| {
        row.push_bind(hash).push_bind(json);
    })
    .await?;
    let sql = ("UPDATE targets SET is_replica = column2, facts = column3 FROM (", ") WHERE id = column1");
    execute_with_values(connection, sql, facts, |mut row, EncodedFacts { target, is_replica, hash, .. }| {
        row.push_bind(target.0).push_bind(is_replica).push_bind(hash);
    })
    .await
}

/// Runs a statement with a `VALUES` list of the items between its two halves.
pub async fn execute_with_values<T>(
    connection: &mut SqliteConnection,
    (before, after): (&'static str, &'static str),
    items: Vec<T>,
    mut bind: impl FnMut(Separated<'_, Sqlite, &'static str>, T),
) -> Result<()> {
    let mut items = items.into_iter();
    while items.len() > 0 {
        let mut statement = QueryBuilder::new(before);
        statement.push_values(items.by_ref().take(ROWS_PER_STATEMENT), &mut bind).push(after);
        statement.build().execute(&mut *connection).await?;
    }
    Ok(())
}

//! Exports any number of rows by reading them in batches, so that memory use stays constant and no read
//! delays a writer.

use std::sync::Arc;

use anyhow::Result;

use super::encode::{Encoder, fields_of};
use super::steps::Steps;
use super::table::GroupOutline;
use super::{BadQuery, Query, Table};
use crate::signal::{EndpointId, History, Signal, UnixMs};

/// This is two hours of scrapes, which take a few megabytes while they are decoded.
const ROWS_PER_READ: usize = 1_440;
/// Each read unpacks the stored data of every group again, however few steps it takes from them. So a batch
/// has at least this many steps, which keeps the cost of a row the same in a large fleet as in a small one.
const MIN_STEPS_PER_READ: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
}

impl Format {
    pub const fn most_rows(self) -> u64 {
        match self {
            Self::Csv => 10_000_000,
            Self::Json => 100_000,
        }
    }

    /// Refuses a query that would give too many rows for this many replicas, models or GPUs.
    pub fn check_rows(self, query: &Query, groups: usize) -> Result<(), BadQuery> {
        let (rows, most) = (query.step_count().saturating_mul(groups as u64), self.most_rows());
        if rows <= most {
            return Ok(());
        }
        let enough = Steps::round(query.range, &query.zone, query.step, most / groups as u64).width;
        let otherwise =
            if self == Self::Json { "a shorter range, or export.csv" } else { "or a shorter range" };
        Err(BadQuery(format!(
            "a step of {} gives {rows} rows here, and the limit is {most}; use a step of {enough} or more, {otherwise}",
            query.step
        )))
    }
}

impl Query {
    /// Whether its rows are known to be few. A split may have any number of groups.
    fn takes_one_read(&self) -> bool {
        self.by.is_none() && self.step_count() <= ROWS_PER_READ as u64
    }
}

pub struct Export {
    history: Arc<dyn History>,
    endpoint: EndpointId,
    query: Query,
    signals: Vec<Signal>,
    /// The groups of the whole range and their series, which fix the rows and the fallbacks of every batch.
    outline: Vec<GroupOutline>,
    /// If the query takes one read, this is its answer until that has been written.
    only_batch: Option<Table>,
    warnings: Vec<String>,
    encoder: Encoder,
    /// Where the next batch begins. It is `None` after the last.
    next: Option<UnixMs>,
}

impl Export {
    /// Fails with a `BadQuery` if there would be too many rows.
    pub async fn start(
        history: Arc<dyn History>,
        endpoint: EndpointId,
        query: Query,
        format: Format,
    ) -> Result<Self> {
        format.check_rows(&query, 1)?;
        let signals = query.signals();
        let overview = if query.takes_one_read() {
            Table::read(&*history, endpoint, &query, &signals).await?
        } else {
            Table::read_as_one_step(&*history, endpoint, &query, &signals).await?
        };
        format.check_rows(&query, overview.groups.len())?;
        let encoder = Encoder::new(format, fields_of(&query, &overview, format));
        let (outline, warnings) = (overview.outline(), overview.warnings.clone());
        let (only_batch, next) = (query.takes_one_read().then_some(overview), Some(query.range.from));
        Ok(Self { history, endpoint, query, signals, outline, only_batch, warnings, encoder, next })
    }

    pub fn row_count(&self) -> u64 {
        self.query.step_count().saturating_mul(self.outline.len() as u64)
    }

    /// If this is false, the first piece of the text is all of it.
    pub fn has_several_pieces(&self) -> bool {
        self.row_count() > ROWS_PER_READ as u64
    }

    /// Returns the warnings that are known so far. Later batches may add more.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Returns the next piece of the text, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(from) = self.next else { return Ok(None) };
        let mut text = Vec::new();
        if from == self.query.range.from {
            self.encoder.head(&self.query, &mut text)?;
        }
        self.next = None;
        if let Some(table) = self.only_batch.take() {
            self.encoder.rows(&self.query, &table, &mut text)?;
        } else if !self.outline.is_empty() {
            let table = self.read_from(from).await?;
            self.encoder.rows(&self.query, &table, &mut text)?;
            self.next = Some(table.range().to).filter(|end| *end < self.query.range.to);
        }
        if self.next.is_none() {
            self.encoder.tail(&self.warnings, &mut text)?;
        }
        text.shrink_to_fit();
        Ok(Some(text))
    }

    async fn read_from(&mut self, from: UnixMs) -> Result<Table> {
        // The first batch is kept small, so that the reply begins soon.
        let min_steps = if from == self.query.range.from { 1 } else { MIN_STEPS_PER_READ };
        let steps = (ROWS_PER_READ / self.outline.len()).max(min_steps);
        let edges = self.query.steps().edges_from(from).take(steps + 1).collect();
        let mut table =
            Table::read_edges(&*self.history, self.endpoint, &self.query, &self.signals, edges).await?;
        table.add_missing_series_of(&self.outline);
        for warning in table.warnings.drain(..) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        Ok(table)
    }
}

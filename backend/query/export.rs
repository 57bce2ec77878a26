//! Exports any number of rows by reading them in batches, so that memory use stays constant and no read
//! delays a writer.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::encode::{Encoder, RowText, fields_of};
use super::steps::Steps;
use super::table::GroupOutline;
use super::{BadQuery, Query, Table};
use crate::signal::{EndpointId, History, Signal, Split, UnixMs};

/// This is two hours of scrapes, which take a few megabytes while they are decoded.
const ROWS_PER_READ: usize = 1_440;
/// Each read unpacks the stored data of its groups again, however few steps it takes from them. So a batch of many
/// groups grows to this many steps, and a large fleet is read a few replicas at a time.
const FULL_BATCH_STEPS: usize = 24;
const FIRST_BATCH_STEPS: usize = 6;
const BATCH_GROWTH: usize = 4;
const REPLICAS_PER_READ: usize = 200;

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
    /// The next batch has at least this many steps. It starts small, so that the reply begins soon, and so
    /// that little is read for a client that takes only the start.
    min_steps: usize,
    unsent: VecDeque<UnsentStep>,
}

/// A step that has been read, and that `next` has not returned yet.
struct UnsentStep {
    start: UnixMs,
    /// The compressed text of its rows, with one part for each read of some replicas.
    parts: Vec<Box<[u8]>>,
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
        Ok(Self {
            history,
            endpoint,
            query,
            signals,
            outline,
            only_batch,
            warnings,
            encoder,
            next,
            min_steps: FIRST_BATCH_STEPS,
            unsent: VecDeque::new(),
        })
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
        if self.next.is_none() && self.unsent.is_empty() {
            return Ok(None);
        }
        let mut text = Vec::new();
        if let Some(from) = self.next.take_if(|_| self.unsent.is_empty()) {
            if from == self.query.range.from {
                self.encoder.head(&self.query, &mut text)?;
            }
            self.read_batch(from, &mut text).await?;
        }
        for part in self.unsent.pop_front().into_iter().flat_map(|step| step.parts) {
            self.encoder.append(&snap::raw::Decoder::new().decompress_vec(&part)?, &mut text);
        }
        if self.next.is_none() && self.unsent.is_empty() {
            self.encoder.tail(&self.warnings, &mut text)?;
        }
        text.shrink_to_fit();
        Ok(Some(text))
    }

    /// Frees the rows that were read ahead. They are read again when they are asked for, at first a step at a time.
    pub fn forget_unsent(&mut self) {
        if let Some(step) = std::mem::take(&mut self.unsent).front() {
            (self.next, self.min_steps) = (Some(step.start), 1);
        }
    }

    /// Appends the batch's rows to `text` or, if it takes several reads, puts them in `unsent`.
    async fn read_batch(&mut self, from: UnixMs, text: &mut Vec<u8>) -> Result<()> {
        if let Some(table) = self.only_batch.take() {
            self.encoder.append(&self.encoder.rows(&self.query, &table)?.text, text);
            return Ok(());
        }
        let groups = self.outline.len();
        let Some(steps) = ROWS_PER_READ.checked_div(groups) else { return Ok(()) };
        let steps = steps.max(self.min_steps);
        self.min_steps = (steps * BATCH_GROWTH).min(FULL_BATCH_STEPS);
        let edges: Vec<_> = self.query.steps().edges_from(from).take(steps + 1).collect();
        self.next = edges.last().copied().filter(|end| *end < self.query.range.to);
        if self.query.by != Some(Split::Replica) || groups <= REPLICAS_PER_READ {
            let rows = self.read_rows(edges, 0..groups).await?;
            self.encoder.append(&rows.text, text);
            return Ok(());
        }
        self.unsent =
            edges.array_windows().map(|[start, _]| UnsentStep { start: *start, parts: Vec::new() }).collect();
        for first in (0..groups).step_by(REPLICAS_PER_READ) {
            let rows = self.read_rows(edges.clone(), first..groups.min(first + REPLICAS_PER_READ)).await?;
            for (step, text) in self.unsent.iter_mut().zip(rows.steps()) {
                step.parts.push(snap::raw::Encoder::new().compress_vec(text)?.as_slice().into());
            }
        }
        Ok(())
    }

    /// `groups` are positions in the outline.
    async fn read_rows(&mut self, edges: Vec<UnixMs>, groups: Range<usize>) -> Result<RowText> {
        let outline = &self.outline[groups];
        let only =
            outline.iter().filter(|_| outline.len() < self.outline.len()).map(|group| group.key.clone());
        let mut table = Table::read_edges(
            &*self.history,
            self.endpoint,
            &self.query,
            &self.signals,
            edges,
            only.collect(),
        )
        .await?;
        table.add_missing_series_of(outline);
        for warning in table.warnings.drain(..) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.encoder.rows(&self.query, &table)
    }
}

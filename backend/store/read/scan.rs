//! Feeds a combiner with what some targets have stored, wherever it lies: chunks, fragments, journal.

use std::collections::BTreeMap;

use anyhow::Result;
use sqlx::SqliteConnection;

use super::plan::Plan;
use crate::signal::{Frame, Millis, Read, Signal, TargetId, TimeRange, UnixMs};
use crate::store::block::{Block, Revisions};
use crate::store::catalogue::StoredTarget;
use crate::store::chunks::{self, Blob, Wanted};
use crate::store::combine::{Combiner, Pass, Source};
use crate::store::format::journal::{Entry, Page};
use crate::store::row::Span;
use crate::store::tier::{Horizons, Tier};

/// The blobs of this many targets are in memory at once.
const TARGETS_PER_FETCH: usize = 8;
const MAX_WARNINGS: usize = 3;

/// One read, within one snapshot of the database.
pub struct Scan<'a> {
    pub connection: &'a mut SqliteConnection,
    read: &'a Read,
    horizons: Horizons,
    combiner: Combiner<'a>,
    damaged: Vec<Span>,
}

/// What one pass asks of each target.
struct Request<'a> {
    ranges: &'a [TimeRange],
    hull: TimeRange,
    signals: Vec<Signal>,
    /// Without a plan, the pass takes every scrape that can affect `hull`, the span of all its ranges.
    plan: Option<Plan>,
}

impl Request<'_> {
    fn takes_scrape(&self, span: Span) -> bool {
        match self.plan {
            None => span.reach().overlaps(self.hull),
            Some(_) => {
                let next = self.ranges.partition_point(|range| range.to <= span.first);
                self.ranges.get(next).is_some_and(|range| range.from <= span.first)
            }
        }
    }
}

/// A target's rows that are not packed yet, oldest first.
struct Unpacked<'a> {
    fragments: Vec<Block>,
    entries: Vec<(&'a Page<'a>, &'a Entry<'a>)>,
    /// Chunks have the sequence number 0. The fragments follow, and then the journal's entries.
    revisions: Revisions,
}

impl<'a> Scan<'a> {
    pub fn new(connection: &'a mut SqliteConnection, read: &'a Read, horizons: Horizons) -> Self {
        Self { connection, read, horizons, combiner: Combiner::new(read), damaged: Vec::new() }
    }

    pub fn finish(mut self) -> Frame {
        let mut frame = self.combiner.finish();
        self.damaged.sort_by_key(|span| span.first);
        self.damaged.dedup();
        frame.warnings.extend(self.damaged.iter().take(MAX_WARNINGS).map(|span| {
            format!(
                "Some of the stored data from {} to {} are damaged, and are left out.",
                span.first, span.last
            )
        }));
        frame
    }

    /// See `Combiner::overcounted_steps`.
    pub fn overcounted_steps(&mut self, period: Millis) -> Vec<TimeRange> {
        self.combiner.overcounted_steps(period)
    }

    /// Reads the `listed` targets within `ranges`. With `unlisted`, it also reads as that source any
    /// other target that the journal has, so that a large fleet need not be listed for its last seconds.
    pub async fn pass(
        &mut self,
        pass: Pass,
        ranges: &[TimeRange],
        listed: &[StoredTarget],
        unlisted: Option<&Source>,
    ) -> Result<()> {
        let Some((first, last)) = ranges.first().zip(ranges.last()) else { return Ok(()) };
        let request = Request {
            ranges,
            hull: TimeRange::new(first.from, last.to),
            signals: self.read.signals.iter().copied().filter(|signal| pass.takes(*signal)).collect(),
            plan: (!matches!(pass, Pass::Grid(_)))
                .then(|| Plan::new(ranges, &self.read.edges, self.horizons)),
        };
        self.combiner.begin_pass(pass);
        let in_journal = unlisted.is_some() || listed.iter().any(|target| !target.is_fleet);
        let blobs = if in_journal { self.fetch_journal(request.hull).await? } else { Vec::new() };
        let mut pages = Vec::with_capacity(blobs.len());
        for (span, blob) in &blobs {
            pages.extend(Page::decode(blob, &request.signals).inspect_err(|_| self.damaged.push(*span)));
        }
        let mut journal: BTreeMap<TargetId, Vec<_>> = BTreeMap::new();
        for page in &pages {
            for entry in page.entries.iter().filter(|entry| request.takes_scrape(entry.span())) {
                journal.entry(entry.target).or_default().push((page, entry));
            }
        }
        for targets in listed.chunks(TARGETS_PER_FETCH) {
            let entries =
                targets.iter().map(|target| journal.remove(&target.id).unwrap_or_default()).collect();
            self.scan_targets(&request, targets, entries).await?;
        }
        if let Some(source) = unlisted {
            for entries in journal.into_values() {
                self.combiner.begin_target(source);
                self.add_unpacked(&request, &Unpacked::new(Vec::new(), entries))?;
            }
        }
        Ok(())
    }

    async fn fetch_journal(&mut self, range: TimeRange) -> Result<Vec<(Span, Vec<u8>)>> {
        let rows: Vec<(i64, i64, i64, Vec<u8>)> = sqlx::query_as(
            "SELECT first_ms, last_ms, period_ms, data FROM journal
             WHERE endpoint = ? AND last_ms + 2 * period_ms > ? AND first_ms - period_ms < ? ORDER BY id",
        )
        .bind(self.read.endpoint.0)
        .bind(range.from.0)
        .bind(range.to.0)
        .fetch_all(&mut *self.connection)
        .await?;
        let span =
            |first, last, period| Span { first: UnixMs(first), last: UnixMs(last), period: Millis(period) };
        Ok(rows.into_iter().map(|(first, last, period, data)| (span(first, last, period), data)).collect())
    }

    async fn scan_targets(
        &mut self,
        request: &Request<'_>,
        targets: &[StoredTarget],
        entries: Vec<Vec<(&Page<'_>, &Entry<'_>)>>,
    ) -> Result<()> {
        let reaching = |until: fn(&StoredTarget) -> Option<UnixMs>| -> Vec<TargetId> {
            let reaches = |target: &&StoredTarget| {
                until(target).is_some_and(|last| last + target.period * 2 > request.hull.from)
            };
            targets.iter().filter(reaches).map(|target| target.id).collect()
        };
        let fragments =
            chunks::fetch_fragments(self.connection, &reaching(|target| target.folded), request.hull).await?;
        let wanted = request.plan.as_ref().map_or_else(|| Wanted::around(request.hull), Plan::wanted);
        let chunks =
            chunks::fetch_chunks(self.connection, &reaching(|target| target.packed), &wanted).await?;
        for (target, entries) in targets.iter().zip(entries) {
            let mut blocks = Vec::new();
            for blob in fragments.iter().filter(|blob| blob.target == target.id) {
                blocks.extend(blob.decode(&request.signals).inspect_err(|_| self.damaged.push(blob.span)));
            }
            let unpacked = Unpacked::new(blocks, entries);
            self.combiner.begin_target(&target.source);
            self.combiner.weight_by_time(target.first_seen);
            match self.plan_around_revisions(request, target, &unpacked.revisions) {
                Some(plan) => {
                    let chunks = chunks::fetch_chunks(self.connection, &[target.id], &plan.wanted()).await?;
                    self.add_chunks(request, Some(&plan), chunks.iter().collect(), &unpacked.revisions)
                        .await?;
                }
                None => {
                    let own = chunks.iter().filter(|blob| blob.target == target.id).collect();
                    self.add_chunks(request, request.plan.as_ref(), own, &unpacked.revisions).await?;
                }
            }
            self.add_unpacked(request, &unpacked)?;
        }
        Ok(())
    }

    /// A packed row that has since been replaced can be left out only at the tier of single scrapes. This
    /// gives a plan that reads those moments from that tier, or `None` if the usual plan will do.
    fn plan_around_revisions(
        &self,
        request: &Request<'_>,
        target: &StoredTarget,
        revisions: &Revisions,
    ) -> Option<Plan> {
        let packed = TimeRange::new(self.horizons.scrapes, target.packed? + Millis(1));
        let revised = revisions.moments().filter(|at| packed.contains(*at));
        let mut cuts: Vec<_> = revised.flat_map(|at| [at, at + Millis(1)]).collect();
        if cuts.is_empty() || request.plan.is_none() {
            return None;
        }
        cuts.extend(&self.read.edges);
        cuts.sort_unstable();
        Some(Plan::new(request.ranges, &cuts, self.horizons))
    }

    async fn add_chunks(
        &mut self,
        request: &Request<'_>,
        plan: Option<&Plan>,
        chunks: Vec<&Blob>,
        revisions: &Revisions,
    ) -> Result<()> {
        for blob in chunks {
            let block = match blob.decode(&request.signals) {
                Ok(block) => block,
                Err(_) => {
                    let (block, is_whole) =
                        chunks::rebuild(self.connection, blob, self.horizons, &request.signals).await?;
                    self.damaged.extend((!is_whole).then_some(blob.span));
                    block
                }
            };
            self.combiner.add_block(&block, |span| {
                let start = span.first.floor(blob.tier.width());
                let planned =
                    plan.map_or_else(|| request.takes_scrape(span), |plan| plan.takes(blob.tier, start));
                (planned && (blob.tier != Tier::Scrapes || revisions.is_current(0, start))).then_some(start)
            });
        }
        Ok(())
    }

    fn add_unpacked(&mut self, request: &Request<'_>, unpacked: &Unpacked<'_>) -> Result<()> {
        let Unpacked { fragments, entries, revisions } = unpacked;
        for (sequence, block) in (1..).zip(fragments) {
            let is_wanted =
                |span: Span| request.takes_scrape(span) && revisions.is_current(sequence, span.first);
            self.combiner.add_block(block, |span| is_wanted(span).then_some(span.first));
        }
        for (sequence, (page, entry)) in (1 + fragments.len()..).zip(entries) {
            if revisions.is_current(sequence, entry.at) {
                page.each_value(entry, self.combiner.scrape_at(entry.span()))?;
            }
        }
        Ok(())
    }
}

impl<'a> Unpacked<'a> {
    fn new(fragments: Vec<Block>, entries: Vec<(&'a Page<'a>, &'a Entry<'a>)>) -> Self {
        let in_fragments =
            (1..).zip(&fragments).flat_map(|(sequence, block)| block.revised().map(move |at| (sequence, at)));
        let in_journal = (1 + fragments.len()..).zip(&entries).filter(|(_, (_, entry))| entry.replaces);
        let revisions =
            Revisions::of(in_fragments.chain(in_journal.map(|(sequence, (_, entry))| (sequence, entry.at))));
        Self { fragments, entries, revisions }
    }
}

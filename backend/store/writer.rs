//! Gathers appends and commits them in groups.

use std::collections::hash_map::Entry;
use std::time::Duration;

use anyhow::{Result, anyhow};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::fault::fault_of;
use super::queue::{self, Batch, Pending};
use super::row::PeriodEstimator;
use super::{Store, commit};
use crate::signal::{Append, EndpointId, Millis, TargetId};

/// A commit costs as much as many appends, and viewers wait for it. Scrapes start together ten times a
/// second, so the writer gathers one such burst, and is ready again just before the next.
const GATHER_FOR: Duration = Duration::from_millis(25);
const GROUP_EVERY: Duration = Duration::from_millis(80);
const RETRY_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Writer {
    inbox: Mutex<Inbox>,
    wake: Notify,
    /// Locked for the whole of a commit.
    pub state: tokio::sync::Mutex<State>,
    pub warning: Mutex<Option<String>>,
}

#[derive(Default)]
struct Inbox {
    appends: Vec<Append>,
    retired: Vec<TargetId>,
}

#[derive(Default)]
pub struct State {
    known: HashMap<TargetId, (EndpointId, PeriodEstimator)>,
    /// Outlives a commit only if that fails.
    pub backlog: Batch,
    /// How many rows have entered the journal since a flush last emptied it.
    pub journalled: usize,
}

impl Writer {
    pub fn append(&self, append: Append) {
        self.inbox.lock().appends.push(append);
        self.wake.notify_one();
    }

    pub fn retire(&self, target: TargetId) {
        self.inbox.lock().retired.push(target);
        self.wake.notify_one();
    }

    /// The latest appends that have not reached the backlog yet.
    pub fn with_queued(&self, target: TargetId, look: impl FnMut(&Append)) {
        self.inbox.lock().appends.iter().filter(|append| append.target == target).for_each(look);
    }
}

impl Store {
    pub(super) async fn keep_writing(self) {
        let Self(shared) = &self;
        while shared.closing.run_until_cancelled(shared.writer.wake.notified()).await.is_some() {
            let started = tokio::time::Instant::now();
            tokio::time::sleep(GATHER_FOR).await;
            let mut pause = GROUP_EVERY;
            if self.write_queued().await.is_err() {
                pause = RETRY_EVERY;
                shared.writer.wake.notify_one();
            }
            shared.closing.run_until_cancelled(tokio::time::sleep_until(started + pause)).await;
        }
    }

    /// Must not be cancelled: nobody would know whether its commit had happened.
    pub(super) async fn write_queued(&self) -> Result<()> {
        let writer = &self.0.writer;
        let mut state = writer.state.lock().await;
        let outcome = self.write(&mut state).await.map_err(|error| self.explain(error));
        if outcome.is_err() {
            queue::bound(&mut state.backlog);
        }
        let warning = outcome.as_ref().err().map(|error| {
            format!("New data cannot be stored: {error:#}. Nothing stored is harmed, and the counts will catch up.")
        });
        match (std::mem::replace(&mut *writer.warning.lock(), warning.clone()), warning) {
            (None, Some(warning)) => tracing::error!("{warning}"),
            (Some(_), None) => tracing::info!("new data are being stored again"),
            _ => {}
        }
        outcome
    }

    /// Puts a fault of the disk in plain words.
    pub(super) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        fault_of(&error).map_or(error, |fault| anyhow!(fault.explain(&self.0.database.folder)))
    }

    async fn write(&self, state: &mut State) -> Result<()> {
        let mut inbox = std::mem::take(&mut *self.0.writer.inbox.lock());
        if let Err(error) = self.learn_targets(state, &inbox.appends).await {
            let mut newer = self.0.writer.inbox.lock();
            inbox.appends.append(&mut newer.appends);
            inbox.retired.append(&mut newer.retired);
            *newer = inbox;
            return Err(error);
        }
        inbox.appends.into_iter().for_each(|append| state.take_in(append));
        let resolution = |target| state.known.get(&target).and_then(|(_, estimator)| estimator.resolution());
        let prepared = commit::Prepared::new(&state.backlog, resolution)?;
        for target in inbox.retired {
            state.known.remove(&target);
        }
        if !state.backlog.is_empty() {
            prepared.commit(self.begin_write().await?).await?;
            state.journalled += state.backlog.values().map(|pending| pending.rows.len()).sum::<usize>();
            self.signal_changes(std::mem::take(&mut state.backlog).values().map(|pending| pending.endpoint));
        }
        Ok(())
    }

    /// A target that has been deleted stays unknown, and its appends are dropped.
    async fn learn_targets(&self, state: &mut State, appends: &[Append]) -> Result<()> {
        let mut unknown: Vec<_> =
            appends.iter().map(|append| append.target).filter(|id| !state.known.contains_key(id)).collect();
        if unknown.is_empty() {
            return Ok(());
        }
        unknown.sort_unstable();
        unknown.dedup();
        let found: Vec<(i64, i64, Option<i64>)> = sqlx::query_as(
            "SELECT id, endpoint, period_ms FROM targets WHERE id IN (SELECT value FROM json_each(?))",
        )
        .bind(serde_json::to_string(&unknown)?)
        .fetch_all(self.readers())
        .await?;
        for (target, endpoint, period) in found {
            state.known.insert(
                TargetId(target),
                (EndpointId(endpoint), PeriodEstimator::resume(period.map(Millis))),
            );
        }
        Ok(())
    }
}

impl State {
    fn take_in(&mut self, append: Append) {
        let Entry::Occupied(known) = self.known.entry(append.target) else { return };
        let (endpoint, estimator) = known.into_mut();
        let pending = self.backlog.entry(append.target).or_insert_with(|| Pending::new(*endpoint));
        for interval in append.intervals {
            pending.is_first |= estimator.is_new();
            let before = estimator.last().filter(|before| before.is_followed_at(interval.at));
            let due = before.map(|before| before.next_due()).filter(|due| *due < interval.at);
            pending.late_since = pending.late_since.into_iter().chain(due).min();
            pending.rows.push(estimator.row(interval));
        }
        pending.checkpoint = append.checkpoint.or(pending.checkpoint.take());
        pending.facts = append.facts.or(pending.facts.take());
    }
}

//! Gathers appends and commits them in groups.

use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::fault::{fault_of, reason_for};
use super::metering::Meter;
use super::model_limit::ModelNames;
use super::queue::{self, Batch, Pending};
use super::row::PeriodEstimator;
use super::{Store, commit};
use crate::health::{Check, METRICS};
use crate::signal::{Append, EndpointId, Millis, TargetId};

/// A commit costs as much as many appends, and each makes the viewers' pages render again. Scrapes start in
/// groups, so the writer waits until none has come for this long, and then stores the whole group.
const QUIET_FOR: Duration = Duration::from_millis(12);
const MAX_GATHER: Duration = Duration::from_millis(150);
const MIN_COMMIT_GAP: Duration = Duration::from_millis(80);
/// While no live view is open, a group of at least this many scrapes makes the next commit wait longer. A crash
/// then still loses no count, because the first scrape after it catches up from the last stored checkpoint.
const LARGE_GROUP: usize = 50;
const UNWATCHED_COMMIT_GAP: Duration = Duration::from_millis(1900);
const RETRY_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Writer {
    inbox: Mutex<Inbox>,
    wake: Notify,
    /// It is locked for the whole of a commit.
    pub state: tokio::sync::Mutex<State>,
    /// It fails for as long as commits do.
    pub check: Check,
}

#[derive(Default)]
struct Inbox {
    appends: Vec<Append>,
    retired: Vec<TargetId>,
}

#[derive(Default)]
pub struct State {
    known: HashMap<TargetId, KnownTarget>,
    models: HashMap<EndpointId, ModelNames>,
    /// What the next commit will store. It is empty between commits, unless the last one failed.
    pub backlog: Batch,
    /// How many rows have entered the journal since a flush last emptied it.
    pub journalled: usize,
}

struct KnownTarget {
    endpoint: EndpointId,
    estimator: PeriodEstimator,
    meter: Meter,
}

#[derive(sqlx::FromRow)]
struct TargetRow {
    id: i64,
    endpoint: i64,
    period_ms: Option<i64>,
}

impl Writer {
    pub fn append(&self, append: Append) {
        METRICS.store_queued_scrapes.inc_by(append.intervals.len() as i64);
        self.inbox.lock().appends.push(append);
        self.wake.notify_one();
    }

    pub fn retire(&self, target: TargetId) {
        self.inbox.lock().retired.push(target);
        self.wake.notify_one();
    }

    /// Waits until a group of scrapes has ended, and returns how many appends are queued.
    async fn gather(&self) -> usize {
        let (started, queued) = (Instant::now(), || self.inbox.lock().appends.len());
        loop {
            let before = queued();
            if before > 0 {
                tokio::time::sleep(QUIET_FOR).await;
            }
            if queued() == before || started.elapsed() >= MAX_GATHER {
                return before;
            }
        }
    }

    /// Shows `look` the target's appends that have not reached the backlog yet, oldest first.
    pub fn with_queued(&self, target: TargetId, look: impl FnMut(&Append)) {
        self.inbox.lock().appends.iter().filter(|append| append.target == target).for_each(look);
    }
}

impl Store {
    pub(super) async fn keep_writing(self) {
        let Self(shared) = &self;
        while shared.closing.run_until_cancelled(shared.writer.wake.notified()).await.is_some() {
            let started = tokio::time::Instant::now();
            let gathered = shared.writer.gather().await;
            let is_watched = shared.watchers.lock().values().any(|watcher| !watcher.is_closed());
            let mut pause =
                if gathered >= LARGE_GROUP && !is_watched { UNWATCHED_COMMIT_GAP } else { MIN_COMMIT_GAP };
            if self.write_queued().await.is_err() {
                pause = RETRY_EVERY;
                shared.writer.wake.notify_one();
            }
            shared.closing.run_until_cancelled(tokio::time::sleep_until(started + pause)).await;
        }
    }

    /// Commits everything that is queued. It must not be cancelled unless the store is closing, because
    /// nobody would know whether its commit had happened.
    pub(super) async fn write_queued(&self) -> Result<()> {
        let writer = &self.0.writer;
        let mut state = writer.state.lock().await;
        let outcome = self.write(&mut state).await;
        if outcome.is_err() {
            queue::bound(&mut state.backlog);
        }
        let reason = outcome.as_ref().err().map(|error| {
            let mut reason =
                reason_for(error, "write_failed", "New data cannot be stored", &self.0.database.folder);
            reason.detail.push_str(" Nothing stored is harmed, and the counts will catch up.");
            reason
        });
        METRICS.store_write_failing.set(reason.is_some().into());
        writer.check.set(reason);
        let in_inbox: usize = writer.inbox.lock().appends.iter().map(|append| append.intervals.len()).sum();
        METRICS.store_queued_scrapes.set((in_inbox + state.backlog_rows()) as i64);
        outcome.map_err(|error| self.explain(error))
    }

    /// Puts a fault of the disk in plain words.
    pub(super) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        fault_of(&error).map_or(error, |fault| anyhow!(fault.explain(&self.0.database.folder)))
    }

    async fn write(&self, state: &mut State) -> Result<()> {
        let Inbox { appends, retired } = std::mem::take(&mut *self.0.writer.inbox.lock());
        let learned = self.learn_targets(state, &appends).await;
        let mut unknown: Vec<_> = appends.into_iter().filter_map(|append| state.take_in(append)).collect();
        if let Err(error) = learned {
            let mut newer = self.0.writer.inbox.lock();
            unknown.append(&mut newer.appends);
            newer.appends = unknown;
            newer.retired.extend(retired);
            return Err(error);
        }
        let started = Instant::now();
        let resolution = |target| state.known.get(&target).and_then(|known| known.estimator.resolution());
        let prepared = commit::Prepared::new(&state.backlog, resolution)?;
        for target in retired {
            state.known.remove(&target);
        }
        if !state.backlog.is_empty() {
            self.commit(state, prepared).await?;
            METRICS.store_commit_seconds.observe(started.elapsed().as_secs_f64());
        }
        Ok(())
    }

    /// Stores the backlog and empties it.
    async fn commit(&self, state: &mut State, prepared: commit::Prepared) -> Result<()> {
        self.restore_reserve().await?;
        let mut transaction = self.begin_write().await?;
        for (endpoint, models) in &state.models {
            if models.has_unsaved() {
                models.save(&mut transaction, *endpoint).await?;
            }
        }
        prepared.commit(transaction).await?;
        state.models.values_mut().for_each(ModelNames::mark_saved);
        state.journalled += state.backlog_rows();
        self.signal_changes(std::mem::take(&mut state.backlog).values().map(|pending| pending.endpoint));
        Ok(())
    }

    /// Looks up the targets that have not been written to before. One that has been deleted stays unknown.
    async fn learn_targets(&self, state: &mut State, appends: &[Append]) -> Result<()> {
        let mut unknown: Vec<_> =
            appends.iter().map(|append| append.target).filter(|id| !state.known.contains_key(id)).collect();
        if unknown.is_empty() {
            return Ok(());
        }
        unknown.sort_unstable();
        unknown.dedup();
        let found: Vec<TargetRow> = sqlx::query_as(
            "SELECT id, endpoint, period_ms FROM targets WHERE id IN (SELECT value FROM json_each(?))",
        )
        .bind(serde_json::to_string(&unknown)?)
        .fetch_all(self.writer_lookups())
        .await?;
        for row in found {
            let endpoint = EndpointId(row.endpoint);
            if let Entry::Vacant(place) = state.models.entry(endpoint) {
                place.insert(ModelNames::load(self.writer_lookups(), endpoint).await?);
            }
            let estimator = PeriodEstimator::resume(row.period_ms.map(Millis));
            state
                .known
                .insert(TargetId(row.id), KnownTarget { endpoint, estimator, meter: Meter::default() });
        }
        Ok(())
    }
}

impl State {
    fn backlog_rows(&self) -> usize {
        self.backlog.values().map(|pending| pending.rows.len()).sum()
    }

    /// Adds an append to the backlog, or gives it back if its target is unknown.
    fn take_in(&mut self, append: Append) -> Option<Append> {
        let Some(KnownTarget { endpoint, estimator, meter }) = self.known.get_mut(&append.target) else {
            return Some(append);
        };
        let models = self.models.entry(*endpoint).or_default();
        let pending = self.backlog.entry(append.target).or_insert_with(|| Pending::new(*endpoint));
        for mut interval in append.intervals {
            models.limit_interval(&mut interval);
            pending.is_first |= estimator.is_new();
            let before = estimator.last().filter(|before| before.is_followed_at(interval.at));
            let due = before.map(|before| before.next_due()).filter(|due| *due < interval.at);
            pending.late_since = pending.late_since.into_iter().chain(due).min();
            let mut row = estimator.row(interval);
            meter.add_to(&mut row);
            pending.rows.push(row);
        }
        pending.checkpoint = append.checkpoint.or(pending.checkpoint.take());
        pending.facts = append.facts.map(|facts| models.limit_facts(facts)).or(pending.facts.take());
        None
    }
}

//! Moves rows from the journal to fragments to chunks, combines fleets, and deletes what has expired.
//!
//! Each job is one small transaction that leaves every read's answer as it was, so the work can stop
//! at any moment. Jobs compute outside their transaction, under a lock that excludes other jobs.

mod expire;
mod fleet_rows;
mod fold;
mod pack;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::fault::reason_for;
use super::{Retention, Store};
use crate::signal::{EndpointId, Millis, Sink, TargetId, UnixMs};

const TICK: Duration = Duration::from_secs(2);
/// Without a fleet to combine or other jobs, there is no need to look so often.
const IDLE_TICK: Duration = Duration::from_secs(10);
/// Rows stay in the journal for one to two rounds, because a fleet's last seconds are cheapest to read there.
const ROUND: Duration = Duration::from_secs(45);
const EXPIRE_EVERY: Duration = Duration::from_secs(300);
/// A bulk load is made to pack once it has put this many rows (some 40 MB) in the journal.
const MAX_JOURNAL_ROWS: usize = 100_000;
const END_OF_TIME: UnixMs = UnixMs(i64::MAX);

enum Job {
    /// Moves the endpoint's journal into fragments, up to and including a page.
    Fold(EndpointId, i64),
    /// Merges the small fragments of some targets and hours.
    Merge(Vec<fold::MergeGroup>),
    /// Brings an hour of a fleet's combined rows up to date, as far as a moment.
    Combine(EndpointId, UnixMs, UnixMs),
    /// Packs a target's hours that start before a moment into chunks.
    Pack(TargetId, UnixMs),
}

/// The work that a server's upkeep has planned and not yet done.
struct PendingWork {
    jobs: VecDeque<Job>,
    /// The jobs that wait until this round has finished folding, because they need its fragments.
    after_folding: Option<Vec<Job>>,
    /// The journal's last page when this round began, up to which the next one folds.
    last_page: i64,
    next_round: Instant,
    next_expiry: Instant,
    /// When a fleet last had rows to combine.
    last_combined: Instant,
}

impl Store {
    /// Packs everything stored so far, as a server does in its own time, and returns the space freed.
    pub async fn compact(&self) -> Result<()> {
        self.compact_before(END_OF_TIME).await
    }

    /// Leaves the store as a server would have it at `now`, with the hour then open not yet packed.
    pub async fn compact_before(&self, now: UnixMs) -> Result<()> {
        let compact = async {
            self.flush().await?;
            self.run_all(self.fold_jobs(i64::MAX).await?).await?;
            // Packed first, a fleet's many targets are read from one blob an hour each.
            self.run_all(self.pack_jobs(now).await?).await?;
            self.run_all(self.combine_jobs(now).await?).await?;
            self.run_all(self.pack_jobs(now).await?).await?;
            self.run_all(self.merge_jobs().await?).await?;
            self.return_free_space().await
        };
        compact.await.map_err(|error| self.explain(error))
    }

    /// Keeps the journal short however fast a bulk load fills it.
    pub(super) async fn relieve_journal(&self) -> Result<()> {
        {
            let mut state = self.0.writer.state.lock().await;
            if state.journalled < MAX_JOURNAL_ROWS {
                return Ok(());
            }
            state.journalled = 0;
        }
        self.run_all(self.fold_jobs(i64::MAX).await?).await?;
        self.run_all(self.merge_jobs().await?).await
    }

    /// A server's upkeep, which runs until it is dropped.
    pub(super) async fn run_upkeep(self) {
        let started = Instant::now();
        let mut pending = PendingWork {
            jobs: VecDeque::new(),
            after_folding: None,
            last_page: i64::MAX,
            next_round: started,
            next_expiry: started,
            last_combined: started,
        };
        let mut failed_at: Option<Instant> = None;
        loop {
            let next_tick = Instant::now() + TICK;
            let outcome = if self.0.reserve.is_released() {
                self.restore_reserve().await
            } else {
                self.tick(&mut pending, next_tick).await
            };
            let check = &self.0.checks.upkeep;
            match outcome {
                // The fault behind this failure is already being reported.
                _ if self.write_warning().is_some() || self.0.checks.files.reason().is_some() => {
                    check.set(None);
                    failed_at = None;
                }
                Err(error) => {
                    let effect = "Stored data cannot be packed or deleted";
                    check.set(Some(reason_for(&error, "packing_failed", effect, &self.0.database.folder)));
                    failed_at = Some(Instant::now());
                }
                // A job that failed is tried again only in the next round, so a good tick proves nothing.
                Ok(()) if failed_at.is_some_and(|at| at.elapsed() < ROUND + TICK * 5) => {}
                Ok(()) => check.set(None),
            }
            let is_idle = pending.jobs.is_empty()
                && pending.last_combined.elapsed() > IDLE_TICK
                && !self.0.reserve.is_released();
            let next_idle_tick = (Instant::now() + IDLE_TICK).min(pending.next_round).max(next_tick);
            tokio::time::sleep_until(if is_idle { next_idle_tick } else { next_tick }).await;
        }
    }

    async fn tick(&self, pending: &mut PendingWork, deadline: Instant) -> Result<()> {
        let now = UnixMs::now();
        // The last two hours are combined first: pages must read every replica for any time not yet combined.
        let (present, past): (Vec<_>, Vec<_>) = (self.combine_jobs(now).await?.into_iter()).partition(
            |job| matches!(job, Job::Combine(_, hour, _) if (now - *hour).0.abs() < Millis::hours(2).0),
        );
        if !present.is_empty() {
            pending.last_combined = Instant::now();
        }
        let combined = self.run_all(present).await;
        if Instant::now() >= pending.next_round {
            self.begin_round(pending, past).await?;
        }
        while Instant::now() < deadline
            && let Some(job) = self.next_job(pending, now).await?
        {
            self.run(job).await?;
        }
        if Instant::now() >= pending.next_expiry {
            pending.next_expiry = Instant::now() + ROUND;
            self.apply_retention(&self.0.retention, now).await?;
            pending.next_expiry = Instant::now() + EXPIRE_EVERY;
        }
        combined
    }

    /// Plans a new round. Whatever the last one did not reach is planned again.
    async fn begin_round(&self, pending: &mut PendingWork, past_of_fleets: Vec<Job>) -> Result<()> {
        pending.next_round = Instant::now() + ROUND;
        pending.jobs = self.fold_jobs(pending.last_page).await?.into();
        pending.after_folding = Some(past_of_fleets);
        let last_page = sqlx::query_scalar("SELECT coalesce(max(id), 0) FROM journal");
        pending.last_page = last_page.fetch_one(self.readers()).await?;
        self.0.writer.state.lock().await.journalled = 0;
        Ok(())
    }

    async fn next_job(&self, pending: &mut PendingWork, now: UnixMs) -> Result<Option<Job>> {
        if let Some(past_of_fleets) = pending.after_folding.take_if(|_| pending.jobs.is_empty()) {
            pending.jobs.extend(self.merge_jobs().await?);
            pending.jobs.extend(self.pack_jobs(now).await?);
            pending.jobs.extend(past_of_fleets);
        }
        Ok(pending.jobs.pop_front())
    }

    /// Runs every job, even if some fail, and returns the first error.
    async fn run_all(&self, jobs: Vec<Job>) -> Result<()> {
        let mut outcome = Ok(());
        for job in jobs {
            outcome = outcome.and(self.run(job).await);
        }
        outcome
    }

    async fn run(&self, job: Job) -> Result<()> {
        loop {
            let _alone = self.0.database.lock_upkeep().await?;
            let has_more = match &job {
                Job::Fold(endpoint, last_page) => self.fold(*endpoint, *last_page).await?,
                Job::Merge(groups) => self.merge(groups).await.map(|()| false)?,
                Job::Combine(endpoint, hour, until) => {
                    self.combine(*endpoint, *hour, *until).await.map(|()| false)?
                }
                Job::Pack(target, before) => self.pack(*target, *before).await?,
            };
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Deletes what has expired at `now`, unless the clock has jumped, and whatever passes the cap.
    pub async fn apply_retention(&self, retention: &Retention, now: UnixMs) -> Result<()> {
        if self.clock_is_steady(now).await? {
            self.expire(retention, now).await?;
            self.expire_requests(retention, now).await?;
        }
        let request_bytes = self.enforce_request_cap(retention).await?;
        self.enforce_cap(retention.max_size_bytes().saturating_add(request_bytes)).await?;
        self.return_free_space().await?;
        self.note_size(now).await
    }
}

/// Runs packing, which takes milliseconds at a time, off the threads that scrape and serve.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

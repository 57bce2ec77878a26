//! A `Sink` that ends in a remote store: scrapes go to a spool on disk, and from there in order.

mod entry;
mod protocol;
mod sender;
mod shard;
mod totals;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::CancellationToken;

pub use shard::Shard;

use super::Settings;
use crate::health::{Check, Reason, supervise};
use crate::signal::{Append, Facts, Origin, Registration, Sink, TargetId, UnixMs};
use crate::store::Store;
use crate::store::spool::SpoolWrite;
use entry::{Change, Revisable};
use sender::Sender;

/// Scrapes that come within this time share a commit, and a request.
const GATHER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
const LAST_CHANCE_TO_SEND: Duration = Duration::from_secs(2);
const ENTRIES_THINNED_AT_ONCE: u32 = 256;

type Flush = oneshot::Sender<Result<(), String>>;

pub struct Spool {
    store: Store,
    max_bytes: u64,
    waiting: Mutex<Waiting>,
    appended: Notify,
    commits: watch::Sender<u64>,
    commits_sent: watch::Receiver<u64>,
    /// It is cancelled before the scrapes are stopped, which tells a shutdown from a target that has gone.
    shutdown: CancellationToken,
    stopped: CancellationToken,
}

#[derive(Default)]
struct Waiting {
    pending: HashMap<TargetId, Pending>,
    revisable: HashMap<TargetId, Revisable>,
    /// Callers of `flush`. They do not commit themselves, as they may be cancelled halfway.
    flushes: Vec<Flush>,
}

/// What one target has appended since the last commit.
#[derive(Default)]
struct Pending {
    changes: Vec<Change>,
    /// The tracker's checkpoint, and the target's changes that a later interval may replace.
    checkpoint: Option<(Vec<u8>, Option<Revisable>)>,
    facts: Option<Arc<Facts>>,
}

impl Spool {
    /// Starts sending whatever an earlier run left.
    pub async fn open(
        settings: &Settings,
        store: &Store,
        shard: Shard,
        shutdown: &CancellationToken,
    ) -> Result<Arc<Self>> {
        let sender = Sender::new(store.clone(), settings.writer()?);
        store.spool_disown(|endpoint, key| shard.owns(endpoint, key), UnixMs::now()).await?;
        let (sent, commits_sent) = watch::channel(0);
        let spool = Arc::new(Self {
            store: store.clone(),
            max_bytes: settings.spool_bytes(),
            waiting: Mutex::default(),
            appended: Notify::new(),
            commits: watch::Sender::new(1),
            commits_sent,
            shutdown: shutdown.clone(),
            stopped: CancellationToken::new(),
        });
        let stopped = || spool.stopped.clone();
        let (commits, committer) = (spool.commits.subscribe(), spool.clone());
        let sending = supervise("remote write", move || sender.clone().run(commits.clone(), sent.clone()));
        let committing = supervise("spool", move || committer.clone().commit_forever());
        tokio::spawn(stopped().run_until_cancelled_owned(sending));
        tokio::spawn(stopped().run_until_cancelled_owned(committing));
        Ok(spool)
    }

    /// Waits until the store has taken everything appended so far.
    pub async fn sent(&self) -> Result<()> {
        self.flush().await?;
        let commits = *self.commits.borrow();
        self.commits_sent.clone().wait_for(|sent| *sent >= commits).await?;
        Ok(())
    }

    pub async fn close(&self) {
        if !matches!(tokio::time::timeout(LAST_CHANCE_TO_SEND, self.sent()).await, Ok(Ok(()))) {
            tracing::warn!("the store has not taken the last scrapes; they are sent after the next start");
        }
        self.stopped.cancel();
    }

    async fn commit_forever(self: Arc<Self>) {
        let (check, mut failing, mut overflowed) = (Check::default(), false, false);
        loop {
            if failing {
                tokio::time::sleep(RETRY).await;
            } else {
                self.appended.notified().await;
                if self.waiting.lock().flushes.is_empty() {
                    tokio::time::sleep(GATHER).await;
                }
            }
            let (pending, flushes) = self.waiting.lock().take();
            let outcome = self.commit(&pending).await.map_err(|error| format!("{error:#}"));
            match &outcome {
                Ok(bytes) if *bytes > self.max_bytes => {
                    if !std::mem::replace(&mut overflowed, true) {
                        tracing::warn!(
                            "the spool is full, so its oldest scrapes are merged; raise --spool-mib"
                        );
                    }
                    // If this fails, the next commit tries again.
                    self.make_room(*bytes).await.ok();
                }
                Ok(_) => {}
                Err(_) => self.waiting.lock().put_back(pending),
            }
            check.set(outcome.as_ref().err().map(|error| Reason {
                code: "spool_failed",
                summary: "Scrapes cannot be queued for the remote store.".to_owned(),
                detail: format!(
                    "Scrapes cannot be queued for the remote store, so counts wait in memory: {error}."
                ),
            }));
            failing = outcome.is_err();
            self.commits.send_modify(|commits| *commits += 1);
            for flush in flushes {
                flush.send(outcome.clone().map(drop)).ok();
            }
        }
    }

    async fn commit(&self, pending: &HashMap<TargetId, Pending>) -> Result<u64> {
        let write = |(target, pending): (&TargetId, &Pending)| {
            Ok(SpoolWrite {
                target: *target,
                entry: entry::encode(&pending.changes)?,
                checkpoint: pending.checkpoint.as_ref().map(postcard::to_stdvec).transpose()?,
                facts: pending.facts.clone(),
                retired: pending.changes.last().filter(|last| last.is_retirement()).map(|last| last.at),
            })
        };
        self.store.spool_append(&pending.iter().map(write).collect::<Result<Vec<_>>>()?).await
    }

    /// Merges the oldest entries until the spool fits: they lose their detail and keep their counts.
    async fn make_room(&self, mut bytes: u64) -> Result<()> {
        let merge = |entries: &[Vec<u8>]| entry::encode(&[Change::merged(entry::decode(entries))]);
        while bytes > self.max_bytes {
            let before =
                std::mem::replace(&mut bytes, self.store.spool_thin(ENTRIES_THINNED_AT_ONCE, merge).await?);
            if bytes >= before {
                break;
            }
        }
        Ok(())
    }
}

impl Waiting {
    fn take(&mut self) -> (HashMap<TargetId, Pending>, Vec<Flush>) {
        (std::mem::take(&mut self.pending), std::mem::take(&mut self.flushes))
    }

    /// Takes back what could not be committed, merged so that a full disk does not fill the memory.
    fn put_back(&mut self, failed: HashMap<TargetId, Pending>) {
        for (target, earlier) in failed {
            let pending = self.pending.entry(target).or_default();
            pending.changes.insert(0, Change::merged(earlier.changes));
            pending.checkpoint = pending.checkpoint.take().or(earlier.checkpoint);
            pending.facts = pending.facts.take().or(earlier.facts);
        }
    }
}

#[async_trait]
impl Sink for Spool {
    async fn register(&self, endpoint: &str, key: &str, name: &str, _origin: Origin) -> Result<Registration> {
        self.flush().await?;
        let target = self.store.spool_register(endpoint, key, name).await?;
        let stored: Option<(Vec<u8>, Option<Revisable>)> =
            target.checkpoint.and_then(|checkpoint| postcard::from_bytes(&checkpoint).ok());
        let (checkpoint, revisable) = stored.unzip();
        self.waiting.lock().revisable.extend(revisable.flatten().map(|kept| (target.id, kept)));
        let endpoint = self.store.ensure_endpoint(endpoint).await?.id;
        Ok(Registration { endpoint, target: target.id, checkpoint, facts: target.facts })
    }

    fn append(&self, append: Append) {
        let changes: Vec<_> =
            append.intervals.iter().map(|interval| (Change::of(interval), interval.replaces)).collect();
        let Waiting { pending, revisable, .. } = &mut *self.waiting.lock();
        let pending = pending.entry(append.target).or_default();
        for (change, replaces) in changes {
            let change = if replaces {
                revisable.entry(append.target).or_default().revise(change)
            } else {
                Some(change)
            };
            pending.changes.extend(change);
        }
        if let Some(checkpoint) = append.checkpoint {
            pending.checkpoint = Some((checkpoint, revisable.get(&append.target).cloned()));
        }
        pending.facts = append.facts.or(pending.facts.take());
        self.appended.notify_one();
    }

    fn retire(&self, target: TargetId, at: UnixMs) {
        let mut waiting = self.waiting.lock();
        waiting.revisable.remove(&target);
        // When the collector itself stops, its replicas are still running, so they are not marked as gone.
        if !self.shutdown.is_cancelled() {
            waiting.pending.entry(target).or_default().changes.push(Change::retirement(at));
            self.appended.notify_one();
        }
    }

    /// Waits until the spool has the scrapes. `sent` waits until the remote store has them.
    async fn flush(&self) -> Result<()> {
        let (flush, committed) = oneshot::channel();
        self.waiting.lock().flushes.push(flush);
        self.appended.notify_one();
        self.stopped
            .run_until_cancelled(committed)
            .await
            .context("the spool has stopped")??
            .map_err(Error::msg)
    }
}

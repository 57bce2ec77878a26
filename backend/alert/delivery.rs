//! Runs all alerting. Each receiver has tasks of its own, so that a dead one delays no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::queue::{QueueNotifiers, StoredQueue};
use super::unstored::UnstoredAlerts;
use super::{Receiver, heartbeat, queue_due_alerts};
use crate::collect::Collector;
use crate::config::Source;
use crate::diagnose::Thresholds;
use crate::health::{METRICS, supervise};
use crate::input::ServiceUrl;
use crate::signal::UnixMs;
use crate::store::Store;
use crate::store::diagnosis::StoredReceiver;

const POLL_EVERY: Duration = Duration::from_secs(1);
const POLL_WITHOUT_RECEIVERS: Duration = Duration::from_secs(15);

/// The addresses that the config file gives. They are secrets, and are never stored.
#[derive(Clone, Debug, Default)]
pub struct Destinations {
    pub receivers: Vec<Receiver>,
    pub heartbeat: Option<ServiceUrl>,
}

/// Runs until it is dropped. An incident's alert that was being sent is sent again at the next start.
/// `base_url` is the address of the pages.
pub async fn run(
    store: Store,
    collector: Collector,
    base_url: Url,
    configured: watch::Receiver<Destinations>,
    thresholds: watch::Receiver<Arc<Thresholds>>,
) {
    let receivers = watch::Sender::new(configured.borrow().receivers.clone());
    let queues = || Queues {
        store: store.clone(),
        base_url: base_url.clone(),
        configured: configured.clone(),
        receivers: receivers.clone(),
        running: HashMap::new(),
    };
    let unstored = || UnstoredAlerts::new(store.clone(), collector.clone(), base_url.clone());
    tokio::join!(
        supervise("alert queueing", || queues().run()),
        supervise("service alert", || unstored().run(receivers.subscribe(), thresholds.clone())),
        supervise("heartbeat", || heartbeat::run(configured.clone())),
    );
}

struct RunningQueue {
    receiver: Receiver,
    notifiers: Arc<QueueNotifiers>,
    _task: AbortOnDropHandle<()>,
}

/// Queues the alerts that are due, and keeps a task running for each receiver's stored queue.
struct Queues {
    store: Store,
    base_url: Url,
    configured: watch::Receiver<Destinations>,
    /// Every receiver as last read, so that they stay known when the database cannot be read.
    receivers: watch::Sender<Vec<Receiver>>,
    running: HashMap<i64, RunningQueue>,
}

impl Queues {
    async fn run(mut self) {
        let mut was_failing = false;
        loop {
            // What is already queued must go out even if nothing new can be queued.
            let announced = queue_due_alerts(&self.store, UnixMs::now()).await;
            let outcome = announced.and(self.sync_receivers().await);
            if let (Err(error), false) = (&outcome, was_failing) {
                tracing::warn!("cannot queue alerts just now: {error:#}");
            }
            was_failing = outcome.is_err();
            if self.running.is_empty() {
                tokio::time::timeout(POLL_WITHOUT_RECEIVERS, self.store.receiver_added()).await.ok();
            } else {
                tokio::time::sleep(POLL_EVERY).await;
            }
        }
    }

    /// Starts and stops tasks as receivers come and go, and wakes those that have alerts waiting.
    async fn sync_receivers(&mut self) -> Result<()> {
        let all = self.store.receivers().await?;
        METRICS.alerts_queued.set(all.iter().map(|stored| i64::from(stored.queued)).sum());
        let mut before = std::mem::take(&mut self.running);
        for stored in all {
            let Some(receiver) = self.receiver(&stored) else { continue };
            let unchanged = before.remove(&stored.id).filter(|running| running.receiver == receiver);
            let running = unchanged.unwrap_or_else(|| self.start(stored.id, receiver));
            if stored.queued > 0 {
                running.notifiers.work.notify_one();
                // Sending a test clears the stored failure. It is also absent if it could not be stored.
                if stored.failure.is_none() && self.store.write_warning().is_none() {
                    running.notifiers.retry.notify_waiters();
                }
            }
            self.running.insert(stored.id, running);
        }
        self.receivers.send_replace(self.running.values().map(|running| running.receiver.clone()).collect());
        Ok(())
    }

    fn receiver(&self, stored: &StoredReceiver) -> Option<Receiver> {
        match &stored.url {
            Some(url) => Receiver::new(&stored.name, stored.kind, url, Source::Managed).ok(),
            None => self
                .configured
                .borrow()
                .receivers
                .iter()
                .find(|receiver| receiver.name == stored.name)
                .cloned(),
        }
    }

    fn start(&self, receiver_id: i64, receiver: Receiver) -> RunningQueue {
        let (store, base_url, notifiers) =
            (self.store.clone(), self.base_url.clone(), Arc::<QueueNotifiers>::default());
        let queue = StoredQueue {
            store,
            receiver_id,
            receiver: receiver.clone(),
            base_url,
            notifiers: notifiers.clone(),
        };
        let task = tokio::spawn(supervise("alert delivery", move || queue.clone().run()));
        RunningQueue { receiver, notifiers, _task: AbortOnDropHandle::new(task) }
    }
}

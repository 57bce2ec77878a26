//! Keeps a task running for each receiver, so that a dead one delays no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::lane::{Lane, Wakers};
use super::{Receiver, announce_due};
use crate::config::Source;
use crate::health::supervise;
use crate::signal::UnixMs;
use crate::store::Store;
use crate::store::diagnosis::StoredReceiver;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// So that a full disk does not fill the log too.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(10);

struct Running {
    receiver: Receiver,
    wakers: Arc<Wakers>,
    _task: AbortOnDropHandle<()>,
}

pub struct Delivery {
    store: Store,
    home: Url,
    configured: watch::Receiver<Vec<Receiver>>,
    running: HashMap<i64, Running>,
}

impl Delivery {
    /// `home` is the address of the pages. `configured` holds the URLs that are not stored.
    pub fn new(store: Store, home: Url, configured: watch::Receiver<Vec<Receiver>>) -> Self {
        Self { store, home, configured, running: HashMap::new() }
    }

    /// Runs until it is dropped. An alert that was on its way is then sent again at the next start.
    pub async fn run(mut self) {
        loop {
            if let Err(error) = self.look().await {
                tracing::warn!("cannot queue alerts just now: {error:#}");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    async fn look(&mut self) -> Result<()> {
        announce_due(&self.store, UnixMs::now()).await?;
        let all = self.store.receivers().await?;
        let mut before = std::mem::take(&mut self.running);
        for stored in all {
            let Some(receiver) = self.receiver(&stored) else { continue };
            let unchanged = before.remove(&stored.id).filter(|running| running.receiver == receiver);
            let running = unchanged.unwrap_or_else(|| self.start(stored.id, receiver));
            if stored.queued > 0 {
                running.wakers.work.notify_one();
                if stored.failure.is_none() {
                    running.wakers.retry.notify_waiters();
                }
            }
            self.running.insert(stored.id, running);
        }
        Ok(())
    }

    fn receiver(&self, stored: &StoredReceiver) -> Option<Receiver> {
        match &stored.url {
            Some(url) => Receiver::new(&stored.name, stored.kind, url, Source::Managed).ok(),
            None => self.configured.borrow().iter().find(|receiver| receiver.name == stored.name).cloned(),
        }
    }

    fn start(&self, id: i64, receiver: Receiver) -> Running {
        let (store, home, wakers) = (self.store.clone(), self.home.clone(), Arc::<Wakers>::default());
        let lane = Lane { store, id, receiver: receiver.clone(), home, wakers: wakers.clone() };
        Running {
            receiver,
            wakers,
            _task: AbortOnDropHandle::new(tokio::spawn(supervise("alert delivery", move || {
                lane.clone().run()
            }))),
        }
    }
}

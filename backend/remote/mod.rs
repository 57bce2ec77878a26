//! A Prometheus-compatible store in place of SQLite's history, and importing from one.

mod client;
mod import;
mod names;
mod read;
mod settings;
mod write;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

pub use import::{ImportArguments, Imported, import};
pub use read::RemoteHistory;
pub use settings::Settings;
pub use write::{Shard, Spool};

use crate::collect::EndpointHealth;
use crate::health::supervise;
use crate::signal::{History, Sink};
use crate::store::Store;

/// How long a server waits at its start to learn the store's endpoints.
const FIRST_LOOK: Duration = Duration::from_secs(3);

/// A server's reading from and writing to a remote store. The targets that the server scrapes itself are
/// written like a collector's.
pub struct Remote {
    spool: Arc<Spool>,
    history: Arc<RemoteHistory>,
}

impl Remote {
    /// Returns `None` if the settings name no store. A store that is down is not an error, and is read once
    /// it is up.
    pub async fn open(
        settings: &Settings,
        store: &Store,
        shutdown: &CancellationToken,
    ) -> Result<Option<Self>> {
        if !settings.is_given() {
            return Ok(None);
        }
        let history = Arc::new(RemoteHistory::new(settings, store)?);
        let spool = Spool::open(settings, store, Shard::WHOLE, shutdown).await?;
        tokio::time::timeout(FIRST_LOOK, history.refresh()).await.ok();
        let polled = history.clone();
        let polling = supervise("remote store polling", move || polled.clone().poll_forever());
        tokio::spawn(shutdown.clone().run_until_cancelled_owned(polling));
        Ok(Some(Self { spool, history }))
    }

    pub fn sink(&self) -> Arc<dyn Sink> {
        self.spool.clone()
    }

    pub fn history(&self) -> Arc<dyn History> {
        self.history.clone()
    }

    /// Gives the function for `Collector::with_remote_health`.
    pub fn health(&self) -> impl Fn(&str) -> Option<EndpointHealth> + Send + Sync + 'static {
        let history = self.history.clone();
        move |endpoint| history.health(endpoint)
    }

    pub async fn close(&self) {
        self.spool.close().await;
    }
}

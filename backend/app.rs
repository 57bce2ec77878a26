//! The handles that `service` and the diagnosis loop share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::collect::Collector;
use crate::diagnose::Thresholds;
use crate::oidc;
use crate::signal::History;
use crate::store::Store;

/// Clones are cheap.
#[derive(Clone)]
pub struct App {
    /// Endpoints, users, settings and incidents.
    pub store: Store,
    /// Where the measurements are kept. It is either `store` or a remote store.
    pub history: Arc<dyn History>,
    pub collector: Collector,
    /// The config file's `[incidents]` table, which is replaced when the file is read again.
    pub thresholds: watch::Sender<Arc<Thresholds>>,
    /// The data are the demo's, and every page says so.
    pub simulated: bool,
    /// Cancelled when the server is told to stop.
    pub shutdown: CancellationToken,
    /// Collectors elsewhere do the scraping, and `history` is their store.
    pub remote: bool,
    /// Why the config file could not be reloaded, while the old settings keep running.
    pub config_error: Arc<Mutex<Option<String>>>,
    /// The OpenID Connect provider through which people sign in.
    pub oidc: Option<Arc<oidc::Provider>>,
}

impl App {
    /// An app whose history is its own SQLite.
    pub fn local(store: Store, collector: Collector) -> Self {
        Self {
            history: Arc::new(store.clone()),
            store,
            collector,
            thresholds: watch::Sender::default(),
            simulated: false,
            shutdown: CancellationToken::new(),
            remote: false,
            config_error: Arc::default(),
            oidc: None,
        }
    }
}

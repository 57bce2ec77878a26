//! The application layer: everything that a page, a route or a command can ask for or change.
//!
//! It knows nothing of HTTP or templates, and its errors are `ServiceError`s. Each file holds one
//! subject, and adds its methods to one or both of two types:
//!
//! - `Service` does what concerns the whole installation, and makes every change.
//! - `EndpointReader` reads one endpoint with one caller's rights. Whatever it returns is already
//!   limited to the caller's range of time, and holds no address that the caller may not see.

pub mod accounts;
pub mod alerts;
pub mod all_incidents;
pub mod analyses;
mod chart_tables;
pub mod endpoints;
mod error;
pub mod export_preview;
mod fleet_cache;
pub mod health;
pub mod import;
pub mod incidents;
mod kubernetes;
pub mod load_test_runs;
mod load_tests;
pub mod locations;
mod mask;
pub mod notes;
pub mod objectives;
pub mod oidc;
pub mod overview;
mod passwords;
mod pins;
mod policies;
pub mod prices;
mod reader;
pub mod recent_activity;
mod recent_requests;
pub mod requests;
pub mod share_links;
pub mod snapshot;
mod specs;
pub mod status;
mod stored_health;
mod stored_spans;
pub mod tables;
pub mod taps;
pub mod traces;
pub mod trial;
mod usage;
mod weekly_summary;

use std::path::Path;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use error::{ServiceError, ServiceResult};
pub use reader::EndpointReader;

use crate::app::App;
use crate::collect::Collector;
// These are the lower layers' plain data types that this layer's methods return.
pub use crate::collect::{EndpointHealth, NotServing, TargetHealth};
pub use crate::store::TargetInfo;
pub use crate::store::diagnosis::StoredPolicy;
use crate::store::{Open, Store};
use crate::tap::Taps;

/// The application. Clones are cheap, and share all state.
#[derive(Clone)]
pub struct Service {
    app: Arc<App>,
    passwords: Arc<passwords::Passwords>,
    specs: Arc<specs::CurrentSpecs>,
    cluster_endpoints: Arc<tokio::sync::Mutex<kubernetes::ClusterEndpoints>>,
    fleet_views: Arc<overview::FleetViews>,
    /// This is false in a command that only opens the data folder, and so knows of no live scrape.
    is_server: bool,
    taps: Arc<Taps>,
    traces: Arc<traces::TraceReceiver>,
    /// This is held during a change that first reads what it then writes.
    change_lock: Arc<tokio::sync::Mutex<()>>,
}

impl Service {
    pub fn new(app: App) -> Self {
        Self {
            taps: Arc::new(Taps::new(app.store.clone(), Arc::new(app.store.clone()))),
            app: Arc::new(app),
            passwords: Arc::default(),
            specs: Arc::default(),
            cluster_endpoints: Arc::default(),
            fleet_views: Arc::default(),
            is_server: true,
            traces: Arc::default(),
            change_lock: Arc::default(),
        }
    }

    /// Opens a data folder for a command that scrapes nothing, runs the command, and closes the folder.
    pub async fn with_data_folder<T>(
        folder: &Path,
        open: Open,
        command: impl AsyncFnOnce(&Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let store = Store::open(folder, open).await?;
        let collector = Collector::new(Arc::new(store.clone()), None);
        let outcome =
            command(&Self { is_server: false, ..Self::new(App::local(store.clone(), collector)) }).await;
        store.close().await;
        outcome
    }

    /// Whether the data come from the demo's simulation.
    pub fn is_simulated(&self) -> bool {
        self.app.simulated
    }

    /// Whether the history is kept in a remote store and not in the data folder.
    pub fn has_remote_history(&self) -> bool {
        self.app.remote
    }

    /// This token is cancelled when the server is told to stop.
    pub fn shutdown(&self) -> &CancellationToken {
        &self.app.shutdown
    }
}

//! What a running server's parts share.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::collect::Collector;
use crate::signal::History;
use crate::store::Store;

/// Cheap to clone.
#[derive(Clone)]
pub struct App {
    /// Endpoints, users, settings and incidents.
    pub store: Store,
    /// The measurements: `store` again, or a remote store.
    pub history: Arc<dyn History>,
    pub collector: Collector,
    /// The data are the demo's, and every page says so.
    pub simulated: bool,
    /// Cancelled when the server is told to stop.
    pub shutdown: CancellationToken,
}

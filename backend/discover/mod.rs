//! Finding an endpoint's replicas: DNS, `file_sd` and `http_sd`.

use serde::Deserialize;
use tokio::sync::watch;

use crate::config::TargetUrl;

/// The keys of one `[[endpoint.discover]]` table that say where to look.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Discovery {}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// The last good list; `None` until a look-up has succeeded.
    pub targets: Option<Vec<TargetUrl>>,
    /// Why the latest look-up failed.
    pub error: Option<String>,
}

impl Discovery {
    /// Looks up again and again, until the receiver is dropped.
    pub fn watch(&self) -> watch::Receiver<Found> {
        todo!()
    }
}

//! Who is asking, and what they may do.

mod arrival;
mod guard;
mod identity;
mod viewer;

use std::time::Duration;

pub use arrival::foreign_origin;
pub use guard::{Access, guard};
pub use viewer::{SHARE_PREFIX, Viewer};

use super::Routes;
use super::site::Site;

/// The longest that a WebSocket outlives its viewer's access.
const CHANGE_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub fn routes() -> Routes {
    Routes::new()
}

/// Polls the database, since the `user` and `token` commands change it from another process.
pub async fn watch_for_changes(site: &Site) {
    loop {
        tokio::time::sleep(CHANGE_POLL_INTERVAL).await;
        if site.access_changes.receiver_count() > 0
            && let Ok(count) = site.app.store.access_changes().await
        {
            site.access_changes.send_if_modified(|seen| std::mem::replace(seen, count) != count);
        }
    }
}

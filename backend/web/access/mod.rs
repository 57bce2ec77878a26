//! Who is asking, what they may do, and the pages on which that is decided.

mod account;
mod guard;
mod identity;
mod oidc;
mod people;
mod request_origin;
mod session_cookie;
mod setup;
mod share;
mod sign_in;
mod viewer;

use std::time::Duration;

pub use guard::{Access, guard};
pub use oidc::prepare_oidc;
pub use request_origin::foreign_origin;
pub use setup::offer_setup;
pub use viewer::{SHARE_PREFIX, Viewer};

use super::Routes;
use super::site::Site;

/// A WebSocket stays open for at most this long after its viewer has lost access.
const CHANGE_POLL_INTERVAL: Duration = Duration::from_millis(750);

pub fn routes() -> Routes {
    Routes::new()
        .get("/setup", Access::Anyone, setup::show)
        .post_once("/setup", Access::Anyone, setup::create_admin)
        .get("/sign-in", Access::Anyone, sign_in::show)
        .post("/sign-in", Access::Anyone, sign_in::sign_in)
        .get(oidc::BEGIN, Access::Anyone, oidc::begin)
        .get(oidc::CALLBACK, Access::Anyone, oidc::finish)
        .post("/sign-out", Access::Anyone, sign_in::sign_out)
        .get("/account", Access::Viewer, account::show)
        .post("/account", Access::Viewer, account::change_password)
        .get("/settings/access", Access::Admin, people::show)
        .post_once("/settings/access/users", Access::Admin, people::add_user)
        .post("/settings/access/users/change", Access::Admin, people::change_user)
        .post("/settings/access/oidc-users/remove", Access::Admin, people::remove_oidc_user)
        .post_once("/settings/access/tokens", Access::Admin, people::add_token)
        .post("/settings/access/tokens/remove", Access::Admin, people::remove_token)
        .post("/settings/access/links/remove", Access::Admin, share::revoke)
        .get("/endpoints/{name}/share", Access::Admin, share::show)
        .post_once("/endpoints/{name}/share", Access::Admin, share::create)
}

/// Polls the database, since the `user` and `token` commands change it from another process.
pub async fn watch_for_changes(site: &Site) {
    loop {
        tokio::time::sleep(CHANGE_POLL_INTERVAL).await;
        if site.access_changes.receiver_count() > 0
            && let Ok(count) = site.service.access_changes().await
        {
            site.access_changes.send_if_modified(|seen| std::mem::replace(seen, count) != count);
        }
    }
}

//! Who is asking, as handlers and templates see them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::response::Redirect;

use super::identity::{Credential, Identity};
use super::request_origin::{RequestOrigin, foreign_origin};
use crate::service::accounts::{Secret, UserRole};
use crate::service::share_links::ShareLink;
use crate::signal::UnixMs;
use crate::web::site::Site;
use crate::web::{WebError, WebResult};

/// A share link is a second base path, `/share/SECRET`, so every link and socket under it carries
/// the secret and no cookie is needed.
pub const SHARE_PREFIX: &str = "/share/";

/// Timers stand still while a machine sleeps, so an expiry is checked at least this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(300);

/// Clones are cheap.
#[derive(Clone)]
pub struct Viewer(Arc<Request>);

struct Request {
    site: Arc<Site>,
    origin: RequestOrigin,
    credential: Credential,
    identity: Identity,
}

impl Viewer {
    pub(in crate::web) async fn identify(
        site: Arc<Site>,
        peer: IpAddr,
        headers: &HeaderMap,
        share_secret: Option<Secret>,
    ) -> Self {
        let origin = RequestOrigin::new(&site.settings, peer, headers);
        let credential = share_secret
            .map_or_else(|| Credential::in_headers(&site.settings, &origin, headers), Credential::ShareLink);
        let identity = credential.identity(&site, &origin, UnixMs::now()).await;
        let identity = identity.unwrap_or_else(|error| Identity::Refused(error.into()));
        Self(Arc::new(Request { site, origin, credential, identity }))
    }

    /// Ignores any credential that the request presents.
    pub(in crate::web) fn signed_out(site: Arc<Site>, peer: IpAddr, headers: &HeaderMap) -> Self {
        let (origin, credential) =
            (RequestOrigin::new(&site.settings, peer, headers), Credential::Sessions(Vec::new()));
        Self(Arc::new(Request { site, origin, credential, identity: Identity::SignedOut }))
    }

    /// Whether they may see every endpoint.
    pub fn may_view(&self) -> bool {
        self.identity().role().is_some()
    }

    pub fn is_admin(&self) -> bool {
        self.identity().role() == Some(UserRole::Admin)
    }

    /// Whether they came by a share link, and so may see one endpoint and no addresses.
    pub fn is_shared(&self) -> bool {
        self.share_link().is_some()
    }

    /// Returns the name of the person or of the token.
    pub fn user_name(&self) -> Option<&str> {
        match self.identity() {
            Identity::User(session) => Some(&session.user_name),
            Identity::ProxyUser { name, .. } => Some(name),
            Identity::Script(token) => Some(&token.name),
            _ => None,
        }
    }

    pub fn can_sign_in(&self) -> bool {
        matches!(self.identity(), Identity::Visitor | Identity::SignedOut)
    }

    pub fn can_sign_out(&self) -> bool {
        matches!(self.identity(), Identity::User(_))
    }

    /// Returns a route's path as this viewer must ask for it, under the base path and their share link.
    pub fn link(&self, path: &str) -> String {
        let base_path = self.site().settings.base_path();
        match &self.0.credential {
            Credential::ShareLink(secret) if self.is_shared() => {
                format!("{base_path}{SHARE_PREFIX}{}{path}", secret.expose())
            }
            _ => format!("{base_path}{path}"),
        }
    }

    pub fn absolute_link(&self, path: &str) -> String {
        format!("{}{}", self.0.origin.own_origin, self.link(path))
    }

    pub fn redirect(&self, path: &str) -> Redirect {
        Redirect::to(&self.link(path))
    }

    pub(in crate::web) fn site(&self) -> &Site {
        &self.0.site
    }

    pub(in crate::web) fn credential_hash(&self) -> Vec<u8> {
        self.0.credential.hash()
    }

    pub(in crate::web) fn client_address(&self) -> IpAddr {
        self.0.origin.client
    }

    pub(in crate::web) fn share_link(&self) -> Option<&ShareLink> {
        match self.identity() {
            Identity::Shared(link) => Some(link),
            _ => None,
        }
    }

    /// A browser sends our cookies with a WebSocket that any site opens, so the origin must be checked. A request
    /// with a token is exempt, because a browser never adds one by itself.
    pub(in crate::web) fn require_own_origin(&self) -> WebResult<()> {
        let is_script = matches!(self.identity(), Identity::Script(_));
        if self.0.origin.has_foreign_origin && !is_script { Err(foreign_origin()) } else { Ok(()) }
    }

    /// Waits until the request's credential is revoked or expires, or until its role changes.
    pub(in crate::web) async fn access_ended(&self) {
        let Request { site, origin, credential, identity } = &*self.0;
        let mut changes = site.access_changes.subscribe();
        loop {
            let now = UnixMs::now();
            if !credential.identity(site, origin, now).await.is_ok_and(|current| current == *identity) {
                return;
            }
            let until_expiry =
                identity.expires().map_or(Duration::MAX, |expires| (expires - now).to_duration());
            tokio::time::timeout(until_expiry.min(RECHECK_INTERVAL), changes.changed()).await.ok();
        }
    }

    pub(super) fn origin(&self) -> &RequestOrigin {
        &self.0.origin
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.0.identity
    }
}

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = WebError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> WebResult<Self> {
        parts.extensions.get().cloned().ok_or_else(WebError::internal)
    }
}

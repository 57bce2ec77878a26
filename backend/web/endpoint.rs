//! The endpoint that a route's `{name}` means, as the viewer may see it.

use anyhow::Result;
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

use super::{Mask, Viewer, WebError, WebResult};
use crate::app::App;
use crate::collect::EndpointHealth;
use crate::signal::EndpointId;
use crate::store::TargetInfo;
use crate::store::access::ShareLink;

/// What a share link calls an endpoint whose name is a target's address.
const STAND_IN_NAME: &str = "Shared endpoint";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `/endpoints/{name}`, for `Viewer::link`.
pub fn endpoint_path(name: &str) -> String {
    format!("/endpoints/{}", path_segment(name))
}

pub fn path_segment(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, ESCAPED)
}

#[derive(Clone)]
pub struct Endpoint {
    pub id: EndpointId,
    /// For showing and for links. Look things up by `id`: a share link may see a stand-in.
    pub name: String,
    stored_name: String,
    hides_addresses: bool,
    app: App,
}

impl Endpoint {
    pub fn path(&self) -> String {
        endpoint_path(&self.name)
    }

    pub fn api_path(&self) -> String {
        format!("/api/v1{}", self.path())
    }

    /// Hides target addresses from a share link, and changes nothing for anyone else.
    pub async fn mask(&self) -> Result<Mask> {
        if !self.hides_addresses {
            return Ok(Mask::default());
        }
        Ok(Mask::hiding(&self.app.store.targets(self.id).await?))
    }

    pub async fn targets(&self) -> Result<Vec<TargetInfo>> {
        let mut targets = self.app.store.targets(self.id).await?;
        if self.hides_addresses {
            let mask = Mask::hiding(&targets);
            targets.iter_mut().for_each(|target| mask.hide_in_target(target));
        }
        Ok(targets)
    }

    /// `None` for an endpoint that only has history.
    pub async fn health(&self) -> Result<Option<EndpointHealth>> {
        let mut health = self.app.collector.health(&self.stored_name);
        if let Some(health) = health.as_mut().filter(|_| self.hides_addresses) {
            self.mask().await?.hide_in_health(health);
        }
        Ok(health)
    }

    /// The one endpoint that a share link shows.
    pub(super) async fn of_link(app: &App, link: &ShareLink) -> Result<Self> {
        let stored_name = link.endpoint_name.clone();
        let targets = app.store.targets(link.endpoint).await?;
        let live = app.collector.health(&stored_name).into_iter().flat_map(|health| health.targets);
        let mut addresses =
            targets.into_iter().map(|target| target.name).chain(live.map(|target| target.url));
        // An endpoint that was given no name is called `host:port`.
        let is_address = stored_name.rsplit_once(':').is_some_and(|(host, port)| {
            port.parse::<u16>().is_ok() && addresses.any(|address| address.contains(host))
        });
        let name = if is_address { STAND_IN_NAME.to_owned() } else { stored_name.clone() };
        Ok(Self { id: link.endpoint, name, stored_name, hides_addresses: true, app: app.clone() })
    }

    async fn find(viewer: &Viewer, name: &str) -> Result<Option<Self>> {
        let app = &viewer.site().app;
        if let Some(link) = viewer.share_link() {
            return Ok(Some(Self::of_link(app, link).await?).filter(|endpoint| endpoint.name == name));
        }
        Ok(app.store.endpoint(name).await?.map(|found| Self {
            id: found.id,
            stored_name: found.name.clone(),
            name: found.name,
            hides_addresses: false,
            app: app.clone(),
        }))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Endpoint {
    type Rejection = WebError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> WebResult<Self> {
        if let Some(found_by_guard) = parts.extensions.get::<Self>() {
            return Ok(found_by_guard.clone());
        }
        let viewer = Viewer::from_request_parts(parts, state).await?;
        let params = RawPathParams::from_request_parts(parts, state).await.map_err(WebError::bad_request)?;
        let name = params.iter().find(|(key, _)| *key == "name").map_or("", |(_, name)| name.trim());
        Self::find(&viewer, name).await?.ok_or_else(|| {
            WebError::not_found(format_args!("there is no endpoint named {name:?}; check its spelling"))
        })
    }
}

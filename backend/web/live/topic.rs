//! What a socket follows: a page's content or, for a script, an endpoint's summary.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::query::Params;
use crate::signal::{EndpointId, UnixMs};
use crate::web::pages::{Screen, Shell, Tab, View};
use crate::web::{Endpoint, WebResult};

/// Statuses, incidents, notes and the age of the data change without a scrape.
const ENDPOINT_REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// The list of all endpoints follows the clock, since some endpoint has new data at every moment.
const LIST_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Topic {
    /// The first viewer's. Everyone who shares the topic's key would be shown the same.
    pub shell: Shell,
    pub kind: Kind,
}

pub enum Kind {
    Page(Screen, View),
    Summary(Endpoint, Params),
}

#[derive(PartialEq)]
pub enum Rendering {
    Page { html: String, newest: Option<UnixMs> },
    Summary(Value),
}

/// Everything that a rendering depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    endpoint: Option<(EndpointId, String)>,
    page: Option<(Option<Tab>, View)>,
    params: Option<Params>,
    /// Holds a share link's secret, so each link has feeds of its own.
    root: String,
    is_admin: bool,
    own_zone: String,
}

impl Topic {
    pub fn key(&self) -> Key {
        let (page, params) = match &self.kind {
            Kind::Page(screen, view) => (Some((screen.endpoint().map(|(_, tab)| tab), view.clone())), None),
            Kind::Summary(_, params) => (None, Some(params.clone())),
        };
        Key {
            endpoint: self.endpoint().map(|endpoint| (endpoint.id, endpoint.name.clone())),
            page,
            params,
            root: self.shell.link("/"),
            is_admin: self.shell.viewer.is_admin(),
            own_zone: self.shell.own_zone_name().to_owned(),
        }
    }

    pub fn changes(&self) -> Option<watch::Receiver<()>> {
        self.endpoint().map(|endpoint| endpoint.changes())
    }

    /// The longest that it goes without being rendered again.
    pub fn refresh_interval(&self) -> Duration {
        if self.endpoint().is_some() { ENDPOINT_REFRESH_INTERVAL } else { LIST_REFRESH_INTERVAL }
    }

    pub async fn render(&self) -> WebResult<Rendering> {
        match &self.kind {
            Kind::Page(screen, view) => {
                let content = screen.render(&self.shell, view).await?;
                Ok(Rendering::Page { html: content.html, newest: content.newest })
            }
            Kind::Summary(endpoint, params) => self.summary(endpoint, params).await.map(Rendering::Summary),
        }
    }

    async fn summary(&self, endpoint: &Endpoint, params: &Params) -> WebResult<Value> {
        let (summary, context) = (endpoint.summary(params).await?, endpoint.context().await?);
        let status = endpoint.snapshot(context.now).await?.status();
        Ok(json!({
            "endpoint": endpoint.name,
            "status": status.state,
            "reason": status.reason,
            "newest_ms": context.extent.filter(|_| endpoint.may_see(context.now)).map(|extent| extent.newest),
            "summary": summary,
        }))
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        match &self.kind {
            Kind::Page(screen, _) => screen.endpoint().map(|(endpoint, _)| endpoint),
            Kind::Summary(endpoint, _) => Some(endpoint),
        }
    }
}

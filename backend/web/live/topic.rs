//! A topic is what a socket follows: a page's content or, for a script, an endpoint's summary.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use askama::Template;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::query::Params;
use crate::signal::{EndpointId, UnixMs};
use crate::web::pages::{Layout, LivePage, View};
use crate::web::{Endpoint, WebResult};

/// Statuses, incidents, notes and the age of the data change without a scrape.
const ENDPOINT_REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// The list of all endpoints is rendered on a timer, because some endpoint has new data at every moment.
const LIST_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Topic {
    /// The layout of the first viewer. Everyone whose topic has the same key would be shown the same.
    pub layout: Layout,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    Page(LivePage, Box<View>),
    Summary(Endpoint, Params),
}

/// This takes the place of a page whose endpoint is deleted while it is open.
#[derive(Template)]
#[template(path = "endpoint_deleted.html")]
struct Deleted<'a> {
    layout: &'a Layout,
    name: &'a str,
}

pub enum Rendering {
    Page { html: String, newest: Option<UnixMs> },
    Summary(Value),
}

/// Everything that a rendering depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    endpoint: Option<(EndpointId, String)>,
    page: Option<(Discriminant<LivePage>, View)>,
    params: Option<Params>,
    /// This holds a share link's secret, so each link has feeds of its own.
    root: String,
    is_admin: bool,
    own_zone: String,
}

impl Topic {
    pub fn key(&self) -> Key {
        let (page, params) = match &self.kind {
            Kind::Page(page, view) => (Some((discriminant(page), View::clone(view))), None),
            Kind::Summary(_, params) => (None, Some(params.clone())),
        };
        Key {
            endpoint: self.endpoint().map(|endpoint| (endpoint.id, endpoint.name.clone())),
            page,
            params,
            root: self.layout.link("/"),
            is_admin: self.layout.viewer.is_admin(),
            own_zone: self.layout.own_zone_name().to_owned(),
        }
    }

    pub fn changes(&self) -> Option<watch::Receiver<()>> {
        self.endpoint().map(|endpoint| endpoint.changes())
    }

    /// Returns the longest time for which the topic goes without being rendered again.
    pub fn refresh_interval(&self) -> Duration {
        if self.endpoint().is_some() { ENDPOINT_REFRESH_INTERVAL } else { LIST_REFRESH_INTERVAL }
    }

    /// Opens the endpoint again, since its name and its targets may have changed, and renders the topic.
    /// Returns `None` if the endpoint has been deleted.
    pub async fn render(mut self) -> WebResult<Option<Rendering>> {
        let endpoint = match &mut self.kind {
            Kind::Page(LivePage::Activity(endpoint) | LivePage::Replicas(endpoint), _)
            | Kind::Summary(endpoint, _) => Some(endpoint),
            Kind::Page(..) => None,
        };
        if let Some(endpoint) = endpoint {
            let Some(reader) = endpoint.reopen().await? else { return Ok(None) };
            *endpoint = Endpoint(reader);
        }
        Ok(Some(match &self.kind {
            Kind::Page(page, view) => {
                let content = page.render(&self.layout, view).await?;
                Rendering::Page { html: content.html, newest: content.newest }
            }
            Kind::Summary(endpoint, params) => Rendering::Summary(self.summary(endpoint, params).await?),
        }))
    }

    /// Returns what a page shows once its endpoint has been deleted. A script is told by its socket closing.
    pub fn after_deletion(&self) -> Option<Rendering> {
        let endpoint = self.endpoint().filter(|_| matches!(self.kind, Kind::Page(..)))?;
        let html = Deleted { layout: &self.layout, name: &endpoint.name }.render().ok()?;
        Some(Rendering::Page { html, newest: None })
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
            Kind::Page(page, _) => page.endpoint().map(|(endpoint, _)| endpoint),
            Kind::Summary(endpoint, _) => Some(endpoint),
        }
    }
}

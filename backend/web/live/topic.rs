//! What a socket follows: a page's content or, for a script, an endpoint's summary.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::app::App;
use crate::query::{self, DEFAULT_STEPS, Params};
use crate::signal::{EndpointId, UnixMs};
use crate::web::pages::{Screen, Shell, Subject, Tab, View};
use crate::web::{Endpoint, Mask, WebResult, data};

/// Statuses, incidents, notes and the age of the data change without a scrape.
const ENDPOINT_HEARTBEAT: Duration = Duration::from_secs(5);
/// The list of all endpoints follows the clock, since some endpoint has new data at every moment.
const LIST_HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Topic {
    pub app: App,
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
        self.endpoint().map(|endpoint| self.app.history.changes(endpoint.id))
    }

    /// The longest that it goes without being rendered again.
    pub fn heartbeat(&self) -> Duration {
        if self.endpoint().is_some() { ENDPOINT_HEARTBEAT } else { LIST_HEARTBEAT }
    }

    pub async fn render(&self) -> WebResult<Rendering> {
        match &self.kind {
            Kind::Page(screen, view) => {
                let content = screen.render(&self.app, &self.shell, view).await?;
                Ok(Rendering::Page { html: content.html, newest: content.newest })
            }
            Kind::Summary(endpoint, params) => self.summary(endpoint, params).await.map(Rendering::Summary),
        }
    }

    async fn summary(&self, endpoint: &Endpoint, params: &Params) -> WebResult<Value> {
        let (app, viewer) = (&self.app, &self.shell.viewer);
        let (query, context) = data::resolve(app, viewer, endpoint, params).await?;
        let status = Subject::load(app, viewer, endpoint, context.now).await?.status();
        let query = query.in_round_steps(DEFAULT_STEPS, &context);
        let mut summary = query::summary(&*app.history, endpoint.id, query, &context).await?;
        hide_addresses(&mut summary, &endpoint.mask().await?);
        Ok(json!({
            "endpoint": endpoint.name,
            "status": status.state,
            "reason": status.reason,
            "newest_ms": context.extent.filter(|_| context.limit.is_none()).map(|extent| extent.newest),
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

/// A summary holds text only in its keys of a split and in its warnings.
fn hide_addresses(summary: &mut Value, mask: &Mask) {
    match summary {
        Value::String(text) => *text = mask.text(text),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_addresses(item, mask)),
        Value::Object(fields) => fields.values_mut().for_each(|field| hide_addresses(field, mask)),
        _ => {}
    }
}

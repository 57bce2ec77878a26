//! The pages that update by themselves. The first response and every live update come from `render`.

use askama::Template;
use axum::response::Html;

use super::view::View;
use super::{Layout, Tab, activity, all_incidents, endpoints, replicas, requests};
use crate::signal::UnixMs;
use crate::web::{Endpoint, WebResult, render};

#[derive(Clone)]
pub enum LivePage {
    Endpoints,
    AllIncidents,
    Activity(Endpoint),
    Requests(Endpoint),
    Replicas(Endpoint),
}

/// The part of a page that updates. It holds nothing that differs between viewers of the same role.
pub struct Content {
    pub html: String,
    /// The time of the newest data in it.
    pub newest: Option<UnixMs>,
}

#[derive(Template)]
#[template(path = "live_page.html")]
struct Page {
    layout: Layout,
    title: String,
    stylesheets: &'static [&'static str],
    content: String,
    /// Where the form for a note posts, for those who may.
    notes_href: Option<String>,
    has_range: bool,
    shows_requests: bool,
}

impl LivePage {
    pub async fn render(&self, layout: &Layout, view: &View) -> WebResult<Content> {
        match self {
            Self::Endpoints => endpoints::render(layout, view).await,
            Self::AllIncidents => all_incidents::render(layout, view).await,
            Self::Activity(endpoint) => activity::render(layout, endpoint, view).await,
            Self::Requests(endpoint) => requests::render(layout, endpoint, view).await,
            Self::Replicas(endpoint) => replicas::render(layout, endpoint, view).await,
        }
    }

    pub fn endpoint(&self) -> Option<(&Endpoint, Tab)> {
        match self {
            Self::Endpoints | Self::AllIncidents => None,
            Self::Activity(endpoint) => Some((endpoint, Tab::Activity)),
            Self::Requests(endpoint) => Some((endpoint, Tab::Requests)),
            Self::Replicas(endpoint) => Some((endpoint, Tab::Replicas)),
        }
    }

    async fn page(self, layout: Layout, view: &View) -> WebResult<Html<String>> {
        let content = self.render(&layout, view).await?.html;
        let endpoint = self.endpoint();
        let title = endpoint.map(|(endpoint, tab)| format!("{} · {}", endpoint.name, tab.label()));
        let writable = endpoint.filter(|_| layout.viewer.is_admin());
        let (name, stylesheets): (_, &[_]) = match self {
            Self::Endpoints => ("Endpoints", &["activity.css", "fleet.css"]),
            Self::AllIncidents => ("Incidents", &["activity.css", "incidents.css", "fleet.css"]),
            _ => ("", &["activity.css"]),
        };
        render(&Page {
            title: title.unwrap_or_else(|| name.to_owned()),
            stylesheets,
            content,
            notes_href: writable.map(|(endpoint, _)| layout.link(&format!("{}/notes", endpoint.api_path()))),
            has_range: endpoint.is_some(),
            shows_requests: matches!(self, Self::Requests(_)),
            layout,
        })
    }
}

pub async fn endpoints(layout: Layout, view: View) -> WebResult<Html<String>> {
    LivePage::Endpoints.page(layout, &view).await
}

pub async fn all_incidents(layout: Layout, view: View) -> WebResult<Html<String>> {
    LivePage::AllIncidents.page(layout, &view).await
}

pub async fn activity(layout: Layout, endpoint: Endpoint, view: View) -> WebResult<Html<String>> {
    LivePage::Activity(endpoint).page(layout, &view).await
}

pub async fn replicas(layout: Layout, endpoint: Endpoint, view: View) -> WebResult<Html<String>> {
    LivePage::Replicas(endpoint).page(layout, &view).await
}

pub async fn requests(layout: Layout, endpoint: Endpoint, view: View) -> WebResult<Html<String>> {
    LivePage::Requests(endpoint).page(layout, &view).await
}

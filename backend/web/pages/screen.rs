//! The pages that update by themselves. The first response and every live update come from `render`.

use askama::Template;
use axum::response::Html;

use super::view::View;
use super::{Shell, Tab, activity, all_incidents, endpoints, replicas, requests};
use crate::signal::UnixMs;
use crate::web::{Endpoint, WebResult, render};

#[derive(Clone)]
pub enum Screen {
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
#[template(path = "screen.html")]
struct Page {
    shell: Shell,
    title: String,
    stylesheets: &'static [&'static str],
    content: String,
    /// Where the form for a note posts, for those who may.
    notes_href: Option<String>,
    has_range: bool,
    shows_requests: bool,
}

impl Screen {
    pub async fn render(&self, shell: &Shell, view: &View) -> WebResult<Content> {
        match self {
            Self::Endpoints => endpoints::render(shell, view).await,
            Self::AllIncidents => all_incidents::render(shell, view).await,
            Self::Activity(endpoint) => activity::render(shell, endpoint, view).await,
            Self::Requests(endpoint) => requests::render(shell, endpoint, view).await,
            Self::Replicas(endpoint) => replicas::render(shell, endpoint, view).await,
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

    async fn page(self, shell: Shell, view: &View) -> WebResult<Html<String>> {
        let content = self.render(&shell, view).await?.html;
        let endpoint = self.endpoint();
        let title = endpoint.map(|(endpoint, tab)| format!("{} · {}", endpoint.name, tab.label()));
        let writable = endpoint.filter(|_| shell.viewer.is_admin());
        let (name, stylesheets): (_, &[_]) = match self {
            Self::Endpoints => ("Endpoints", &["activity.css", "fleet.css"]),
            Self::AllIncidents => ("Incidents", &["activity.css", "incidents.css", "fleet.css"]),
            _ => ("", &["activity.css"]),
        };
        render(&Page {
            title: title.unwrap_or_else(|| name.to_owned()),
            stylesheets,
            content,
            notes_href: writable.map(|(endpoint, _)| shell.link(&format!("{}/notes", endpoint.api_path()))),
            has_range: endpoint.is_some(),
            shows_requests: matches!(self, Self::Requests(_)),
            shell,
        })
    }
}

pub async fn endpoints(shell: Shell, view: View) -> WebResult<Html<String>> {
    Screen::Endpoints.page(shell, &view).await
}

pub async fn all_incidents(shell: Shell, view: View) -> WebResult<Html<String>> {
    Screen::AllIncidents.page(shell, &view).await
}

pub async fn activity(shell: Shell, endpoint: Endpoint, view: View) -> WebResult<Html<String>> {
    Screen::Activity(endpoint).page(shell, &view).await
}

pub async fn replicas(shell: Shell, endpoint: Endpoint, view: View) -> WebResult<Html<String>> {
    Screen::Replicas(endpoint).page(shell, &view).await
}

pub async fn requests(shell: Shell, endpoint: Endpoint, view: View) -> WebResult<Html<String>> {
    Screen::Requests(endpoint).page(shell, &view).await
}

//! The pages that update by themselves. The first response and every live update come from `render`.

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::response::Html;

use super::view::View;
use super::{Shell, Tab, activity, endpoints, notes, replicas};
use crate::app::App;
use crate::signal::UnixMs;
use crate::web::{Endpoint, WebResult, render};

#[derive(Clone)]
pub enum Screen {
    Endpoints,
    Activity(Endpoint),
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
    content: String,
    /// Where the form for a note posts, for those who may.
    notes_href: Option<String>,
    has_range: bool,
}

impl Screen {
    pub async fn render(&self, app: &App, shell: &Shell, view: &View) -> WebResult<Content> {
        match self {
            Self::Endpoints => endpoints::render(app, shell, view).await,
            Self::Activity(endpoint) => activity::render(app, shell, endpoint, view).await,
            Self::Replicas(endpoint) => replicas::render(app, shell, endpoint, view).await,
        }
    }

    pub fn endpoint(&self) -> Option<(&Endpoint, Tab)> {
        match self {
            Self::Endpoints => None,
            Self::Activity(endpoint) => Some((endpoint, Tab::Activity)),
            Self::Replicas(endpoint) => Some((endpoint, Tab::Replicas)),
        }
    }

    async fn page(self, app: &App, shell: Shell, query: Option<String>) -> WebResult<Html<String>> {
        let content = self.render(app, &shell, &View::parse(query.as_deref())).await?.html;
        let endpoint = self.endpoint();
        let title = endpoint.map(|(endpoint, tab)| format!("{} · {}", endpoint.name, tab.label()));
        let writable = endpoint.filter(|_| shell.viewer.is_admin());
        render(&Page {
            title: title.unwrap_or_else(|| "Endpoints".to_owned()),
            content,
            notes_href: writable.map(|(endpoint, _)| shell.link(&format!("{}/notes", endpoint.api_path()))),
            has_range: endpoint.is_some(),
            shell,
        })
    }
}

pub async fn endpoints(
    State(app): State<App>,
    shell: Shell,
    RawQuery(query): RawQuery,
) -> WebResult<Html<String>> {
    Screen::Endpoints.page(&app, shell, query).await
}

pub async fn activity(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    RawQuery(query): RawQuery,
) -> WebResult<Html<String>> {
    Screen::Activity(endpoint).page(&app, shell, query).await
}

pub async fn replicas(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    RawQuery(query): RawQuery,
) -> WebResult<Html<String>> {
    Screen::Replicas(endpoint).page(&app, shell, query).await
}

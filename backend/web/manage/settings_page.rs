//! An endpoint's Settings tab.

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::definition::Definition;
use super::registry::{History, Registry, definition_of, is_configured};
use super::target_page::Which;
use crate::app::App;
use crate::collect::TargetHealth;
use crate::config::EndpointName;
use crate::dialect;
use crate::signal::UnixMs;
use crate::store::access::ShareLink;
use crate::web::pages::{EndpointHeader, Shell, Tab};
use crate::web::{Endpoint, Viewer, WebError, WebResult, endpoint_path, render};

/// Beyond this, the Replicas tab is the place to look.
const MAX_TARGET_ROWS: usize = 500;

#[derive(Template)]
#[template(path = "team/settings.html")]
struct SettingsPage {
    shell: Shell,
    header: EndpointHeader,
    endpoint: Endpoint,
    is_configured: bool,
    /// `None` if it is configured elsewhere, or only has history.
    definition: Option<Definition>,
    targets: Vec<TargetHealth>,
    targets_not_shown: usize,
    links: Vec<ShareLink>,
    problem: Option<String>,
}

impl SettingsPage {
    async fn load(app: &App, shell: Shell, endpoint: Endpoint) -> WebResult<Self> {
        let is_configured = is_configured(app, &endpoint.name);
        let mut targets = endpoint.health().await?.map(|health| health.targets).unwrap_or_default();
        let targets_not_shown = targets.len().saturating_sub(MAX_TARGET_ROWS);
        targets.truncate(MAX_TARGET_ROWS);
        let mut links = app.store.share_links(UnixMs::now()).await?;
        links.retain(|link| link.endpoint == endpoint.id);
        Ok(Self {
            header: EndpointHeader::load(app, &shell.viewer, &endpoint, Tab::Settings).await?,
            // A damaged definition must not hide the page on which the endpoint is removed.
            definition: definition_of(app, endpoint.id).await.unwrap_or_default().filter(|_| !is_configured),
            shell,
            endpoint,
            is_configured,
            targets,
            targets_not_shown,
            links,
            problem: None,
        })
    }

    fn link(&self, rest: &str) -> String {
        self.shell.link(&format!("{}{rest}", self.endpoint.path()))
    }

    fn engine_of<'a>(&self, target: &'a TargetHealth) -> &'a str {
        target.dialect.as_deref().map_or("", dialect::title)
    }
}

pub async fn show(State(app): State<App>, shell: Shell, endpoint: Endpoint) -> WebResult<Html<String>> {
    render(&SettingsPage::load(&app, shell, endpoint).await?)
}

#[derive(Deserialize)]
pub struct Renaming {
    name: String,
}

pub async fn rename(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    Form(form): Form<Renaming>,
) -> WebResult<Response> {
    let renaming = async {
        let name: EndpointName = form.name.parse().map_err(WebError::bad_request)?;
        if name.as_str() != endpoint.name {
            Registry::lock(&shell.viewer).await.rename(endpoint.id, &endpoint.name, &name).await?;
        }
        Ok::<_, WebError>(name)
    };
    match renaming.await {
        Ok(name) => Ok(back_to_settings(&shell.viewer, name.as_str()).into_response()),
        Err(error) => {
            let page = SettingsPage {
                problem: Some(error.message),
                ..SettingsPage::load(&app, shell, endpoint).await?
            };
            Ok((error.status, render(&page)?).into_response())
        }
    }
}

#[derive(Deserialize)]
pub struct Pausing {
    paused: bool,
    /// Without it, the whole endpoint.
    target: Option<String>,
}

pub async fn pause(viewer: Viewer, endpoint: Endpoint, Form(form): Form<Pausing>) -> WebResult<Redirect> {
    let set = |definition: &mut Definition| {
        if form.target.is_some() {
            let position = Which { target: form.target }.position_in(definition)?;
            definition.targets[position].paused = form.paused;
        } else {
            definition.paused = form.paused;
        }
        Ok(())
    };
    Registry::lock(&viewer).await.edit(&endpoint, set).await?;
    Ok(back_to_settings(&viewer, &endpoint.name))
}

#[derive(Deserialize)]
pub struct ThisHost {
    /// `true`, `false`, or anything else for the default.
    this_host: String,
}

pub async fn choose_this_host(
    viewer: Viewer,
    endpoint: Endpoint,
    Form(form): Form<ThisHost>,
) -> WebResult<Redirect> {
    let set = |definition: &mut Definition| {
        definition.this_host = form.this_host.parse().ok();
        Ok(())
    };
    Registry::lock(&viewer).await.edit(&endpoint, set).await?;
    Ok(back_to_settings(&viewer, &endpoint.name))
}

#[derive(Deserialize)]
pub struct Removal {
    history: History,
}

pub async fn remove(viewer: Viewer, endpoint: Endpoint, Form(form): Form<Removal>) -> WebResult<Redirect> {
    Registry::lock(&viewer).await.remove(&endpoint, form.history).await?;
    Ok(viewer.redirect("/"))
}

fn back_to_settings(viewer: &Viewer, endpoint_name: &str) -> Redirect {
    viewer.redirect(&format!("{}/settings", endpoint_path(endpoint_name)))
}

//! An endpoint's Settings tab.

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;

use crate::config::{EndpointDefinition, EndpointName, Source};
use crate::dialect;
use crate::service::Service;
use crate::service::TargetHealth;
use crate::service::endpoints::{HistoryChoice, position_of};
use crate::service::share_links::ShareLink;
use crate::web::pages::{EndpointHeader, Layout, Tab};
use crate::web::usage::prices::PricesCard;
use crate::web::{Endpoint, Viewer, WebError, WebResult, endpoint_path, render};

/// The page lists this many targets. The Replicas tab has all of them.
const MAX_TARGET_ROWS: usize = 500;

#[derive(Template)]
#[template(path = "team/settings.html")]
struct SettingsPage {
    layout: Layout,
    header: EndpointHeader,
    endpoint: Endpoint,
    is_configured: bool,
    is_from_kubernetes: bool,
    is_removable: bool,
    /// This is `None` if the endpoint is configured elsewhere, or only has history.
    definition: Option<EndpointDefinition>,
    targets: Vec<TargetHealth>,
    targets_not_shown: usize,
    links: Vec<ShareLink>,
    prices: PricesCard,
    /// The text of the Name field, which after a refused rename is what was typed.
    typed_name: String,
    problem: Option<String>,
}

impl SettingsPage {
    async fn load(service: &Service, layout: Layout, endpoint: Endpoint) -> WebResult<Self> {
        let is_configured = service.is_configured(&endpoint.name);
        let mut targets = endpoint.health().map(|health| health.targets).unwrap_or_default();
        let targets_not_shown = targets.len().saturating_sub(MAX_TARGET_ROWS);
        targets.truncate(MAX_TARGET_ROWS);
        let mut links = service.share_links().await?;
        links.retain(|link| link.endpoint == endpoint.id);
        Ok(Self {
            header: EndpointHeader::load(&layout.viewer, &endpoint, Tab::Settings).await?,
            is_from_kubernetes: endpoint.health().is_some_and(|health| health.source == Source::Kubernetes),
            is_removable: !is_configured || service.is_empty_workload(&endpoint.name),
            prices: PricesCard::load(service, &layout, &endpoint).await?,
            // A damaged definition must not hide the page on which the endpoint is removed.
            definition: service.definition(&endpoint.name).await.unwrap_or_default(),
            typed_name: endpoint.name.clone(),
            layout,
            endpoint,
            is_configured,
            targets,
            targets_not_shown,
            links,
            problem: None,
        })
    }

    fn link(&self, rest: &str) -> String {
        self.layout.link(&format!("{}{rest}", self.endpoint.path()))
    }

    fn engine_of<'a>(&self, target: &'a TargetHealth) -> &'a str {
        target.dialect.as_deref().map_or("", dialect::title)
    }
}

pub async fn show(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
) -> WebResult<Html<String>> {
    render(&SettingsPage::load(&service, layout, endpoint).await?)
}

/// Shows the page with a Prices card that holds a refused form.
pub async fn settings_with_prices(
    service: &Service,
    layout: Layout,
    endpoint: Endpoint,
    prices: PricesCard,
) -> WebResult<Html<String>> {
    render(&SettingsPage { prices, ..SettingsPage::load(service, layout, endpoint).await? })
}

#[derive(Deserialize)]
pub struct Renaming {
    name: String,
}

pub async fn rename(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(form): Form<Renaming>,
) -> WebResult<Response> {
    let renaming = async {
        let name: EndpointName = form.name.parse().map_err(WebError::in_field("Name"))?;
        service.rename_endpoint(&endpoint, &name).await?;
        Ok::<_, WebError>(name)
    };
    match renaming.await {
        Ok(name) => Ok(back_to_settings(&layout.viewer, name.as_str()).into_response()),
        Err(error) => {
            let page = SettingsPage {
                problem: Some(error.message),
                typed_name: form.name,
                ..SettingsPage::load(&service, layout, endpoint).await?
            };
            Ok((error.status, render(&page)?).into_response())
        }
    }
}

#[derive(Deserialize)]
pub struct Pausing {
    paused: bool,
    /// The target to pause or resume. Without it, the form applies to the whole endpoint.
    target: Option<String>,
}

pub async fn pause(viewer: Viewer, endpoint: Endpoint, Form(form): Form<Pausing>) -> WebResult<Redirect> {
    let set = |definition: &mut EndpointDefinition| {
        match &form.target {
            Some(name) => {
                let position = position_of(definition, name)?;
                definition.targets_mut()[position].paused = form.paused;
            }
            None => definition.paused = Some(form.paused),
        }
        Ok(())
    };
    viewer.site().service.edit_endpoint(&endpoint, set).await?;
    Ok(back_to_settings(&viewer, &endpoint.name))
}

#[derive(Deserialize)]
pub struct ThisHost {
    /// This is `true` or `false`. Any other text chooses the default.
    this_host: String,
}

pub async fn choose_this_host(
    viewer: Viewer,
    endpoint: Endpoint,
    Form(form): Form<ThisHost>,
) -> WebResult<Redirect> {
    let set = |definition: &mut EndpointDefinition| {
        definition.this_host = form.this_host.parse().ok();
        Ok(())
    };
    viewer.site().service.edit_endpoint(&endpoint, set).await?;
    Ok(back_to_settings(&viewer, &endpoint.name))
}

#[derive(Deserialize)]
pub struct Removal {
    history: HistoryChoice,
}

pub async fn remove(viewer: Viewer, endpoint: Endpoint, Form(form): Form<Removal>) -> WebResult<Redirect> {
    viewer.site().service.remove_endpoint(&endpoint, form.history).await?;
    Ok(viewer.redirect("/"))
}

fn back_to_settings(viewer: &Viewer, endpoint_name: &str) -> Redirect {
    viewer.redirect(&format!("{}/settings", endpoint_path(endpoint_name)))
}

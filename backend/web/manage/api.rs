//! `PUT` and `DELETE /api/v1/endpoints/{name}`.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use futures_util::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};

use super::definition::{Definition, Target};
use super::registry::{History, Registry, definition_of, require_changeable};
use super::trial::{Trial, require_allowed_address};
use crate::app::App;
use crate::config::{EndpointName, TargetSpec};
use crate::web::{Endpoint, ErrorBody, JsonBody, Viewer, WebError, WebResult};

/// They are tried at once, so this bounds both the wait and the burst of connections.
const MAX_TRIALS: usize = 32;

/// What is left out stays as it is.
#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EndpointChange {
    /// All of the endpoint's targets. A new endpoint needs at least one.
    targets: Option<Vec<Target>>,
    /// A new name. The history follows.
    name: Option<String>,
    paused: Option<bool>,
    /// Whether to chart this host's CPU, memory and GPUs. By default, if an engine is on loopback.
    this_host: Option<bool>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct SavedEndpoint {
    name: String,
    paused: bool,
    targets: Vec<SavedTarget>,
    /// What a scrape found at the first 32 of the targets that are new or changed.
    tried: Vec<Trial>,
}

#[derive(Serialize, utoipa::ToSchema)]
struct SavedTarget {
    name: String,
    /// Without credentials or a query.
    url: String,
    paused: bool,
}

/// Add or change an endpoint
///
/// New targets are tried first. One that is down is added all the same, and `tried` says so.
#[utoipa::path(
    put, path = "/api/v1/endpoints/{name}",
    params(("name" = String, Path, description = "The endpoint's name")),
    request_body = EndpointChange,
    responses(
        (status = 201, description = "Added", body = SavedEndpoint),
        (status = 200, description = "Changed", body = SavedEndpoint),
        (status = 400, description = "The body or an address is refused", body = ErrorBody),
        (status = 409, description = "The config file manages it, or the new name is taken", body = ErrorBody),
    ),
)]
pub async fn put_endpoint(
    State(app): State<App>,
    viewer: Viewer,
    Path(name): Path<String>,
    JsonBody(change): JsonBody<EndpointChange>,
) -> WebResult<(StatusCode, Json<SavedEndpoint>)> {
    let old_name: EndpointName = name.parse().map_err(WebError::bad_request)?;
    let name =
        change.name.as_deref().unwrap_or(&name).parse::<EndpointName>().map_err(WebError::bad_request)?;
    require_changeable(&app, old_name.as_str())?;

    // Trials are slow, so they run before the lock is taken, and the change is worked out again under it.
    let before = stored(&app, &old_name).await?;
    let fresh = fresh_targets(&change.applied_to(before.as_ref())?, before.as_ref())?;
    let fresh = fresh.iter().take(MAX_TRIALS);
    try_join_all(fresh.clone().map(require_allowed_address)).await?;
    let tried = join_all(fresh.filter(|target| !target.options.paused).map(Trial::run)).await;

    let registry = Registry::lock(&viewer).await;
    let before = stored(&app, &old_name).await?;
    let definition = change.applied_to(before.as_ref())?;
    let only_renames_history = name != old_name && before.is_none() && change.targets.is_none();
    let targets = match definition.spec(name.clone()) {
        Ok(spec) => spec.targets.iter().map(SavedTarget::from).collect(),
        Err(_) if only_renames_history => Vec::new(),
        Err(error) => return Err(WebError::bad_request(error)),
    };
    if name != old_name {
        let endpoint = app.store.endpoint(old_name.as_str()).await?.ok_or_else(|| {
            WebError::not_found(format_args!("there is no endpoint named {:?} to rename", old_name.as_str()))
        })?;
        registry.rename(endpoint.id, old_name.as_str(), &name).await?;
    }
    if !only_renames_history {
        registry.save(&name, &definition).await?;
    }
    let status = if before.is_none() && name == old_name { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(SavedEndpoint { name: name.to_string(), paused: definition.paused, targets, tried })))
}

async fn stored(app: &App, name: &EndpointName) -> WebResult<Option<Definition>> {
    match app.store.endpoint(name.as_str()).await? {
        Some(endpoint) => Ok(definition_of(app, endpoint.id).await?),
        None => Ok(None),
    }
}

fn fresh_targets(after: &Definition, before: Option<&Definition>) -> WebResult<Vec<TargetSpec>> {
    let known = targets_by_url(before);
    let fresh = after.targets.iter().filter(|target| known.get(target.url.as_str()) != Some(target));
    fresh.map(Target::spec).collect::<Result<_, _>>().map_err(WebError::bad_request)
}

fn targets_by_url(definition: Option<&Definition>) -> HashMap<&str, &Target> {
    let targets = definition.into_iter().flat_map(|definition| &definition.targets);
    targets.map(|target| (target.url.as_str(), target)).collect()
}

impl EndpointChange {
    fn applied_to(&self, before: Option<&Definition>) -> WebResult<Definition> {
        let mut after = before.cloned().unwrap_or_default();
        after.paused = self.paused.unwrap_or(after.paused);
        after.this_host = self.this_host.or(after.this_host);
        if let Some(targets) = &self.targets {
            let known = targets_by_url(before);
            after.targets.clear();
            for target in targets {
                let mut target = target.clone().tidied().map_err(WebError::bad_request)?;
                if let Some(earlier) = known.get(target.url.as_str()) {
                    target.keep_secrets_of(earlier);
                }
                after.targets.push(target);
            }
        }
        Ok(after)
    }
}

impl From<&TargetSpec> for SavedTarget {
    fn from(target: &TargetSpec) -> Self {
        Self { name: target.display_name(), url: target.url.to_string(), paused: target.options.paused }
    }
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    /// `keep` only stops the scraping, and the endpoint stays listed with its past. Default: `delete`.
    #[param(inline)]
    history: Option<History>,
}

/// Remove an endpoint
#[utoipa::path(
    delete, path = "/api/v1/endpoints/{name}",
    params(("name" = String, Path, description = "The endpoint's name"), Removal),
    responses(
        (status = 204, description = "Removed"),
        (status = 404, description = "There is no such endpoint", body = ErrorBody),
        (status = 409, description = "The config file manages it", body = ErrorBody),
    ),
)]
pub async fn delete_endpoint(
    viewer: Viewer,
    endpoint: Endpoint,
    Query(removal): Query<Removal>,
) -> WebResult<StatusCode> {
    Registry::lock(&viewer).await.remove(&endpoint, removal.history.unwrap_or(History::Delete)).await?;
    Ok(StatusCode::NO_CONTENT)
}

//! `PUT` and `DELETE /api/v1/endpoints/{name}`.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::config::{EndpointDefinition, TargetSpec};
use crate::service::Service;
use crate::service::endpoints::{HistoryChoice, Saved};
use crate::service::trial::Trial;
use crate::web::{Endpoint, ErrorBody, JsonBody, WebResult};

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
    request_body = EndpointDefinition,
    responses(
        (status = 201, description = "Added", body = SavedEndpoint),
        (status = 200, description = "Changed", body = SavedEndpoint),
        (status = 400, description = "The body or an address is refused", body = ErrorBody),
        (status = 409, description = "The config file manages it, or the new name is taken", body = ErrorBody),
    ),
)]
pub async fn put_endpoint(
    State(service): State<Service>,
    Path(name): Path<String>,
    JsonBody(change): JsonBody<EndpointDefinition>,
) -> WebResult<(StatusCode, Json<SavedEndpoint>)> {
    let Saved { name, is_new, paused, targets, tried } = service.put_endpoint(&name, &change).await?;
    let targets = targets.iter().map(SavedTarget::from).collect();
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(SavedEndpoint { name: name.to_string(), paused, targets, tried })))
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
    history: Option<HistoryChoice>,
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
    State(service): State<Service>,
    endpoint: Endpoint,
    Query(removal): Query<Removal>,
) -> WebResult<StatusCode> {
    service.remove_endpoint(&endpoint, removal.history.unwrap_or(HistoryChoice::Delete)).await?;
    Ok(StatusCode::NO_CONTENT)
}

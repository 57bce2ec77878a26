//! The routes that pin a panel to the top of the Activity page, for everyone who opens it.

use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::cards::{custom_panels, find_panel};
use crate::service::Service;
use crate::web::{Endpoint, ErrorBody, WebResult};

/// Pins a panel to the top of the endpoint's Activity page.
#[utoipa::path(
    put,
    path = "/api/v1/endpoints/{name}/pins/{panel}",
    tag = "Data",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("panel" = String, Path, description = "A panel's name, such as `kv_cache`"),
    ),
    responses(
        (status = NO_CONTENT, description = "It is pinned"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or panel; the message lists the panels"),
    ),
)]
pub async fn pin_panel(
    State(service): State<Service>,
    endpoint: Endpoint,
    Path((_, panel)): Path<(String, String)>,
) -> WebResult<StatusCode> {
    service.pin_panel(&endpoint, &panel_id(&endpoint, &panel).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns a pinned panel to its section.
#[utoipa::path(
    delete,
    path = "/api/v1/endpoints/{name}/pins/{panel}",
    tag = "Data",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("panel" = String, Path, description = "A panel's name, such as `kv_cache`"),
    ),
    responses(
        (status = NO_CONTENT, description = "It is not pinned"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or panel"),
    ),
)]
pub async fn unpin_panel(
    State(service): State<Service>,
    endpoint: Endpoint,
    Path((_, panel)): Path<(String, String)>,
) -> WebResult<StatusCode> {
    service.unpin_panel(&endpoint, &panel_id(&endpoint, &panel).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn panel_id(endpoint: &Endpoint, name: &str) -> WebResult<String> {
    let custom = custom_panels(&endpoint.targets().await?);
    Ok(find_panel(name, &custom)?.id.clone())
}

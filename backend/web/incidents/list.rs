//! The routes that list an endpoint's incidents and acknowledge one.

use axum::extract::{Path, State};
use axum::response::Redirect;
use axum::{Form, Json};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::diagnose::IncidentJson;
use crate::query::Params;
use crate::service::Service;
use crate::service::tables::zone_of;
use crate::web::{Endpoint, ErrorBody, Viewer, WebResult};

#[derive(Serialize, ToSchema)]
pub struct IncidentList {
    /// Oldest first.
    incidents: Vec<IncidentJson>,
}

/// The incidents that overlap a range.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/incidents",
    tag = "Incidents",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("from" = Option<String>, Query, description = "Only those that last past this time. Default: all."),
        ("to" = Option<String>, Query, description = "Only those that start before this time. Default: all."),
        ("replica" = Option<String>, Query, description = "Only those that name this target"),
        ("tz" = Option<String>, Query, description = "An IANA time zone. Default: UTC."),
    ),
    responses(
        (status = OK, body = IncidentList, description = "Open and closed ones"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn list_incidents(endpoint: Endpoint, params: Params) -> WebResult<Json<IncidentList>> {
    let (zone, incidents) = (zone_of(&params)?, endpoint.find_incidents(&params).await?);
    Ok(Json(IncidentList { incidents: incidents.iter().map(|incident| incident.to_json(&zone)).collect() }))
}

/// Says that somebody has seen an incident. This also ends one that no measurement can clear.
#[utoipa::path(
    post,
    path = "/api/v1/endpoints/{name}/incidents/{id}/acknowledge",
    tag = "Incidents",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("id" = String, Path, description = "The incident's `id`"),
    ),
    responses(
        (status = OK, body = IncidentJson, description = "The first acknowledgement stands"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or incident"),
    ),
)]
pub async fn acknowledge_incident(
    State(service): State<Service>,
    viewer: Viewer,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, String)>,
) -> WebResult<Json<IncidentJson>> {
    Ok(Json(service.acknowledge_incident(&endpoint, &id, viewer.user_name()).await?.to_json(&TimeZone::UTC)))
}

#[derive(Deserialize)]
pub struct AcknowledgeForm {
    id: String,
    /// The query string of the page to return to, with its filters and its place in the list.
    #[serde(default)]
    query: String,
}

pub async fn acknowledge_by_form(
    State(service): State<Service>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(form): Form<AcknowledgeForm>,
) -> WebResult<Redirect> {
    let incident = service.acknowledge_incident(&endpoint, &form.id, viewer.user_name()).await?;
    let pairs = url::form_urlencoded::parse(form.query.trim_start_matches('?').as_bytes());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    let separator = if query.is_empty() { "" } else { "?" };
    Ok(viewer.redirect(&format!("{}/incidents{separator}{query}#incident-{}", endpoint.path(), incident.id)))
}

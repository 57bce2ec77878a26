//! `/api/v1/usage`, `/api/v1/status` and `/api/v1/incidents`.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;

use crate::query::Params;
use crate::service::Service;
use crate::service::all_incidents::IncidentParams;
use crate::usage::UsageParams;
use crate::web::data::warning_headers;
use crate::web::{ErrorBody, WebResult};

/// Requests, tokens and cost, with a row for each endpoint, model or client.
#[utoipa::path(
    get,
    path = "/api/v1/usage",
    tag = "Usage",
    params(UsageParams),
    responses(
        (status = OK, body = Object, description = "`rows`, their `total`, the `previous` period's, and `warnings`"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn usage(
    State(service): State<Service>,
    Query(params): Query<UsageParams>,
) -> WebResult<Json<Value>> {
    Ok(Json(service.usage(&params).await?.to_json()))
}

/// The rows of `usage` as a CSV file.
#[utoipa::path(
    get,
    path = "/api/v1/usage.csv",
    tag = "Usage",
    params(UsageParams),
    responses(
        (status = OK, body = String, content_type = "text/csv", description = "A header line and the rows",
            headers(("Inferscope-Warning" = String, description = "Each of the warnings of `usage`"))),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn usage_csv(
    State(service): State<Service>,
    Query(params): Query<UsageParams>,
) -> WebResult<Response> {
    let report = service.usage(&params).await?;
    let (by, start) = (report.query.by.name(), report.query.calendar.date_of(report.query.range.from));
    let disposition = format!("attachment; filename=\"inferscope-usage-by-{by}-{start}.csv\"");
    let headers = [(CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()), (CONTENT_DISPOSITION, disposition)];
    Ok((headers, warning_headers(&report.warnings()), report.to_csv()?).into_response())
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StatusParams {
    /// The start of the range that the totals cover. Default: 24 hours before `to`.
    from: Option<String>,
    /// Its end. Default: now.
    to: Option<String>,
    /// An IANA time zone. Default: UTC.
    tz: Option<String>,
    /// Only the endpoint of this name.
    endpoint: Option<String>,
}

/// The front page: each endpoint's status and present rates, and its totals for a range.
#[utoipa::path(
    get,
    path = "/api/v1/status",
    tag = "Endpoints",
    params(StatusParams),
    responses(
        (status = OK, body = Object, description = "`endpoints` in the order of their names, and their `total`"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn status(
    State(service): State<Service>,
    Query(params): Query<StatusParams>,
) -> WebResult<Json<Value>> {
    let StatusParams { from, to, tz, endpoint } = params;
    let name = endpoint.as_deref().filter(|name| !name.trim().is_empty());
    Ok(Json(service.overview(&Params { from, to, tz, ..Params::default() }, name).await?.to_json()))
}

/// The incidents of every endpoint.
#[utoipa::path(
    get,
    path = "/api/v1/incidents",
    tag = "Incidents",
    params(IncidentParams),
    responses(
        (status = OK, body = Object, description = "`incidents`, oldest first and each with its `endpoint`, \
            and the `total` that match"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn all_incidents(
    State(service): State<Service>,
    Query(params): Query<IncidentParams>,
) -> WebResult<Json<Value>> {
    Ok(Json(service.all_incidents_json(&params).await?))
}

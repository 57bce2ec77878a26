//! The routes of load tests.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::load_test::{Options, Plan, Run, to_csv};
use crate::service::Service;
use crate::web::{Endpoint, ErrorBody, JsonBody, WebError, WebResult};

#[derive(Serialize, ToSchema)]
pub struct LoadTestList {
    load_tests: Vec<Run>,
}

/// The endpoint's latest 100 load tests, newest first.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/load-tests",
    tag = "Load tests",
    params(("name" = String, Path, description = "The endpoint's name")),
    responses(
        (status = OK, body = LoadTestList, description = "Each run is whole, with its steps"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn list_load_tests(endpoint: Endpoint) -> WebResult<Json<LoadTestList>> {
    Ok(Json(LoadTestList { load_tests: endpoint.load_tests().await? }))
}

/// Starts a load test. The keys are the flags of `inferscope bench`, and `{}` searches for the limit.
#[utoipa::path(
    post,
    path = "/api/v1/endpoints/{name}/load-tests",
    tag = "Load tests",
    params(("name" = String, Path, description = "The endpoint's name")),
    request_body = Options,
    responses(
        (status = CREATED, body = Run, description = "It is running. Read it by its `id` until its `state` changes."),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad option, or no address to send requests to"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
        (status = CONFLICT, body = ErrorBody, description = "One is already running, or the endpoint only has history"),
    ),
)]
pub async fn start_load_test(
    State(service): State<Service>,
    endpoint: Endpoint,
    JsonBody(options): JsonBody<Options>,
) -> WebResult<(StatusCode, Json<Run>)> {
    let plan = Plan::new(options).map_err(WebError::bad_request)?;
    let run = service.start_load_test(&endpoint, plan).await?.updates.borrow().clone();
    Ok((StatusCode::CREATED, Json(run)))
}

/// One load test. While it runs, it has the steps that have finished.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/load-tests/{id}",
    tag = "Load tests",
    params(("name" = String, Path, description = "The endpoint's name"), ("id" = i64, Path, description = "The run's `id`")),
    responses(
        (status = OK, body = Run, description = "The same as `inferscope bench --json` prints"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or run"),
    ),
)]
pub async fn get_load_test(endpoint: Endpoint, Path((_, id)): Path<(String, i64)>) -> WebResult<Json<Run>> {
    Ok(Json(endpoint.load_test(id).await?))
}

/// A load test's steps as a CSV file.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/load-tests/{id}/steps.csv",
    tag = "Load tests",
    params(("name" = String, Path, description = "The endpoint's name"), ("id" = i64, Path, description = "The run's `id`")),
    responses(
        (status = OK, body = String, content_type = "text/csv", description = "A header line, and a row for each step"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or run"),
    ),
)]
pub async fn export_load_test(endpoint: Endpoint, Path((_, id)): Path<(String, i64)>) -> WebResult<Response> {
    let csv = to_csv(&endpoint.load_test(id).await?)?;
    let disposition = format!("attachment; filename=\"inferscope-load-test-{id}.csv\"");
    Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()), (CONTENT_DISPOSITION, disposition)], csv)
        .into_response())
}

/// Stops a load test, closes its streams, and keeps its finished steps.
#[utoipa::path(
    post,
    path = "/api/v1/endpoints/{name}/load-tests/{id}/cancel",
    tag = "Load tests",
    params(("name" = String, Path, description = "The endpoint's name"), ("id" = i64, Path, description = "The run's `id`")),
    responses(
        (status = OK, body = Run, description = "The run. One that had already ended is unchanged."),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or run"),
    ),
)]
pub async fn cancel_load_test(
    State(service): State<Service>,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, i64)>,
) -> WebResult<Json<Run>> {
    Ok(Json(service.cancel_load_test(&endpoint, id).await?))
}

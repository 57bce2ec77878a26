//! `series`, `summary` and `export.csv`.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::http::{HeaderName, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::query::{Format, Params, Query};
use crate::web::{Endpoint, ErrorBody, WebError, WebResult};

const MAX_HEAVY_QUERIES: usize = 16;

/// CSV has no place of its own for a warning.
const WARNING: HeaderName = HeaderName::from_static("inferscope-warning");
const MAX_WARNING_HEADERS: usize = 8;

const ESCAPED_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Admits the queries that take more than one read.
pub struct HeavyQueries(Arc<Semaphore>);

impl Default for HeavyQueries {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_HEAVY_QUERIES)))
    }
}

impl HeavyQueries {
    fn admit(&self, query: &Query) -> WebResult<Option<OwnedSemaphorePermit>> {
        if query.takes_one_read() {
            return Ok(None);
        }
        self.0.clone().try_acquire_owned().map(Some).map_err(|_| {
            WebError::new(
                StatusCode::TOO_MANY_REQUESTS,
                format_args!(
                    "{MAX_HEAVY_QUERIES} large queries are running, which is the limit; \
                     try again when one has finished"
                ),
            )
        })
    }
}

/// A row for each step, or with `by` for each step and key.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/series",
    tag = "Data",
    params(("name" = String, Path, description = "The endpoint's name"), Params),
    responses(
        (status = OK, body = Object, description = "`from`, `to`, `step_s`, `rows` and `warnings`. \
            A row maps each column to its value, which is `null` where it was not measured."),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter, or over 100,000 rows"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
        (status = TOO_MANY_REQUESTS, body = ErrorBody, description = "Too many large queries at once"),
    ),
)]
pub async fn series(
    Extension(heavy): Extension<Arc<HeavyQueries>>,
    endpoint: Endpoint,
    params: Params,
) -> WebResult<Response> {
    let (query, _) = endpoint.resolve(&params).await?;
    let (body, _) = streamed(&heavy, &endpoint, query, Format::Json).await?;
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

/// The whole range as one step.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/summary",
    tag = "Data",
    params(("name" = String, Path, description = "The endpoint's name"), Params),
    responses(
        (status = OK, body = Object, description = "One row, or with `by` a list of them in `rows`. \
            It has `warnings` if there are any."),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
        (status = TOO_MANY_REQUESTS, body = ErrorBody, description = "Too many large queries at once"),
    ),
)]
pub async fn summary(
    Extension(heavy): Extension<Arc<HeavyQueries>>,
    endpoint: Endpoint,
    params: Params,
) -> WebResult<Json<serde_json::Value>> {
    let _permit = heavy.admit(&endpoint.resolve(&params).await?.0)?;
    Ok(Json(endpoint.summary(&params).await?))
}

/// The rows of `series` as a CSV file, streamed.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/export.csv",
    tag = "Data",
    params(("name" = String, Path, description = "The endpoint's name"), Params),
    responses(
        (status = OK, body = String, content_type = "text/csv", description = "A header line and the rows",
            headers(("Inferscope-Warning" = String, description = "Each of the warnings of `series`"))),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter, or over 10,000,000 rows"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
        (status = TOO_MANY_REQUESTS, body = ErrorBody, description = "Too many large queries at once"),
    ),
)]
pub async fn export_csv(
    Extension(heavy): Extension<Arc<HeavyQueries>>,
    endpoint: Endpoint,
    params: Params,
) -> WebResult<Response> {
    let (query, _) = endpoint.resolve(&params).await?;
    let disposition = attachment(&endpoint.name, &query);
    let (body, warnings) = streamed(&heavy, &endpoint, query, Format::Csv).await?;
    let warnings = warnings.iter().take(MAX_WARNING_HEADERS);
    Ok((
        [(CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()), (CONTENT_DISPOSITION, disposition)],
        AppendHeaders(warnings.map(|warning| (WARNING, utf8_percent_encode(warning, CONTROLS).to_string()))),
        body,
    )
        .into_response())
}

/// The body, and the warnings known at its start. The first piece is read here, so that most failures
/// get a status of their own; a later one breaks the connection rather than end the body early.
async fn streamed(
    heavy: &HeavyQueries,
    endpoint: &Endpoint,
    query: Query,
    format: Format,
) -> WebResult<(Body, Vec<String>)> {
    format.check_rows(&query, 1)?;
    let permit = heavy.admit(&query)?;
    let mut export = endpoint.export(query, format).await?;
    let first = export.next().await?;
    let warnings = export.warnings().to_vec();
    let rest = stream::try_unfold((export, permit), async |(mut export, permit)| {
        // Encoding is work for the processor, and scrapes share its threads.
        tokio::task::yield_now().await;
        let piece = export.next().await;
        let piece =
            piece.inspect_err(|error| tracing::error!("an export failed: {:?}", format!("{error:#}")))?;
        anyhow::Ok(piece.map(|piece| (piece, (export, permit))))
    });
    Ok((Body::from_stream(stream::iter(first.map(Ok)).chain(rest)), warnings))
}

/// Names the file after the endpoint and the range's start, in ASCII and in the name's own script.
fn attachment(endpoint: &str, query: &Query) -> String {
    let words = endpoint.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    let start =
        query.zone.to_datetime(query.range.from.timestamp()).strftime("%Y-%m-%d-%H%M.csv").to_string();
    let name = ["inferscope"].into_iter().chain(words).chain([start.as_str()]).collect::<Vec<_>>().join("-");
    let ascii = name.replace(|letter: char| !letter.is_ascii(), "_");
    format!(
        "attachment; filename=\"{ascii}\"; filename*=UTF-8''{}",
        utf8_percent_encode(&name, ESCAPED_IN_FILE_NAMES)
    )
}

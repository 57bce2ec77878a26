//! `series`, `summary` and `export.csv`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::http::{HeaderName, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::query::{Export, Format, Params, Query};
use crate::web::admission::Purpose;
use crate::web::{Endpoint, ErrorBody, Viewer, WebError, WebResult};

/// An export that is not sent in one piece holds a piece in memory until its client reads it, so their
/// number is limited. Large ones are counted apart, so that stalled downloads do not hold up small queries.
const MAX_LARGE_EXPORTS: usize = 16;
const MAX_OTHER_EXPORTS: usize = 32;
/// An export is large if it has more rows than this.
const LARGE_EXPORT_ROWS: u64 = 100_000;
/// Once a client has taken nothing for this long, the rows that were read ahead for it are freed.
const STALLED_AFTER: Duration = Duration::from_secs(5);

/// CSV has no place for a warning, so each is sent in this header.
const WARNING: HeaderName = HeaderName::from_static("inferscope-warning");
const MAX_WARNING_HEADERS: usize = 8;

const ESCAPED_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The places for exports that are being sent.
pub struct OpenExports {
    large: Arc<Semaphore>,
    other: Arc<Semaphore>,
}

impl Default for OpenExports {
    fn default() -> Self {
        Self {
            large: Arc::new(Semaphore::new(MAX_LARGE_EXPORTS)),
            other: Arc::new(Semaphore::new(MAX_OTHER_EXPORTS)),
        }
    }
}

impl OpenExports {
    fn take_place(&self, rows: u64) -> WebResult<OwnedSemaphorePermit> {
        let (places, limit) = match rows > LARGE_EXPORT_ROWS {
            true => (&self.large, MAX_LARGE_EXPORTS),
            false => (&self.other, MAX_OTHER_EXPORTS),
        };
        places.clone().try_acquire_owned().map_err(|_| {
            WebError::new(
                StatusCode::TOO_MANY_REQUESTS,
                format_args!(
                    "{limit} exports of this size are being sent, which is the limit; try again when one has finished"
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
    Extension(exports): Extension<Arc<OpenExports>>,
    viewer: Viewer,
    endpoint: Endpoint,
    params: Params,
) -> WebResult<Response> {
    let (query, _) = endpoint.resolve(&params).await?;
    let (body, _) = streamed(&exports, viewer, &endpoint, query, Format::Json).await?;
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
pub async fn summary(endpoint: Endpoint, params: Params) -> WebResult<Json<serde_json::Value>> {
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
    Extension(exports): Extension<Arc<OpenExports>>,
    viewer: Viewer,
    endpoint: Endpoint,
    params: Params,
) -> WebResult<Response> {
    let (query, _) = endpoint.resolve(&params).await?;
    let disposition = attachment(&endpoint.name, &query);
    let (body, warnings) = streamed(&exports, viewer, &endpoint, query, Format::Csv).await?;
    Ok((
        [(CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()), (CONTENT_DISPOSITION, disposition)],
        warning_headers(&warnings),
        body,
    )
        .into_response())
}

/// Returns the body, and the warnings that are known at its start. The first piece is read here, so that
/// most failures get a status of their own. A later failure breaks the connection, so that a client
/// cannot take part of an export for all of it.
async fn streamed(
    exports: &OpenExports,
    viewer: Viewer,
    endpoint: &Endpoint,
    query: Query,
    format: Format,
) -> WebResult<(Body, Vec<String>)> {
    let mut export = endpoint.export(query, format).await?;
    let place = export.has_several_pieces().then(|| exports.take_place(export.row_count())).transpose()?;
    let first = export.next().await?.unwrap_or_default();
    let warnings = export.warnings().to_vec();
    let Some(place) = place else { return Ok((first.into(), warnings)) };
    let (sender, pieces) = mpsc::channel(1);
    let sending = AbortOnDropHandle::new(tokio::spawn(send_pieces(viewer, export, sender)));
    let rest =
        stream::try_unfold((pieces, sending, place), async |(mut pieces, sending, place)| {
            match pieces.recv().await {
                Some(piece) => Ok(Some((piece, (pieces, sending, place)))),
                None => sending.await?.map(|()| None).map_err(|error| anyhow::anyhow!(error.message)),
            }
        });
    Ok((Body::from_stream(stream::iter([Ok(first)]).chain(rest)), warnings))
}

/// Each piece waits for its turn among the reads, and a client that has stopped reading takes no turn.
async fn send_pieces(viewer: Viewer, mut export: Export, pieces: mpsc::Sender<Vec<u8>>) -> WebResult<()> {
    loop {
        if timeout(STALLED_AFTER, pieces.reserve()).await.is_err() {
            export.forget_unsent();
        }
        let Ok(room) = pieces.reserve().await else { return Ok(()) };
        let reading = async move { export.next().await.map(|piece| (export, piece)) };
        let (rest, Some(piece)) = viewer.site().admission.run(Purpose::Export, reading).await?? else {
            return Ok(());
        };
        room.send(piece);
        export = rest;
    }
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

pub fn warning_headers(warnings: &[String]) -> AppendHeaders<Vec<(HeaderName, String)>> {
    let header = |warning: &String| (WARNING, utf8_percent_encode(warning, CONTROLS).to_string());
    AppendHeaders(warnings.iter().take(MAX_WARNING_HEADERS).map(header).collect())
}

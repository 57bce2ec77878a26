//! Receives an export of traces over OTLP/HTTP.

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::requests::{Encoding, ExportError, MAX_EXPORT_BYTES};
use crate::service::traces::{Export, TraceError};
use crate::service::{EndpointReader, Service};
use crate::web::{Endpoint, ErrorBody, WebError, WebResult, body};

pub const PROTOBUF: &str = "application/x-protobuf";

impl From<TraceError> for WebError {
    fn from(error: TraceError) -> Self {
        match error {
            TraceError::Export(ExportError::Malformed) => Self::bad_request(error),
            TraceError::Export(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            TraceError::Service(error) => error.into(),
        }
    }
}

/// Takes an OTLP/HTTP export, in protobuf or JSON and with or without gzip, and stores its request spans.
#[utoipa::path(
    post,
    path = "/api/v1/endpoints/{name}/traces",
    tag = "Requests",
    params(("name" = String, Path, description = "The endpoint's name")),
    request_body(content = String, content_type = "application/x-protobuf", description = "An `ExportTraceServiceRequest`"),
    responses(
        (status = OK, description = "The requests are stored. A span that was sent before counts once."),
        (status = BAD_REQUEST, body = ErrorBody, description = "The body is not an export of traces"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
        (status = PAYLOAD_TOO_LARGE, body = ErrorBody, description = "Over 16 MiB, or over 50,000 request spans"),
        (status = SERVICE_UNAVAILABLE, body = ErrorBody, description = "Nothing can be stored just now"),
    ),
)]
pub async fn receive_traces(
    State(service): State<Service>,
    endpoint: Endpoint,
    request: Request,
) -> WebResult<Response> {
    receive_http(&service, Some(&endpoint), request).await
}

/// Without an `endpoint`, the export itself must name one.
pub async fn receive_http(
    service: &Service,
    endpoint: Option<&EndpointReader>,
    request: Request,
) -> WebResult<Response> {
    let (parts, body) = request.into_parts();
    let text = |name| {
        parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_ascii_lowercase()
    };
    let is_gzipped = match text(header::CONTENT_ENCODING).as_str() {
        "" | "identity" => false,
        "gzip" => true,
        _ => {
            return Err(WebError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "compress traces with gzip, or not at all",
            ));
        }
    };
    let body = body::receive_up_to(body, MAX_EXPORT_BYTES).await?;
    // `curl -d` calls everything a form, and no protobuf export begins with a brace.
    let is_json = text(header::CONTENT_TYPE).contains("json") || body.starts_with(b"{");
    let encoding = if is_json { Encoding::Json } else { Encoding::Protobuf };
    service.receive_traces(endpoint, Export { body, encoding, is_gzipped }).await?;
    // Success is an empty `ExportTraceServiceResponse`, in the encoding of the request.
    let (content_type, reply) = if is_json { ("application/json", "{}") } else { (PROTOBUF, "") };
    Ok(([(header::CONTENT_TYPE, content_type)], reply).into_response())
}

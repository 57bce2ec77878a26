//! Asks the engine for a stream's token counts when the client did not, without ever failing the request by it.

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode, header};
use memchr::memmem;
use tower::BoxError;

use super::measure::Measurement;
use super::meter::{Meter, UsageOption};
use super::upstream::Upstream;
use crate::requests::with_usage_requested;

/// A longer request is passed on as it comes, and the tap does not ask for its usage.
const MAX_EDITED_BYTES: usize = 16 << 20;
/// A longer refusal, or one of no stated length, is passed on unread.
const MAX_REFUSAL_BYTES: u64 = 32 << 20;

pub enum Prepared {
    Unchanged(Request<Body>),
    AskingForUsage { parts: Parts, original: Bytes, edited: Bytes },
}

/// Lets the measurement read the body. Only a request that may have to be edited is held until it is whole.
pub async fn prepare(
    request: Request<Body>,
    measurement: &Measurement,
    meter: &Meter,
) -> Result<Prepared, axum::Error> {
    let (parts, body) = request.into_parts();
    let mut body = measurement.watch_request(body);
    if !measurement.api.streams_usage_on_request() || meter.usage_option() == UsageOption::Unwanted {
        return Ok(Prepared::Unchanged(Request::from_parts(parts, body)));
    }
    let mut held = BytesMut::new();
    while let Some(frame) = body.frame().await {
        held.extend_from_slice(frame?.data_ref().map_or(&[], |data| data.as_ref()));
        if held.len() > MAX_EDITED_BYTES {
            let all = stream::iter([Ok(held.freeze())]).chain(body.into_data_stream());
            return Ok(Prepared::Unchanged(Request::from_parts(parts, Body::from_stream(all))));
        }
    }
    let original = held.freeze();
    Ok(match measurement.is_stream_without_usage().then(|| with_usage_requested(&original)).flatten() {
        Some(edited) => Prepared::AskingForUsage { parts, original, edited: edited.into() },
        None => Prepared::Unchanged(with_body(parts, original)),
    })
}

impl Prepared {
    /// An engine that has never accepted the option, and names it in a refusal, gets the client's own bytes next.
    pub async fn send(
        self,
        upstream: &Upstream,
        measurement: &mut Measurement,
        meter: &Meter,
    ) -> Result<Response<Body>, BoxError> {
        let (mut parts, original, edited) = match self {
            Self::Unchanged(request) => return upstream.send(request).await,
            Self::AskingForUsage { parts, original, edited } => (parts, original, edited),
        };
        let fallback =
            (meter.usage_option() == UsageOption::Untried).then(|| with_body(parts.clone(), original));
        measurement.hides_usage = true;
        // The extra event cannot be taken out of a compressed reply.
        parts.headers.remove(header::ACCEPT_ENCODING);
        let response = upstream.send(with_body(parts, edited)).await?;
        let Some(fallback) = fallback else { return Ok(response) };
        if response.status().is_success() {
            meter.set_usage_option(UsageOption::Accepted);
        }
        let is_refusal =
            matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
        if !is_refusal || response.size_hint().exact().is_none_or(|length| length > MAX_REFUSAL_BYTES) {
            return Ok(response);
        }
        let (head, refusal) = response.into_parts();
        let refusal = refusal.collect().await?.to_bytes();
        if memmem::find(&refusal, b"stream_options").is_none() {
            return Ok(Response::from_parts(head, refusal.into()));
        }
        measurement.hides_usage = false;
        let response = upstream.send(fallback).await?;
        if response.status().is_success() {
            meter.set_usage_option(UsageOption::Unwanted);
        }
        Ok(response)
    }
}

fn with_body(mut parts: Parts, body: Bytes) -> Request<Body> {
    parts.headers.insert(header::CONTENT_LENGTH, body.len().into());
    Request::from_parts(parts, body.into())
}

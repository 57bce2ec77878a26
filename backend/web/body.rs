//! Reading a request: the limits of its body, its JSON, and the parameters of its query string.

use std::io::BufReader;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::{WebError, WebResult};
use crate::config::without_quoted_value;
use crate::input::decode_text;
use crate::query::Params;

const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(15);

/// Reads the whole body, so that no handler waits on a slow client or holds a huge upload.
pub(super) async fn receive(body: Body) -> WebResult<Bytes> {
    receive_up_to(body, MAX_BODY_BYTES).await
}

pub(super) async fn receive_up_to(body: Body, max_bytes: usize) -> WebResult<Bytes> {
    let too_large = || {
        WebError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("a request's body may be {} MiB at most", max_bytes >> 20),
        )
    };
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_DEADLINE, axum::body::to_bytes(body, max_bytes)).await {
        // The other way for this to fail is a broken connection, where nobody reads the answer.
        Ok(received) => received.map_err(|_| too_large()),
        Err(_) => Err(WebError::new(
            StatusCode::REQUEST_TIMEOUT,
            format_args!("the request's body did not arrive within {BODY_DEADLINE:?}; send it again"),
        )),
    }
}

/// A JSON body. Its `Content-Type` is ignored, because `curl -d` labels every body as a form.
pub struct JsonBody<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = WebError;

    async fn from_request(request: Request, _: &S) -> WebResult<Self> {
        let bytes = receive(request.into_body()).await?;
        serde_json::from_reader(BufReader::new(decode_text(&bytes[..]))).map(Self).map_err(|cause| {
            let cause = without_quoted_value(&cause.to_string());
            WebError::bad_request(format_args!(
                "the body is not the JSON that this route takes: {cause}; /api/v1/openapi.json describes it"
            ))
        })
    }
}

/// Lets a handler take the parameters that the data routes share as an argument.
impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = WebError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> WebResult<Self> {
        Ok(Self::from_query(parts.uri.query().unwrap_or_default()))
    }
}

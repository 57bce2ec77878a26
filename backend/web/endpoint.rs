//! The endpoint that a route's `{name}` refers to, opened with the viewer's rights.

use std::ops::Deref;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

use super::{Viewer, WebError, WebResult};
use crate::service::EndpointReader;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Returns `/endpoints/{name}`, to be passed to `Viewer::link`.
pub fn endpoint_path(name: &str) -> String {
    format!("/endpoints/{}", path_segment(name))
}

pub fn path_segment(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, ESCAPED)
}

/// An `EndpointReader` that a handler takes as an argument, and that knows the endpoint's paths.
#[derive(Clone)]
pub struct Endpoint(pub(super) EndpointReader);

impl Endpoint {
    pub fn path(&self) -> String {
        endpoint_path(&self.name)
    }

    pub fn api_path(&self) -> String {
        format!("/api/v1{}", self.path())
    }
}

impl Deref for Endpoint {
    type Target = EndpointReader;

    fn deref(&self) -> &EndpointReader {
        &self.0
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Endpoint {
    type Rejection = WebError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> WebResult<Self> {
        if let Some(found_by_guard) = parts.extensions.get::<Self>() {
            return Ok(found_by_guard.clone());
        }
        let viewer = Viewer::from_request_parts(parts, state).await?;
        let params = RawPathParams::from_request_parts(parts, state).await.map_err(WebError::bad_request)?;
        let name = params.iter().find(|(key, _)| *key == "name").map_or("", |(_, name)| name.trim());
        let reader = match viewer.share_link() {
            Some(link) => viewer.site().service.shared_reader(link).await?,
            None => viewer.site().service.reader(name).await?,
        };
        if reader.name != name {
            return Err(EndpointReader::not_found(name).into());
        }
        Ok(Self(reader))
    }
}

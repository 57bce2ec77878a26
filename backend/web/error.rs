//! The error type of all handlers. `front` shows it as JSON to scripts, and as a page to people.

use std::fmt::Display;

use askama::Template;
use axum::Json;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use serde::Serialize;

use super::Viewer;
use super::pages::Layout;
use crate::query::BadQuery;
use crate::service::ServiceError;

pub type WebResult<T> = Result<T, WebError>;

#[derive(Clone, Debug, PartialEq)]
pub struct WebError {
    pub status: StatusCode,
    /// What is wrong and what to do.
    pub message: String,
}

/// The reply to any request that fails.
#[derive(Serialize, utoipa::ToSchema)]
pub struct ErrorBody {
    /// What is wrong and what to do.
    pub error: String,
}

#[derive(Template)]
#[template(path = "team/error.html")]
struct ErrorPage<'a> {
    layout: Layout,
    heading: &'a str,
    error: &'a WebError,
}

impl WebError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: format!("{message:#}") }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Returns a function that turns an error into a refusal which names the field of the form.
    pub fn in_field<E: Display>(label: &str) -> impl Fn(E) -> Self {
        move |error| Self::bad_request(format_args!("{label}: {error:#}"))
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub(super) fn page(&self, viewer: &Viewer) -> WebResult<Html<String>> {
        let heading = match self.status {
            StatusCode::UNAUTHORIZED => "Not signed in",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::NOT_FOUND => "Not found",
            status if status.is_server_error() => "Something went wrong",
            _ => "That did not work",
        };
        render(&ErrorPage { layout: Layout::new(viewer), heading, error: self })
    }

    pub(super) fn internal() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the server could not do that; its log says why")
    }
}

impl From<ServiceError> for WebError {
    fn from(error: ServiceError) -> Self {
        let status = match &error {
            ServiceError::Invalid(_) => StatusCode::BAD_REQUEST,
            ServiceError::NotFound(_) => StatusCode::NOT_FOUND,
            ServiceError::Conflict(_) => StatusCode::CONFLICT,
            ServiceError::TargetDown(_) => StatusCode::UNPROCESSABLE_ENTITY,
            ServiceError::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            ServiceError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            // Its text may name files and addresses, so only the log gets it.
            ServiceError::Internal(cause) => {
                tracing::error!("a request failed: {:?}", format!("{cause:#}"));
                return Self::internal();
            }
        };
        Self::new(status, error)
    }
}

impl From<anyhow::Error> for WebError {
    fn from(error: anyhow::Error) -> Self {
        ServiceError::from(error).into()
    }
}

impl From<BadQuery> for WebError {
    fn from(problem: BadQuery) -> Self {
        Self::bad_request(problem)
    }
}

impl From<askama::Error> for WebError {
    fn from(error: askama::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl IntoResponse for WebError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(ErrorBody { error: self.message.clone() })).into_response();
        response.extensions_mut().insert(self);
        response
    }
}

pub fn render(template: &impl Template) -> WebResult<Html<String>> {
    Ok(Html(template.render()?))
}

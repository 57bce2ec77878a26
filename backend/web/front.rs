//! The middleware that every request passes before it is routed, and every reply on its way out.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header;
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Redirect, Response};
use tower_http::CompressionLevel;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::compression::CompressionLayer;
use tower_http::csrf::CsrfLayer;

use super::access::{SHARE_PREFIX, foreign_origin};
use super::site::Site;
use super::{Routes, Viewer, WebError};
use crate::service::accounts::Secret;

const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    font-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// A chart that is served as an SVG file has inline styles, and may run no script.
const CHART_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// The default level, 6, takes twice the time to save a few percent more.
const GZIP_LEVEL: i32 = 4;
const MAX_REJECTION_BYTES: usize = 4 << 10;

pub fn router(site: &Arc<Site>) -> Result<Router> {
    let mut csrf = CsrfLayer::new();
    if let Some(origin) = site.settings.public_origin() {
        csrf = csrf.add_trusted_origin(origin)?;
    }
    let routed = Routes::all()
        .into_parts()
        .0
        .fallback(no_such_route)
        .method_not_allowed_fallback(no_such_method)
        .with_state(site.service.clone());
    // Layers of the inner router would run after routing, too late to change the path.
    Ok(Router::new()
        .fallback_service(routed)
        .layer(csrf.with_rejection_response(|_| foreign_origin().into_response()))
        .layer(CatchPanicLayer::custom(|_| WebError::internal().into_response()))
        .layer(from_fn_with_state(site.clone(), identify_viewer))
        .layer(map_response(add_security_headers))
        .layer(CompressionLayer::new().quality(CompressionLevel::Precise(GZIP_LEVEL))))
}

/// Takes the base path and any share link off the path, and finds out who is asking.
async fn identify_viewer(
    State(site): State<Arc<Site>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let base_path = site.settings.base_path();
    let Some((share_secret, route)) = split_path(base_path, request.uri()) else {
        return outside_base_path(base_path, request.uri());
    };
    let is_for_people = !is_for_scripts(route.path());
    // Finding out who is asking reads the database, in turn with every other request. A health check must not wait.
    let viewer = if is_health_check(route.path()) {
        Viewer::signed_out(site.clone(), peer.ip(), request.headers())
    } else {
        Viewer::identify(site.clone(), peer.ip(), request.headers(), share_secret).await
    };
    *request.uri_mut() = route;
    request.extensions_mut().insert(viewer.clone());
    let response = next.run(request).await;
    present_error(response, &viewer, is_for_people).await
}

/// Returns a share link's secret, if the path has one, and the route that follows it. Returns `None` for
/// a path outside the base path.
fn split_path(base_path: &str, uri: &Uri) -> Option<(Option<Secret>, Uri)> {
    let path = match uri.path().strip_prefix(base_path) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => rest,
        // A container's health check need not know the base path.
        _ if is_health_check(uri.path()) => uri.path(),
        _ => return None,
    };
    let (secret, path) = match path.strip_prefix(SHARE_PREFIX) {
        Some(rest) => {
            let (secret, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (Some(Secret::presented(secret)), path)
        }
        None => (None, path),
    };
    let path = path.strip_suffix('/').unwrap_or(path);
    let path = if path.is_empty() { "/" } else { path };
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Some((secret, format!("{path}{query}").parse().ok()?))
}

fn outside_base_path(base_path: &str, uri: &Uri) -> Response {
    if uri.path() == "/" {
        return Redirect::temporary(&format!("{base_path}/")).into_response();
    }
    let message = format!("this server's routes start with {base_path}/, which a proxy must pass on too");
    WebError::not_found(message).into_response()
}

pub fn is_for_scripts(path: &str) -> bool {
    path.starts_with("/api/") || matches!(path, "/api" | "/metrics") || is_health_check(path)
}

fn is_health_check(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz")
}

async fn no_such_route(uri: Uri) -> WebError {
    let path = uri.path();
    let remedy = match path {
        _ if path.contains("/endpoints/") => "write any slash in an endpoint's name as %2F",
        _ if is_for_scripts(path) => "/api/v1/openapi.json lists the routes",
        _ => "check the address",
    };
    WebError::not_found(format_args!("there is nothing at {path}; {remedy}"))
}

async fn no_such_method(method: Method) -> WebError {
    let message = format!("this route does not take {method}; its Allow header lists what it takes");
    WebError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}

/// Turns every failure, including the plain-text refusals of axum's extractors, into JSON or a page.
async fn present_error(response: Response, viewer: &Viewer, is_for_people: bool) -> Response {
    let status = response.status();
    if !status.is_client_error() && !status.is_server_error() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let is_plain =
        parts.headers.get(header::CONTENT_TYPE).is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    let mut error = match parts.extensions.remove::<WebError>() {
        Some(error) => error,
        None if is_plain => match axum::body::to_bytes(body, MAX_REJECTION_BYTES).await {
            Ok(text) if !text.is_empty() => WebError::new(status, String::from_utf8_lossy(&text)),
            _ => WebError::new(status, status),
        },
        None => return Response::from_parts(parts, body),
    };
    if error == WebError::internal()
        && viewer.is_admin()
        && let Some(warning) = viewer.site().service.write_warning()
    {
        error.message = warning;
    }
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    if status == StatusCode::UNAUTHORIZED {
        parts.headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    match is_for_people.then(|| error.page(viewer)) {
        Some(Ok(page)) => (parts, page).into_response(),
        _ => (parts, error).into_response(),
    }
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    let is_chart =
        headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"image/svg"));
    let defaults = [
        (header::CONTENT_SECURITY_POLICY, if is_chart { CHART_POLICY } else { PAGE_POLICY }),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        // A share link's secret is in its path. `no-referrer` would blank our own forms' `Origin` too.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in defaults {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

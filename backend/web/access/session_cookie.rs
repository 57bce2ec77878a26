//! The cookie that holds a session.
//!
//! A browser sends a host's cookies to every port of that host. So the cookie's name includes the port,
//! and a server looks for its own session among all the session cookies that it is sent.

use axum::http::{HeaderMap, header};
use axum_extra::extract::cookie::{Cookie, SameSite};

use super::Viewer;
use crate::service::accounts::Secret;

const NAME_PREFIX: &str = "inferscope_session";
/// Each cookie costs a look-up, so no more than this many are tried.
const MAX_COOKIES_TRIED: usize = 16;

/// Returns the secrets of the session cookies in a request, of this server and of any other.
pub fn presented_sessions(headers: &HeaderMap) -> Vec<Secret> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let cookies = lines.flat_map(Cookie::split_parse).flatten();
    let sessions = cookies.filter(|cookie| cookie.name().starts_with(NAME_PREFIX));
    let mut secrets: Vec<Secret> = sessions.map(|cookie| Secret::presented(cookie.value())).collect();
    // Browsers send the oldest cookie first, and the newest is the most likely to be valid.
    secrets.reverse();
    secrets.truncate(MAX_COOKIES_TRIED);
    secrets
}

pub fn session_cookie(viewer: &Viewer, value: &str) -> Cookie<'static> {
    let (origin, base_path) = (viewer.origin(), viewer.site().settings.base_path());
    let port = url::Url::parse(&origin.own_origin).ok().and_then(|origin| origin.port());
    let name = port.map_or_else(|| NAME_PREFIX.to_owned(), |port| format!("{NAME_PREFIX}_{port}"));
    Cookie::build((name, value.to_owned()))
        .path(if base_path.is_empty() { "/" } else { base_path }.to_owned())
        .http_only(true)
        // With Strict, a link in an alert would always land on the sign-in page.
        .same_site(SameSite::Lax)
        .secure(origin.is_encrypted)
        .build()
}

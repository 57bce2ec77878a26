//! Signing in and out.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum_extra::extract::CookieJar;
use serde::Deserialize;

use super::Viewer;
use super::identity::Identity;
use super::session_cookie::{presented_sessions, session_cookie};
use crate::service::Service;
use crate::service::accounts::SESSION_LIFETIME;
use crate::web::pages::Layout;
use crate::web::{WebError, WebResult, render};

#[derive(Template)]
#[template(path = "team/sign_in.html")]
struct SignInPage {
    layout: Layout,
    has_users: bool,
    name: String,
    next: String,
    problem: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignIn {
    name: String,
    password: String,
    next: String,
}

impl SignIn {
    /// Returns `next` only if it is a page of this site. Browsers read `//host` and `/\host` as another site.
    fn destination(&self) -> &str {
        let is_ours = self.next.starts_with('/')
            && !self.next.starts_with("//")
            && self.next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        if is_ours { &self.next } else { "/" }
    }
}

pub async fn show(
    State(service): State<Service>,
    layout: Layout,
    Query(form): Query<SignIn>,
) -> WebResult<Response> {
    if let Identity::Refused(error) = layout.viewer.identity() {
        return Err(error.clone());
    }
    if !layout.viewer.can_sign_in() {
        return Ok(layout.viewer.redirect(form.destination()).into_response());
    }
    let has_users = service.has_users().await?;
    let page = SignInPage { layout, has_users, name: String::new(), next: form.next, problem: None };
    Ok(render(&page)?.into_response())
}

pub async fn sign_in(
    State(service): State<Service>,
    layout: Layout,
    Form(form): Form<SignIn>,
) -> WebResult<Response> {
    let viewer = &layout.viewer;
    let client = viewer.origin().client;
    let error = match service.check_password(client, &form.name, form.password.clone()).await {
        Ok(Some(user)) => return signed_in(viewer, &user.name, form.destination()).await,
        Ok(None) => {
            // The name is not logged, because people sometimes type their password into that field.
            tracing::warn!("a sign-in from {client} failed");
            WebError::new(StatusCode::UNAUTHORIZED, "that name and password do not match")
        }
        Err(error) => error.into(),
    };
    let page = SignInPage {
        layout,
        has_users: true,
        name: form.name,
        next: form.next,
        problem: Some(error.message),
    };
    Ok((error.status, render(&page)?).into_response())
}

/// Starts a session of that user, and sends the browser on with its cookie.
pub async fn signed_in(viewer: &Viewer, user_name: &str, destination: &str) -> WebResult<Response> {
    let secret = viewer.site().service.start_session(user_name).await?;
    tracing::info!("{:?} signed in from {}", user_name.trim(), viewer.origin().client);
    let mut cookie = session_cookie(viewer, secret.expose());
    cookie.set_max_age(SESSION_LIFETIME.to_duration().try_into().ok());
    Ok((CookieJar::new().add(cookie), viewer.redirect(destination)).into_response())
}

pub async fn sign_out(
    State(service): State<Service>,
    viewer: Viewer,
    headers: HeaderMap,
) -> WebResult<Response> {
    for secret in presented_sessions(&headers) {
        service.end_session(&secret).await?;
    }
    let cookies = CookieJar::from_headers(&headers).remove(session_cookie(&viewer, ""));
    Ok((cookies, viewer.redirect("/")).into_response())
}

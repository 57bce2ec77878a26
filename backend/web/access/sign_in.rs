//! Signing in and out.

use anyhow::Context;
use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use serde::Deserialize;

use super::Viewer;
use super::identity::{Identity, SESSION_COOKIE};
use crate::app::App;
use crate::signal::{Millis, UnixMs};
use crate::store::access::Secret;
use crate::web::pages::Shell;
use crate::web::{WebError, WebResult, render};

const SESSION_LIFETIME: Millis = Millis::days(30);

#[derive(Template)]
#[template(path = "team/sign_in.html")]
struct SignInPage {
    shell: Shell,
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
    /// Only a page of this site: browsers read `//host` and `/\host` as another one.
    fn destination(&self) -> &str {
        let is_ours = self.next.starts_with('/')
            && !self.next.starts_with("//")
            && self.next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        if is_ours { &self.next } else { "/" }
    }
}

pub async fn show(State(app): State<App>, shell: Shell, Query(form): Query<SignIn>) -> WebResult<Response> {
    if let Identity::Refused(error) = shell.viewer.identity() {
        return Err(error.clone());
    }
    if !shell.viewer.can_sign_in() {
        return Ok(shell.viewer.redirect(form.destination()).into_response());
    }
    let has_users = app.store.has_users().await?;
    let page = SignInPage { shell, has_users, name: String::new(), next: form.next, problem: None };
    Ok(render(&page)?.into_response())
}

pub async fn sign_in(State(app): State<App>, shell: Shell, Form(form): Form<SignIn>) -> WebResult<Response> {
    let viewer = &shell.viewer;
    let user = app.store.user(&form.name).await?;
    let client = viewer.arrival().client;
    let error = match viewer
        .site()
        .passwords
        .verify(client, &form.name, user.as_ref(), form.password.clone())
        .await
    {
        Ok(true) => return signed_in(viewer, &form.name, form.destination()).await,
        Ok(false) => {
            // Not the name, which is now and then a password typed one field early.
            tracing::warn!("a sign-in from {client} failed");
            WebError::new(StatusCode::UNAUTHORIZED, "that name and password do not match")
        }
        Err(error) => error,
    };
    let page =
        SignInPage { shell, has_users: true, name: form.name, next: form.next, problem: Some(error.message) };
    Ok((error.status, render(&page)?).into_response())
}

/// Starts a session of that user, and sends the browser on with its cookie.
pub async fn signed_in(viewer: &Viewer, user_name: &str, destination: &str) -> WebResult<Response> {
    let store = &viewer.site().app.store;
    let user = store.user(user_name).await?.context("the user was removed just now")?;
    let now = UnixMs::now();
    let secret = store.start_session(&user, now, now + SESSION_LIFETIME).await?;
    tracing::info!("{:?} signed in from {}", user.name, viewer.arrival().client);
    let mut cookie = session_cookie(viewer, secret.expose());
    cookie.set_max_age(SESSION_LIFETIME.to_duration().try_into().ok());
    Ok((CookieJar::new().add(cookie), viewer.redirect(destination)).into_response())
}

pub async fn sign_out(State(app): State<App>, viewer: Viewer, cookies: CookieJar) -> WebResult<Response> {
    if let Some(cookie) = cookies.get(SESSION_COOKIE) {
        app.store.end_session(&Secret::presented(cookie.value())).await?;
    }
    Ok((cookies.remove(session_cookie(&viewer, "")), viewer.redirect("/")).into_response())
}

fn session_cookie(viewer: &Viewer, value: &str) -> Cookie<'static> {
    let base_path = viewer.site().settings.base_path();
    Cookie::build((SESSION_COOKIE, value.to_owned()))
        .path(if base_path.is_empty() { "/" } else { base_path }.to_owned())
        .http_only(true)
        // Not Strict, or a link in an alert would always land on the sign-in page.
        .same_site(SameSite::Lax)
        .secure(viewer.arrival().is_encrypted)
        .build()
}

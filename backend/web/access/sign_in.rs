//! Signing in and out.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum_extra::extract::CookieJar;
use serde::Deserialize;
use url::form_urlencoded::byte_serialize;

use super::identity::Identity;
use super::session_cookie::{presented_sessions, session_cookie};
use super::{Viewer, oidc};
use crate::service::Service;
use crate::service::accounts::SESSION_LIFETIME;
use crate::web::pages::Layout;
use crate::web::{WebError, WebResult, render};

#[derive(Template)]
#[template(path = "team/sign_in.html")]
pub struct SignInPage {
    layout: Layout,
    has_users: bool,
    /// The provider knows the person, who was refused, and would send them back as the same person.
    offers_other_account: bool,
    name: String,
    next: String,
    problem: Option<String>,
}

impl SignInPage {
    pub async fn load(layout: Layout, next: String) -> WebResult<Self> {
        let has_users = layout.viewer.site().service.has_users().await?;
        Ok(Self { layout, has_users, offers_other_account: false, name: String::new(), next, problem: None })
    }

    pub fn offering_other_account(self) -> Self {
        Self { offers_other_account: true, ..self }
    }

    /// Shows the page with the error above it.
    pub fn refuse(self, error: WebError) -> WebResult<Response> {
        Ok((error.status, render(&Self { problem: Some(error.message), ..self })?).into_response())
    }

    fn has_provider(&self) -> bool {
        self.layout.viewer.site().service.oidc_issuer().is_some()
    }

    /// The link is absolute, so that the sign-in's cookie is set on the host that the provider returns to.
    fn provider_link(&self, other_account: bool) -> String {
        let next: String = byte_serialize(destination(&self.next).as_bytes()).collect();
        let option = if other_account { "&other_account=true" } else { "" };
        self.layout.viewer.absolute_link(&format!("{}?next={next}{option}", oidc::BEGIN))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignIn {
    name: String,
    password: String,
    next: String,
}

/// Returns `next` only if it is a page of this site. Browsers read `//host` and `/\host` as another site.
pub fn destination(next: &str) -> &str {
    let is_ours = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_ours { next } else { "/" }
}

pub async fn show(layout: Layout, Query(form): Query<SignIn>) -> WebResult<Response> {
    if let Identity::Refused(error) = layout.viewer.identity() {
        return Err(error.clone());
    }
    if !layout.viewer.can_sign_in() {
        return Ok(layout.viewer.redirect(destination(&form.next)).into_response());
    }
    let page = SignInPage::load(layout, form.next).await?;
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
        Ok(Some(user)) => return signed_in(viewer, &user.name, destination(&form.next)).await,
        Ok(None) => {
            // The name is not logged, because people sometimes type their password into that field.
            tracing::warn!("a sign-in from {client} failed");
            WebError::new(StatusCode::UNAUTHORIZED, "that name and password do not match")
        }
        Err(error) => error.into(),
    };
    let page = SignInPage::load(layout, form.next).await?;
    SignInPage { has_users: true, name: form.name, ..page }.refuse(error)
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

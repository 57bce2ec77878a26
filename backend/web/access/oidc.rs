//! Sends a browser to the OpenID Connect provider, and receives it back.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use serde::Deserialize;

use super::Viewer;
use super::session_cookie::session_cookie;
use super::sign_in::{SignInPage, destination};
use crate::service::Service;
use crate::service::accounts::Secret;
use crate::service::oidc::{ATTEMPT_LIFETIME, Callback, OIDC_SESSION_LIFETIME, SignInOutcome, SignInRequest};
use crate::signal::Millis;
use crate::web::pages::Layout;
use crate::web::site::Site;
use crate::web::{WebError, WebResult};

pub const BEGIN: &str = "/sign-in/oidc";
pub const CALLBACK: &str = "/sign-in/oidc/callback";
/// This cookie ties a sign-in to the browser that began it. All of a browser's tabs share its value.
const BROWSER_COOKIE: &str = "inferscope_sign_in";

/// Refuses settings that would let people in without signing in, and logs what to register at the provider.
pub fn prepare_oidc(site: &Site, address: SocketAddr) -> Result<()> {
    if let Some(issuer) = site.service.oidc_issuer() {
        ensure!(
            !site.settings.is_public(),
            "--public lets anyone view, while --oidc-issuer lets in only some people; leave one of them out"
        );
        let root = site.settings.link_base(address);
        tracing::info!("people sign in through {issuer}, where the redirect URI must be {root}{CALLBACK}");
    }
    Ok(())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Begin {
    next: String,
    other_account: bool,
}

/// A link leads here and not a form, because the pages' `form-action` policy would block a form's redirect
/// to the provider.
pub async fn begin(
    State(service): State<Service>,
    layout: Layout,
    cookies: CookieJar,
    Query(query): Query<Begin>,
) -> WebResult<Response> {
    let viewer = layout.viewer.clone();
    if !viewer.can_sign_in() {
        return Ok(viewer.redirect(destination(&query.next)).into_response());
    }
    let browser = presented_browser(&cookies).unwrap_or_else(|| Secret::generate(""));
    let redirect_uri = viewer.absolute_link(CALLBACK);
    let request = SignInRequest {
        browser: &browser,
        redirect_uri: &redirect_uri,
        destination: destination(&query.next),
        other_account: query.other_account,
    };
    match service.begin_oidc_sign_in(viewer.origin().client, &request).await {
        Ok(url) => {
            let cookie = Cookie::build((BROWSER_COOKIE, browser.expose().to_owned()))
                .path(viewer.link(BEGIN))
                .http_only(true)
                // With Strict, it would not be sent when the provider sends the browser back.
                .same_site(SameSite::Lax)
                .build();
            Ok((jar_with(&viewer, cookie, ATTEMPT_LIFETIME), Redirect::to(url.as_str())).into_response())
        }
        Err(error) => SignInPage::load(layout, query.next.clone()).await?.refuse(error.into()),
    }
}

pub async fn finish(
    State(service): State<Service>,
    layout: Layout,
    cookies: CookieJar,
    Query(callback): Query<Callback>,
) -> WebResult<Response> {
    let viewer = layout.viewer.clone();
    let attempt =
        presented_browser(&cookies).and_then(|browser| service.take_oidc_attempt(&callback, &browser));
    let Some(attempt) = attempt else {
        // Back or a reload brings someone here again after they have signed in.
        if !viewer.can_sign_in() {
            return Ok(viewer.redirect("/").into_response());
        }
        let error = WebError::bad_request(
            "that sign-in took too long, was used already, or was not begun in this browser; try again",
        );
        return SignInPage::load(layout, String::new()).await?.refuse(error);
    };
    let (next, redirect_uri) = (attempt.destination.clone(), viewer.absolute_link(CALLBACK));
    match service.finish_oidc_sign_in(attempt, callback, &redirect_uri).await {
        Ok(SignInOutcome::Admitted(secret)) => {
            let cookie = session_cookie(&viewer, secret.expose());
            Ok((jar_with(&viewer, cookie, OIDC_SESSION_LIFETIME), viewer.redirect(&next)).into_response())
        }
        Ok(SignInOutcome::Refused(reason)) => {
            SignInPage::load(layout, next).await?.offering_other_account().refuse(WebError::forbidden(reason))
        }
        Err(error) => SignInPage::load(layout, next).await?.refuse(error.into()),
    }
}

fn presented_browser(cookies: &CookieJar) -> Option<Secret> {
    let browser = Secret::presented(cookies.get(BROWSER_COOKIE)?.value());
    (!browser.expose().is_empty()).then_some(browser)
}

fn jar_with(viewer: &Viewer, mut cookie: Cookie<'static>, lifetime: Millis) -> CookieJar {
    cookie.set_max_age(lifetime.to_duration().try_into().ok());
    // Both requests are sent to this origin. Neither has an `Origin` header that would show HTTPS.
    cookie.set_secure(viewer.origin().own_origin.starts_with("https:"));
    CookieJar::new().add(cookie)
}

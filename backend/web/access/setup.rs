//! The one-time link that creates the first admin.

use std::net::SocketAddr;

use anyhow::Result;
use askama::Template;
use axum::Form;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use serde::Deserialize;

use super::sign_in::signed_in;
use crate::service::accounts::{Secret, UserRole};
use crate::web::pages::Layout;
use crate::web::site::Site;
use crate::web::{WebError, WebResult, render};

#[derive(Template)]
#[template(path = "team/setup.html")]
struct SetupPage {
    layout: Layout,
    name: String,
    problem: Option<String>,
}

#[derive(Deserialize)]
pub struct Link {
    #[serde(default)]
    key: String,
}

#[derive(Deserialize)]
pub struct FirstAdmin {
    name: String,
    password: String,
}

/// Prints the link if sign-in is required and nobody could sign in as an admin. It lasts until it is
/// used or the server stops.
pub async fn offer_setup(site: &Site, address: SocketAddr) -> Result<()> {
    let service = &site.service;
    let is_open = site.is_private && !service.has_users().await?;
    if is_open || site.settings.has_proxy_admins() || service.has_oidc_admins() || service.has_admin().await?
    {
        return Ok(());
    }
    let key = Secret::generate("");
    *site.setup_key_hash.lock().await = Some(key.hash());
    let root = site.settings.link_base(address);
    // The link is not written to the log, because a log filter could hide it.
    eprintln!(
        "There is no admin yet. Open this one-time link to create one:\n  {root}/setup?key={}",
        key.expose()
    );
    Ok(())
}

async fn require_valid(site: &Site, key_hash: &Option<Vec<u8>>, link: &Link) -> WebResult<()> {
    let is_current = *key_hash == Some(Secret::presented(&link.key).hash());
    if is_current && !site.service.has_admin().await? {
        return Ok(());
    }
    Err(WebError::new(
        StatusCode::GONE,
        "this link was used already, or the server has restarted; sign in, or take the newest link from its log",
    ))
}

pub async fn show(layout: Layout, Query(link): Query<Link>) -> WebResult<Html<String>> {
    let site = layout.viewer.site();
    require_valid(site, &*site.setup_key_hash.lock().await, &link).await?;
    render(&SetupPage { layout, name: String::new(), problem: None })
}

pub async fn create_admin(
    layout: Layout,
    Query(link): Query<Link>,
    Form(form): Form<FirstAdmin>,
) -> WebResult<Response> {
    let viewer = layout.viewer.clone();
    let site = viewer.site();
    // The lock is held to the end, so that the link cannot be used twice at the same time.
    let mut key_hash = site.setup_key_hash.lock().await;
    require_valid(site, &key_hash, &link).await?;
    if let Err(error) = site.service.add_user(&form.name, UserRole::Admin, form.password).await {
        let error = WebError::from(error);
        let page = SetupPage { layout, name: form.name, problem: Some(error.message) };
        return Ok((error.status, render(&page)?).into_response());
    }
    *key_hash = None;
    signed_in(&viewer, &form.name, "/").await
}

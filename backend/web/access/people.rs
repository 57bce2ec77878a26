//! The Access page: users, the provider's people, tokens and share links.

use anyhow::Context;
use askama::Template;
use axum::Form;
use axum::extract::Query;
use axum::response::{Html, IntoResponse, Response};
use serde::Deserialize;

use super::identity::Identity;
use super::sign_in::signed_in;
use crate::service::accounts::{Secret, Token, User, UserAction, UserChange, UserRole};
use crate::service::oidc::OidcUser;
use crate::service::share_links::ShareLink;
use crate::web::pages::Layout;
use crate::web::{WebError, WebResult, render};

pub const PAGE: &str = "/settings/access";

#[derive(Template)]
#[template(path = "team/access.html")]
struct AccessPage {
    layout: Layout,
    users: Vec<User>,
    oidc_users: Vec<OidcUser>,
    tokens: Vec<Token>,
    links: Vec<ShareLink>,
    /// A token that was just made. It is shown only this once.
    new_token: Option<Secret>,
    /// A sentence that confirms a change which the lists do not show.
    done: Option<&'static str>,
    problem: Option<String>,
    /// What was typed into the form for a new user, and into the form for a new token.
    typed_user: TypedAccount,
    typed_token: TypedAccount,
}

#[derive(Default)]
struct TypedAccount {
    name: String,
    role: Option<UserRole>,
}

impl AccessPage {
    async fn load(layout: Layout) -> WebResult<Self> {
        let service = &layout.viewer.site().service;
        let (users, tokens) = (service.users().await?, service.tokens().await?);
        let (oidc_users, links) = (service.oidc_users().await?, service.share_links().await?);
        Ok(Self {
            layout,
            users,
            oidc_users,
            tokens,
            links,
            new_token: None,
            done: None,
            problem: None,
            typed_user: TypedAccount::default(),
            typed_token: TypedAccount::default(),
        })
    }

    fn needs_no_sign_in(&self) -> bool {
        *self.layout.viewer.identity() == Identity::Owner
    }

    fn is_own_account(&self, user: &User) -> bool {
        let Identity::User(session) = self.layout.viewer.identity() else { return false };
        session.oidc_user_id.is_none() && session.user_name == user.name
    }

    fn is_own_oidc_account(&self, user: &OidcUser) -> bool {
        matches!(self.layout.viewer.identity(), Identity::User(session) if session.oidc_user_id == Some(user.id))
    }

    fn has_provider(&self) -> bool {
        self.layout.viewer.site().service.oidc_issuer().is_some()
    }

    fn is_public(&self) -> bool {
        self.layout.viewer.site().settings.is_public()
    }

    fn user_header(&self) -> Option<&str> {
        self.layout.viewer.site().settings.user_header().map(|header| header.as_str())
    }
}

/// Shows the page again, with the error above it.
fn refuse(page: AccessPage, error: impl Into<WebError>) -> WebResult<Response> {
    let error: WebError = error.into();
    let page = AccessPage { problem: Some(error.message), ..page };
    Ok((error.status, render(&page)?).into_response())
}

#[derive(Deserialize)]
pub struct Outcome {
    done: Option<UserAction>,
}

pub async fn show(layout: Layout, Query(outcome): Query<Outcome>) -> WebResult<Html<String>> {
    let done = match outcome.done {
        Some(UserAction::SetPassword) => Some("The password is set, and that user is signed out everywhere."),
        Some(UserAction::SignOut) => Some("That user is signed out everywhere."),
        _ => None,
    };
    render(&AccessPage { done, ..AccessPage::load(layout).await? })
}

#[derive(Deserialize)]
pub struct NewUser {
    name: String,
    role: UserRole,
    password: String,
}

pub async fn add_user(layout: Layout, Form(form): Form<NewUser>) -> WebResult<Response> {
    // The first user turns sign-in on, which must not lock out the one who adds them.
    let is_first = *layout.viewer.identity() == Identity::Owner;
    let role = if is_first { UserRole::Admin } else { form.role };
    let added = layout.viewer.site().service.add_user(&form.name, role, form.password).await;
    match added.inspect(|()| tracing::info!("{role} {:?} was added", form.name.trim())) {
        Ok(()) if is_first => signed_in(&layout.viewer, &form.name, PAGE).await,
        Ok(()) => Ok(layout.viewer.redirect(PAGE).into_response()),
        Err(error) => {
            let typed_user = TypedAccount { name: form.name, role: Some(role) };
            refuse(AccessPage { typed_user, ..AccessPage::load(layout).await? }, error)
        }
    }
}

pub async fn change_user(layout: Layout, Form(change): Form<UserChange>) -> WebResult<Response> {
    let done = serde_urlencoded::to_string([("done", change.action)]).context("cannot encode an action")?;
    let site = layout.viewer.site();
    match site.service.change_user(change, site.settings.has_proxy_admins()).await {
        Ok(()) => Ok(layout.viewer.redirect(&format!("{PAGE}?{done}")).into_response()),
        Err(error) => refuse(AccessPage::load(layout).await?, error),
    }
}

#[derive(Deserialize)]
pub struct OidcUserId {
    id: i64,
}

pub async fn remove_oidc_user(layout: Layout, Form(form): Form<OidcUserId>) -> WebResult<Response> {
    layout.viewer.site().service.remove_oidc_user(form.id).await?;
    Ok(layout.viewer.redirect(PAGE).into_response())
}

#[derive(Deserialize)]
pub struct NewToken {
    name: String,
    role: UserRole,
}

pub async fn add_token(layout: Layout, Form(form): Form<NewToken>) -> WebResult<Response> {
    match layout.viewer.site().service.add_token(&form.name, form.role).await {
        Ok(secret) => Ok(render(&AccessPage { new_token: Some(secret), ..AccessPage::load(layout).await? })?
            .into_response()),
        Err(error) => {
            let typed_token = TypedAccount { name: form.name, role: Some(form.role) };
            refuse(AccessPage { typed_token, ..AccessPage::load(layout).await? }, error)
        }
    }
}

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

pub async fn remove_token(layout: Layout, Form(Named { name }): Form<Named>) -> WebResult<Response> {
    layout.viewer.site().service.remove_token(&name).await?;
    Ok(layout.viewer.redirect(PAGE).into_response())
}

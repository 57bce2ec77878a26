//! The Access page: users, tokens and share links.

use anyhow::Context;
use askama::Template;
use axum::Form;
use axum::extract::Query;
use axum::response::{Html, IntoResponse, Response};
use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::sign_in::signed_in;
use crate::signal::UnixMs;
use crate::store::access::{AccountName, Secret, ShareLink, Token, User, UserRole};
use crate::web::pages::Shell;
use crate::web::site::Site;
use crate::web::{WebError, WebResult, render};

pub const PAGE: &str = "/settings/access";

#[derive(Template)]
#[template(path = "team/access.html")]
struct AccessPage {
    shell: Shell,
    users: Vec<User>,
    tokens: Vec<Token>,
    links: Vec<ShareLink>,
    /// Shown this once.
    new_token: Option<Secret>,
    /// A change that the lists do not show.
    done: Option<&'static str>,
    problem: Option<String>,
}

impl AccessPage {
    async fn load(shell: Shell) -> WebResult<Self> {
        let store = &shell.viewer.site().app.store;
        let (users, tokens) = (store.users().await?, store.tokens().await?);
        let links = store.share_links(UnixMs::now()).await?;
        Ok(Self { shell, users, tokens, links, new_token: None, done: None, problem: None })
    }

    fn needs_no_sign_in(&self) -> bool {
        *self.shell.viewer.identity() == Identity::Owner
    }

    fn is_public(&self) -> bool {
        self.shell.viewer.site().settings.is_public()
    }

    fn user_header(&self) -> Option<&str> {
        self.shell.viewer.site().settings.user_header().map(|header| header.as_str())
    }
}

/// The page again, under what is wrong.
async fn refuse(shell: Shell, error: WebError) -> WebResult<Response> {
    let page = AccessPage { problem: Some(error.message), ..AccessPage::load(shell).await? };
    Ok((error.status, render(&page)?).into_response())
}

#[derive(Deserialize)]
pub struct Outcome {
    done: Option<Action>,
}

pub async fn show(shell: Shell, Query(outcome): Query<Outcome>) -> WebResult<Html<String>> {
    let done = match outcome.done {
        Some(Action::SetPassword) => Some("The password is set, and that user is signed out everywhere."),
        Some(Action::SignOut) => Some("That user is signed out everywhere."),
        _ => None,
    };
    render(&AccessPage { done, ..AccessPage::load(shell).await? })
}

pub async fn create_user(site: &Site, name: &str, role: UserRole, password: String) -> WebResult<()> {
    let name: AccountName = name.parse().map_err(WebError::bad_request)?;
    let password = site.passwords.hash(password).await?;
    if !site.app.store.add_user(&name, role, &password, UnixMs::now()).await? {
        return Err(WebError::conflict(format_args!("there is already a user named {:?}", name.as_str())));
    }
    tracing::info!("{role} {:?} was added", name.as_str());
    Ok(())
}

#[derive(Deserialize)]
pub struct NewUser {
    name: String,
    role: UserRole,
    password: String,
}

pub async fn add_user(shell: Shell, Form(form): Form<NewUser>) -> WebResult<Response> {
    // The first user turns sign-in on, which must not lock out the one who adds them.
    let is_first = *shell.viewer.identity() == Identity::Owner;
    let role = if is_first { UserRole::Admin } else { form.role };
    match create_user(shell.viewer.site(), &form.name, role, form.password).await {
        Ok(()) if is_first => signed_in(&shell.viewer, &form.name, PAGE).await,
        Ok(()) => Ok(shell.viewer.redirect(PAGE).into_response()),
        Err(error) => refuse(shell, error).await,
    }
}

#[derive(Deserialize)]
pub struct UserChange {
    name: String,
    action: Action,
    #[serde(default)]
    password: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    MakeAdmin,
    MakeViewer,
    SetPassword,
    SignOut,
    Remove,
}

pub async fn change_user(shell: Shell, Form(change): Form<UserChange>) -> WebResult<Response> {
    let done = serde_urlencoded::to_string([("done", change.action)]).context("cannot encode an action")?;
    match apply(shell.viewer.site(), change).await {
        Ok(()) => Ok(shell.viewer.redirect(&format!("{PAGE}?{done}")).into_response()),
        Err(error) => refuse(shell, error).await,
    }
}

async fn apply(site: &Site, UserChange { name, action, password }: UserChange) -> WebResult<()> {
    let store = &site.app.store;
    let _turn = site.admin_turn.lock().await;
    let user = store.user(&name).await?;
    let user = user.ok_or_else(|| WebError::not_found(format_args!("there is no user named {name:?}")))?;
    if matches!(action, Action::MakeViewer | Action::Remove) && is_only_admin(site, &user).await? {
        return Err(WebError::conflict(format_args!(
            "the user {name:?} is the only admin; make another one first"
        )));
    }
    match action {
        Action::MakeAdmin => store.set_role(&user, UserRole::Admin).await?,
        Action::MakeViewer => store.set_role(&user, UserRole::Viewer).await?,
        Action::SetPassword => store.set_password(&user, &site.passwords.hash(password).await?).await?,
        Action::SignOut => store.end_sessions_of(&user).await?,
        Action::Remove => drop(store.remove_user(&name).await?),
    }
    tracing::info!("user {name:?} was changed: {action:?}");
    Ok(())
}

async fn is_only_admin(site: &Site, user: &User) -> WebResult<bool> {
    let users = site.app.store.users().await?;
    let has_other = users.iter().any(|other| other.role == UserRole::Admin && other.id != user.id);
    Ok(user.role == UserRole::Admin && !has_other && !site.settings.has_proxy_admins())
}

#[derive(Deserialize)]
pub struct NewToken {
    name: String,
    role: UserRole,
}

pub async fn add_token(shell: Shell, Form(form): Form<NewToken>) -> WebResult<Response> {
    let adding = async {
        let name: AccountName = form.name.parse().map_err(WebError::bad_request)?;
        let secret = shell.viewer.site().app.store.add_token(&name, form.role, UnixMs::now()).await?;
        secret.ok_or_else(|| {
            WebError::conflict(format_args!("there is already a token named {:?}", name.as_str()))
        })
    };
    match adding.await {
        Ok(secret) => Ok(render(&AccessPage { new_token: Some(secret), ..AccessPage::load(shell).await? })?
            .into_response()),
        Err(error) => refuse(shell, error).await,
    }
}

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

pub async fn remove_token(shell: Shell, Form(Named { name }): Form<Named>) -> WebResult<Response> {
    shell.viewer.site().app.store.remove_token(&name).await?;
    Ok(shell.viewer.redirect(PAGE).into_response())
}

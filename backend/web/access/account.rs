//! A user's own page.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Response};
use serde::Deserialize;

use super::identity::Identity;
use super::sign_in::signed_in;
use crate::app::App;
use crate::store::access::Session;
use crate::web::pages::Shell;
use crate::web::{Viewer, WebError, WebResult, render};

#[derive(Template)]
#[template(path = "team/account.html")]
struct AccountPage {
    shell: Shell,
    /// `None` for someone who has no password here.
    session: Option<Session>,
    changed: bool,
    problem: Option<String>,
}

#[derive(Deserialize)]
pub struct Outcome {
    #[serde(default)]
    changed: bool,
}

#[derive(Deserialize)]
pub struct PasswordChange {
    current: String,
    password: String,
}

fn session_of(viewer: &Viewer) -> Option<Session> {
    match viewer.identity() {
        Identity::User(session) => Some(session.clone()),
        _ => None,
    }
}

pub async fn show(shell: Shell, Query(Outcome { changed }): Query<Outcome>) -> WebResult<Html<String>> {
    render(&AccountPage { session: session_of(&shell.viewer), shell, changed, problem: None })
}

pub async fn change_password(
    State(app): State<App>,
    shell: Shell,
    Form(form): Form<PasswordChange>,
) -> WebResult<Response> {
    let viewer = &shell.viewer;
    let session =
        session_of(viewer).ok_or_else(|| WebError::bad_request("you have no password here to change"))?;
    let changing = async {
        let passwords = &viewer.site().passwords;
        let user = app.store.user(&session.user_name).await?;
        let matches = passwords
            .verify(viewer.arrival().client, &session.user_name, user.as_ref(), form.current)
            .await?;
        let user = user
            .filter(|_| matches)
            .ok_or_else(|| WebError::bad_request("that is not your current password"))?;
        app.store.set_password(&user, &passwords.hash(form.password).await?).await?;
        signed_in(viewer, &user.name, "/account?changed=true").await
    };
    match changing.await {
        Ok(response) => Ok(response),
        Err(error) => {
            let page =
                AccountPage { shell, session: Some(session), changed: false, problem: Some(error.message) };
            Ok((error.status, render(&page)?).into_response())
        }
    }
}

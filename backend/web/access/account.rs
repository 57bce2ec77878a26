//! A user's own page.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Response};
use serde::Deserialize;

use super::identity::Identity;
use super::sign_in::signed_in;
use crate::service::Service;
use crate::service::accounts::Session;
use crate::web::pages::Layout;
use crate::web::{Viewer, WebError, WebResult, render};

#[derive(Template)]
#[template(path = "team/account.html")]
struct AccountPage {
    layout: Layout,
    /// This is `None` for someone who has no session here.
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

pub async fn show(layout: Layout, Query(Outcome { changed }): Query<Outcome>) -> WebResult<Html<String>> {
    render(&AccountPage { session: session_of(&layout.viewer), layout, changed, problem: None })
}

pub async fn change_password(
    State(service): State<Service>,
    layout: Layout,
    Form(form): Form<PasswordChange>,
) -> WebResult<Response> {
    let viewer = &layout.viewer;
    let session = session_of(viewer).filter(|session| session.oidc_user_id.is_none());
    let session = session.ok_or_else(|| WebError::bad_request("you have no password here to change"))?;
    let changing = async {
        let (client, name) = (viewer.origin().client, &session.user_name);
        service.change_password(client, name, form.current, form.password).await?;
        signed_in(viewer, name, "/account?changed=true").await
    };
    match changing.await {
        Ok(response) => Ok(response),
        Err(error) => {
            let page =
                AccountPage { layout, session: Some(session), changed: false, problem: Some(error.message) };
            Ok((error.status, render(&page)?).into_response())
        }
    }
}

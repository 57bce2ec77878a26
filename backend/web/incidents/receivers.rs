//! Where alerts go. A receiver's URL is written here and never shown again.

use std::time::Duration;

use anyhow::{Result, ensure};
use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use secrecy::SecretString;
use serde::Deserialize;

use super::section::{Chosen, refused};
use crate::alert::Receiver;
use crate::app::App;
use crate::config::Source;
use crate::diagnose::{Alert, ReceiverKind};
use crate::net::names_link_local_address;
use crate::signal::UnixMs;
use crate::store::diagnosis::StoredReceiver;
use crate::web::pages::Shell;
use crate::web::{Viewer, WebError, WebResult, render};

const PATH: &str = "/settings/alerts";
const MAX_RECEIVERS: usize = 100;
/// A little longer than a delivery may take.
const TEST_PATIENCE: Duration = Duration::from_secs(13);
const TEST_POLL: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
pub struct ReceiverForm {
    name: String,
    kind: ReceiverKind,
    url: SecretString,
}

#[derive(Deserialize)]
pub struct Asked {
    /// The receiver that has just been sent a test.
    tested: Option<i64>,
}

#[derive(Template)]
#[template(path = "incidents/receivers.html")]
struct ReceiversPage {
    shell: Shell,
    receivers: Vec<StoredReceiver>,
    tested: Option<StoredReceiver>,
    name: String,
    kind: ReceiverKind,
    problem: Option<String>,
}

impl ReceiversPage {
    async fn load(app: &App, shell: Shell, tested: Option<i64>) -> Result<Self> {
        let receivers = app.store.receivers().await?;
        let tested = receivers.iter().find(|receiver| Some(receiver.id) == tested).cloned();
        Ok(Self { shell, receivers, tested, name: String::new(), kind: ReceiverKind::Slack, problem: None })
    }
}

pub async fn page(
    State(app): State<App>,
    shell: Shell,
    Query(asked): Query<Asked>,
) -> WebResult<Html<String>> {
    render(&ReceiversPage::load(&app, shell, asked.tested).await?)
}

pub async fn add(
    State(app): State<App>,
    shell: Shell,
    Form(form): Form<ReceiverForm>,
) -> WebResult<Response> {
    let page = ReceiversPage::load(&app, shell, None).await?;
    let problem = match check(&form, page.receivers.len()) {
        Ok(receiver) if app.store.add_receiver(&receiver.name, form.kind, &form.url).await? => {
            return Ok(page.shell.viewer.redirect(PATH).into_response());
        }
        Ok(receiver) => format!("there is already a receiver named {:?}; choose another name", receiver.name),
        Err(error) => format!("{error:#}"),
    };
    refused(&ReceiversPage { name: form.name, kind: form.kind, problem: Some(problem), ..page })
}

fn check(form: &ReceiverForm, existing: usize) -> Result<Receiver> {
    ensure!(existing < MAX_RECEIVERS, "there can be {MAX_RECEIVERS} receivers at most; remove one first");
    let receiver = Receiver::new(&form.name, form.kind, &form.url, Source::Managed)?;
    ensure!(
        !names_link_local_address(receiver.expose_url()),
        "that address is link-local, where clouds keep their credentials; only the config file may name it"
    );
    Ok(receiver)
}

/// The test takes the same queue as any alert, so it tries the whole path.
pub async fn test(
    State(app): State<App>,
    viewer: Viewer,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    app.store.queue_alert(chosen.id, &Alert::test(UnixMs::now())).await?;
    let is_pending = |receiver: &StoredReceiver| {
        receiver.id == chosen.id && receiver.queued > 0 && receiver.failure.is_none()
    };
    let outcome = async {
        while app.store.receivers().await?.iter().any(is_pending) {
            tokio::time::sleep(TEST_POLL).await;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(TEST_PATIENCE, outcome).await.unwrap_or(Ok(()))?;
    Ok(viewer.redirect(&format!("{PATH}?tested={}", chosen.id)))
}

pub async fn remove(
    State(app): State<App>,
    viewer: Viewer,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    match app.store.remove_receiver(chosen.id).await? {
        true => Ok(viewer.redirect(PATH)),
        false => Err(WebError::not_found(
            "there is no such receiver to remove; one from the config file is removed there",
        )),
    }
}

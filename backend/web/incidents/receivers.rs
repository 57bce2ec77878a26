//! Where alerts go. A receiver's URL is written here and never shown again.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use secrecy::SecretString;
use serde::Deserialize;

use super::section::{Chosen, refused};
use crate::diagnose::ReceiverKind;
use crate::service::Service;
use crate::service::alerts::StoredReceiver;
use crate::web::pages::Shell;
use crate::web::{Viewer, WebError, WebResult, render};

const PATH: &str = "/settings/alerts";

#[derive(Deserialize)]
pub struct ReceiverForm {
    name: String,
    kind: ReceiverKind,
    url: SecretString,
}

#[derive(Deserialize)]
pub struct ReceiversQuery {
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
    async fn load(service: &Service, shell: Shell, tested: Option<i64>) -> WebResult<Self> {
        let receivers = service.receivers().await?;
        let tested = receivers.iter().find(|receiver| Some(receiver.id) == tested).cloned();
        Ok(Self { shell, receivers, tested, name: String::new(), kind: ReceiverKind::Slack, problem: None })
    }
}

pub async fn page(
    State(service): State<Service>,
    shell: Shell,
    Query(asked): Query<ReceiversQuery>,
) -> WebResult<Html<String>> {
    render(&ReceiversPage::load(&service, shell, asked.tested).await?)
}

pub async fn add(
    State(service): State<Service>,
    shell: Shell,
    Form(form): Form<ReceiverForm>,
) -> WebResult<Response> {
    let Err(error) = service.add_receiver(&form.name, form.kind, &form.url).await else {
        return Ok(shell.viewer.redirect(PATH).into_response());
    };
    let (page, problem) = (ReceiversPage::load(&service, shell, None).await?, WebError::from(error).message);
    refused(&ReceiversPage { name: form.name, kind: form.kind, problem: Some(problem), ..page })
}

pub async fn test(
    State(service): State<Service>,
    viewer: Viewer,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    service.test_receiver(chosen.id).await?;
    Ok(viewer.redirect(&format!("{PATH}?tested={}", chosen.id)))
}

pub async fn remove(
    State(service): State<Service>,
    viewer: Viewer,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    service.remove_receiver(chosen.id).await?;
    Ok(viewer.redirect(PATH))
}

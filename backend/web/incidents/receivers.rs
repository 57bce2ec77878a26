//! Where alerts go. A receiver's URL is written here and never shown again.

use anyhow::Context;
use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use secrecy::SecretString;
use serde::Deserialize;

use super::section::{Chosen, refused};
use crate::diagnose::ReceiverKind;
use crate::service::Service;
use crate::service::alerts::{StoredReceiver, TestResult};
use crate::web::pages::Layout;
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
    /// How that test ended. It is in the address, so that a later delivery cannot change what the page says.
    result: Option<TestResult>,
}

#[derive(Template)]
#[template(path = "incidents/receivers.html")]
struct ReceiversPage {
    layout: Layout,
    receivers: Vec<StoredReceiver>,
    /// The ids of those that get the weekly summary.
    with_summary: Vec<i64>,
    test: Option<Test>,
    name: String,
    kind: ReceiverKind,
    problem: Option<String>,
}

struct Test {
    receiver: StoredReceiver,
    result: TestResult,
}

impl ReceiversPage {
    async fn load(service: &Service, layout: Layout) -> WebResult<Self> {
        let receivers = service.receivers().await?;
        Ok(Self {
            layout,
            with_summary: service.summary_receivers().await?,
            receivers,
            test: None,
            name: String::new(),
            kind: ReceiverKind::Slack,
            problem: None,
        })
    }
}

pub async fn page(
    State(service): State<Service>,
    layout: Layout,
    Query(asked): Query<ReceiversQuery>,
) -> WebResult<Html<String>> {
    let page = ReceiversPage::load(&service, layout).await?;
    let tested = page.receivers.iter().find(|receiver| Some(receiver.id) == asked.tested).cloned();
    let test = tested.zip(asked.result).map(|(receiver, result)| Test { receiver, result });
    render(&ReceiversPage { test, ..page })
}

pub async fn add(
    State(service): State<Service>,
    layout: Layout,
    Form(form): Form<ReceiverForm>,
) -> WebResult<Response> {
    let Err(error) = service.add_receiver(&form.name, form.kind, &form.url).await else {
        return Ok(layout.viewer.redirect(PATH).into_response());
    };
    let (page, problem) = (ReceiversPage::load(&service, layout).await?, WebError::from(error).message);
    refused(&ReceiversPage { name: form.name, kind: form.kind, problem: Some(problem), ..page })
}

pub async fn test(
    State(service): State<Service>,
    viewer: Viewer,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    let result = service.test_receiver(chosen.id).await?;
    let result = serde_urlencoded::to_string([("result", result)]).context("cannot encode a result")?;
    Ok(viewer.redirect(&format!("{PATH}?tested={}&{result}", chosen.id)))
}

pub async fn remove(
    State(service): State<Service>,
    viewer: Viewer,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    service.remove_receiver(chosen.id).await?;
    Ok(viewer.redirect(PATH))
}

#[derive(Deserialize)]
pub struct SummaryChoice {
    id: i64,
    is_wanted: bool,
}

pub async fn choose_summary(
    State(service): State<Service>,
    viewer: Viewer,
    Form(choice): Form<SummaryChoice>,
) -> WebResult<Redirect> {
    service.choose_weekly_summary(choice.id, choice.is_wanted).await?;
    Ok(viewer.redirect(PATH))
}

//! The part of Settings that holds the keys of the tap, load tests and probes.

use askama::Template;
use axum::Form;
use axum::response::Redirect;
use serde::Deserialize;

use crate::config::{EndpointDefinition, OptionalValue};
use crate::web::{Endpoint, Viewer, WebResult};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InferenceForm {
    inference_url: String,
    /// Left blank, the stored key stays.
    api_key: String,
    remove_api_key: Option<String>,
    tap: String,
    client_header: String,
    probe: String,
}

#[derive(Template)]
#[template(path = "team/inference.html")]
struct Card {
    action: String,
    form: InferenceForm,
    has_api_key: bool,
    listening: Option<String>,
}

pub fn card(viewer: &Viewer, endpoint: &Endpoint, definition: &EndpointDefinition) -> askama::Result<String> {
    let text = |key: &Option<OptionalValue>| key.as_ref().and_then(OptionalValue::text).unwrap_or_default();
    let card = Card {
        action: viewer.link(&format!("{}/settings/inference", endpoint.path())),
        form: InferenceForm {
            inference_url: definition.inference_url.clone().unwrap_or_default(),
            tap: text(&definition.tap),
            client_header: definition.client_header.clone().unwrap_or_default(),
            probe: text(&definition.probe),
            ..InferenceForm::default()
        },
        has_api_key: definition
            .api_key
            .as_ref()
            .and_then(|key| key.literal())
            .is_some_and(|key| !key.trim().is_empty()),
        listening: endpoint.tap_address().map(|address| format!("http://{address}")),
    };
    card.render()
}

pub async fn save(
    viewer: Viewer,
    endpoint: Endpoint,
    Form(form): Form<InferenceForm>,
) -> WebResult<Redirect> {
    let changes_key = form.remove_api_key.is_some() || !form.api_key.trim().is_empty();
    let change = EndpointDefinition {
        inference_url: Some(form.inference_url),
        api_key: changes_key.then(|| form.api_key.as_str().into()),
        tap: Some(OptionalValue::Text(form.tap)),
        client_header: Some(form.client_header),
        probe: Some(OptionalValue::Text(form.probe)),
        ..EndpointDefinition::default()
    };
    viewer.site().service.put_endpoint(&endpoint.name, &change).await?;
    Ok(viewer.redirect(&format!("{}/settings#inference", endpoint.path())))
}

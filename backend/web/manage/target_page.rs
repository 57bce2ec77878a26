//! The pages that add an endpoint, and add, change, check or remove one of its targets.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::target_form::{CredentialKind, StoredSecrets, TargetForm};
use crate::config::{EndpointDefinition, EndpointName, TargetDefinition, WrittenIn};
use crate::service::Service;
use crate::service::endpoints::position_of;
use crate::service::trial::Trial;
use crate::web::pages::Layout;
use crate::web::{Endpoint, WebError, WebResult, endpoint_path, render};

#[derive(Template)]
#[template(path = "team/target.html")]
struct TargetPage {
    layout: Layout,
    /// This is `None` while the endpoint itself is being added.
    endpoint: Option<Endpoint>,
    is_new: bool,
    form: TargetForm,
    stored: StoredSecrets,
    problem: Option<String>,
    lost_secrets: bool,
}

#[derive(Template)]
#[template(path = "team/trial.html")]
struct TrialPage {
    layout: Layout,
    heading: String,
    endpoint_path: String,
    trial: Trial,
}

/// Names a target as the pages do. Without it, the form is for a new one.
#[derive(Deserialize)]
pub struct TargetChoice {
    pub target: Option<String>,
}

impl TargetChoice {
    fn name(&self) -> &str {
        self.target.as_deref().unwrap_or_default()
    }

    /// Returns `None` if no target is named, and an error if the named one does not exist.
    async fn find(&self, service: &Service, endpoint: &Endpoint) -> WebResult<Option<TargetDefinition>> {
        let definition = service.definition(&endpoint.name).await?.unwrap_or_default();
        let position = self.target.as_ref().map(|name| position_of(&definition, name)).transpose()?;
        Ok(position.map(|position| definition.targets()[position].clone()))
    }
}

impl TargetPage {
    fn new(
        layout: Layout,
        endpoint: Option<Endpoint>,
        earlier: Option<&TargetDefinition>,
    ) -> WebResult<Self> {
        Ok(Self {
            layout,
            endpoint,
            is_new: earlier.is_none(),
            form: earlier.map(TargetForm::showing).transpose()?.unwrap_or_default(),
            stored: earlier.map(StoredSecrets::of).transpose()?.unwrap_or_default(),
            problem: None,
            lost_secrets: false,
        })
    }

    /// Shows the form again as it was filled in, with the error above it.
    fn refusing(self, mut form: TargetForm, error: WebError) -> WebResult<Response> {
        let lost_secrets = form.forget_secrets();
        Ok((error.status, render(&Self { form, problem: Some(error.message), lost_secrets, ..self })?)
            .into_response())
    }

    fn heading(&self) -> &'static str {
        match (&self.endpoint, self.is_new) {
            (None, _) => "Add an endpoint",
            (Some(_), true) => "Add a target",
            (Some(_), false) => "Edit a target",
        }
    }

    fn cancel_href(&self) -> String {
        let settings = self.endpoint.as_ref().map(|endpoint| format!("{}/settings", endpoint.path()));
        self.layout.link(settings.as_deref().unwrap_or("/"))
    }

    fn has_options(&self) -> bool {
        let TargetForm { role, name, interval, timeout, ca_pem, .. } = &self.form;
        self.stored.header_count > 0
            || [role, name, interval, timeout, ca_pem].iter().any(|text| !text.is_empty())
    }
}

impl TrialPage {
    fn show(layout: Layout, heading: String, endpoint_name: &str, trial: Trial) -> WebResult<Response> {
        Ok(render(&Self { layout, heading, endpoint_path: endpoint_path(endpoint_name), trial })?
            .into_response())
    }
}

async fn try_form(
    form: &TargetForm,
    earlier: Option<&TargetDefinition>,
) -> WebResult<(TargetDefinition, Trial)> {
    let target = form.target(earlier).map_err(WebError::bad_request)?;
    let spec = target.spec(WrittenIn::Managed).map_err(WebError::bad_request)?;
    Ok((target, Trial::run_for_new(&spec, form.even_if_down).await?))
}

pub async fn new_endpoint(layout: Layout) -> WebResult<Html<String>> {
    render(&TargetPage::new(layout, None, None)?)
}

pub async fn add_endpoint(
    State(service): State<Service>,
    layout: Layout,
    Form(form): Form<TargetForm>,
) -> WebResult<Response> {
    let adding = async {
        let (target, trial) = try_form(&form, None).await?;
        let name = match form.endpoint_name.trim() {
            "" => target.parsed_url()?.authority().parse::<EndpointName>(),
            typed => typed.parse(),
        };
        let name = name.map_err(WebError::in_field("Endpoint name"))?;
        service.add_endpoint(&name, target).await?;
        Ok((name, trial))
    };
    match adding.await {
        Ok((name, trial)) => TrialPage::show(layout, format!("Added {name}"), name.as_str(), trial),
        Err(error) => TargetPage::new(layout, None, None)?.refusing(form, error),
    }
}

pub async fn edit(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Query(choice): Query<TargetChoice>,
) -> WebResult<Html<String>> {
    let earlier = choice.find(&service, &endpoint).await?;
    render(&TargetPage::new(layout, Some(endpoint), earlier.as_ref())?)
}

pub async fn save(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Query(choice): Query<TargetChoice>,
    Form(form): Form<TargetForm>,
) -> WebResult<Response> {
    let earlier = choice.find(&service, &endpoint).await?;
    let saving = async {
        let (target, trial) = try_form(&form, earlier.as_ref()).await?;
        service.save_target(&endpoint, choice.target.as_deref(), target).await?;
        Ok(trial)
    };
    match saving.await {
        Ok(trial) => {
            TrialPage::show(layout, format!("Saved a target of {}", endpoint.name), &endpoint.name, trial)
        }
        Err(error) => TargetPage::new(layout, Some(endpoint), earlier.as_ref())?.refusing(form, error),
    }
}

pub async fn check(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(choice): Form<TargetChoice>,
) -> WebResult<Response> {
    let target = choice.find(&service, &endpoint).await?;
    let target = target.ok_or_else(|| WebError::not_found("name the target to check"))?;
    let trial = Trial::run(&target.spec(WrittenIn::Managed)?).await;
    TrialPage::show(layout, format!("Checked a target of {}", endpoint.name), &endpoint.name, trial)
}

pub async fn remove(
    layout: Layout,
    endpoint: Endpoint,
    Form(choice): Form<TargetChoice>,
) -> WebResult<Redirect> {
    let take_out = |definition: &mut EndpointDefinition| {
        let position = position_of(definition, choice.name())?;
        definition.targets_mut().remove(position);
        Ok(())
    };
    layout.viewer.site().service.edit_endpoint(&endpoint, take_out).await?;
    Ok(layout.viewer.redirect(&format!("{}/settings", endpoint.path())))
}

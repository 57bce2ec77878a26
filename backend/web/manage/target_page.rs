//! The pages that add an endpoint, and add, change, check or remove one of its targets.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::definition::{Definition, Target};
use super::registry::{Registry, definition_of, name_taken, require_changeable};
use super::target_form::{CredentialKind, StoredSecrets, TargetForm};
use super::trial::{Trial, require_allowed_address};
use crate::app::App;
use crate::config::EndpointName;
use crate::web::pages::Shell;
use crate::web::{Endpoint, WebError, WebResult, endpoint_path, render};

#[derive(Template)]
#[template(path = "team/target.html")]
struct TargetPage {
    shell: Shell,
    /// `None` while the endpoint itself is being added.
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
    shell: Shell,
    heading: String,
    endpoint_path: String,
    trial: Trial,
}

/// Names a target as the pages do. Without it, the form is for a new one.
#[derive(Deserialize)]
pub struct Which {
    pub target: Option<String>,
}

impl Which {
    pub fn position_in(&self, definition: &Definition) -> WebResult<usize> {
        let name = self.target.as_deref().unwrap_or_default();
        definition.position(name).ok_or_else(|| {
            WebError::not_found(format_args!(
                "this endpoint has no target called {name:?}; reload its settings"
            ))
        })
    }

    async fn find(&self, app: &App, endpoint: &Endpoint) -> WebResult<Target> {
        require_changeable(app, &endpoint.name)?;
        let mut definition = definition_of(app, endpoint.id).await?.unwrap_or_default();
        Ok(definition.targets.swap_remove(self.position_in(&definition)?))
    }

    async fn find_if_named(&self, app: &App, endpoint: &Endpoint) -> WebResult<Option<Target>> {
        require_changeable(app, &endpoint.name)?;
        Ok(if self.target.is_some() { Some(self.find(app, endpoint).await?) } else { None })
    }
}

impl TargetPage {
    fn new(shell: Shell, endpoint: Option<Endpoint>, earlier: Option<&Target>) -> WebResult<Self> {
        Ok(Self {
            shell,
            endpoint,
            is_new: earlier.is_none(),
            form: earlier.map(TargetForm::showing).transpose()?.unwrap_or_default(),
            stored: earlier.map(StoredSecrets::of).transpose()?.unwrap_or_default(),
            problem: None,
            lost_secrets: false,
        })
    }

    /// The form again, as it was filled in, under what is wrong.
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

    fn way_back(&self) -> String {
        let settings = self.endpoint.as_ref().map(|endpoint| format!("{}/settings", endpoint.path()));
        self.shell.link(settings.as_deref().unwrap_or("/"))
    }

    fn has_options(&self) -> bool {
        let TargetForm { name, interval, timeout, ca_pem, .. } = &self.form;
        self.stored.header_count > 0 || [name, interval, timeout, ca_pem].iter().any(|text| !text.is_empty())
    }
}

impl TrialPage {
    fn show(shell: Shell, heading: String, endpoint_name: &str, trial: Trial) -> WebResult<Response> {
        Ok(render(&Self { shell, heading, endpoint_path: endpoint_path(endpoint_name), trial })?
            .into_response())
    }
}

async fn try_form(form: &TargetForm, earlier: Option<&Target>) -> WebResult<(Target, Trial)> {
    let target = form.target(earlier).map_err(WebError::bad_request)?;
    let spec = target.spec().map_err(WebError::bad_request)?;
    require_allowed_address(&spec).await?;
    let trial = Trial::run(&spec).await;
    match &trial.error {
        Some(error) if !form.even_if_down => Err(WebError::new(StatusCode::UNPROCESSABLE_ENTITY, error)),
        _ => Ok((target, trial)),
    }
}

pub async fn new_endpoint(shell: Shell) -> WebResult<Html<String>> {
    render(&TargetPage::new(shell, None, None)?)
}

pub async fn add_endpoint(
    State(app): State<App>,
    shell: Shell,
    Form(form): Form<TargetForm>,
) -> WebResult<Response> {
    let adding = async {
        let (target, trial) = try_form(&form, None).await?;
        let name = match form.endpoint_name.trim() {
            "" => target.parsed_url()?.authority().parse::<EndpointName>(),
            typed => typed.parse(),
        };
        let name = name.map_err(WebError::bad_request)?;
        let registry = Registry::lock(&shell.viewer).await;
        // An endpoint that only has history is taken up again.
        if app.collector.health(name.as_str()).is_some() {
            return Err(name_taken(&name));
        }
        registry.save(&name, &Definition { targets: vec![target], ..Definition::default() }).await?;
        Ok((name, trial))
    };
    match adding.await {
        Ok((name, trial)) => TrialPage::show(shell, format!("Added {name}"), name.as_str(), trial),
        Err(error) => TargetPage::new(shell, None, None)?.refusing(form, error),
    }
}

pub async fn edit(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    Query(which): Query<Which>,
) -> WebResult<Html<String>> {
    let earlier = which.find_if_named(&app, &endpoint).await?;
    render(&TargetPage::new(shell, Some(endpoint), earlier.as_ref())?)
}

pub async fn save(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    Query(which): Query<Which>,
    Form(form): Form<TargetForm>,
) -> WebResult<Response> {
    let earlier = which.find_if_named(&app, &endpoint).await?;
    let saving = async {
        let (target, trial) = try_form(&form, earlier.as_ref()).await?;
        let place = |definition: &mut Definition| {
            match &earlier {
                Some(_) => {
                    let position = which.position_in(definition)?;
                    definition.targets[position] = target;
                }
                None if definition.targets.contains(&target) => {}
                None => definition.targets.push(target),
            }
            Ok(())
        };
        Registry::lock(&shell.viewer).await.edit(&endpoint, place).await?;
        Ok(trial)
    };
    match saving.await {
        Ok(trial) => {
            TrialPage::show(shell, format!("Saved a target of {}", endpoint.name), &endpoint.name, trial)
        }
        Err(error) => TargetPage::new(shell, Some(endpoint), earlier.as_ref())?.refusing(form, error),
    }
}

pub async fn check(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    Form(which): Form<Which>,
) -> WebResult<Response> {
    let trial = Trial::run(&which.find(&app, &endpoint).await?.spec()?).await;
    TrialPage::show(shell, format!("Checked a target of {}", endpoint.name), &endpoint.name, trial)
}

pub async fn remove(shell: Shell, endpoint: Endpoint, Form(which): Form<Which>) -> WebResult<Redirect> {
    let take_out = |definition: &mut Definition| {
        definition.targets.remove(which.position_in(definition)?);
        Ok(())
    };
    Registry::lock(&shell.viewer).await.edit(&endpoint, take_out).await?;
    Ok(shell.viewer.redirect(&format!("{}/settings", endpoint.path())))
}

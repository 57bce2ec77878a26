//! An endpoint's threshold rules, and muting it for maintenance.

use anyhow::{Context, Result};
use askama::Template;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Form, Json};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::section::{Chosen, Place, Section, add_policy, refused, remove_policy};
use crate::app::App;
use crate::diagnose::{Mute, ThresholdRule};
use crate::input::parse_duration;
use crate::query::parse_time;
use crate::signal::{Millis, UnixMs};
use crate::store::diagnosis::Stored;
use crate::web::pages::{EndpointHeader, Shell};
use crate::web::{Endpoint, ErrorBody, JsonBody, Viewer, WebError, WebResult, render};

const MAX_MUTE: Millis = Millis::days(365);

#[derive(Default, Deserialize)]
pub struct RuleForm {
    when: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMute {
    /// How long it lasts, such as `2h`.
    #[serde(rename = "for")]
    length: String,
    /// When it begins. Default: now.
    #[serde(default)]
    from: String,
    #[serde(default)]
    reason: String,
}

#[derive(Serialize, ToSchema)]
pub struct MuteBody {
    id: i64,
    from: String,
    until: String,
    reason: String,
}

impl NewMute {
    fn mute(&self, zone: &TimeZone, now: UnixMs) -> Result<Mute> {
        let from = if self.from.trim().is_empty() { now } else { parse_time(&self.from, zone, now)? };
        let length = Some(parse_duration(&self.length)?).filter(|length| *length <= MAX_MUTE);
        let until = from + length.context("a mute lasts a year at most; choose a shorter one")?;
        anyhow::ensure!(until > now, "that mute is already over; choose a later start");
        Mute::new(from, until, &self.reason)
    }
}

/// Mutes that are over are of no more use, and would count towards the limit.
async fn store_mute(app: &App, endpoint: &Endpoint, mute: &Mute, now: UnixMs) -> WebResult<i64> {
    for stored in app.store.policies::<Mute>(endpoint.id).await? {
        if stored.policy.during.to < now - Millis::HOUR {
            app.store.remove_policy::<Mute>(endpoint.id, stored.id).await?;
        }
    }
    add_policy(app, endpoint, mute).await
}

/// Sends no new alerts for the endpoint for a while. Incidents are still found.
#[utoipa::path(
    post,
    path = "/api/v1/endpoints/{name}/mutes",
    tag = "Incidents",
    params(("name" = String, Path, description = "The endpoint's name")),
    request_body = NewMute,
    responses(
        (status = CREATED, body = MuteBody, description = "An incident that outlasts it is announced then"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad time or length"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn add_mute(
    State(app): State<App>,
    endpoint: Endpoint,
    JsonBody(new): JsonBody<NewMute>,
) -> WebResult<(StatusCode, Json<MuteBody>)> {
    let now = UnixMs::now();
    let mute = new.mute(&TimeZone::UTC, now).map_err(WebError::bad_request)?;
    let id = store_mute(&app, &endpoint, &mute, now).await?;
    let (from, until) = (mute.during.from.to_string(), mute.during.to.to_string());
    Ok((StatusCode::CREATED, Json(MuteBody { id, from, until, reason: mute.reason })))
}

/// Ends a mute early.
#[utoipa::path(
    delete,
    path = "/api/v1/endpoints/{name}/mutes/{id}",
    tag = "Incidents",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("id" = i64, Path, description = "The mute's `id`"),
    ),
    responses(
        (status = NO_CONTENT, description = "It is removed"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or mute"),
    ),
)]
pub async fn remove_mute(
    State(app): State<App>,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, i64)>,
) -> WebResult<StatusCode> {
    remove_policy::<Mute>(&app, &endpoint, id).await
}

#[derive(Template)]
#[template(path = "incidents/rules.html")]
struct RulesPage {
    shell: Shell,
    header: EndpointHeader,
    place: Place,
    now: UnixMs,
    receivers: u64,
    rules: Vec<Stored<ThresholdRule>>,
    mutes: Vec<Stored<Mute>>,
    rule_form: RuleForm,
    mute_form: NewMute,
    problem: Option<String>,
}

impl RulesPage {
    async fn load(app: &App, shell: Shell, endpoint: &Endpoint) -> WebResult<Self> {
        let now = UnixMs::now();
        let mut mutes = app.store.policies::<Mute>(endpoint.id).await?;
        mutes.retain(|stored| stored.policy.during.to > now);
        let (header, place) = Place::load(app, &shell, endpoint, Section::Alerts).await?;
        Ok(Self {
            shell,
            header,
            place,
            now,
            receivers: app.store.receivers().await?.len() as u64,
            rules: app.store.policies(endpoint.id).await?,
            mutes,
            rule_form: RuleForm::default(),
            mute_form: NewMute { length: "1h".to_owned(), from: String::new(), reason: String::new() },
            problem: None,
        })
    }
}

pub async fn page(State(app): State<App>, shell: Shell, endpoint: Endpoint) -> WebResult<Html<String>> {
    render(&RulesPage::load(&app, shell, &endpoint).await?)
}

pub async fn add_rule_by_form(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    Form(rule_form): Form<RuleForm>,
) -> WebResult<Response> {
    match rule_form.when.parse::<ThresholdRule>() {
        Ok(rule) => {
            add_policy(&app, &endpoint, &rule).await?;
            Ok(Section::Alerts.redirect(&shell.viewer, &endpoint).into_response())
        }
        Err(error) => {
            let page = RulesPage::load(&app, shell, &endpoint).await?;
            refused(&RulesPage { rule_form, problem: Some(format!("{error:#}")), ..page })
        }
    }
}

pub async fn add_mute_by_form(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    Form(mute_form): Form<NewMute>,
) -> WebResult<Response> {
    let now = UnixMs::now();
    match mute_form.mute(&shell.zone, now) {
        Ok(mute) => {
            store_mute(&app, &endpoint, &mute, now).await?;
            Ok(Section::Alerts.redirect(&shell.viewer, &endpoint).into_response())
        }
        Err(error) => {
            let page = RulesPage::load(&app, shell, &endpoint).await?;
            refused(&RulesPage { mute_form, problem: Some(format!("{error:#}")), ..page })
        }
    }
}

pub async fn remove_rule_by_form(
    State(app): State<App>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    remove_policy::<ThresholdRule>(&app, &endpoint, chosen.id).await?;
    Ok(Section::Alerts.redirect(&viewer, &endpoint))
}

pub async fn remove_mute_by_form(
    State(app): State<App>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    remove_policy::<Mute>(&app, &endpoint, chosen.id).await?;
    Ok(Section::Alerts.redirect(&viewer, &endpoint))
}

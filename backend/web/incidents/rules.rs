//! An endpoint's threshold rules, and muting it for maintenance.

use askama::Template;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Form, Json};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::section::{Chosen, Section, SectionLinks, refused};
use crate::diagnose::{Mute, ThresholdRule};
use crate::input::{non_blank, parse_duration};
use crate::query::{Column, parse_time};
use crate::service::Service;
use crate::service::StoredPolicy;
use crate::signal::UnixMs;
use crate::web::pages::{EndpointHeader, Layout};
use crate::web::{Endpoint, ErrorBody, JsonBody, Viewer, WebError, WebResult, render};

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
    async fn add(
        &self,
        service: &Service,
        endpoint: &Endpoint,
        zone: &TimeZone,
    ) -> WebResult<StoredPolicy<Mute>> {
        let from = non_blank(&self.from).map(|from| parse_time(from, zone, UnixMs::now())).transpose();
        let from = from.map_err(WebError::in_field("From"))?;
        let length = parse_duration(&self.length).map_err(WebError::in_field("For"))?;
        Ok(service.add_mute(endpoint, from, length, &self.reason).await?)
    }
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
    State(service): State<Service>,
    endpoint: Endpoint,
    JsonBody(new): JsonBody<NewMute>,
) -> WebResult<(StatusCode, Json<MuteBody>)> {
    let StoredPolicy { id, policy: mute, .. } = new.add(&service, &endpoint, &TimeZone::UTC).await?;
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
    State(service): State<Service>,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, i64)>,
) -> WebResult<StatusCode> {
    service.remove_policy::<Mute>(&endpoint, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Template)]
#[template(path = "incidents/rules.html")]
struct RulesPage {
    layout: Layout,
    header: EndpointHeader,
    place: SectionLinks,
    now: UnixMs,
    receivers: u64,
    rules: Vec<StoredPolicy<ThresholdRule>>,
    rules_without_data: Vec<ThresholdRule>,
    columns: Vec<&'static Column>,
    mutes: Vec<StoredPolicy<Mute>>,
    rule_form: RuleForm,
    mute_form: NewMute,
    problem: Option<String>,
}

impl RulesPage {
    async fn load(service: &Service, layout: Layout, endpoint: &Endpoint) -> WebResult<Self> {
        let now = UnixMs::now();
        let mutes = service.mutes(endpoint, now).await?;
        let (header, place) = SectionLinks::load(&layout, endpoint, Section::Alerts).await?;
        Ok(Self {
            layout,
            header,
            place,
            now,
            receivers: service.receivers().await?.len() as u64,
            rules: service.rules(endpoint).await?,
            rules_without_data: service.rules_without_data(endpoint).await?,
            columns: service.rule_columns(endpoint).await?,
            mutes,
            rule_form: RuleForm::default(),
            mute_form: NewMute { length: "1h".to_owned(), from: String::new(), reason: String::new() },
            problem: None,
        })
    }
}

pub async fn page(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
) -> WebResult<Html<String>> {
    render(&RulesPage::load(&service, layout, &endpoint).await?)
}

pub async fn add_rule_by_form(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(rule_form): Form<RuleForm>,
) -> WebResult<Response> {
    match rule_form.when.parse::<ThresholdRule>() {
        Ok(rule) => {
            service.add_policy(&endpoint, &rule).await?;
            Ok(Section::Alerts.redirect(&layout.viewer, &endpoint).into_response())
        }
        Err(error) => {
            let page = RulesPage::load(&service, layout, &endpoint).await?;
            refused(&RulesPage { rule_form, problem: Some(format!("{error:#}")), ..page })
        }
    }
}

pub async fn add_mute_by_form(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(mute_form): Form<NewMute>,
) -> WebResult<Response> {
    match mute_form.add(&service, &endpoint, &layout.zone).await {
        Ok(_) => Ok(Section::Alerts.redirect(&layout.viewer, &endpoint).into_response()),
        Err(error) => {
            let page = RulesPage::load(&service, layout, &endpoint).await?;
            refused(&RulesPage { mute_form, problem: Some(error.message), ..page })
        }
    }
}

pub async fn remove_rule_by_form(
    State(service): State<Service>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    service.remove_policy::<ThresholdRule>(&endpoint, chosen.id).await?;
    Ok(Section::Alerts.redirect(&viewer, &endpoint))
}

pub async fn remove_mute_by_form(
    State(service): State<Service>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    service.remove_policy::<Mute>(&endpoint, chosen.id).await?;
    Ok(Section::Alerts.redirect(&viewer, &endpoint))
}

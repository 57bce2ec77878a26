//! Objectives: setting them, and how each is doing.

use askama::Template;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Form, Json};
use serde::Deserialize;
use utoipa::ToSchema;

use super::section::{Chosen, Section, SectionLinks, refused};
use crate::diagnose::attainment::{Attainment, Bounds, Standing, percent_beside_target};
use crate::diagnose::{Measure, Objective, TypedShare};
use crate::input::{TypedDuration, parse_duration};
use crate::service::Service;
use crate::service::StoredPolicy;
use crate::service::objectives::{ObjectiveBody, ObjectiveList};
use crate::text;
use crate::web::pages::{EndpointHeader, Layout};
use crate::web::{Endpoint, ErrorBody, JsonBody, Viewer, WebError, WebResult, render};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewObjective {
    measure: Measure,
    /// A latency's limit, such as `500ms`.
    #[schema(value_type = Option<String>)]
    within: Option<TypedDuration>,
    /// The share that must be good, such as `99.9%`.
    #[schema(value_type = String)]
    target: TypedShare,
}

/// The endpoint's objectives, and how each is doing.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/objectives",
    tag = "Objectives",
    params(("name" = String, Path, description = "The endpoint's name")),
    responses(
        (status = OK, body = ObjectiveList, description = "Each share is given by the bounds that are certain"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn list_objectives(endpoint: Endpoint) -> WebResult<Json<ObjectiveList>> {
    Ok(Json(endpoint.judge_objectives().await?))
}

/// Sets an objective.
#[utoipa::path(
    post,
    path = "/api/v1/endpoints/{name}/objectives",
    tag = "Objectives",
    params(("name" = String, Path, description = "The endpoint's name")),
    request_body = NewObjective,
    responses(
        (status = CREATED, body = ObjectiveBody, description = "The same objective is stored once"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad measure, limit or target"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn add_objective(
    State(service): State<Service>,
    endpoint: Endpoint,
    JsonBody(new): JsonBody<NewObjective>,
) -> WebResult<(StatusCode, Json<ObjectiveBody>)> {
    let within = new.within.map(|limit| limit.0);
    let policy = Objective::new(new.measure, within, &new.target).map_err(WebError::bad_request)?;
    let id = service.add_policy(&endpoint, &policy).await?;
    Ok((
        StatusCode::CREATED,
        Json(ObjectiveBody::new(&StoredPolicy { id, from_config: false, policy }, None)),
    ))
}

/// Removes an objective that was set in the web UI or the API.
#[utoipa::path(
    delete,
    path = "/api/v1/endpoints/{name}/objectives/{id}",
    tag = "Objectives",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("id" = i64, Path, description = "The objective's `id`"),
    ),
    responses(
        (status = NO_CONTENT, description = "It is removed"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or objective"),
    ),
)]
pub async fn remove_objective(
    State(service): State<Service>,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, i64)>,
) -> WebResult<StatusCode> {
    service.remove_policy::<Objective>(&endpoint, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct ObjectiveForm {
    measure: Measure,
    within: String,
    target: String,
}

impl ObjectiveForm {
    fn objective(&self) -> WebResult<Objective> {
        // Without script the limit's field may be filled in for a measure that has none.
        let within = self.measure.latency().map(|_| parse_duration(&self.within)).transpose();
        let within = within.map_err(WebError::in_field("Within"))?;
        Objective::new(self.measure, within, &TypedShare::Text(self.target.clone()))
            .map_err(WebError::bad_request)
    }
}

#[derive(Template)]
#[template(path = "incidents/objectives.html")]
struct ObjectivesPage {
    layout: Layout,
    header: EndpointHeader,
    place: SectionLinks,
    list: ObjectiveList,
    /// Whether a share link's range decides the period, so that the page must name it.
    is_limited: bool,
    form: ObjectiveForm,
    problem: Option<String>,
}

impl ObjectivesPage {
    const MEASURES: [(Measure, &str, &str); 7] = [
        (Measure::Ttft, "ttft", "requests get a first token"),
        (Measure::E2e, "e2e", "requests finish"),
        (Measure::Tpot, "tpot", "requests average a token"),
        (Measure::Itl, "itl", "token gaps are"),
        (Measure::QueueTime, "queue_time", "requests leave the queue"),
        (Measure::Success, "success", "requests succeed"),
        (Measure::Availability, "availability", "scrapes are answered"),
    ];

    async fn load(layout: Layout, endpoint: &Endpoint) -> WebResult<Self> {
        let list = endpoint.judge_objectives().await?;
        let (header, place) = SectionLinks::load(&layout, endpoint, Section::Objectives).await?;
        let form =
            ObjectiveForm { measure: Measure::Ttft, within: "500ms".to_owned(), target: "95%".to_owned() };
        Ok(Self { layout, header, place, list, is_limited: endpoint.limit().is_some(), form, problem: None })
    }

    fn standing(&self, attainment: &Attainment) -> (&'static str, &'static str) {
        match attainment.standing {
            Standing::Met => ("good", "Met"),
            Standing::Missed => ("bad", "Missed"),
            Standing::Undecided => ("warn", "Undecided"),
        }
    }

    fn shares(&self, bounds: &Bounds) -> String {
        between(text::percent(bounds.low), text::percent(bounds.high))
    }

    fn attained(&self, objective: &ObjectiveBody, attainment: &Attainment) -> String {
        let Bounds { low, high } = attainment.attained;
        between(percent_beside_target(low, objective.target), percent_beside_target(high, objective.target))
    }

    fn budget(&self, attainment: &Attainment) -> String {
        let Bounds { low, high } = attainment.budget_left;
        let whole = |share: f64| text::percent((share.max(0.0) * 100.0).floor() / 100.0);
        if high <= 0.0 { "None".to_owned() } else { between(whole(low), whole(high)) }
    }

    fn burn(&self, attainment: &Attainment) -> (String, String) {
        let hour = if self.is_limited { "Final hour of the range" } else { "Last hour" };
        let times = |rate: f64| format!("{}×", text::number((rate * 10.0).round() / 10.0));
        let Some(Bounds { low, high }) = attainment.burn_rate else {
            return ("–".to_owned(), format!("{hour}: nothing to judge"));
        };
        let note = match (low > 1.0, high > 1.0) {
            (true, _) => "faster than the budget allows",
            (false, true) => "at risk",
            (false, false) => "within the budget",
        };
        (between(times(low), times(high)), format!("{hour}: {note}"))
    }

    fn edges(&self, attainment: &Attainment) -> String {
        attainment.nearest_edges_s.iter().map(|edge| text::seconds(*edge)).collect::<Vec<_>>().join(" or ")
    }
}

fn between(low: String, high: String) -> String {
    if low == high { low } else { format!("{}–{high}", low.trim_end_matches(['%', '×'])) }
}

pub async fn page(layout: Layout, endpoint: Endpoint) -> WebResult<Html<String>> {
    render(&ObjectivesPage::load(layout, &endpoint).await?)
}

pub async fn add_by_form(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(form): Form<ObjectiveForm>,
) -> WebResult<Response> {
    match form.objective() {
        Ok(objective) => {
            service.add_policy(&endpoint, &objective).await?;
            Ok(Section::Objectives.redirect(&layout.viewer, &endpoint).into_response())
        }
        Err(error) => {
            let page = ObjectivesPage::load(layout, &endpoint).await?;
            refused(&ObjectivesPage { form, problem: Some(error.message), ..page })
        }
    }
}

pub async fn remove_by_form(
    State(service): State<Service>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    service.remove_policy::<Objective>(&endpoint, chosen.id).await?;
    Ok(Section::Objectives.redirect(&viewer, &endpoint))
}

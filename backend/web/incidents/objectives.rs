//! Objectives: setting them, and how each is doing.

use askama::Template;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Form, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::past::Past;
use super::section::{Chosen, Place, Section, add_policy, refused, remove_policy};
use crate::app::App;
use crate::diagnose::attainment::{Attainment, BUDGET_PERIOD, Bounds, Standing, Tally, joint_attainment};
use crate::diagnose::{Measure, Objective, TypedShare};
use crate::input::{TypedDuration, parse_duration};
use crate::signal::{Millis, Signal};
use crate::store::diagnosis::Stored;
use crate::text;
use crate::web::pages::{EndpointHeader, Shell};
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

#[derive(Serialize, ToSchema)]
pub struct ObjectiveBody {
    id: i64,
    text: String,
    measure: Measure,
    within_s: Option<f64>,
    target: f64,
    from_config: bool,
    /// Over the last 30 days. Null if they hold nothing to judge.
    attainment: Option<Attainment>,
}

#[derive(Serialize, ToSchema)]
pub struct ObjectiveList {
    objectives: Vec<ObjectiveBody>,
    /// The share of requests that meet all latency objectives at once, where there are several.
    joint_attainment: Option<Bounds>,
    /// The share of the period's scrapes that were answered. Requests during the rest went unseen.
    scrape_coverage: Option<f64>,
}

impl ObjectiveList {
    async fn load(app: &App, viewer: &Viewer, endpoint: &Endpoint) -> WebResult<Self> {
        let stored: Vec<Stored<Objective>> = app.store.policies(endpoint.id).await?;
        let mut signals = Tally::SIGNALS.to_vec();
        signals.extend(stored.iter().filter_map(|stored| stored.policy.measure.latency()));
        let past = Past::of(app, viewer, endpoint).await?;
        let period = past.table(past.last(BUDGET_PERIOD, Millis::HOUR), Millis::DAY, &signals).await?;
        let hour = past.table(past.last(Millis::HOUR, Millis::MINUTE), Millis::HOUR, &signals).await?;

        let judged: Vec<_> =
            stored.iter().map(|stored| Attainment::of(&stored.policy, &period, &hour)).collect();
        let known = stored
            .iter()
            .zip(&judged)
            .filter_map(|(stored, judged)| Some((&stored.policy, judged.as_ref()?)));
        let up = period.groups.first().and_then(|whole| whole.raw_overall(Signal::Up)?.as_gauge());
        Ok(Self {
            joint_attainment: joint_attainment(known),
            scrape_coverage: up.map(|up| up.mean()),
            objectives: stored.iter().zip(judged).map(ObjectiveBody::new).collect(),
        })
    }
}

impl ObjectiveBody {
    fn new((stored, attainment): (&Stored<Objective>, Option<Attainment>)) -> Self {
        let Stored { id, from_config, policy } = *stored;
        Self {
            id,
            text: policy.to_string(),
            measure: policy.measure,
            within_s: policy.within.map(Millis::as_seconds),
            target: policy.target,
            from_config,
            attainment,
        }
    }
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
pub async fn list_objectives(
    State(app): State<App>,
    viewer: Viewer,
    endpoint: Endpoint,
) -> WebResult<Json<ObjectiveList>> {
    Ok(Json(ObjectiveList::load(&app, &viewer, &endpoint).await?))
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
    State(app): State<App>,
    endpoint: Endpoint,
    JsonBody(new): JsonBody<NewObjective>,
) -> WebResult<(StatusCode, Json<ObjectiveBody>)> {
    let within = new.within.map(|limit| limit.0);
    let policy = Objective::new(new.measure, within, &new.target).map_err(WebError::bad_request)?;
    let id = add_policy(&app, &endpoint, &policy).await?;
    Ok((StatusCode::CREATED, Json(ObjectiveBody::new((&Stored { id, from_config: false, policy }, None)))))
}

/// Removes an objective that was set in the pages or the API.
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
    State(app): State<App>,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, i64)>,
) -> WebResult<StatusCode> {
    remove_policy::<Objective>(&app, &endpoint, id).await
}

#[derive(Deserialize)]
pub struct ObjectiveForm {
    measure: Measure,
    within: String,
    target: String,
}

impl ObjectiveForm {
    fn objective(&self) -> anyhow::Result<Objective> {
        // Without script the limit's field may be filled in for a measure that has none.
        let within = self.measure.latency().map(|_| parse_duration(&self.within)).transpose()?;
        Objective::new(self.measure, within, &TypedShare::Text(self.target.clone()))
    }
}

#[derive(Template)]
#[template(path = "incidents/objectives.html")]
struct ObjectivesPage {
    shell: Shell,
    header: EndpointHeader,
    place: Place,
    list: ObjectiveList,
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

    async fn load(app: &App, shell: Shell, endpoint: &Endpoint) -> WebResult<Self> {
        let list = ObjectiveList::load(app, &shell.viewer, endpoint).await?;
        let (header, place) = Place::load(app, &shell, endpoint, Section::Objectives).await?;
        let form =
            ObjectiveForm { measure: Measure::Ttft, within: "500ms".to_owned(), target: "95%".to_owned() };
        Ok(Self { shell, header, place, list, form, problem: None })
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

    fn budget(&self, attainment: &Attainment) -> String {
        let Bounds { low, high } = attainment.budget_left;
        let whole = |share: f64| text::percent((share.max(0.0) * 100.0).floor() / 100.0);
        if high <= 0.0 { "None".to_owned() } else { between(whole(low), whole(high)) }
    }

    fn burn(&self, attainment: &Attainment) -> (String, &'static str) {
        let times = |rate: f64| format!("{}×", text::number((rate * 10.0).round() / 10.0));
        let Some(Bounds { low, high }) = attainment.burn_rate else {
            return ("–".to_owned(), "Nothing in the last hour");
        };
        let note = match (low > 1.0, high > 1.0) {
            (true, _) => "Last hour: faster than the budget allows",
            (false, true) => "Last hour: at risk",
            (false, false) => "Last hour: within the budget",
        };
        (between(times(low), times(high)), note)
    }

    fn edges(&self, attainment: &Attainment) -> String {
        attainment.nearest_edges_s.iter().map(|edge| text::seconds(*edge)).collect::<Vec<_>>().join(" or ")
    }
}

fn between(low: String, high: String) -> String {
    if low == high { low } else { format!("{}–{high}", low.trim_end_matches(['%', '×'])) }
}

pub async fn page(State(app): State<App>, shell: Shell, endpoint: Endpoint) -> WebResult<Html<String>> {
    render(&ObjectivesPage::load(&app, shell, &endpoint).await?)
}

pub async fn add_by_form(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    Form(form): Form<ObjectiveForm>,
) -> WebResult<Response> {
    match form.objective() {
        Ok(objective) => {
            add_policy(&app, &endpoint, &objective).await?;
            Ok(Section::Objectives.redirect(&shell.viewer, &endpoint).into_response())
        }
        Err(error) => {
            let page = ObjectivesPage::load(&app, shell, &endpoint).await?;
            refused(&ObjectivesPage { form, problem: Some(format!("{error:#}")), ..page })
        }
    }
}

pub async fn remove_by_form(
    State(app): State<App>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(chosen): Form<Chosen<i64>>,
) -> WebResult<Redirect> {
    remove_policy::<Objective>(&app, &endpoint, chosen.id).await?;
    Ok(Section::Objectives.redirect(&viewer, &endpoint))
}

//! An endpoint's incidents, and acknowledging one.

use askama::Template;
use axum::extract::{Path, RawQuery, State};
use axum::response::{Html, Redirect};
use axum::{Form, Json};
use jiff::tz::TimeZone;
use serde::Serialize;
use utoipa::ToSchema;

use super::section::{Chosen, Place, Section};
use super::undated::undated_xids;
use crate::app::App;
use crate::diagnose::{Acknowledgement, Incident, IncidentJson, IncidentKind, Mute, Severity};
use crate::query::Params;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;
use crate::web::pages::{EndpointHeader, Shell};
use crate::web::{Endpoint, ErrorBody, Viewer, WebError, WebResult, data, render};

const INCIDENTS_PER_PAGE: usize = 50;

#[derive(Serialize, ToSchema)]
pub struct IncidentList {
    /// Oldest first.
    incidents: Vec<IncidentJson>,
}

/// As the viewer may see them. Incidents are few, so a range that is not given has no bound.
async fn find(
    app: &App,
    viewer: &Viewer,
    endpoint: &Endpoint,
    params: &Params,
) -> WebResult<(Vec<Incident>, TimeZone)> {
    let (query, context) = data::resolve(app, viewer, endpoint, params).await?;
    let widest = context.limit.unwrap_or(TimeRange::new(UnixMs(i64::MIN), UnixMs(i64::MAX)));
    let is_given =
        |parameter: &Option<String>| parameter.as_ref().is_some_and(|text| !text.trim().is_empty());
    let from = if is_given(&params.from) { query.range.from } else { widest.from };
    let to = if is_given(&params.to) { query.range.to } else { widest.to };

    let mut incidents = app.store.incidents(endpoint.id, TimeRange::new(from, to)).await?;
    incidents
        .retain(|incident| query.replica.as_ref().is_none_or(|replica| incident.replicas.contains(replica)));
    let mask = endpoint.mask().await?;
    for incident in &mut incidents {
        incident.replicas.iter_mut().for_each(|replica| *replica = mask.target(replica).to_owned());
        if let Some(acknowledged) = incident.acknowledged.as_mut().filter(|_| viewer.is_shared()) {
            acknowledged.by = None;
        }
    }
    Ok((incidents, query.zone))
}

/// The incidents that overlap a range.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/incidents",
    tag = "Incidents",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("from" = Option<String>, Query, description = "Only those that last past this time. Default: all."),
        ("to" = Option<String>, Query, description = "Only those that start before this time. Default: all."),
        ("replica" = Option<String>, Query, description = "Only those that name this target"),
        ("tz" = Option<String>, Query, description = "An IANA time zone. Default: UTC."),
    ),
    responses(
        (status = OK, body = IncidentList, description = "Open and closed ones"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn list_incidents(
    State(app): State<App>,
    viewer: Viewer,
    endpoint: Endpoint,
    RawQuery(query): RawQuery,
) -> WebResult<Json<IncidentList>> {
    let (incidents, zone) =
        find(&app, &viewer, &endpoint, &Params::from_query(&query.unwrap_or_default())).await?;
    Ok(Json(IncidentList { incidents: incidents.iter().map(|incident| incident.to_json(&zone)).collect() }))
}

/// Says that somebody has seen an incident. This also ends one that no measurement can clear.
#[utoipa::path(
    post,
    path = "/api/v1/endpoints/{name}/incidents/{id}/acknowledge",
    tag = "Incidents",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("id" = String, Path, description = "The incident's `id`"),
    ),
    responses(
        (status = OK, body = IncidentJson, description = "The first acknowledgement stands"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or incident"),
    ),
)]
pub async fn acknowledge_incident(
    State(app): State<App>,
    viewer: Viewer,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, String)>,
) -> WebResult<Json<IncidentJson>> {
    Ok(Json(acknowledge(&app, &viewer, &endpoint, &id).await?.to_json(&TimeZone::UTC)))
}

pub async fn acknowledge_by_form(
    State(app): State<App>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(chosen): Form<Chosen<String>>,
) -> WebResult<Redirect> {
    let incident = acknowledge(&app, &viewer, &endpoint, &chosen.id).await?;
    Ok(viewer.redirect(&format!("{}/incidents#incident-{}", endpoint.path(), incident.id)))
}

async fn acknowledge(app: &App, viewer: &Viewer, endpoint: &Endpoint, id: &str) -> WebResult<Incident> {
    let acknowledgement = Acknowledgement { at: UnixMs::now(), by: viewer.user_name().map(str::to_owned) };
    app.store.acknowledge_incident(endpoint.id, id, &acknowledgement).await?.ok_or_else(|| {
        WebError::not_found(format_args!(
            "this endpoint has no incident {id:?}; list its incidents for their ids"
        ))
    })
}

#[derive(Template)]
#[template(path = "incidents/list.html")]
struct ListPage {
    shell: Shell,
    header: EndpointHeader,
    place: Place,
    /// When an open incident is known to last until.
    known_until: UnixMs,
    is_live: bool,
    /// No range or filter leaves any incident out.
    is_whole: bool,
    open: Vec<Incident>,
    past: Vec<Incident>,
    /// Where the next page of the past ends, if there is one.
    older: Option<UnixMs>,
    muted_until: Option<UnixMs>,
    undated_xids: Vec<String>,
}

pub async fn page(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    RawQuery(query): RawQuery,
) -> WebResult<Html<String>> {
    let params = Params::from_query(&query.unwrap_or_default());
    let (incidents, _) = find(&app, &shell.viewer, &endpoint, &params).await?;
    let is_whole = Params { tz: None, ..params } == Params::default() && shell.viewer.range_limit().is_none();
    // Only the whole list shows whether a code has an incident.
    let undated_xids = match is_whole {
        true => undated_xids(&app, &shell.viewer, &endpoint, &incidents).await?,
        false => Vec::new(),
    };
    let (mut open, mut past): (Vec<_>, Vec<_>) = incidents.into_iter().rev().partition(Incident::is_open);
    open.sort_by_key(|incident| std::cmp::Reverse(incident.severity));
    let older = past.get(INCIDENTS_PER_PAGE).map(|next| next.start + Millis(1));
    past.truncate(INCIDENTS_PER_PAGE);

    let now = UnixMs::now();
    let is_live = endpoint.health().await?.is_some_and(|health| !health.paused);
    let newest = app.history.extent(endpoint.id).await?.map(|extent| extent.newest);
    let mutes = app.store.policies_in_force::<Mute>(endpoint.id).await?;
    let muted_until = mutes.iter().filter(|mute| mute.during.contains(now)).map(|mute| mute.during.to).max();
    let (header, place) = Place::load(&app, &shell, &endpoint, Section::Incidents).await?;
    let known_until = newest.filter(|_| !is_live).unwrap_or(now);
    render(&ListPage {
        shell,
        header,
        place,
        known_until,
        is_live,
        is_whole,
        open,
        past,
        older,
        muted_until,
        undated_xids,
    })
}

impl ListPage {
    fn tone(&self, incident: &Incident) -> &'static str {
        match incident.severity {
            Severity::Info => "info",
            Severity::Warning => "warn",
            Severity::Critical => "bad",
        }
    }

    fn rank(&self, incident: &Incident) -> &'static str {
        match (incident.severity, incident.kind) {
            (Severity::Info, IncidentKind::Speculation) => "Advice",
            (Severity::Info, _) => "Event",
            (Severity::Warning, _) => "Warning",
            (Severity::Critical, _) => "Critical",
        }
    }

    fn when(&self, incident: &Incident) -> String {
        let (start, length) =
            (self.shell.time(incident.start), text::span(incident.span(self.known_until).length()));
        match incident.end {
            None if self.is_live => format!("Since {start} · {length} so far"),
            None => format!("Since {start} · still open when the data end, {length} later"),
            Some(_) if incident.kind == IncidentKind::Restart && incident.severity == Severity::Info => start,
            Some(_) => format!("{start} · {length}"),
        }
    }

    fn replicas(&self, incident: &Incident) -> String {
        match incident.replicas.split_at_checked(3) {
            Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", first.join(", "), rest.len()),
            _ => incident.replicas.join(", "),
        }
    }

    fn figures(&self, incident: &Incident) -> Vec<(String, String)> {
        incident.evidence.readable(|time| self.shell.time(time))
    }

    /// Each piece of the remedy, with whether it is a flag or a command.
    fn remedy<'a>(&self, incident: &'a Incident) -> impl Iterator<Item = (&'a str, bool)> + use<'a> {
        incident.remedy.split('`').zip([false, true].into_iter().cycle())
    }

    fn charts(&self, incident: &Incident) -> String {
        let range = incident.surroundings(self.known_until);
        match incident.is_open() && self.is_live && self.shell.viewer.range_limit().is_none() {
            true => format!("{}?from={}&to=now", self.place.base, range.from),
            false => self.place.charts(range),
        }
    }
}

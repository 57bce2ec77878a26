//! An endpoint's incidents, and acknowledging one.

use askama::Template;
use axum::extract::{Path, State};
use axum::response::{Html, Redirect};
use axum::{Form, Json};
use jiff::tz::TimeZone;
use serde::Serialize;
use utoipa::ToSchema;

use super::section::{Chosen, Section, SectionLinks};
use crate::diagnose::{Incident, IncidentJson, IncidentKind, Severity};
use crate::query::Params;
use crate::service::Service;
use crate::service::tables::zone_of;
use crate::signal::{Millis, UnixMs};
use crate::text;
use crate::web::pages::{EndpointHeader, Shell};
use crate::web::{Endpoint, ErrorBody, Viewer, WebResult, render};

const INCIDENTS_PER_PAGE: usize = 50;

#[derive(Serialize, ToSchema)]
pub struct IncidentList {
    /// Oldest first.
    incidents: Vec<IncidentJson>,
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
pub async fn list_incidents(endpoint: Endpoint, params: Params) -> WebResult<Json<IncidentList>> {
    let (zone, incidents) = (zone_of(&params)?, endpoint.find_incidents(&params).await?);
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
    State(service): State<Service>,
    viewer: Viewer,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, String)>,
) -> WebResult<Json<IncidentJson>> {
    Ok(Json(service.acknowledge_incident(&endpoint, &id, viewer.user_name()).await?.to_json(&TimeZone::UTC)))
}

pub async fn acknowledge_by_form(
    State(service): State<Service>,
    viewer: Viewer,
    endpoint: Endpoint,
    Form(chosen): Form<Chosen<String>>,
) -> WebResult<Redirect> {
    let incident = service.acknowledge_incident(&endpoint, &chosen.id, viewer.user_name()).await?;
    Ok(viewer.redirect(&format!("{}/incidents#incident-{}", endpoint.path(), incident.id)))
}

#[derive(Template)]
#[template(path = "incidents/list.html")]
struct ListPage {
    shell: Shell,
    header: EndpointHeader,
    place: SectionLinks,
    /// The latest moment at which an open incident is known to be open.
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

pub async fn page(shell: Shell, endpoint: Endpoint, params: Params) -> WebResult<Html<String>> {
    let incidents = endpoint.find_incidents(&params).await?;
    let is_whole = Params { tz: None, ..params } == Params::default() && endpoint.limit().is_none();
    // Only the whole list shows whether a code has an incident.
    let undated_xids = match is_whole {
        true => endpoint.undated_xids(&incidents).await?,
        false => Vec::new(),
    };
    let (mut open, mut past): (Vec<_>, Vec<_>) = incidents.into_iter().rev().partition(Incident::is_open);
    open.sort_by_key(|incident| std::cmp::Reverse(incident.severity));
    let older = past.get(INCIDENTS_PER_PAGE).map(|next| next.start + Millis(1));
    past.truncate(INCIDENTS_PER_PAGE);

    let context = endpoint.context().await?;
    let (now, is_live, newest) = (context.now, context.live, context.extent.map(|extent| extent.newest));
    let muted_until = endpoint.muted_until(now).await?;
    let (header, place) = SectionLinks::load(&shell, &endpoint, Section::Incidents).await?;
    let known_until = newest.or(context.limit.map(|limit| limit.to)).filter(|_| !is_live).unwrap_or(now);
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

    /// Splits the remedy into pieces, and says of each whether it is a flag or a command.
    fn remedy<'a>(&self, incident: &'a Incident) -> impl Iterator<Item = (&'a str, bool)> + use<'a> {
        incident.remedy.split('`').zip([false, true].into_iter().cycle())
    }

    fn charts(&self, incident: &Incident) -> String {
        let range = incident.surroundings(self.known_until);
        match incident.is_open() && self.is_live {
            true => format!("{}?from={}&to=now", self.place.base, range.from),
            false => self.place.charts(range),
        }
    }
}

//! The page and the route that compare the two sides of a change, or any two ranges.

mod figures;

use askama::Template;
use axum::Json;
use axum::extract::Query;
use axum::response::Html;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use self::figures::{FigureGroup, figure_groups};
use super::section::{Section, SectionLinks};
use crate::diagnose::attainment::Bounds;
use crate::diagnose::change::Change;
use crate::diagnose::comparison::{Cause, Comparison, Direction, Side};
use crate::diagnose::{Incident, Severity};
use crate::input::non_blank;
use crate::query::{format_time, parse_time};
use crate::service::analyses::comparison::{Compared, ComparisonRequest};
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;
use crate::web::pages::{EndpointHeader, Layout};
use crate::web::{Endpoint, ErrorBody, WebError, WebResult, render};

const MAX_LISTED_CHANGES: usize = 30;
const MAX_INCIDENTS_PER_SIDE: usize = 4;
/// An incident that a restart ends can reach a moment into the later side, and is not listed there.
const MIN_OVERLAP: Millis = Millis::seconds(30);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ComparisonQuery {
    /// Any time that `from` takes. Default: the latest restart or note.
    at: Option<String>,
    /// With the next three, compares any two ranges instead.
    before_from: Option<String>,
    before_to: Option<String>,
    after_from: Option<String>,
    after_to: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ComparisonBody {
    /// When the change began and ended. For two ranges, both are the start of the later one.
    from: String,
    to: String,
    notes: Vec<String>,
    #[serde(flatten)]
    comparison: Comparison,
}

async fn load(layout: &Layout, endpoint: &Endpoint, asked: &ComparisonQuery) -> WebResult<Compared> {
    let now = UnixMs::now();
    let time = |typed: &Option<String>| {
        typed.as_deref().and_then(non_blank).map(|typed| parse_time(typed, &layout.zone, now)).transpose()
    };
    let ends = [
        time(&asked.before_from)?,
        time(&asked.before_to)?,
        time(&asked.after_from)?,
        time(&asked.after_to)?,
    ];
    let request = match (time(&asked.at)?, ends) {
        (None, [None, None, None, None]) => ComparisonRequest::LatestChange,
        (Some(moment), [None, None, None, None]) => ComparisonRequest::At(moment),
        (None, [Some(before_from), Some(before_to), Some(after_from), Some(after_to)]) => {
            ComparisonRequest::Ranges {
                before: TimeRange::new(before_from, before_to),
                after: TimeRange::new(after_from, after_to),
            }
        }
        _ => {
            return Err(WebError::bad_request(
                "give either at, or all four of before_from, before_to, after_from and after_to",
            ));
        }
    };
    Ok(endpoint.compare(request, &layout.zone).await?)
}

/// Compares the two sides of a restart, a note or any moment, or any two ranges.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/comparison",
    tag = "Objectives",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ComparisonQuery,
        ("tz" = Option<String>, Query, description = "An IANA time zone. Default: UTC."),
    ),
    responses(
        (status = OK, body = ComparisonBody, description = "Whether the server or the traffic changed"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad time"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint, or no restart or note"),
    ),
)]
pub async fn get_comparison(
    layout: Layout,
    endpoint: Endpoint,
    Query(asked): Query<ComparisonQuery>,
) -> WebResult<Json<ComparisonBody>> {
    let Compared { change, comparison, .. } = load(&layout, &endpoint, &asked).await?;
    let comparison = comparison.ok_or_else(|| {
        WebError::not_found("this endpoint has no restart or note to compare at; name a moment with at=")
    })?;
    let to = comparison.after.range.from;
    let (from, notes) = change.map_or((to, Vec::new()), |change| (change.during.from, change.notes));
    let time = |moment| format_time(moment, &layout.zone);
    Ok(Json(ComparisonBody { from: time(from), to: time(to), notes, comparison }))
}

#[derive(Template)]
#[template(path = "incidents/comparison.html")]
struct ComparisonPage {
    layout: Layout,
    header: EndpointHeader,
    place: SectionLinks,
    /// The restarts and notes, newest first.
    changes: Vec<Change>,
    change: Option<Change>,
    comparison: Option<Comparison>,
    /// Empty if there is no comparison.
    sides: Vec<SideCard>,
    figures: Vec<FigureGroup>,
}

/// When one side was, and what went wrong in it.
struct SideCard {
    title: &'static str,
    range: TimeRange,
    incidents: Vec<Incident>,
    unlisted_incidents: usize,
}

impl SideCard {
    async fn load(title: &'static str, side: &Side, endpoint: &Endpoint) -> WebResult<Self> {
        let range = side.range;
        let mut incidents = endpoint.incidents(range).await?;
        let overlaps = |span: TimeRange| {
            span.from < range.to && (span.from >= range.from || span.to - range.from > MIN_OVERLAP)
        };
        incidents
            .retain(|incident| incident.severity > Severity::Info && incident.spans(range.to).any(overlaps));
        let unlisted_incidents = incidents.len().saturating_sub(MAX_INCIDENTS_PER_SIDE);
        incidents.drain(..unlisted_incidents);
        Ok(Self { title, range, incidents, unlisted_incidents })
    }
}

pub async fn page(
    layout: Layout,
    endpoint: Endpoint,
    Query(asked): Query<ComparisonQuery>,
) -> WebResult<Html<String>> {
    let Compared { timeline, change, comparison } = load(&layout, &endpoint, &asked).await?;
    let changes = timeline.0.into_iter().rev().take(MAX_LISTED_CHANGES).collect();
    let mut sides = Vec::new();
    if let Some(comparison) = &comparison {
        sides.push(SideCard::load("Before", &comparison.before, &endpoint).await?);
        sides.push(SideCard::load("After", &comparison.after, &endpoint).await?);
    }
    let figures = comparison.as_ref().map(figure_groups).unwrap_or_default();
    let (header, place) = SectionLinks::load(&layout, &endpoint, Section::Comparison).await?;
    render(&ComparisonPage { layout, header, place, changes, change, comparison, sides, figures })
}

impl ComparisonPage {
    fn label(&self, change: &Change) -> String {
        match (change.notes.is_empty(), change.restarts) {
            (false, _) => change.notes.join(" · "),
            (true, 0) => "A moment that you chose".to_owned(),
            (true, 1) => "Restart".to_owned(),
            (true, restarts) => format!("{restarts} restarts"),
        }
    }

    fn is_chosen(&self, other: &Change) -> bool {
        self.change.as_ref().is_some_and(|change| change.during == other.during)
    }

    fn tone(&self, comparison: &Comparison) -> &'static str {
        match (comparison.verdict, comparison.direction) {
            (Cause::Server, Some(Direction::Better)) => "good",
            (Cause::Server, Some(Direction::Worse)) => "bad",
            (_, Some(Direction::Worse | Direction::Mixed)) => "warn",
            (Cause::Traffic, _) | (_, Some(Direction::Better)) => "info",
            _ => "plain",
        }
    }

    fn headline(&self, comparison: &Comparison) -> &'static str {
        match (comparison.verdict, comparison.direction) {
            (Cause::Server, Some(Direction::Better)) => "The server got better.",
            (Cause::Server, Some(Direction::Worse)) => "The server got worse.",
            (Cause::Server, _) => "The server got better in one way and worse in another.",
            (Cause::Traffic, _) => "The traffic changed.",
            (Cause::NoClearChange, _) => "Nothing clearly changed.",
            (Cause::NotComparable, Some(Direction::Better)) => "It got better, but the cause is not certain.",
            (Cause::NotComparable, Some(Direction::Worse)) => "It got worse, but the cause is not certain.",
            (Cause::NotComparable, Some(Direction::Mixed)) => "It changed, but the cause is not certain.",
            (Cause::NotComparable, None) => "No verdict.",
        }
    }

    /// A change with its 95% confidence interval, both as shares of `base`.
    fn effect(&self, share: Option<f64>, interval: Bounds, base: f64) -> (String, String) {
        let signed = |share: f64| format!("{:+.0}%", share * 100.0).replace('-', "−");
        match share {
            Some(share) => (
                signed(share),
                format!("likely {} to {}", signed(interval.low / base), signed(interval.high / base)),
            ),
            None => ("No clear change".to_owned(), String::new()),
        }
    }

    /// The value of a `datetime-local` field that holds one end of the side with this number.
    fn field(&self, side: usize, is_start: bool) -> String {
        let end = self.sides.get(side).map(|side| if is_start { side.range.from } else { side.range.to });
        end.map(|moment| self.layout.format(moment, "%Y-%m-%dT%H:%M:%S")).unwrap_or_default()
    }
}

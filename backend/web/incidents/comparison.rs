//! Before and after a restart or a note.

use askama::Template;
use axum::Json;
use axum::extract::Query;
use axum::response::Html;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::section::{Section, SectionLinks};
use crate::config::non_blank;
use crate::diagnose::attainment::Bounds;
use crate::diagnose::change::Change;
use crate::diagnose::comparison::{Cause, Comparison, Effect, SIDE, Side};
use crate::query::{format_time, parse_time};
use crate::service::analyses::Compared;
use crate::signal::{TimeRange, UnixMs};
use crate::text;
use crate::web::pages::{EndpointHeader, Shell};
use crate::web::{Endpoint, ErrorBody, WebError, WebResult, render};

const MAX_LISTED: usize = 30;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ComparisonQuery {
    /// Any time that `from` takes. Default: the latest restart or note.
    at: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ComparisonBody {
    /// When the change began and ended. Restarts and notes within 10 minutes are one change.
    from: String,
    to: String,
    notes: Vec<String>,
    #[serde(flatten)]
    comparison: Comparison,
}

async fn load(shell: &Shell, endpoint: &Endpoint, asked: &ComparisonQuery) -> WebResult<Compared> {
    let at = asked.at.as_deref().and_then(non_blank);
    let at = at.map(|at| parse_time(at, &shell.zone, UnixMs::now())).transpose()?;
    Ok(endpoint.compare(at).await?)
}

/// Compares the two sides of a restart, a note or any moment, at matched load.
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
    shell: Shell,
    endpoint: Endpoint,
    Query(asked): Query<ComparisonQuery>,
) -> WebResult<Json<ComparisonBody>> {
    let (Change { during, notes, .. }, comparison) =
        load(&shell, &endpoint, &asked).await?.chosen.ok_or_else(|| {
            WebError::not_found("this endpoint has no restart or note to compare at; name a moment with at=")
        })?;
    let time = |moment| format_time(moment, &shell.zone);
    Ok(Json(ComparisonBody { from: time(during.from), to: time(during.to), notes, comparison }))
}

#[derive(Template)]
#[template(path = "incidents/comparison.html")]
struct ComparisonPage {
    shell: Shell,
    header: EndpointHeader,
    place: SectionLinks,
    /// The restarts and notes, newest first.
    changes: Vec<Change>,
    chosen: Option<(Change, Comparison)>,
}

pub async fn page(
    shell: Shell,
    endpoint: Endpoint,
    Query(asked): Query<ComparisonQuery>,
) -> WebResult<Html<String>> {
    let Compared { timeline, chosen } = load(&shell, &endpoint, &asked).await?;
    let changes = timeline.0.into_iter().rev().take(MAX_LISTED).collect();
    let (header, place) = SectionLinks::load(&shell, &endpoint, Section::Comparison).await?;
    render(&ComparisonPage { shell, header, place, changes, chosen })
}

impl ComparisonPage {
    fn label(&self, change: &Change) -> String {
        match (change.notes.first(), change.restarts) {
            (Some(note), _) => note.clone(),
            (None, 0) => "A chosen moment".to_owned(),
            (None, 1) => "Restart".to_owned(),
            (None, restarts) => format!("{restarts} restarts"),
        }
    }

    fn verdict(&self, comparison: &Comparison) -> (&'static str, &'static str) {
        let is_slower = comparison.effects.iter().any(|effect| effect.server_share() > Some(0.0));
        match comparison.verdict {
            Cause::Server => (if is_slower { "bad" } else { "good" }, "The server changed."),
            Cause::Traffic => ("info", "The traffic changed."),
            Cause::NoClearChange => ("plain", "Nothing clearly changed."),
            Cause::NotComparable => ("plain", "The two sides cannot be compared."),
        }
    }

    fn charts(&self, change: &Change) -> String {
        self.place.charts(TimeRange::new(change.during.from - SIDE, change.during.to + SIDE))
    }

    fn traffic(&self, comparison: &Comparison) -> Vec<(&'static str, [String; 2])> {
        let row = |label, pick: fn(&Side) -> Option<f64>, write: fn(f64) -> String| {
            let sides = [&comparison.before, &comparison.after].map(pick);
            sides
                .iter()
                .any(Option::is_some)
                .then(|| (label, sides.map(|value| value.map_or("–".to_owned(), write))))
        };
        let rows = [
            row("Requests", |side| side.requests, text::number),
            row("Arrivals a second", |side| side.arrived_per_s, text::number),
            row("Replicas", |side| side.replicas, text::number),
            row("Prompt tokens, mean", |side| side.mean_prompt_tokens, text::number),
            row("Output tokens, mean", |side| side.mean_output_tokens, text::number),
            row("Prefix cache hits", |side| side.cache_hit_ratio, text::percent),
            row("Server errors", |side| side.error_ratio, text::percent),
        ];
        rows.into_iter().flatten().collect()
    }

    fn latencies(&self, effect: &Effect) -> [(f64, Option<f64>); 3] {
        [
            (effect.before_mean_s, effect.before_p95_s),
            (effect.expected_mean_s, effect.expected_p95_s),
            (effect.after_mean_s, effect.after_p95_s),
        ]
    }

    fn parts(&self, effect: &Effect) -> [(Option<f64>, Bounds); 2] {
        [(effect.traffic_share(), effect.traffic_effect_s), (effect.server_share(), effect.server_effect_s)]
    }

    fn share(&self, share: Option<f64>) -> String {
        share.map_or("No notable change".to_owned(), |share| {
            format!("{:+.0}%", share * 100.0).replace('-', "−")
        })
    }

    fn interval(&self, bounds: &Bounds) -> String {
        let signed =
            |value: f64| format!("{}{}", if value < 0.0 { "−" } else { "+" }, text::seconds(value.abs()));
        format!("{} to {}", signed(bounds.low), signed(bounds.high))
    }
}

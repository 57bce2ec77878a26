//! Latency against load, from the endpoint's own past.

use askama::Template;
use axum::Json;
use axum::response::Html;

use super::section::{Section, SectionLinks};
use crate::chart::{Chart, Colour, Line, Mark, Scale, Span, Stroke, Target, Tone};
use crate::diagnose::headroom::{Headroom, LoadBin};
use crate::service::analyses::HeadroomBody;
use crate::signal::UnixMs;
use crate::text::{self, Unit};
use crate::web::pages::{EndpointHeader, Shell};
use crate::web::{Endpoint, ErrorBody, WebResult, render};

/// Past this spread, a linear axis would flatten every load that holds.
const LOG_SCALE_FROM: f64 = 20.0;

/// How much more load the endpoint can take, judged by its last 7 days.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/headroom",
    tag = "Objectives",
    params(("name" = String, Path, description = "The endpoint's name")),
    responses(
        (status = OK, body = HeadroomBody, description = "`headroom` is null while there is too little history"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn get_headroom(endpoint: Endpoint) -> WebResult<Json<HeadroomBody>> {
    Ok(Json(endpoint.headroom().await?))
}

#[derive(Template)]
#[template(path = "incidents/headroom.html")]
struct HeadroomPage {
    shell: Shell,
    header: EndpointHeader,
    place: SectionLinks,
    body: HeadroomBody,
    plot: String,
    /// Whether a share link's range decides the period, so that the page must name it.
    is_limited: bool,
    shows_present: bool,
}

pub async fn page(shell: Shell, endpoint: Endpoint) -> WebResult<Html<String>> {
    let body = endpoint.headroom().await?;
    let (is_limited, shows_present) = (endpoint.limit().is_some(), endpoint.may_see(UnixMs::now()));
    let plot = body
        .headroom
        .as_ref()
        .map(|headroom| chart(headroom, shows_present).to_html(&body.summary))
        .transpose()?;
    let (header, place) = SectionLinks::load(&shell, &endpoint, Section::Headroom).await?;
    render(&HeadroomPage {
        shell,
        header,
        place,
        body,
        plot: plot.unwrap_or_default(),
        is_limited,
        shows_present,
    })
}

fn judged(headroom: &Headroom) -> String {
    format!("p{} {}", (headroom.quantile * 1e6).round() / 1e4, headroom.latency.title())
}

/// Names the load at the end of the analysed time.
fn current_label(shows_present: bool) -> &'static str {
    if shows_present { "Now" } else { "At the end" }
}

fn chart(headroom: &Headroom, shows_present: bool) -> Chart {
    let each = |pick: fn(&LoadBin) -> f64| headroom.bins.iter().map(pick);
    let mut chart = Chart::against(Unit::PerSecond, each(|bin| bin.load_per_s).collect(), Unit::Seconds);
    let line = Line::new(&judged(headroom), Colour::Indigo, each(|bin| bin.latency_s).map(Some).collect());
    chart.lines.push(Line { stroke: Stroke::Dotted, ..line });
    chart.large = true;
    if each(|bin| bin.latency_s).any(|latency| latency > LOG_SCALE_FROM * headroom.limit_s / 2.0) {
        chart.scale = Scale::Log;
    }
    chart.targets.push(Target::new(headroom.limit_s, "Limit"));
    chart.marks.extend(
        (headroom.current_per_s > 0.0)
            .then(|| Mark::new(headroom.current_per_s, current_label(shows_present))),
    );
    if let Some(fails) = headroom.fails_per_s {
        chart.spans.push(Span::new(headroom.holds_per_s.unwrap_or(0.0), fails, Tone::Warn, "Begins to fail"));
        let highest = each(|bin| bin.load_per_s).fold(fails, f64::max);
        chart.spans.extend((highest > fails).then(|| Span::new(fails, highest, Tone::Bad, "Fails")));
    }
    chart
}

impl HeadroomPage {
    fn range(&self, headroom: &Headroom) -> String {
        let more = |share: f64| text::number((share * 100.0).max(0.0).round());
        match (headroom.headroom_low, headroom.headroom_high) {
            (Some(low), Some(high)) if high > 0.0 => format!("{}–{}%", more(low), more(high)),
            (Some(low), None) => format!("≥ {}%", more(low)),
            (None, _) if headroom.holds_per_s.is_some() => "–".to_owned(),
            _ => "None".to_owned(),
        }
    }

    fn failure(&self, headroom: &Headroom) -> String {
        let bin = headroom.bins.iter().find(|bin| Some(bin.highest_per_s) == headroom.fails_per_s);
        match bin.is_some_and(|bin| bin.queue_grows) {
            true => "the queue keeps growing".to_owned(),
            false => format!("slower than {}", text::seconds(headroom.limit_s)),
        }
    }

    fn rate(&self, load: &Option<f64>) -> String {
        load.map_or("–".to_owned(), text::number)
    }
}

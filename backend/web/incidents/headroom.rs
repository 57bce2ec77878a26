//! Latency against load, from the endpoint's own past.

use askama::Template;
use axum::Json;
use axum::response::Html;

use super::section::{Section, SectionLinks};
use crate::chart::{Chart, Colour, Line, Mark, Scale, Span, Stroke, Target, Tone};
use crate::diagnose::headroom::{Headroom, LoadBin, share_text};
use crate::service::analyses::HeadroomBody;
use crate::signal::UnixMs;
use crate::text::{self, Unit};
use crate::web::pages::{EndpointHeader, Layout, Stat};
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
    layout: Layout,
    header: EndpointHeader,
    place: SectionLinks,
    body: HeadroomBody,
    plot: String,
    /// Whether a share link's range decides the period, so that the page must name it.
    is_limited: bool,
    shows_present: bool,
}

pub async fn page(layout: Layout, endpoint: Endpoint) -> WebResult<Html<String>> {
    let body = endpoint.headroom().await?;
    let (is_limited, shows_present) = (endpoint.limit().is_some(), endpoint.may_see(UnixMs::now()));
    let plot = body
        .headroom
        .as_ref()
        .map(|headroom| chart(headroom, shows_present).to_html(&body.summary))
        .transpose()?;
    let (header, place) = SectionLinks::load(&layout, &endpoint, Section::Headroom).await?;
    render(&HeadroomPage {
        layout,
        header,
        place,
        body,
        plot: plot.unwrap_or_default(),
        is_limited,
        shows_present,
    })
}

/// Names the load at the end of the analysed time.
fn current_label(shows_present: bool) -> &'static str {
    if shows_present { "Now" } else { "At the end" }
}

fn chart(headroom: &Headroom, shows_present: bool) -> Chart {
    let each = |pick: fn(&LoadBin) -> f64| headroom.bins.iter().map(pick);
    let mut chart = Chart::against(Unit::PerSecond, each(|bin| bin.load_per_s).collect(), Unit::Seconds);
    let line = Line::new(&headroom.judged(), Colour::Indigo, each(|bin| bin.latency_s).map(Some).collect());
    chart.lines.push(Line { stroke: Stroke::Dotted, ..line });
    chart.large = true;
    if each(|bin| bin.latency_s).any(|latency| latency > LOG_SCALE_FROM * headroom.limit_s / 2.0) {
        chart.scale = Scale::Log;
    }
    chart.targets.push(Target::new(headroom.limit_s, "Too slow"));
    chart.marks.extend(
        (headroom.current_per_s > 0.0)
            .then(|| Mark::new(headroom.current_per_s, current_label(shows_present))),
    );
    if let Some(fails) = headroom.fails_per_s {
        chart.spans.push(Span::new(
            headroom.holds_per_s.unwrap_or(0.0),
            fails,
            Tone::Warn,
            "May be too slow",
        ));
    }
    chart
}

fn load_stat(label: &str, per_second: Option<f64>, concurrency: Option<f64>, note: &str) -> Stat {
    let at_once = concurrency.map(|running| format!("{} at once", text::number(running)));
    let parts: Vec<&str> =
        at_once.as_deref().into_iter().chain([note]).filter(|part| !part.is_empty()).collect();
    let unit = if per_second.is_some() { "req/s" } else { "" };
    Stat::new(label, per_second.map_or("–".to_owned(), text::number), parts.join(", ")).with_unit(unit)
}

fn headroom_stat(headroom: &Headroom) -> Stat {
    let (value, note) = match (headroom.headroom_low, headroom.headroom_high) {
        _ if headroom.current_per_s <= 0.0 => ("–".to_owned(), "no requests just now"),
        (_, Some(high)) if headroom.limit_is_measured && high > 0.0 => {
            (share_text(high), "more load until it is overloaded")
        }
        (Some(low), Some(high)) if high > 0.0 => (
            format!("{}–{}", share_text(low).trim_end_matches('%'), share_text(high)),
            "more load until it is too slow",
        ),
        (Some(low), None) if low > 0.0 => (format!("≥ {}", share_text(low)), "its limit has not been seen"),
        (None, None) if headroom.holds_per_s.is_some() => {
            ("Unknown".to_owned(), "the test's requests were different")
        }
        (_, None) => ("Unknown".to_owned(), "it has never had more load"),
        (_, Some(_)) => ("None".to_owned(), "it cannot take more load"),
    };
    Stat::new("Headroom", value, note)
}

impl HeadroomPage {
    fn stats(&self, headroom: &Headroom) -> [Stat; 4] {
        let limit_note = match headroom.fails_per_s {
            None => "never pushed that far",
            Some(_) if headroom.limit_is_measured => "when overloaded",
            Some(_) => "too slow by then",
        };
        let handles_note = if headroom.holds_per_s.is_some() { "" } else { "no steady load was fast enough" };
        let now = current_label(self.shows_present);
        [
            headroom_stat(headroom),
            load_stat(now, Some(headroom.current_per_s), headroom.current_concurrency, "over 15 minutes"),
            load_stat("Fast enough up to", headroom.holds_per_s, headroom.holds_concurrency, handles_note),
            load_stat("Limit", headroom.fails_per_s, headroom.fails_concurrency, limit_note),
        ]
    }
}

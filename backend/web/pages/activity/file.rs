//! One chart as an SVG file that stands alone.

use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use super::cards::{CardBuilder, custom_panels, find_panel};
use super::{Events, Tables};
use crate::query::Params;
use crate::web::pages::scope::{LARGE_STEPS, Scope};
use crate::web::pages::view::View;
use crate::web::pages::{Layout, Tab};
use crate::web::{Endpoint, ErrorBody, WebError, WebResult};

/// One chart, with its title, axes and legend.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/charts/{panel}",
    tag = "Data",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("panel" = String, Path, description = "A panel's name and `.svg`, such as `ttft.svg`"),
        Params,
        ("scale" = Option<String>, Query, description = "`linear` or `log`"),
        ("as" = Option<String>, Query, description = "`lines` or, for a distribution, `heatmap`"),
        ("series" = Option<String>, Query, description = "With `by`, the label of the series to draw, such as `p99`"),
        ("compare" = Option<String>, Query, description = "`previous`, `yesterday` or `week`"),
    ),
    responses(
        (status = OK, body = String, content_type = "image/svg+xml", description = "An empty chart says why it is"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or panel; the message lists the panels"),
    ),
)]
pub async fn chart_file(
    mut layout: Layout,
    endpoint: Endpoint,
    Path((_, file)): Path<(String, String)>,
    view: View,
) -> WebResult<Response> {
    let name = file.strip_suffix(".svg").ok_or_else(|| {
        WebError::not_found("charts are SVG files; end the address in .svg, as in charts/ttft.svg")
    })?;
    // As on every route of the API, and whatever the browser's own zone is.
    if view.tz.is_none() {
        layout.zone = jiff::tz::TimeZone::UTC;
    }
    let scope = Scope::load(&layout, &endpoint, &view, Tab::Activity, LARGE_STEPS).await?;
    let (available, custom) = (scope.available(), custom_panels(scope.targets()));
    let panel = find_panel(name, &custom)?;
    let tables = Tables::read(&scope, &available, &[panel], &[]).await?;
    let events = Events::load(&scope, &tables.whole).await?;
    let builder = CardBuilder::new(&scope, &available, &tables, &events);
    let drawing = builder.drawing(panel, true)?;

    let simulated = layout.simulated.then(|| "Simulated data".to_owned());
    let filters = [&view.replica, &view.model].into_iter().flatten().cloned();
    let range = format!("{} {}", layout.range_without_zone(scope.range()), layout.zone_name());
    let compared = tables
        .earlier
        .as_ref()
        .filter(|_| drawing.chart.is_compared())
        .map(|(comparison, _)| format!("dotted: {}", comparison.label().to_lowercase()));
    let subtitle: Vec<String> = simulated
        .into_iter()
        .chain([range])
        .chain(filters)
        .chain(drawing.remarks.clone())
        .chain(compared)
        .collect();
    let title = format!("{} · {}", panel.title, endpoint.name);
    let svg = drawing.chart.to_svg_file(
        &title,
        &subtitle.join(" · "),
        builder.message(panel, &drawing).as_deref(),
    )?;
    Ok(([(CONTENT_TYPE, "image/svg+xml; charset=utf-8")], svg).into_response())
}

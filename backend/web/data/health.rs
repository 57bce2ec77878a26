//! The service's own health, for a supervisor and for Prometheus.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;

use crate::service::Service;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Health {
    /// `ok`, or `degraded` while nothing can be stored.
    status: &'static str,
}

/// Whether the service is running.
///
/// A full disk still gives 200, since pages stay up and a restart would not help.
#[utoipa::path(get, path = "/healthz", tag = "Service", responses((status = OK, body = Health)))]
pub async fn healthz(State(service): State<Service>) -> Json<Health> {
    Json(Health { status: if service.write_warning().is_some() { "degraded" } else { "ok" } })
}

/// The service's own Prometheus metrics.
#[utoipa::path(
    get,
    path = "/metrics",
    tag = "Service",
    responses((status = OK, body = String, content_type = "text/plain")),
)]
pub async fn metrics(State(service): State<Service>) -> impl IntoResponse {
    let totals = service.scrape_totals();
    let failing = u64::from(service.write_warning().is_some());
    let version = concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}");
    let families = [
        ("build_info", version, "The running release.", 1),
        ("targets", "", "Targets being scraped.", totals.targets),
        ("scrapes_total", "", "Scrapes made, failed ones included.", totals.scrapes),
        ("scrapes_failed_total", "", "Scrapes that gave no metrics.", totals.failed),
        (
            "scrapes_missed_total",
            "",
            "Turns skipped because a scrape or the service ran late.",
            totals.missed,
        ),
        ("store_write_failing", "", "1 while nothing can be stored, as on a full disk.", failing),
    ];
    let text = families.map(|(name, labels, help, value)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let name = format!("inferscope_{name}");
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name}{labels} {value}\n")
    });
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.concat())
}

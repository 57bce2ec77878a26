//! The service's own health, for a supervisor and for Prometheus.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;

use crate::service::Service;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Health {
    /// `ok`, or `degraded` while nothing can be stored.
    status: &'static str,
    /// Everything that degrades the service, of which failing to store is one. Left out while it is `ok`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasons: Vec<HealthReason>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct HealthReason {
    /// A fixed name, such as `disk_full`.
    code: &'static str,
    message: String,
}

impl Health {
    fn of(service: &Service) -> Self {
        // Anyone may ask, so only the summaries are given. The details name files and addresses.
        let reasons = service.degraded_reasons().into_iter();
        let reasons: Vec<_> =
            reasons.map(|reason| HealthReason { code: reason.code, message: reason.summary }).collect();
        Self { status: if reasons.is_empty() { "ok" } else { "degraded" }, reasons }
    }
}

/// Whether the service is running.
///
/// A full disk still gives 200, since pages stay up and a restart would not help.
#[utoipa::path(get, path = "/healthz", tag = "Service", responses((status = OK, body = Health)))]
pub async fn healthz(State(service): State<Service>) -> Json<Health> {
    Json(Health::of(&service))
}

/// Whether the service is doing all of its work.
///
/// The body is that of `/healthz`, and the status is 503 while that says `degraded`.
#[utoipa::path(
    get,
    path = "/readyz",
    tag = "Service",
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health)),
)]
pub async fn readyz(State(service): State<Service>) -> impl IntoResponse {
    let health = Health::of(&service);
    (if health.reasons.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

/// The service's own Prometheus metrics.
#[utoipa::path(
    get,
    path = "/metrics",
    tag = "Service",
    responses((status = OK, body = String, content_type = "text/plain")),
)]
pub async fn metrics(State(service): State<Service>) -> impl IntoResponse {
    ([(CONTENT_TYPE, Service::METRICS_CONTENT_TYPE)], service.metrics_text())
}

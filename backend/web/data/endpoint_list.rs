//! `GET /api/v1/endpoints`.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use crate::service::recent_activity::{STATUS_SIGNALS, STATUS_STEPS};
use crate::service::snapshot::EndpointSnapshot;
use crate::service::{Service, status};
use crate::signal::{Role, UnixMs};
use crate::web::WebResult;

#[derive(Serialize, ToSchema)]
pub struct EndpointList {
    endpoints: Vec<EndpointEntry>,
}

#[derive(Serialize, ToSchema)]
struct EndpointEntry {
    name: String,
    /// An endpoint that is paused, scaled to zero or only history is `idle`.
    status: status::State,
    reason: String,
    /// Those being scraped or, where there are none, the stored ones.
    targets: Vec<TargetEntry>,
}

#[derive(Serialize, ToSchema)]
struct TargetEntry {
    name: String,
    /// `null` until the first good scrape.
    dialect: Option<String>,
    /// How the latest scrape went; `null` before the first, while paused, and for an import.
    up: Option<bool>,
    /// The cause and the remedy.
    error: Option<String>,
}

/// Every endpoint, with its status and targets.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints",
    tag = "Endpoints",
    responses((status = OK, body = EndpointList, description = "In the order of their names")),
)]
pub async fn list_endpoints(State(service): State<Service>) -> WebResult<Json<EndpointList>> {
    let snapshots = service.snapshots(UnixMs::now(), STATUS_STEPS, &STATUS_SIGNALS).await?;
    let entry = |snapshot: EndpointSnapshot| {
        let (name, status) = (snapshot.name.clone(), snapshot.status());
        EndpointEntry { name, status: status.state, reason: status.reason, targets: targets(snapshot) }
    };
    Ok(Json(EndpointList { endpoints: snapshots.into_iter().map(entry).collect() }))
}

fn targets(snapshot: EndpointSnapshot) -> Vec<TargetEntry> {
    let Some(health) = snapshot.health else {
        let stored = snapshot.targets.into_iter().filter(|target| target.facts.role != Role::ThisHost);
        return stored
            .map(|target| TargetEntry {
                name: target.name,
                dialect: target.facts.dialect.clone(),
                up: None,
                error: None,
            })
            .collect();
    };
    let entries = health.targets.into_iter().map(|target| TargetEntry {
        name: target.name,
        dialect: target.dialect,
        up: target.up,
        error: target.problem.map(|problem| problem.message),
    });
    entries.collect()
}

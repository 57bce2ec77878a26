//! Every endpoint as it is now, for the Endpoints tab and for scripts.

use std::collections::HashMap;

use anyhow::Result;
use axum::Json;
use axum::extract::State;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;

use super::pulse::{Pulse, STATUS_SIGNALS, STATUS_STEPS};
use super::status;
use super::subject::Subject;
use crate::app::App;
use crate::diagnose::Incident;
use crate::signal::{EndpointId, Role, Signal, UnixMs};
use crate::store::EndpointInfo;
use crate::web::WebResult;

/// Enough to keep the store busy, and few enough to leave readers for other pages.
const READS_AT_ONCE: usize = 2;

/// Each with a pulse of so many steps of these signals.
pub async fn load(
    app: &App,
    now: UnixMs,
    steps: usize,
    signals: &[Signal],
) -> Result<Vec<(String, Subject)>> {
    let mut open: HashMap<EndpointId, Vec<Incident>> = HashMap::new();
    for (endpoint, incident) in app.store.open_incidents().await? {
        open.entry(endpoint).or_default().push(incident);
    }
    let subject = |EndpointInfo { id, name }| {
        let incidents = open.remove(&id).unwrap_or_default();
        async move {
            let targets = app.store.targets(id).await?;
            let pulse = Pulse::read(&*app.history, id, now, steps, signals).await?;
            let subject = Subject::new(targets, app.collector.health(&name), incidents, pulse);
            Ok((name, subject))
        }
    };
    stream::iter(app.store.endpoints().await?).map(subject).buffered(READS_AT_ONCE).try_collect().await
}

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
pub async fn list_endpoints(State(app): State<App>) -> WebResult<Json<EndpointList>> {
    let mut subjects = load(&app, UnixMs::now(), STATUS_STEPS, &STATUS_SIGNALS).await?;
    subjects.sort_by(|one, other| one.0.cmp(&other.0));
    let entry = |(name, subject): (String, Subject)| {
        let status = subject.status();
        EndpointEntry { name, status: status.state, reason: status.reason, targets: targets(subject) }
    };
    Ok(Json(EndpointList { endpoints: subjects.into_iter().map(entry).collect() }))
}

fn targets(subject: Subject) -> Vec<TargetEntry> {
    let Some(health) = subject.health else {
        let stored = subject.targets.into_iter().filter(|target| target.facts.role != Role::ThisHost);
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

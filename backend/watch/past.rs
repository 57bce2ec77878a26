//! Diagnoses stored data in one go. No alerts are sent for what it finds.

use anyhow::{Context, Result};

use super::diagnosis::{Diagnosis, DiagnosisInput, targets_of, usual_step};
use super::live::LiveDiagnosis;
use crate::diagnose::{Incident, Pods, Thresholds};
use crate::signal::{EndpointId, History, Millis, Origin};
use crate::store::{EndpointInfo, Store};

/// Judges an endpoint's scraped data up to the newest. The watcher goes on from there.
pub async fn catch_up(store: &Store, id: EndpointId) -> Result<()> {
    let Some(extent) = store.extent(id).await? else { return Ok(()) };
    let (endpoint, targets) = (&find(store, id).await?, &targets_of(store, id, Origin::Scraped).await?);
    let thresholds = &Thresholds::default();
    let input = DiagnosisInput {
        store,
        history: store,
        endpoint,
        extent: &extent,
        targets,
        thresholds,
        pods: &Pods::new(),
    };
    let mut diagnosis = LiveDiagnosis::resume(&input, extent.oldest, extent.newest).await?;
    diagnosis.advance(&input, extent.newest.floor(usual_step(&extent))).await?;
    diagnosis.save(store, id, false, true).await
}

/// Judges all of an endpoint's imported data afresh, since a new recording may be a replica of the
/// same hour. Returns the incidents, oldest first.
pub async fn diagnose_imports(
    store: &Store,
    id: EndpointId,
    thresholds: &Thresholds,
) -> Result<Vec<Incident>> {
    let (endpoint, targets) = (&find(store, id).await?, &targets_of(store, id, Origin::Imported).await?);
    let first = targets.iter().filter_map(|target| target.first_seen).min();
    let last = targets.iter().filter_map(|target| target.last_seen).max();
    let (Some(extent), Some(first), Some(last)) = (store.extent(id).await?, first, last) else {
        return Ok(Vec::new());
    };
    let input = DiagnosisInput {
        store,
        history: store,
        endpoint,
        extent: &extent,
        targets,
        thresholds,
        pods: &Pods::new(),
    };
    let mut diagnosis = Diagnosis::new(id, Origin::Imported, first, &extent);
    let since = diagnosis.judged_until;
    diagnosis.advance(&input, last.floor(Millis::MINUTE) + Millis::MINUTE).await?;

    let mut incidents: Vec<Incident> = diagnosis.detector.take_changes().incidents.into_values().collect();
    incidents.sort_by_key(|incident| (incident.start, incident.kind));
    store.replace_imported_incidents(id, since, &incidents).await?;
    Ok(incidents)
}

async fn find(store: &Store, id: EndpointId) -> Result<EndpointInfo> {
    let mut endpoints = store.endpoints().await?.into_iter();
    endpoints.find(|endpoint| endpoint.id == id).context("the endpoint was removed meanwhile")
}

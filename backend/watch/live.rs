//! Follows an endpoint's scraped data, across our own restarts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::diagnosis::{Diagnosis, DiagnosisInput};
use crate::diagnose::{Changes, Detector, Incident, ListedTarget, Resolution};
use crate::signal::{EndpointId, Millis, Origin, UnixMs};
use crate::store::Store;
use crate::store::diagnosis::Progress;

/// The rules' state is stored at least this often. After a crash, the time since is judged again, which
/// gives the same incidents.
const SAVE_EVERY: Millis = Millis::minutes(10);

pub struct LiveDiagnosis {
    diagnosis: Diagnosis,
    saved_until: UnixMs,
    /// What has been found but not yet stored.
    unsaved: Changes,
    /// The nodes whose names have been stored, so that a share link hides them in incidents.
    stored_nodes: BTreeSet<String>,
}

impl LiveDiagnosis {
    /// Goes on from the stored progress, or starts at `from` if there is none that can be used.
    pub async fn resume(input: &DiagnosisInput<'_>, from: UnixMs, now: UnixMs) -> Result<Self> {
        let id = input.endpoint.id;
        let progress = input.store.diagnosis_progress(id).await?;
        let mut unsaved = Changes::default();
        let diagnosis = match progress
            .as_ref()
            .map(|progress| (progress.judged_until, restore(progress, now)))
        {
            Some((_, Some(diagnosis))) => diagnosis,
            None => Diagnosis::new(id, Origin::Scraped, from, input.extent),
            Some((judged_until, None)) => {
                // The rules no longer know of these. Any that still hold are found again.
                let at = judged_until.min(now);
                let open = input.store.open_incidents().await?.into_iter().filter(|(owner, _)| *owner == id);
                let closed = |incident: Incident| Incident { end: Some(at.max(incident.start)), ..incident };
                unsaved.incidents.extend(open.map(|(_, incident)| (incident.id.clone(), closed(incident))));
                unsaved.state_changed = true;
                Diagnosis::new(id, Origin::Scraped, at, input.extent)
            }
        };
        Ok(Self { saved_until: diagnosis.judged_until, diagnosis, unsaved, stored_nodes: BTreeSet::new() })
    }

    pub fn judged_until(&self) -> UnixMs {
        self.diagnosis.judged_until
    }

    /// Says whether the clock has been set back too far to wait until it catches up.
    pub fn is_ahead_of(&self, now: UnixMs) -> bool {
        is_far_ahead(self.judged_until(), now)
    }

    pub async fn advance(&mut self, input: &DiagnosisInput<'_>, until: UnixMs) -> Result<()> {
        self.diagnosis.advance(input, until).await
    }

    /// Stores the names of the pods' nodes, and a note for each rollout that has begun.
    pub async fn note_pods(&mut self, input: &DiagnosisInput<'_>, now: UnixMs) -> Result<()> {
        let nodes: BTreeSet<&str> = input.pods.values().filter_map(|pod| pod.node.as_deref()).collect();
        let new_nodes: Vec<&str> =
            nodes.iter().copied().filter(|node| !self.stored_nodes.contains(*node)).collect();
        if !new_nodes.is_empty() {
            input.store.add_target_hosts(&input.endpoint.name, &new_nodes).await?;
            self.stored_nodes = nodes.into_iter().map(str::to_owned).collect();
        }
        for (time, text) in self.diagnosis.detector.rollouts.observe(input.pods, now) {
            input.store.add_note(input.endpoint.id, time, &text).await?;
            self.unsaved.state_changed = true;
        }
        Ok(())
    }

    pub fn end_all(&mut self, resolution: Resolution) {
        self.diagnosis.detector.end_all(self.diagnosis.judged_until, resolution);
    }

    pub fn sync_targets(&mut self, listed: &BTreeMap<String, ListedTarget>) {
        self.diagnosis.detector.sync_targets(listed, self.diagnosis.judged_until);
    }

    /// Stores what has been found. The rules' state is larger, and is stored only when an incident
    /// has opened or closed, when `SAVE_EVERY` has passed, or if `with_state` is set.
    pub async fn save(
        &mut self,
        store: &Store,
        endpoint: EndpointId,
        announce: bool,
        with_state: bool,
    ) -> Result<()> {
        self.unsaved.merge(self.diagnosis.detector.take_changes());
        let judged_until = self.judged_until();
        let behind = judged_until - self.saved_until;
        let progress =
            match self.unsaved.state_changed || behind >= SAVE_EVERY || with_state && behind > Millis::ZERO {
                true => Some(Progress { judged_until, state: self.diagnosis.detector.encode()? }),
                false if self.unsaved.incidents.is_empty() => return Ok(()),
                false => None,
            };
        store.save_diagnosis(endpoint, &self.unsaved, progress.as_ref(), announce).await?;
        self.unsaved = Changes::default();
        self.saved_until = progress.map_or(self.saved_until, |progress| progress.judged_until);
        Ok(())
    }
}

fn is_far_ahead(judged_until: UnixMs, now: UnixMs) -> bool {
    judged_until - now > Millis::minutes(10)
}

fn restore(progress: &Progress, now: UnixMs) -> Option<Diagnosis> {
    if is_far_ahead(progress.judged_until, now) {
        return None;
    }
    let detector = Detector::decode(&progress.state).inspect_err(|error| {
        tracing::warn!("the rules' stored state cannot be read, so they start afresh: {error:#}")
    });
    Some(Diagnosis::resume(detector.ok()?, progress.judged_until))
}

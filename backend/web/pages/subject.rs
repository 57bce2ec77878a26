//! The endpoint that a page is about: what it is made of, and how it is now.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::pulse::{Pulse, STATUS_SIGNALS, STATUS_STEPS};
use super::status::{Signs, Status};
use crate::app::App;
use crate::collect::{EndpointHealth, TargetHealth};
use crate::diagnose::Incident;
use crate::dialect;
use crate::signal::{Millis, Role, TimeRange, UnixMs};
use crate::store::TargetInfo;
use crate::text::counted;
use crate::web::{Endpoint, Viewer};

/// A stored target that was seen this near the endpoint's newest data is still part of it.
const STILL_PRESENT: Millis = Millis::minutes(10);
const MAX_NAMED_MODELS: usize = 2;

pub struct Subject {
    /// Past ones too.
    pub targets: Vec<TargetInfo>,
    pub health: Option<EndpointHealth>,
    /// The most severe first.
    pub open_incidents: Vec<Incident>,
    pub pulse: Pulse,
    /// The viewer may see one range only, and so nothing of the present.
    is_confined: bool,
}

impl Subject {
    pub fn new(
        targets: Vec<TargetInfo>,
        health: Option<EndpointHealth>,
        open_incidents: Vec<Incident>,
        pulse: Pulse,
    ) -> Self {
        Self { targets, health, open_incidents, pulse, is_confined: false }
    }

    pub async fn load(app: &App, viewer: &Viewer, endpoint: &Endpoint, now: UnixMs) -> Result<Self> {
        let (mut targets, pulse, open) = tokio::try_join!(
            endpoint.targets(),
            Pulse::read(&*app.history, endpoint.id, now, STATUS_STEPS, &STATUS_SIGNALS),
            app.store.open_incidents(),
        )?;
        if let Some(limit) = viewer.range_limit() {
            targets.retain(|target| was_seen_in(target, limit));
            return Ok(Self { is_confined: true, ..Self::new(targets, None, Vec::new(), pulse) });
        }
        let ours = open.into_iter().filter(|(id, _)| *id == endpoint.id).map(|(_, incident)| incident);
        Ok(Self::new(targets, endpoint.health().await?, ours.collect(), pulse))
    }

    pub fn status(&self) -> Status {
        if self.is_confined {
            return Status::resting("Fixed range", "This link shows one range of time");
        }
        let Some(health) = &self.health else { return Status::resting("History only", "No live target") };
        Status::judge(&Signs {
            health,
            replicas: &self.live_replicas(),
            open_incidents: &self.open_incidents,
            pulse: &self.pulse,
        })
    }

    /// Whether new data are expected, from our own scrapes or from a collector's.
    pub fn is_scraped(&self) -> bool {
        self.health.as_ref().is_some_and(|health| !health.paused)
    }

    /// The targets being scraped that serve requests or, if there are only exporters, those.
    pub fn live_replicas(&self) -> Vec<&TargetHealth> {
        let exporters = self.targets.iter().filter(|target| target.facts.role != Role::Replica);
        let exporters: HashSet<&str> = exporters.map(|target| target.name.as_str()).collect();
        let Some(health) = &self.health else { return Vec::new() };
        let (others, replicas): (Vec<_>, Vec<_>) =
            health.targets.iter().partition(|target| exporters.contains(target.name.as_str()));
        let mut judged = if replicas.is_empty() && !health.scaled_to_zero { others } else { replicas };
        judged.retain(|target| !target.paused);
        judged
    }

    /// The engines and models, as `vLLM · llama-3-70b`.
    pub fn engine_and_model(&self) -> String {
        let replicas = || self.present().filter(|target| target.facts.role == Role::Replica);
        let engines: BTreeSet<&str> =
            replicas().filter_map(|target| target.facts.dialect.as_deref()).map(dialect::title).collect();
        let models: BTreeSet<&str> =
            replicas().flat_map(|target| &target.facts.models).map(String::as_str).collect();
        let models = match models.len() {
            many if many > MAX_NAMED_MODELS => counted(many as u64, "model"),
            _ => Vec::from_iter(models).join(", "),
        };
        joined([Vec::from_iter(engines).join(", "), models])
    }

    /// `vLLM · llama-3-70b · 4 replicas · 8 GPUs`
    pub fn description(&self) -> String {
        let replicas = match &self.health {
            Some(health) if !health.paused => self.live_replicas().len(),
            _ => self.present().filter(|target| target.facts.role == Role::Replica).count(),
        };
        let gpus = self.present().flat_map(|target| &target.facts.gpus);
        let boards: HashSet<&str> =
            gpus.map(|(part, gpu)| if gpu.board.is_empty() { part } else { &gpu.board }.as_str()).collect();
        let gpus = if boards.is_empty() { String::new() } else { counted(boards.len() as u64, "GPU") };
        joined([self.engine_and_model(), counted(replicas as u64, "replica"), gpus])
    }

    /// The targets that were there during the range or, if none was, those that are now.
    pub fn targets_in(&self, range: TimeRange) -> Vec<&TargetInfo> {
        let seen: Vec<&TargetInfo> =
            self.targets.iter().filter(|target| was_seen_in(target, range)).collect();
        if seen.is_empty() { self.present().collect() } else { seen }
    }

    fn present(&self) -> impl Iterator<Item = &TargetInfo> {
        let newest = self.targets.iter().filter_map(|target| target.last_seen).max();
        let since = newest.map(|newest| newest - STILL_PRESENT);
        self.targets.iter().filter(move |target| target.last_seen >= since)
    }
}

/// The times of a target's first and last data may lag, hence the margin.
fn was_seen_in(target: &TargetInfo, range: TimeRange) -> bool {
    target.first_seen.is_some_and(|first| first < range.to)
        && target.last_seen.is_some_and(|last| last + STILL_PRESENT >= range.from)
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · ")
}

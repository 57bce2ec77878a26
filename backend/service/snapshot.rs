//! An endpoint as it is now: its targets, its health, its open incidents and its last few minutes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::fleet_cache::MAX_CONCURRENT_READS;
use super::reader::{LAST_SEEN_LAG, was_seen_in};
use super::recent_activity::{RecentActivity, STATUS_SIGNALS, STATUS_STEPS};
use super::status::{Status, StatusInputs};
use super::{EndpointHealth, EndpointReader, NotServing, Service, ServiceResult, TargetHealth, TargetInfo};
use crate::diagnose::Incident;
use crate::dialect;
use crate::signal::{EndpointId, Role, Signal, TimeRange, UnixMs};
use crate::text::counted;

const MAX_NAMED_MODELS: usize = 2;

#[derive(Clone)]
pub struct EndpointSnapshot {
    pub name: String,
    /// Every target that the endpoint has had, including those that are gone.
    pub targets: Vec<TargetInfo>,
    pub health: Option<EndpointHealth>,
    /// The most severe incident comes first.
    pub open_incidents: Vec<Incident>,
    pub recent: Arc<RecentActivity>,
    /// This is false under a share link whose range does not include the present.
    shows_present: bool,
}

impl EndpointReader {
    pub async fn snapshot(&self, now: UnixMs) -> ServiceResult<EndpointSnapshot> {
        self.snapshot_with(self.open_incidents().await?, now, STATUS_STEPS, &STATUS_SIGNALS).await
    }

    pub(super) async fn snapshot_with(
        &self,
        open_incidents: Vec<Incident>,
        now: UnixMs,
        steps: usize,
        signals: &[Signal],
    ) -> ServiceResult<EndpointSnapshot> {
        let (targets, recent) = tokio::try_join!(self.targets(), self.recent_activity(now, steps, signals))?;
        let (name, health, shows_present) = (self.name.clone(), self.health(), self.may_see(now));
        Ok(EndpointSnapshot {
            name,
            targets,
            health,
            open_incidents,
            recent: Arc::new(recent),
            shows_present,
        })
    }
}

impl Service {
    /// Returns a snapshot of every endpoint, in the order of their names. The recent activity of each has
    /// `steps` steps of `signals`, which must include `STATUS_SIGNALS`.
    pub async fn snapshots(
        &self,
        now: UnixMs,
        steps: usize,
        signals: &[Signal],
    ) -> ServiceResult<Vec<EndpointSnapshot>> {
        let mut open = self.open_incidents_by_endpoint().await?;
        let snapshot = |reader: EndpointReader| {
            let incidents = open.remove(&reader.id).unwrap_or_default();
            async move { reader.snapshot_with(incidents, now, steps, signals).await }
        };
        stream::iter(self.readers().await?).map(snapshot).buffered(MAX_CONCURRENT_READS).try_collect().await
    }

    pub(super) async fn open_incidents_by_endpoint(
        &self,
    ) -> ServiceResult<HashMap<EndpointId, Vec<Incident>>> {
        let mut open: HashMap<EndpointId, Vec<Incident>> = HashMap::new();
        for (endpoint, incident) in self.app.store.open_incidents().await? {
            open.entry(endpoint).or_default().push(incident);
        }
        Ok(open)
    }
}

impl EndpointSnapshot {
    pub fn status(&self) -> Status {
        if !self.shows_present {
            return Status::idle("Fixed range", "This link shows one range of time");
        }
        let Some(health) = &self.health else { return Status::idle("History only", "No live target") };
        Status::judge(&StatusInputs {
            health,
            replicas: &self.live_replicas(),
            open_incidents: &self.open_incidents,
            recent: &self.recent,
        })
    }

    /// Whether new data are expected, from our own scrapes or from a collector's.
    pub fn is_scraped(&self) -> bool {
        self.health.as_ref().is_some_and(|health| !health.paused)
    }

    /// Returns the replicas that are being scraped. For an endpoint of only exporters, it returns those.
    pub fn live_replicas(&self) -> Vec<&TargetHealth> {
        let exporters = self.targets.iter().filter(|target| target.facts.role != Role::Replica);
        let exporters: HashSet<&str> = exporters.map(|target| target.name.as_str()).collect();
        let Some(health) = &self.health else { return Vec::new() };
        let (others, replicas): (Vec<_>, Vec<_>) =
            health.targets.iter().partition(|target| exporters.contains(target.name.as_str()));
        let mut judged = if replicas.is_empty() && !health.scaled_to_zero { others } else { replicas };
        judged.retain(|target| {
            !target.paused && target.not_serving.is_none_or(|why| why == NotServing::Starting)
        });
        judged
    }

    /// Names the engines and models, as in `vLLM · llama-3-70b`.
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

    /// Describes the endpoint, as in `vLLM · llama-3-70b · 4 replicas · 8 GPUs`.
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

    /// Returns the targets that existed during the range or, if there were none, the present ones.
    pub fn targets_in(&self, range: TimeRange) -> Vec<&TargetInfo> {
        let seen: Vec<&TargetInfo> =
            self.targets.iter().filter(|target| was_seen_in(target, range)).collect();
        if seen.is_empty() { self.present().collect() } else { seen }
    }

    /// Returns the targets that were seen at about the time of the endpoint's newest data.
    fn present(&self) -> impl Iterator<Item = &TargetInfo> {
        let newest = self.targets.iter().filter_map(|target| target.last_seen).max();
        let since = newest.map(|newest| newest - LAST_SEEN_LAG);
        self.targets.iter().filter(move |target| target.last_seen >= since)
    }
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · ")
}

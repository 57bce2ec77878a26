//! A `History` that lies in a remote store.

mod answer;
mod cells;
mod fetch;
mod inputs;
mod known_targets;
mod local;
mod mirror;
mod plan;
mod promql;

use std::collections::HashMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::Settings;
use super::client::Api;
use crate::collect::{DEFAULT_INTERVAL, EndpointHealth};
use crate::signal::{
    EndpointId, Extent, Frame, History, Millis, Read, Role, Signal, Split, TimeRange, Unavailable, UnixMs,
};
use crate::store::{Store, TargetInfo};
use answer::Answer;
use plan::Plan;
use promql::QueryBuilder;

const UPPER_BOUND: &str =
    "Over so long a range, the remote store gives a fleet's peaks only as upper bounds.";

const NO_ROLES: &str =
    "A remote store does not keep roles, so it cannot split by role; split by replica instead.";

pub struct RemoteHistory {
    api: Api,
    /// The local store holds the endpoints' ids and the targets' facts.
    store: Store,
    /// What the remote store is known to hold, by the endpoint's name.
    endpoints: RwLock<HashMap<String, known_targets::KnownEndpoint>>,
    /// When every target was last listed. It is locked while that list is brought up to date.
    listed: tokio::sync::Mutex<Option<UnixMs>>,
    changes: Mutex<HashMap<EndpointId, watch::Sender<()>>>,
}

impl RemoteHistory {
    pub fn new(settings: &Settings, store: &Store) -> Result<Self> {
        Ok(Self {
            api: settings.reader()?,
            store: store.clone(),
            endpoints: RwLock::default(),
            listed: tokio::sync::Mutex::default(),
            changes: Mutex::default(),
        })
    }

    /// How the collectors' scrapes are going.
    pub fn health(&self, endpoint: &str) -> Option<EndpointHealth> {
        self.endpoints.read().get(endpoint)?.health(UnixMs::now())
    }

    async fn name_of(&self, endpoint: EndpointId) -> Result<String> {
        let found = self.store.endpoints().await?.into_iter().find(|known| known.id == endpoint);
        Ok(found.context("the endpoint no longer exists")?.name)
    }

    fn extent_of(&self, name: &str) -> Option<Extent> {
        let endpoints = self.endpoints.read();
        let known = endpoints.get(name)?;
        let (oldest, scrape_interval) = (known.oldest?, known.scrape_interval().unwrap_or(DEFAULT_INTERVAL));
        Some(Extent {
            oldest,
            newest: known.newest.unwrap_or(oldest),
            scrape_interval,
            grid: Millis(1),
            coarse_before: Vec::new(),
        })
    }
}

#[async_trait]
impl History for RemoteHistory {
    async fn read(&self, read: &Read) -> Result<Frame> {
        if read.by == Some(Split::Role) {
            return Ok(Frame { groups: Vec::new(), warnings: vec![NO_ROLES.to_owned()] });
        }
        let name = self.name_of(read.endpoint).await?;
        if self.endpoints.read().is_empty() {
            // With nothing known yet, a store that is down would pass for an empty one.
            self.refresh().await.map_err(|error| Unavailable(format!("{error:#}")))?;
        }
        let Some(extent) = self.extent_of(&name) else {
            return Ok(Frame { groups: Answer::new(read).into_groups(|_| false), warnings: Vec::new() });
        };
        let targets = self.store.targets(read.endpoint).await?;
        let adds_targets = read.replica.is_none() && read.by != Some(Split::Replica);
        let of_fleet = |signal: Signal| {
            adds_targets
                && targets.iter().filter(|target| target.facts.signals.contains(&signal)).nth(1).is_some()
        };

        let now = UnixMs::now().max(extent.newest);
        // The margin is for a collector whose backlog has arrived since the targets were refreshed.
        let oldest = (extent.oldest - Millis::minutes(10)).floor(Millis::MINUTE);
        let stored = TimeRange::new(oldest, (now + Millis(1)).ceil(Millis::SECOND));
        let plan = Plan::new(&read.edges, stored, now, extent.scrape_interval, targets_in(read, &targets));
        let builder = QueryBuilder::new(&name, read, extent.scrape_interval, of_fleet);
        let answer = fetch::fetch(&self.api, &builder, &plan).await;
        let answer = answer.map_err(|error| Unavailable(format!("{error:#}")))?;

        let mut groups = answer.into_groups(|signal| builder.is_of_fleet(signal));
        if read.by == Some(Split::Replica) {
            let others: Vec<_> = targets.iter().filter(|target| target.facts.role != Role::Replica).collect();
            groups.retain(|group| others.iter().all(|other| other.name != group.key));
        }
        for group in &mut groups {
            group.periods =
                group.series.keys().map(|(signal, _)| (*signal, extent.scrape_interval)).collect();
        }
        let bounded = plan.runs.iter().any(|run| builder.peaks_are_bounds(*run));
        Ok(Frame { groups, warnings: bounded.then(|| UPPER_BOUND.to_owned()).into_iter().collect() })
    }

    async fn extent(&self, endpoint: EndpointId) -> Result<Option<Extent>> {
        Ok(self.extent_of(&self.name_of(endpoint).await?))
    }

    fn changes(&self, endpoint: EndpointId) -> watch::Receiver<()> {
        self.changes.lock().entry(endpoint).or_default().subscribe()
    }
}

/// Estimates how many targets have data for a read, which decides how much one query may ask.
fn targets_in(read: &Read, targets: &[TargetInfo]) -> usize {
    if read.replica.is_some() {
        return 1;
    }
    if !read.only_replicas.is_empty() {
        return read.only_replicas.len();
    }
    let from = read.edges.first().copied().unwrap_or_default();
    // The local store learns of a target's last scrape a little late.
    targets.iter().filter(|target| target.last_seen.is_none_or(|last| last + Millis::HOUR >= from)).count()
}

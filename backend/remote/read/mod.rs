//! A `History` that lies in a remote store.

mod answer;
mod known_targets;
mod local;
mod mirror;
mod promql;
mod step_run;

use std::collections::HashMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::Settings;
use super::client::{Api, Series};
use crate::collect::{DEFAULT_INTERVAL, EndpointHealth};
use crate::signal::{
    EndpointId, Extent, Frame, History, Millis, Read, Role, Signal, Split, TimeRange, Unavailable, UnixMs,
};
use crate::store::Store;
use answer::Answer;
use promql::QueryBuilder;
use step_run::StepRun;

/// A small VictoriaMetrics runs four at a time and queues the rest.
const CONCURRENT_QUERIES: usize = 4;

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

    async fn ask(&self, run: StepRun, query: String) -> Result<(StepRun, Vec<Series>)> {
        let (first_end, last_end) = (run.from + run.width, run.from + run.length());
        let series = match run.steps {
            1 => self.api.query(&query, last_end).await,
            _ => self.api.query_range(&query, first_end, last_end, run.width).await,
        };
        Ok((run, series.map_err(|error| Unavailable(format!("{error:#}")))?))
    }
}

#[async_trait]
impl History for RemoteHistory {
    async fn read(&self, read: &Read) -> Result<Frame> {
        if read.by == Some(Split::Role) {
            return Ok(Frame { groups: Vec::new(), warnings: vec![NO_ROLES.to_owned()] });
        }
        let name = self.name_of(read.endpoint).await?;
        let mut answer = Answer::new(read);
        if self.endpoints.read().is_empty() {
            // With nothing known yet, a store that is down would pass for an empty one.
            self.refresh().await.map_err(|error| Unavailable(format!("{error:#}")))?;
        }
        let Some(extent) = self.extent_of(&name) else {
            return Ok(Frame { groups: answer.into_groups(|_| false), warnings: Vec::new() });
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
        let runs =
            StepRun::cover(&read.edges, TimeRange::new(oldest, (now + Millis(1)).ceil(Millis::SECOND)), now);
        let builder = QueryBuilder::new(&name, read, extent.scrape_interval, of_fleet);
        let mut queries = Vec::new();
        for run in &runs {
            queries.extend(builder.queries(*run).into_iter().map(|query| self.ask(*run, query)));
        }
        let mut replies = stream::iter(queries).buffer_unordered(CONCURRENT_QUERIES);
        while let Some((run, series)) = replies.try_next().await? {
            series.iter().for_each(|series| answer.add(run, series));
        }

        let mut groups = answer.into_groups(of_fleet);
        if read.by == Some(Split::Replica) {
            let others: Vec<_> = targets.iter().filter(|target| target.facts.role != Role::Replica).collect();
            groups.retain(|group| others.iter().all(|other| other.name != group.key));
        }
        for group in &mut groups {
            group.periods =
                group.series.keys().map(|(signal, _)| (*signal, extent.scrape_interval)).collect();
        }
        let bounded = runs.iter().any(|run| builder.peaks_are_bounds(*run));
        Ok(Frame { groups, warnings: bounded.then(|| UPPER_BOUND.to_owned()).into_iter().collect() })
    }

    async fn extent(&self, endpoint: EndpointId) -> Result<Option<Extent>> {
        Ok(self.extent_of(&self.name_of(endpoint).await?))
    }

    fn changes(&self, endpoint: EndpointId) -> watch::Receiver<()> {
        self.changes.lock().entry(endpoint).or_default().subscribe()
    }
}

//! Makes an endpoint of each inference workload in a Kubernetes cluster.
//!
//! One watch serves them all. Each endpoint's pods reach the collector as a discovery source, so the
//! endpoints themselves change only when a workload is new or is removed.

use std::collections::BTreeMap;
use std::sync::Once;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;

use super::{EndpointReader, Service, ServiceResult};
use crate::config::{EndpointName, EndpointSpec, Source, TargetOptions};
use crate::discover::kubernetes::{Cluster, Snapshot, Workload};
use crate::discover::{Discovery, Found, publish};
use crate::retry::Backoff;

/// Anyone who may create pods can make workloads, so their number is limited.
const MAX_WORKLOADS: usize = 5000;
const STORE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

/// The endpoints of the cluster's workloads, including those that have no pods just now.
#[derive(Default)]
pub(super) struct ClusterEndpoints(BTreeMap<Workload, ClusterEndpoint>);

struct ClusterEndpoint {
    name: EndpointName,
    /// It is `None` in a namespace that is no longer watched. The endpoint then only has history.
    targets: Option<watch::Sender<Found>>,
}

impl ClusterEndpoints {
    fn add(&mut self, workload: Workload, name: EndpointName, is_watched: bool) {
        let targets = is_watched.then(watch::Sender::default);
        self.0.entry(workload).or_insert(ClusterEndpoint { name, targets });
    }

    /// A workload is named with its namespace if one in another namespace already has its name.
    fn free_name(&self, Workload { namespace, name }: &Workload) -> Option<EndpointName> {
        let mut names =
            [name.clone(), format!("{name}.{namespace}")].into_iter().filter_map(|name| name.parse().ok());
        names.find(|name| self.0.values().all(|endpoint| endpoint.name != *name))
    }

    fn specs(&self) -> Vec<EndpointSpec> {
        let spec = |ClusterEndpoint { name, targets }: &ClusterEndpoint| {
            let discovery =
                vec![(Discovery::fed_by(targets.as_ref()?.subscribe()), TargetOptions::default())];
            Some(EndpointSpec { discovery, ..EndpointSpec::new(name.clone(), Vec::new()) })
        };
        self.0.values().filter_map(spec).collect()
    }
}

impl Service {
    /// Keeps the endpoints equal to the cluster's workloads, until it is dropped.
    pub async fn follow_cluster(self, cluster: Cluster) {
        let (latest, mut snapshots) = watch::channel(Snapshot::default());
        let applying = async {
            let (mut backoff, mut has_stored_ones) = (STORE_BACKOFF, false);
            loop {
                let snapshot = snapshots.borrow_and_update().clone();
                match self.apply_snapshot(&cluster, &snapshot, !has_stored_ones).await {
                    Ok(()) => {
                        (backoff, has_stored_ones) = (STORE_BACKOFF, true);
                        snapshots.changed().await.ok();
                    }
                    Err(error) => {
                        tracing::warn!("the cluster's new workloads have no endpoints yet: {error}");
                        backoff.wait().await;
                    }
                }
            }
        };
        tokio::join!(cluster.watch(|snapshot| _ = latest.send_replace(snapshot)), applying);
    }

    /// Says whether the endpoint is a Kubernetes workload that has no pods, and so can be removed.
    pub fn is_empty_workload(&self, name: &str) -> bool {
        let health = self.app.collector.health(name);
        health.is_some_and(|health| health.source == Source::Kubernetes && health.targets.is_empty())
    }

    /// The workload gets an endpoint again when it next has a pod.
    pub(super) async fn forget_workload(&self, endpoint: &EndpointReader) -> ServiceResult<()> {
        let mut endpoints = self.cluster_endpoints.lock().await;
        self.app.store.forget_workload(endpoint.id).await?;
        let count = endpoints.0.len();
        endpoints.0.retain(|_, known| known.name.as_str() != endpoint.stored_name);
        if endpoints.0.len() < count {
            self.apply(Source::Kubernetes, endpoints.specs()).await?;
        }
        Ok(())
    }

    async fn apply_snapshot(
        &self,
        cluster: &Cluster,
        snapshot: &Snapshot,
        is_first: bool,
    ) -> ServiceResult<()> {
        let store = &self.app.store;
        let mut endpoints = self.cluster_endpoints.lock().await;
        if is_first {
            for stored in store.workloads().await? {
                let name = stored.endpoint.parse().context("a workload's endpoint has a bad name")?;
                let is_watched = cluster.watches(&stored.namespace);
                endpoints.add(
                    Workload { namespace: stored.namespace, name: stored.workload },
                    name,
                    is_watched,
                );
            }
        }
        let count = endpoints.0.len();
        let added = self.add_new_workloads(&mut endpoints, snapshot).await;
        for (workload, endpoint) in &endpoints.0 {
            endpoint.targets.iter().for_each(|targets| publish(targets, snapshot.targets_of(workload)));
        }
        if is_first || endpoints.0.len() > count {
            self.apply(Source::Kubernetes, endpoints.specs()).await?;
        }
        added
    }

    async fn add_new_workloads(
        &self,
        endpoints: &mut ClusterEndpoints,
        snapshot: &Snapshot,
    ) -> ServiceResult<()> {
        for workload in snapshot.workloads.keys() {
            if endpoints.0.contains_key(workload) {
                continue;
            }
            let Workload { namespace, name: typed } = workload;
            let Some(name) = endpoints.free_name(workload).filter(|_| endpoints.0.len() < MAX_WORKLOADS)
            else {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| tracing::warn!(
                    "{typed:?} in {namespace} gets no endpoint, since its name cannot be used or there are \
                     {MAX_WORKLOADS} already; annotate its pods with `inferscope/endpoint`, or remove old endpoints"
                ));
                continue;
            };
            let endpoint = self.app.store.ensure_endpoint(name.as_str()).await?;
            self.app.store.add_workload(endpoint.id, namespace, typed).await?;
            tracing::info!("found {:?} in the namespace {namespace}", name.as_str());
            endpoints.add(workload.clone(), name, true);
        }
        Ok(())
    }
}

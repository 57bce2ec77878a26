//! Where an endpoint's inference requests go, and keeping the taps equal to the endpoints' settings.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use url::Url;

use super::{EndpointReader, Service, ServiceError, ServiceResult, TargetInfo};
use crate::config::{EndpointSpec, Source, TargetSpec, inference_root};
use crate::signal::Role;
use crate::tap::{Replica, TapSpec, Taps};
use crate::{collect, dialect};

/// Of more targets than this that have never answered, none is tried to find out which is the replica.
const MAX_TRIED_TARGETS: usize = 8;
const TRIAL_TIMEOUT: Duration = Duration::from_secs(3);

/// Where the tap and load tests send an endpoint's requests.
pub struct InferenceTarget {
    /// The root of the engine's routes. It ends with a slash.
    pub url: Url,
    /// The replica that answers there. It is `None` for a load balancer in front of several.
    pub target: Option<TargetSpec>,
}

impl Service {
    /// Taps feed the history only if the collector appends to their sink, so a server makes them first.
    pub fn with_taps(self, taps: Arc<Taps>) -> Self {
        Self { taps, ..self }
    }

    /// It is the endpoint's `inference_url`, or else the address of its only replica.
    pub async fn inference_target(&self, spec: &EndpointSpec) -> ServiceResult<InferenceTarget> {
        let given = spec.inference.url.as_ref();
        let at_url = spec.targets.iter().find(|target| Some(&inference_root(&target.url)) == given);
        let target = match at_url {
            Some(target) => Some(target),
            None if spec.discovery.is_empty() => self.only_replica(spec).await?,
            None => None,
        };
        let url = given.cloned().or_else(|| target.map(|target| inference_root(&target.url))).ok_or_else(|| {
            ServiceError::invalid(format_args!(
                "it is not clear to which replica of {:?} requests should go; set the endpoint's `inference_url`",
                spec.name.as_str()
            ))
        })?;
        Ok(InferenceTarget { url, target: target.cloned() })
    }

    /// Where each endpoint's tap listens, in the order of their names.
    pub fn tap_addresses(&self) -> Vec<SocketAddr> {
        self.taps.addresses().into_values().collect()
    }

    /// Refuses settings whose tap could not start.
    pub(super) async fn check_tap(&self, spec: &EndpointSpec, source: Source) -> ServiceResult<()> {
        let Some(tap) = self.tap_spec(spec, source).await? else { return Ok(()) };
        self.taps.check(&tap).await.map_err(|error| cannot_start(&tap.endpoint, &error))
    }

    /// Starts, changes and stops taps to match the endpoints. One that cannot start is logged, and is an
    /// error only if the config file or the command line asked for it.
    pub(super) async fn apply_taps(&self) -> ServiceResult<()> {
        let specs = self.watch_endpoint_specs().borrow().clone();
        let (mut taps, mut failures) = (Vec::new(), Vec::new());
        for (name, spec) in specs.iter().filter(|(_, spec)| spec.inference.tap.is_some()) {
            let source = if self.is_configured(name) { Source::Config } else { Source::Managed };
            match self.tap_spec(spec, source).await {
                Ok(tap) => taps.extend(tap),
                Err(error) => failures.push((name.clone(), error)),
            }
        }
        let not_started = self.taps.apply(&taps).await;
        failures.extend(not_started.iter().map(|(name, error)| (name.clone(), cannot_start(name, error))));
        let mut outcome = Ok(());
        for (name, error) in failures {
            if self.is_configured(&name) {
                outcome = Err(error);
            } else {
                tracing::error!("{error}");
            }
        }
        outcome
    }

    async fn tap_spec(&self, spec: &EndpointSpec, source: Source) -> ServiceResult<Option<TapSpec>> {
        let Some(listen) = spec.inference.tap.clone() else { return Ok(None) };
        let InferenceTarget { url, target } = self.inference_target(spec).await?;
        Ok(Some(TapSpec {
            endpoint: spec.name.to_string(),
            listen,
            upstream: url,
            replica: target.map(|target| Replica { key: target.key(), name: target.display_name().into() }),
            client_header: spec.inference.client_header.clone(),
            refuses_link_local: source == Source::Managed,
        }))
    }

    /// An endpoint's other targets may be GPU or host exporters. One that has never answered is tried.
    async fn only_replica<'a>(&self, spec: &'a EndpointSpec) -> ServiceResult<Option<&'a TargetSpec>> {
        if let [only] = &spec.targets[..] {
            return Ok(Some(only));
        }
        let stored = match self.app.store.endpoint(spec.name.as_str()).await? {
            Some(endpoint) => self.app.store.targets(endpoint.id).await?,
            None => Vec::new(),
        };
        let may_try = spec.targets.len() <= MAX_TRIED_TARGETS;
        let checks: Vec<_> =
            spec.targets.iter().map(|target| is_exporter(target, &stored, may_try)).collect();
        let exporters = join_all(checks).await;
        let mut replicas = spec.targets.iter().zip(exporters).filter(|(_, is_exporter)| !is_exporter);
        Ok(replicas.next().filter(|_| replicas.next().is_none()).map(|(target, _)| target))
    }
}

impl EndpointReader {
    /// Where the endpoint's tap listens. The holder of a share link is not told.
    pub fn tap_address(&self) -> Option<SocketAddr> {
        self.service.taps.addresses().remove(&self.stored_name).filter(|_| !self.is_shared())
    }
}

async fn is_exporter(target: &TargetSpec, stored: &[TargetInfo], may_try: bool) -> bool {
    let name = target.display_name();
    match stored.iter().rfind(|known| known.name == name && known.facts.dialect.is_some()) {
        Some(known) => known.facts.role != Role::Replica,
        None if may_try => {
            let trial =
                tokio::time::timeout(TRIAL_TIMEOUT, collect::try_target(target, Source::Managed)).await;
            matches!(trial, Ok(Ok(report)) if dialect::is_exporter(&report.dialect))
        }
        None => false,
    }
}

fn cannot_start(endpoint: &str, error: &anyhow::Error) -> ServiceError {
    ServiceError::invalid(format_args!("the tap of {endpoint:?} cannot start: {error:#}"))
}

//! The settings of every running endpoint, from all sources, and giving them to the collector.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Service, ServiceResult};
use crate::config::{EndpointDefinition, EndpointSpec, Source, WrittenIn};
use crate::signal::EndpointId;

/// The checked settings of every endpoint that is configured or managed, by its name.
pub type EndpointSpecs = Arc<HashMap<String, Arc<EndpointSpec>>>;

#[derive(Default)]
pub(super) struct CurrentSpecs {
    by_source: Mutex<BTreeMap<Source, Vec<Arc<EndpointSpec>>>>,
    by_name: watch::Sender<EndpointSpecs>,
    /// The names that endpoints had before a rename, since the server started.
    former_names: Mutex<HashMap<String, EndpointId>>,
}

impl Service {
    /// Returns the checked settings of an endpoint, or `None` if it only has history.
    pub fn endpoint_spec(&self, name: &str) -> Option<Arc<EndpointSpec>> {
        self.specs.by_name.borrow().get(name).cloned()
    }

    /// Returns a receiver that holds the settings of all endpoints, and changes whenever they may have.
    pub fn watch_endpoint_specs(&self) -> watch::Receiver<EndpointSpecs> {
        self.specs.by_name.subscribe()
    }

    /// Returns the present name of an endpoint that was called `name` until a rename, unless another
    /// endpoint has that name now.
    pub async fn renamed_to(&self, name: &str) -> ServiceResult<Option<String>> {
        let Some(id) = self.specs.former_names.lock().get(name).copied() else { return Ok(None) };
        let endpoints = self.app.store.endpoints().await?;
        let is_taken = endpoints.iter().any(|endpoint| endpoint.name == name);
        Ok(endpoints
            .into_iter()
            .find(|endpoint| endpoint.id == id && !is_taken)
            .map(|endpoint| endpoint.name))
    }

    /// Makes these the endpoints of the config file and the command line.
    pub async fn configure_endpoints(&self, endpoints: Vec<EndpointSpec>) -> ServiceResult<()> {
        // An endpoint has its page at once, even before its first scrape and if it has no target yet.
        for endpoint in &endpoints {
            self.app.store.ensure_endpoint(endpoint.name.as_str()).await?;
        }
        for endpoint in &endpoints {
            self.check_tap(endpoint, Source::Config).await?;
        }
        self.apply(Source::Config, endpoints).await?;
        self.apply_taps().await
    }

    /// Starts to scrape the endpoints that were added in the web UI or the API, as they are stored now.
    pub async fn start_managed_endpoints(&self) -> ServiceResult<()> {
        self.apply(Source::Managed, self.managed_specs().await?).await?;
        self.apply_taps().await
    }

    /// Whether the config file, the command line or Kubernetes defines the endpoint, so that it cannot be
    /// changed here.
    pub fn is_configured(&self, name: &str) -> bool {
        self.app.collector.health(name).is_some_and(|health| health.source != Source::Managed)
    }

    pub(super) async fn apply(&self, source: Source, endpoints: Vec<EndpointSpec>) -> ServiceResult<()> {
        self.protect_links_before_scraping(&endpoints).await?;
        self.specs.replace(source, &endpoints);
        Ok(self.app.collector.apply(source, endpoints).await?)
    }

    /// A damaged definition is logged and left out, so that it does not stop the other endpoints.
    pub(super) async fn managed_specs(&self) -> ServiceResult<Vec<EndpointSpec>> {
        let specs = self.app.store.managed_endpoints().await?.into_iter().filter_map(|(name, json)| {
            decode(&json)
                .and_then(|definition| definition.spec(name.parse()?, WrittenIn::Managed))
                .inspect_err(|error| tracing::error!("endpoint {name:?} is not scraped: {error:#}"))
                .ok()
        });
        Ok(specs.collect())
    }
}

impl CurrentSpecs {
    pub(super) fn remember_former_name(&self, name: &str, endpoint: EndpointId) {
        self.former_names.lock().insert(name.to_owned(), endpoint);
    }

    fn replace(&self, source: Source, endpoints: &[EndpointSpec]) {
        let mut by_source = self.by_source.lock();
        by_source.insert(source, endpoints.iter().cloned().map(Arc::new).collect());
        // The config file's endpoints are inserted last, so they win a name that several sources use.
        let all = by_source.values().rev().flatten().map(|spec| (spec.name.to_string(), spec.clone()));
        self.by_name.send_replace(Arc::new(all.collect()));
    }
}

pub(super) fn decode(json: &str) -> anyhow::Result<EndpointDefinition> {
    // serde's own message is dropped, because it may quote a credential.
    let definition: Option<EndpointDefinition> = serde_json::from_str(json).ok();
    Ok(definition.context("its stored settings cannot be read; remove it and add it again")?.without_twins())
}

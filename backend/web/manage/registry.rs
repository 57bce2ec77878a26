//! Changes to endpoints: each is stored, and then handed to the collector.

use anyhow::{Context, Result};
use futures_util::TryFutureExt;
use tokio::sync::MutexGuard;

use super::definition::Definition;
use crate::alert::announce_due;
use crate::app::App;
use crate::config::{EndpointName, EndpointSpec, Source};
use crate::signal::{EndpointId, Sink, UnixMs};
use crate::web::{Endpoint, Viewer, WebError, WebResult};

/// The right to change endpoints, which one request holds at a time.
pub struct Registry<'a> {
    app: &'a App,
    _turn: MutexGuard<'a, ()>,
}

#[derive(Clone, Copy, PartialEq, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum History {
    Keep,
    Delete,
}

impl<'a> Registry<'a> {
    pub async fn lock(viewer: &'a Viewer) -> Self {
        let site = viewer.site();
        Self { app: &site.app, _turn: site.admin_turn.lock().await }
    }

    pub async fn save(&self, name: &EndpointName, definition: &Definition) -> WebResult<()> {
        require_changeable(self.app, name.as_str())?;
        definition.spec(name.clone()).map_err(WebError::bad_request)?;
        let json = serde_json::to_string(definition).context("cannot encode an endpoint")?;
        let endpoint = self.app.store.ensure_endpoint(name.as_str()).await?;
        self.app.store.save_managed_endpoint(endpoint.id, &json).await?;
        tracing::info!("endpoint {:?} was saved", name.as_str());
        Ok(start_managed_endpoints(self.app).await?)
    }

    /// Changes the stored definition, or an empty one for an endpoint that only has history.
    pub async fn edit(
        &self,
        endpoint: &Endpoint,
        change: impl FnOnce(&mut Definition) -> WebResult<()>,
    ) -> WebResult<()> {
        require_changeable(self.app, &endpoint.name)?;
        let mut definition = definition_of(self.app, endpoint.id).await?.unwrap_or_default();
        change(&mut definition)?;
        self.save(&endpoint.name.parse()?, &definition).await
    }

    /// The history, notes and share links follow, as they belong to the endpoint's id.
    pub async fn rename(&self, id: EndpointId, old_name: &str, name: &EndpointName) -> WebResult<()> {
        require_changeable(self.app, old_name)?;
        if self.app.remote {
            return Err(WebError::conflict(
                "the remote store files this endpoint's history under its name, so it cannot be renamed; add a new one",
            ));
        }
        if self.app.store.endpoint(name.as_str()).await?.is_some() {
            return Err(name_taken(name));
        }
        // The collector knows endpoints by name, and would bring the old one back.
        let mut others = stored_specs(self.app).await?;
        others.retain(|spec| spec.name.as_str() != old_name);
        self.app.collector.apply(Source::Managed, others).await?;
        let store = &self.app.store;
        let renamed = store.flush().and_then(|()| store.rename_endpoint(id, name.as_str())).await;
        start_managed_endpoints(self.app).await?;
        renamed?;
        tracing::info!("endpoint {old_name:?} was renamed {:?}", name.as_str());
        Ok(())
    }

    pub async fn remove(&self, endpoint: &Endpoint, history: History) -> WebResult<()> {
        require_changeable(self.app, &endpoint.name)?;
        self.app.store.forget_managed_endpoint(endpoint.id).await?;
        start_managed_endpoints(self.app).await?;
        if history == History::Delete {
            // Its incidents go with it, so this is the last chance to tell the receivers.
            let now = UnixMs::now();
            self.app.store.end_announced_incidents(endpoint.id, now).await?;
            announce_due(&self.app.store, now).await?;
            self.app.store.delete_endpoint(endpoint.id).await?;
        }
        tracing::info!("endpoint {:?} was removed", endpoint.name);
        Ok(())
    }
}

/// `None` for an endpoint that is not managed here.
pub async fn definition_of(app: &App, endpoint: EndpointId) -> Result<Option<Definition>> {
    let json = app.store.managed_endpoint(endpoint).await?;
    json.as_deref().map(decode).transpose()
}

pub fn is_configured(app: &App, name: &str) -> bool {
    app.collector.health(name).is_some_and(|health| health.source == Source::Config)
}

pub fn require_changeable(app: &App, name: &str) -> WebResult<()> {
    if is_configured(app, name) {
        return Err(WebError::conflict(format_args!(
            "the endpoint {name:?} is managed in the config file or on the command line; change it there"
        )));
    }
    Ok(())
}

pub fn name_taken(name: &EndpointName) -> WebError {
    WebError::conflict(format_args!(
        "there is already an endpoint named {:?}; choose another name",
        name.as_str()
    ))
}

/// Makes the collector scrape what is stored.
pub async fn start_managed_endpoints(app: &App) -> Result<()> {
    app.collector.apply(Source::Managed, stored_specs(app).await?).await
}

/// One damaged definition does not stop the others.
async fn stored_specs(app: &App) -> Result<Vec<EndpointSpec>> {
    let specs = app.store.managed_endpoints().await?.into_iter().filter_map(|(name, json)| {
        decode(&json)
            .and_then(|definition| definition.spec(name.parse()?))
            .inspect_err(|error| tracing::error!("endpoint {name:?} is not scraped: {error:#}"))
            .ok()
    });
    Ok(specs.collect())
}

fn decode(json: &str) -> Result<Definition> {
    // serde's own message may quote a credential.
    serde_json::from_str(json).ok().context("its stored settings cannot be read; remove it and add it again")
}

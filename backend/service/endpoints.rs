//! Adding, changing and removing endpoints. Each change is stored, and then given to the collector.

use anyhow::Context;
use futures_util::TryFutureExt;
use futures_util::future::{join_all, try_join_all};

use super::specs::decode;
use super::trial::{Trial, require_allowed_address};
use super::{EndpointReader, Service, ServiceError, ServiceResult};
use crate::alert::queue_due_alerts;
use crate::config::{EndpointDefinition, EndpointName, Source, TargetDefinition, TargetSpec, WrittenIn};
use crate::signal::{Sink, UnixMs};

/// New targets are tried at the same time, so this bounds both the wait and the burst of connections.
const MAX_TRIALS: usize = 32;

/// What becomes of the history of an endpoint that is removed.
#[derive(Clone, Copy, PartialEq, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum HistoryChoice {
    Keep,
    Delete,
}

/// The result of `Service::put_endpoint`.
pub struct Saved {
    pub name: EndpointName,
    pub is_new: bool,
    pub paused: bool,
    pub targets: Vec<TargetSpec>,
    /// What a scrape found at the first few targets that are new or changed.
    pub tried: Vec<Trial>,
}

impl Service {
    /// Waits until no change to an endpoint is under way. During a rename, an endpoint is briefly not scraped.
    pub async fn wait_for_changes_to_end(&self) {
        drop(self.change_lock.lock().await);
    }

    /// Returns a managed endpoint's definition, with its secrets. It is `None` for one that only has
    /// history, and an error for one that is configured.
    pub async fn definition(&self, name: &str) -> ServiceResult<Option<EndpointDefinition>> {
        self.require_changeable(name)?;
        let Some(endpoint) = self.app.store.endpoint(name).await? else { return Ok(None) };
        Ok(self.app.store.managed_endpoint(endpoint.id).await?.as_deref().map(decode).transpose()?)
    }

    /// Adds an endpoint with one target. An endpoint of that name that only has history is continued.
    pub async fn add_endpoint(&self, name: &EndpointName, target: TargetDefinition) -> ServiceResult<()> {
        let _lock = self.change_lock.lock().await;
        if self.app.collector.health(name.as_str()).is_some() {
            return Err(name_taken(name));
        }
        self.save(name, &EndpointDefinition { targets: Some(vec![target]), ..Default::default() }).await
    }

    /// Adds a target to the endpoint or, if `replacing` names one of its targets, changes that target.
    pub async fn save_target(
        &self,
        endpoint: &EndpointReader,
        replacing: Option<&str>,
        target: TargetDefinition,
    ) -> ServiceResult<()> {
        let place = |definition: &mut EndpointDefinition| {
            let position = replacing.map(|name| position_of(definition, name)).transpose()?;
            if position.is_none() && definition.targets().contains(&target) {
                return Ok(());
            }
            let mut others =
                definition.targets().iter().enumerate().filter(|(index, _)| Some(*index) != position);
            if let Some((_, twin)) = others.find(|(_, other)| other.reads_the_same_as(&target)) {
                return Err(ServiceError::Invalid(format!(
                    "URL: this endpoint already scrapes that address as {:?}, so every count would double; \
                     edit that target instead",
                    twin.spec(WrittenIn::Managed)?.display_name()
                )));
            }
            match position {
                Some(position) => definition.targets_mut()[position] = target,
                None => definition.targets_mut().push(target),
            }
            Ok(())
        };
        self.edit_endpoint(endpoint, place).await
    }

    /// Changes a managed endpoint's definition. For one that only has history, `edit` gets an empty one.
    pub async fn edit_endpoint(
        &self,
        endpoint: &EndpointReader,
        edit: impl FnOnce(&mut EndpointDefinition) -> ServiceResult<()>,
    ) -> ServiceResult<()> {
        let _lock = self.change_lock.lock().await;
        let mut definition = self.definition(&endpoint.stored_name).await?.unwrap_or_default();
        let before = definition.clone();
        edit(&mut definition)?;
        definition.forget_key_if_moved(&before);
        self.save(&endpoint.stored_name.parse()?, &definition).await
    }

    /// Adds an endpoint, or changes the keys that `change` gives. New targets are tried first, but one that
    /// is down is saved all the same.
    pub async fn put_endpoint(&self, name: &str, change: &EndpointDefinition) -> ServiceResult<Saved> {
        let saved = match change.gives_only_prices() {
            true => {
                let name: EndpointName = self.reader(name).await?.name.parse()?;
                let spec = self.endpoint_spec(name.as_str());
                let (paused, targets) =
                    spec.map(|spec| (spec.paused, spec.targets.clone())).unwrap_or_default();
                Saved { name, is_new: false, paused, targets, tried: Vec::new() }
            }
            false => self.put_definition(name, change).await?,
        };
        self.put_prices(&self.reader(saved.name.as_str()).await?, change).await?;
        Ok(saved)
    }

    async fn put_definition(&self, name: &str, change: &EndpointDefinition) -> ServiceResult<Saved> {
        let old_name: EndpointName = name.parse().map_err(ServiceError::invalid)?;
        let name: EndpointName =
            change.name.as_deref().unwrap_or(name).parse().map_err(ServiceError::invalid)?;

        // Trials are slow, so they run before the lock is taken. The change is worked out again under it.
        let before = self.definition(old_name.as_str()).await?.unwrap_or_default();
        let tried =
            try_new_targets(&before, &before.changed_by(change).map_err(ServiceError::invalid)?).await?;

        let _lock = self.change_lock.lock().await;
        let before = self.definition(old_name.as_str()).await?;
        let is_renamed = name != old_name;
        let only_renames_history = is_renamed && before.is_none() && change.targets.is_none();
        let is_new = before.is_none() && !is_renamed;
        let definition = before.unwrap_or_default().changed_by(change).map_err(ServiceError::invalid)?;
        let targets = match definition.spec(name.clone(), WrittenIn::Managed) {
            Ok(spec) => spec.targets,
            Err(_) if only_renames_history => Vec::new(),
            Err(error) => return Err(ServiceError::invalid(error)),
        };
        if is_renamed {
            self.rename(old_name.as_str(), &name).await?;
        }
        if !only_renames_history {
            self.save(&name, &definition).await?;
        }
        Ok(Saved { name, is_new, paused: definition.is_paused(), targets, tried })
    }

    /// The history, notes and share links follow the new name, because they belong to the endpoint's id.
    pub async fn rename_endpoint(&self, endpoint: &EndpointReader, name: &EndpointName) -> ServiceResult<()> {
        let _lock = self.change_lock.lock().await;
        if name.as_str() == endpoint.stored_name {
            return Ok(());
        }
        self.rename(&endpoint.stored_name, name).await
    }

    pub async fn remove_endpoint(
        &self,
        endpoint: &EndpointReader,
        history: HistoryChoice,
    ) -> ServiceResult<()> {
        let (store, _lock) = (&self.app.store, self.change_lock.lock().await);
        if !self.is_empty_workload(&endpoint.stored_name) {
            self.require_changeable(&endpoint.stored_name)?;
        }
        self.forget_workload(endpoint).await?;
        store.forget_managed_endpoint(endpoint.id).await?;
        self.start_managed_endpoints().await?;
        if history == HistoryChoice::Keep {
            store.mark_links_of_removed_endpoint(endpoint.id).await?;
        } else {
            // The incidents are deleted with the endpoint, so the receivers must be told first that they ended.
            let now = UnixMs::now();
            store.end_announced_incidents(endpoint.id, now).await?;
            queue_due_alerts(store, now).await?;
            store.delete_endpoint(endpoint.id).await?;
        }
        tracing::info!("endpoint {:?} was removed", endpoint.stored_name);
        Ok(())
    }

    /// The caller must hold `change_lock`.
    async fn save(&self, name: &EndpointName, definition: &EndpointDefinition) -> ServiceResult<()> {
        self.require_changeable(name.as_str())?;
        let spec = definition.spec(name.clone(), WrittenIn::Managed).map_err(ServiceError::invalid)?;
        self.check_tap(&spec, Source::Managed).await?;
        let json = serde_json::to_string(definition).context("cannot encode an endpoint")?;
        let endpoint = self.app.store.ensure_endpoint(name.as_str()).await?;
        // An endpoint that only has history gets a new engine, which its old links were not made for.
        if self.app.store.managed_endpoint(endpoint.id).await?.is_none() {
            self.app.store.mark_links_of_removed_endpoint(endpoint.id).await?;
        }
        self.app.store.save_managed_endpoint(endpoint.id, &json).await?;
        tracing::info!("endpoint {:?} was saved", name.as_str());
        self.start_managed_endpoints().await
    }

    /// The caller must hold `change_lock`.
    async fn rename(&self, old_name: &str, name: &EndpointName) -> ServiceResult<()> {
        let store = &self.app.store;
        self.require_changeable(old_name)?;
        let endpoint = store.endpoint(old_name).await?.ok_or_else(|| {
            ServiceError::NotFound(format!("there is no endpoint named {old_name:?} to rename"))
        })?;
        if self.app.remote {
            return Err(ServiceError::Conflict(
                "the remote store files this endpoint's history under its name, so it cannot be renamed; add a new one"
                    .to_owned(),
            ));
        }
        if store.endpoint(name.as_str()).await?.is_some() {
            return Err(name_taken(name));
        }
        // The collector knows endpoints by name, so it must stop first or it would create the old one again.
        let mut others = self.managed_specs().await?;
        others.retain(|spec| spec.name.as_str() != old_name);
        self.apply(Source::Managed, others).await?;
        // A workload whose endpoint only has history just now gets a new one if it comes back.
        store.forget_workload(endpoint.id).await?;
        let renamed = store.flush().and_then(|()| store.rename_endpoint(endpoint.id, name.as_str())).await;
        self.start_managed_endpoints().await?;
        renamed?;
        self.specs.remember_former_name(old_name, endpoint.id);
        tracing::info!("endpoint {old_name:?} was renamed {:?}", name.as_str());
        Ok(())
    }

    fn require_changeable(&self, name: &str) -> ServiceResult<()> {
        let place = match self.app.collector.health(name).map(|health| health.source) {
            Some(Source::Config) => "is managed in the config file or on the command line; change it there",
            Some(Source::Kubernetes) => "was found in Kubernetes; change it with annotations on its pods",
            Some(Source::Managed) | None => return Ok(()),
        };
        Err(ServiceError::Conflict(format!("the endpoint {name:?} {place}")))
    }
}

/// Returns the index of the target that the pages call `name`.
pub fn position_of(definition: &EndpointDefinition, name: &str) -> ServiceResult<usize> {
    definition.position_of(name).ok_or_else(|| {
        ServiceError::NotFound(format!("this endpoint has no target called {name:?}; reload its settings"))
    })
}

async fn try_new_targets(
    before: &EndpointDefinition,
    after: &EndpointDefinition,
) -> ServiceResult<Vec<Trial>> {
    let known = before.targets_by_url();
    let new = after.targets().iter().filter(|target| known.get(target.url.as_str()) != Some(target));
    let new: anyhow::Result<Vec<TargetSpec>> =
        new.take(MAX_TRIALS).map(|target| target.spec(WrittenIn::Managed)).collect();
    let new = new.map_err(ServiceError::invalid)?;
    try_join_all(new.iter().map(require_allowed_address)).await?;
    Ok(join_all(new.iter().filter(|target| !target.options.paused).map(Trial::run)).await)
}

fn name_taken(name: &EndpointName) -> ServiceError {
    ServiceError::Conflict(format!(
        "there is already an endpoint named {:?}; choose another name",
        name.as_str()
    ))
}

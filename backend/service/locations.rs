//! How a command finds the settings of an endpoint that a server was started with.
//!
//! An endpoint that was added in the web UI is stored whole. One from the config file or the command
//! line is not, so the server notes where those came from. The note holds no secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::load_test_runs::only_history;
use super::{EndpointReader, Service, ServiceError, ServiceResult};
use crate::config::{EndpointDefinition, EndpointSpec, WrittenIn, read_toml};
use crate::store::Store;

pub enum Location {
    Managed(EndpointSpec),
    ConfigFile(EndpointSpec),
    /// The metrics URLs that the server's command line gave, without credentials.
    CommandLine(Vec<String>),
}

#[derive(Default, Serialize, Deserialize)]
struct Note {
    config_file: Option<PathBuf>,
    /// The metrics URLs of each endpoint that the server started with.
    urls: BTreeMap<String, Vec<String>>,
}

/// The part of the config file that defines endpoints.
#[derive(Deserialize)]
struct EndpointTables {
    #[serde(default)]
    endpoint: Vec<EndpointDefinition>,
}

/// A failure only affects `inferscope bench NAME`, so it does not stop the server.
pub async fn note_configuration(store: &Store, config_file: Option<&Path>, endpoints: &[EndpointSpec]) {
    let urls_of = |spec: &EndpointSpec| spec.targets.iter().map(|target| target.url.identity()).collect();
    let note = Note {
        config_file: config_file.and_then(|file| std::path::absolute(file).ok()),
        urls: endpoints.iter().map(|spec| (spec.name.to_string(), urls_of(spec))).collect(),
    };
    let saved = async { store.save_configured_endpoints(&serde_json::to_string(&note)?).await };
    if let Err(error) = saved.await {
        tracing::warn!("the bench command may not find the configured endpoints: {error:#}");
    }
}

impl Service {
    pub async fn locate(&self, endpoint: &EndpointReader) -> ServiceResult<Location> {
        let name = &endpoint.stored_name;
        let note = self.app.store.configured_endpoints().await?.map(|json| serde_json::from_str(&json));
        let mut note: Note =
            note.transpose().context("the note of the configured endpoints is damaged")?.unwrap_or_default();
        let urls = note.urls.remove(name);
        // The config file and the command line win a name that is also managed, as they do in the server.
        if urls.is_none()
            && let Some(definition) = self.definition(name).await?
        {
            let spec = definition.spec(name.parse()?, WrittenIn::Managed).map_err(ServiceError::invalid)?;
            return Ok(Location::Managed(spec));
        }
        let in_file = note.config_file.map(|file| endpoint_in_file(&file, name)).transpose();
        match in_file.context("the server's config file cannot be read from here")?.flatten() {
            Some(spec) => Ok(Location::ConfigFile(spec)),
            None => urls.filter(|urls| !urls.is_empty()).map(Location::CommandLine).ok_or_else(only_history),
        }
    }
}

/// Only this endpoint is checked, so the secrets of the others need not be at hand.
fn endpoint_in_file(file: &Path, name: &str) -> anyhow::Result<Option<EndpointSpec>> {
    let tables: EndpointTables = read_toml(file)?;
    let table = tables.endpoint.iter().find(|table| table.name.as_deref().map(str::trim) == Some(name));
    table.map(|table| table.spec_from_file(file.parent().unwrap_or(file))).transpose()
}

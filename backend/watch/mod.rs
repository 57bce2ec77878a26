//! Runs the rules over stored data, and stores what they find.

use std::path::Path;

use anyhow::Result;

use crate::alert;
use crate::app::App;
use crate::diagnose::{ConfiguredObjective, Incident, Thresholds};
use crate::signal::EndpointId;
use crate::store::Store;

#[derive(Clone, Debug, Default)]
pub struct Settings {}

impl Settings {
    pub fn new(
        _incidents: Thresholds,
        _objectives: Vec<ConfiguredObjective>,
        _alerts: alert::Settings,
        _config_folder: &Path,
    ) -> Result<Self> {
        Ok(Self {})
    }
}

pub struct Watcher {}

impl Watcher {
    pub async fn start(_app: App, _settings: Settings, _link_base: String) -> Result<Self> {
        Ok(Self {})
    }

    pub async fn reload(&self, _settings: Settings) -> Result<()> {
        Ok(())
    }

    pub async fn stop(self) {}
}

pub async fn catch_up(_store: &Store, _endpoint: EndpointId) -> Result<()> {
    Ok(())
}

pub async fn diagnose_imports(_store: &Store, _endpoint: EndpointId) -> Result<Vec<Incident>> {
    Ok(Vec::new())
}

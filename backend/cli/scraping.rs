//! Reads and checks the arguments and the config file that `serve` and `collect` share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::DataFolder;
use super::target_flags::TargetFlags;
use crate::config::{EndpointDefinition, EndpointSpec, add_arguments, add_endpoint, read_toml};
use crate::discover::kubernetes;
use crate::input::{TypedDuration, check_interval, parse_interval, text_or_number};
use crate::signal::Millis;
use crate::{alert, diagnose, oidc, remote, store, web};

#[derive(Clone, clap::Args)]
pub struct ScrapeArguments {
    /// An engine or exporter. Those with the same NAME make one endpoint [default name: host:port]
    #[arg(value_name = "[NAME=]URL")]
    urls: Vec<String>,

    /// A TOML file of endpoints and settings, read again on SIGHUP
    #[arg(long, env = "INFERSCOPE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The time between scrapes [default: 5s, and 30s for Databricks]
    #[arg(long, env = "INFERSCOPE_INTERVAL", value_name = "DURATION", value_parser = parse_interval)]
    interval: Option<Millis>,

    #[command(flatten)]
    data: DataFolder,

    #[command(flatten)]
    target: TargetFlags,

    #[command(flatten)]
    remote: remote::Settings,
}

/// The config file's top level.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    data: Option<PathBuf>,
    interval: Option<TypedDuration>,
    endpoint: Vec<EndpointDefinition>,
    store: remote::Settings,
    pub kubernetes: kubernetes::Settings,
    #[serde(deserialize_with = "text_or_number")]
    pub listen: Option<String>,
    pub currency: Option<crate::usage::Currency>,
    #[serde(deserialize_with = "text_or_number")]
    pub otlp_listen: Option<String>,
    pub retention: store::Retention,
    pub web: web::Settings,
    pub oidc: oidc::Settings,
    pub incidents: diagnose::Thresholds,
    pub objectives: Vec<diagnose::ConfiguredObjective>,
    pub alerts: alert::Settings,
}

/// The settings in force. A flag overrides its variable, and both override the file.
pub struct Settings {
    pub endpoints: Vec<EndpointSpec>,
    pub interval: Option<Millis>,
    /// `None` leaves the choice to the command.
    pub data: Option<PathBuf>,
    pub remote: remote::Settings,
    /// Where the file's relative paths start.
    pub folder: PathBuf,
    pub file: ConfigFile,
}

impl ScrapeArguments {
    pub fn load(&self) -> Result<Settings> {
        let mut file: ConfigFile = self.config.as_deref().map(read_toml).transpose()?.unwrap_or_default();
        let folder = self.config.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).to_owned();
        let in_file = || self.config.as_deref().unwrap_or(&folder).display().to_string();

        let mut endpoints = Vec::new();
        for table in std::mem::take(&mut file.endpoint) {
            table
                .spec_from_file(&folder)
                .and_then(|spec| add_endpoint(&mut endpoints, spec))
                .with_context(in_file)?;
        }
        add_arguments(&mut endpoints, &self.urls, &self.target.options()?)?;

        let file_interval =
            file.interval.map(|typed| check_interval(typed.0)).transpose().with_context(in_file)?;
        let interval = self.interval.or(file_interval);
        // Set on each target, so that a reload restarts those whose interval it changes.
        for endpoint in &mut endpoints {
            let listed = endpoint.targets.iter_mut().map(|target| &mut target.options);
            for options in listed.chain(endpoint.discovery.iter_mut().map(|(_, options)| options)) {
                options.interval = options.interval.or(interval);
            }
        }
        let data = self
            .data
            .given
            .clone()
            .or_else(|| file.data.as_ref().map(|data| crate::input::resolve_path(&folder, data)));
        let remote = self.remote.clone().or(std::mem::take(&mut file.store), &folder);
        Ok(Settings { endpoints, interval, data, remote, folder, file })
    }
}

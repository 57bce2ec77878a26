//! The config's `[alerts]` table.

use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use jiff::tz::TimeZone;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{Destinations, Receiver};
use crate::config::Source;
use crate::diagnose::{Mute, ReceiverKind, ThresholdRule};
use crate::input::{SecretSource, ServiceUrl};
use crate::query::parse_time;
use crate::signal::UnixMs;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    receivers: Vec<ConfiguredReceiver>,
    pub rules: Vec<ConfiguredRule>,
    pub mutes: Vec<ConfiguredMute>,
    heartbeat_url: Option<SecretSource>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfiguredReceiver {
    /// It defaults to the name of the kind.
    name: Option<String>,
    kind: ReceiverKind,
    url: SecretSource,
    #[serde(default)]
    weekly_summary: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfiguredRule {
    /// Without a name it applies to every endpoint.
    pub endpoint: Option<String>,
    pub when: ThresholdRule,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "TypedMute")]
pub struct ConfiguredMute {
    /// Without a name it applies to every endpoint.
    pub endpoint: Option<String>,
    pub mute: Mute,
}

/// Its times are text, or TOML's own dates.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TypedMute {
    endpoint: Option<String>,
    from: Option<toml::Value>,
    until: toml::Value,
    #[serde(default)]
    reason: String,
}

impl TryFrom<TypedMute> for ConfiguredMute {
    type Error = Error;

    fn try_from(typed: TypedMute) -> Result<Self> {
        let read = |value: &toml::Value| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            // Such a mute would begin anew at every start.
            ensure!(
                !text.trim_start().starts_with(char::is_alphabetic),
                "a mute in the config file needs a date, not {text:?}"
            );
            Ok(parse_time(&text, &TimeZone::UTC, UnixMs::default())?)
        };
        let from = typed.from.as_ref().map(read).transpose()?.unwrap_or_default();
        Ok(Self { endpoint: typed.endpoint, mute: Mute::new(from, read(&typed.until)?, &typed.reason)? })
    }
}

impl Settings {
    /// The name of each of the file's receivers, with whether it gets the weekly summary.
    pub fn summary_choices(&self) -> impl Iterator<Item = (&str, bool)> {
        self.receivers.iter().map(|receiver| {
            (receiver.name.as_deref().unwrap_or(receiver.kind.name()).trim(), receiver.weekly_summary)
        })
    }

    /// Reads the secrets. A relative file is looked for in `folder`.
    pub fn read_destinations(&self, folder: &Path) -> Result<Destinations> {
        let read_url = |source: &SecretSource| source.read(folder)?.expose_secret().parse::<ServiceUrl>();
        let heartbeat = self.heartbeat_url.as_ref().map(read_url).transpose();
        let heartbeat = heartbeat.context("`heartbeat_url` cannot be used")?;
        Ok(Destinations { receivers: self.read_receivers(folder)?, heartbeat })
    }

    fn read_receivers(&self, folder: &Path) -> Result<Vec<Receiver>> {
        let mut receivers: Vec<Receiver> = Vec::new();
        for ConfiguredReceiver { name, kind, url, weekly_summary } in &self.receivers {
            ensure!(
                !(*weekly_summary && *kind == ReceiverKind::Alertmanager),
                "Alertmanager takes only alerts; set `weekly_summary` on a Slack or webhook receiver"
            );
            let name = name.as_deref().unwrap_or(kind.name());
            let receiver = url.read(folder).and_then(|url| Receiver::new(name, *kind, &url, Source::Config));
            let receiver = receiver.with_context(|| format!("the receiver {name:?} cannot be used"))?;
            ensure!(
                receivers.iter().all(|other| other.name != receiver.name),
                "two receivers are named {name:?}; give each a name of its own"
            );
            receivers.push(receiver);
        }
        Ok(receivers)
    }
}

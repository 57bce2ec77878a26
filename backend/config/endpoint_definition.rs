//! The one definition of an endpoint. It is an `[[endpoint]]` table of the config file, the body of
//! `PUT`, and what is stored for an endpoint that was added in the web UI.
//!
//! To add a key, add an `Option` field to `EndpointDefinition` and its checked form to `EndpointSpec`,
//! and connect the two in `spec`. Reading the file, `PUT` and storing then need no further change.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    EndpointName, EndpointSpec, OptionalValue, TargetDefinition, TargetOptions, TargetSpec, WrittenIn,
};
use crate::dialect::Selector;
use crate::discover::{self, Discovery};
use crate::input::SecretSource;
use crate::usage::{ApiPrices, PriceList};

/// The most targets that the pages and the API may give one endpoint.
const MAX_MANAGED_TARGETS: usize = 5000;

/// What is left out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = EndpointChange)]
pub struct EndpointDefinition {
    /// A new name. The history follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// All of the endpoint's targets. A new endpoint needs at least one.
    #[serde(default, deserialize_with = "urls_or_tables")]
    pub targets: Option<Vec<TargetDefinition>>,
    /// The config file's `[[endpoint.target]]` tables, which follow those of `targets`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub target: Option<Vec<TargetDefinition>>,
    #[serde(skip_serializing)]
    #[schema(ignore, value_type = Option<Object>)]
    pub discover: Option<Vec<DiscoverTable>>,
    pub paused: Option<bool>,
    /// Whether to chart this host's CPU, memory and GPUs. By default, if an engine is on loopback.
    pub this_host: Option<bool>,
    /// Which of this host's GPUs belong to the endpoint, as in a target's `select`.
    #[schema(value_type = Option<Object>)]
    pub this_host_select: Option<Selector>,
    /// `[{"from", "per_replica_hour"}]`, or `per_gpu_hour`. A first price without `from` covers all the past.
    /// This and `api_prices` can be set alone, on any endpoint whose config file does not give them.
    #[serde(skip_serializing)]
    #[schema(value_type = Option<Vec<Object>>)]
    pub prices: Option<PriceList>,
    /// `{"input", "cached", "output"}`: what an API charges for a million tokens of each kind.
    #[serde(skip_serializing)]
    #[schema(value_type = Option<Object>)]
    pub api_prices: Option<ApiPrices>,
    /// Where the tap and load tests send requests. By default, the only replica's address.
    pub inference_url: Option<String>,
    /// The key of load tests and probes. It is forgotten if an address changes, and an empty one removes it.
    #[schema(value_type = Option<String>, write_only)]
    pub api_key: Option<SecretSource>,
    /// The address on which the tap listens. An empty one turns the tap off.
    #[schema(value_type = Option<String>, example = "127.0.0.1:11435")]
    pub tap: Option<OptionalValue>,
    /// The header that names a request's client. Default: `X-Client`.
    pub client_header: Option<String>,
    /// How long a replica may show no progress before it is probed. An empty one turns probes off.
    #[schema(value_type = Option<String>, example = "2m")]
    pub probe: Option<OptionalValue>,
}

/// One `[[endpoint.discover]]` table. It says where to look, and gives the keys of every target found.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DiscoverTable {
    #[serde(flatten)]
    source: discover::Keys,
    #[serde(flatten)]
    target: TargetDefinition,
}

impl EndpointDefinition {
    /// Checks an `[[endpoint]]` table of the config file that is in `folder`.
    pub fn spec_from_file(&self, folder: &Path) -> Result<EndpointSpec> {
        let name = self.name.as_deref().context("an [[endpoint]] has no name; add name = \"llama\"")?;
        let spec = name.parse().and_then(|name| self.spec(name, WrittenIn::Config { folder }));
        spec.with_context(|| format!("endpoint {name:?}"))
    }

    /// Checks everything that can be checked without the network.
    pub fn spec(&self, name: EndpointName, written_in: WrittenIn<'_>) -> Result<EndpointSpec> {
        let (targets, discovery) = match written_in {
            WrittenIn::Config { folder } => (self.configured_targets(folder)?, self.discovery(folder)?),
            WrittenIn::Managed => (self.managed_targets()?, Vec::new()),
        };
        ensure!(
            !targets.is_empty() || !discovery.is_empty() || self.this_host == Some(true),
            "it has nothing to scrape; add targets = [\"localhost:8000\"]"
        );
        Ok(EndpointSpec {
            name,
            targets,
            discovery,
            paused: self.is_paused(),
            this_host: self.this_host,
            prices: self.prices.clone(),
            api_prices: self.api_prices,
            this_host_select: self.this_host_select.clone().unwrap_or_default(),
            inference: self.inference_spec(written_in)?,
        })
    }

    /// Returns this definition with every key that `change` gives replaced, except the name. A target
    /// whose URL stays the same keeps the secrets that the change leaves out.
    pub fn changed_by(&self, change: &Self) -> Result<Self> {
        ensure!(change.target.is_none(), "unknown field `target`; list the targets in `targets`");
        WrittenIn::Managed.require_config("discover", change.discover.is_some())?;
        let mut merged = serde_json::to_value(self)?;
        if let serde_json::Value::Object(given) = serde_json::to_value(change)? {
            for (key, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
                merged[key] = value;
            }
        }
        let mut changed = Self { name: None, ..serde_json::from_value(merged)? };
        if change.targets.is_some() {
            let earlier = self.targets_by_url();
            for target in changed.targets_mut() {
                *target = std::mem::take(target).normalized()?;
                if let Some(earlier) = earlier.get(target.url.as_str()) {
                    target.keep_secrets_of(earlier);
                }
            }
        }
        if change.api_key.is_none() {
            changed.forget_key_if_moved(self);
        }
        Ok(changed.without_twins())
    }

    /// Drops each target that reads the same as an earlier one under another name, since both together would
    /// double every count.
    pub fn without_twins(mut self) -> Self {
        let mut by_url: HashMap<String, Vec<TargetDefinition>> = HashMap::new();
        if let Some(targets) = &mut self.targets {
            targets.retain(|target| {
                let earlier = by_url.entry(target.url.clone()).or_default();
                let is_twin =
                    earlier.iter().any(|other| other.name != target.name && other.reads_the_same_as(target));
                if is_twin {
                    let name = target.name.as_deref().unwrap_or("a target without a name");
                    tracing::warn!(
                        "{name:?} has the URL of another target of its endpoint, which is scraped once"
                    );
                } else {
                    earlier.push(target.clone());
                }
                !is_twin
            });
        }
        self
    }

    pub fn gives_only_prices(&self) -> bool {
        // The prices are not serialized, since they are stored apart from the rest.
        let rest = serde_json::to_value(self).ok();
        let is_empty =
            rest.iter().filter_map(|rest| rest.as_object()).flatten().all(|(_, value)| value.is_null());
        is_empty && self.discover.is_none() && (self.prices.is_some() || self.api_prices.is_some())
    }

    pub fn is_paused(&self) -> bool {
        self.paused == Some(true)
    }

    pub fn targets(&self) -> &[TargetDefinition] {
        self.targets.as_deref().unwrap_or_default()
    }

    pub fn targets_mut(&mut self) -> &mut Vec<TargetDefinition> {
        self.targets.get_or_insert_default()
    }

    pub fn targets_by_url(&self) -> HashMap<&str, &TargetDefinition> {
        self.targets().iter().map(|target| (target.url.as_str(), target)).collect()
    }

    /// Returns the index in `targets` of the target that the pages call `name`.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        let has_name = |spec: TargetSpec| spec.display_name() == name;
        self.targets().iter().position(|target| target.spec(WrittenIn::Managed).is_ok_and(has_name))
    }

    fn configured_targets(&self, folder: &Path) -> Result<Vec<TargetSpec>> {
        let check = |(target, number): (&TargetDefinition, usize)| {
            target.spec(WrittenIn::Config { folder }).with_context(|| format!("target {number}"))
        };
        self.targets().iter().chain(self.target.iter().flatten()).zip(1..).map(check).collect()
    }

    fn discovery(&self, folder: &Path) -> Result<Vec<(Discovery, TargetOptions)>> {
        let check = |DiscoverTable { source, target }: &DiscoverTable| {
            ensure!(
                target.url.is_empty() && target.name.is_none(),
                "a discover table takes no url or name; write dns, srv, file, http or kubernetes"
            );
            Ok((Discovery::new(source.clone(), folder)?, target.options(WrittenIn::Config { folder })?))
        };
        self.discover.iter().flatten().map(check).collect()
    }

    /// A target that is listed twice with the same keys counts once.
    fn managed_targets(&self) -> Result<Vec<TargetSpec>> {
        ensure!(!self.targets().is_empty(), "an endpoint needs at least one target, like localhost:8000");
        ensure!(
            self.targets().len() <= MAX_MANAGED_TARGETS,
            "an endpoint has at most {MAX_MANAGED_TARGETS} targets"
        );
        let mut targets: Vec<TargetSpec> = Vec::new();
        let mut by_name = HashMap::new();
        for target in self.targets() {
            let spec = target.spec(WrittenIn::Managed)?;
            match by_name.insert(spec.display_name(), spec.clone()) {
                None => targets.push(spec),
                Some(earlier) if earlier == spec => {}
                Some(_) => bail!("two targets are called {:?}; remove one or name it", spec.display_name()),
            }
        }
        Ok(targets)
    }
}

impl TargetDefinition {
    /// Whether scraping both would count the same traffic twice. Both must be `normalized`. Targets at one
    /// URL can still differ in their share of an exporter, or in a header by which a gateway routes.
    pub fn reads_the_same_as(&self, other: &Self) -> bool {
        let headers = |target: &Self| target.headers.clone().unwrap_or_default();
        self.url == other.url && self.select == other.select && headers(self) == headers(other)
    }
}

/// Reads a list in which each target is either a bare URL or a table of keys.
fn urls_or_tables<'de, D: Deserializer<'de>>(list: D) -> Result<Option<Vec<TargetDefinition>>, D::Error> {
    let entries = Option::<Vec<UrlOrTable>>::deserialize(list)?;
    Ok(entries.map(|entries| entries.into_iter().map(|entry| entry.0).collect()))
}

/// This is not an untagged enum, because that would hide which key of a table is wrong.
struct UrlOrTable(TargetDefinition);

impl<'de> Deserialize<'de> for UrlOrTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UrlOrTableVisitor).map(Self)
    }
}

struct UrlOrTableVisitor;

impl<'de> Visitor<'de> for UrlOrTableVisitor {
    type Value = TargetDefinition;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a URL, or a target with its keys")
    }

    fn visit_str<E>(self, url: &str) -> Result<Self::Value, E> {
        Ok(TargetDefinition::at(url))
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Self::Value, A::Error> {
        TargetDefinition::deserialize(MapAccessDeserializer::new(keys))
    }
}

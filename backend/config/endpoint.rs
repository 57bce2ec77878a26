//! Endpoints and targets after they have been checked. The rest of the program uses only these.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};

use super::InferenceSpec;
use crate::dialect::{ReadOptions, Selector};
use crate::discover::Discovery;
use crate::discover::kubernetes::PodTarget;
use crate::input::{Credential, TargetUrl};
use crate::signal::Millis;
use crate::usage::{ApiPrices, PriceList};

const MAX_NAME_CHARACTERS: usize = 100;

/// An endpoint's name, which is text of 1 to 100 characters in any script.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointName(String);

impl EndpointName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for EndpointName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim();
        let length = name.chars().count();
        ensure!(length > 0, "an endpoint's name cannot be empty");
        ensure!(
            length <= MAX_NAME_CHARACTERS,
            "an endpoint's name has at most {MAX_NAME_CHARACTERS} characters, and this one has {length}"
        );
        // Browsers resolve these away in a path, encoded or not.
        ensure!(!matches!(name, "." | ".."), "an endpoint cannot be named {name:?}; choose another name");
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for EndpointName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Who defined an endpoint, and so who may change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// The arguments or the config file.
    Config,
    /// The pages or the API. Its targets may not resolve to link-local addresses.
    Managed,
    /// `serve --kubernetes` found it. Its pods may not have link-local addresses either.
    Kubernetes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EndpointSpec {
    pub name: EndpointName,
    pub targets: Vec<TargetSpec>,
    /// Each discovery source, with the options of the targets that it finds.
    pub discovery: Vec<(Discovery, TargetOptions)>,
    pub paused: bool,
    /// Whether to add this host's CPU, memory and GPUs. `None` adds them if an engine is on loopback.
    pub this_host: Option<bool>,
    /// Which of this host's GPUs belong to the endpoint.
    pub this_host_select: Selector,
    /// These two come only from the config file. Prices that are set elsewhere are stored by themselves.
    pub prices: Option<PriceList>,
    pub api_prices: Option<ApiPrices>,
    pub inference: InferenceSpec,
}

impl EndpointSpec {
    pub fn new(name: EndpointName, targets: Vec<TargetSpec>) -> Self {
        Self {
            name,
            targets,
            discovery: Vec::new(),
            paused: false,
            this_host: None,
            this_host_select: Selector::default(),
            prices: None,
            api_prices: None,
            inference: InferenceSpec::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TargetSpec {
    pub url: TargetUrl,
    /// The name that the user gave it. Without one, it is called by `TargetUrl::short_name`.
    pub name: Option<String>,
    pub options: TargetOptions,
}

impl TargetSpec {
    pub fn new(url: TargetUrl) -> Self {
        Self { url, name: None, options: TargetOptions::default() }
    }

    /// The target's identity within its endpoint, so a named target keeps its history when it moves.
    /// A pod is known by its UID, because its name and its address are used again by later pods.
    pub fn key(&self) -> String {
        let uid = self.options.pod.as_ref().map(|pod| pod.uid.clone());
        uid.or_else(|| self.name.clone()).unwrap_or_else(|| self.url.identity())
    }

    pub fn display_name(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.url.short_name())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TargetOptions {
    pub credential: Option<Credential>,
    /// Values are marked sensitive, so `Debug` hides them.
    pub headers: reqwest::header::HeaderMap,
    /// PEM certificates to trust besides the system's.
    pub ca_pem: Option<String>,
    /// The proxy variables of the environment are never used for scrapes.
    pub proxy: Option<url::Url>,
    pub interval: Option<Millis>,
    pub timeout: Option<Millis>,
    pub paused: bool,
    pub read: ReadOptions,
    /// Discovery sets this for a Kubernetes pod.
    pub pod: Option<PodTarget>,
}

//! An endpoint's keys for the requests that inferscope passes on or sends: those of the tap, load tests and probes.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use reqwest::header::HeaderName;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use url::{Origin, Url};

use super::{EndpointDefinition, WrittenIn};
use crate::input::{TargetUrl, bare_token, non_blank, parse_duration};
use crate::net::listen_address;
use crate::signal::Millis;

const DEFAULT_CLIENT_HEADER: HeaderName = HeaderName::from_static("x-client");
const MAX_KEY_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct InferenceSpec {
    /// The root of the engine's routes. `Service::inference_target` supplies the default.
    pub url: Option<Url>,
    /// This is for load tests and probes. The tap passes on the client's own key.
    pub api_key: Option<SecretString>,
    /// Where the tap listens, as `HOST:PORT`.
    pub tap: Option<String>,
    pub client_header: HeaderName,
    /// How long a replica may show no progress before it is probed.
    pub probe: Option<Millis>,
}

impl Default for InferenceSpec {
    fn default() -> Self {
        Self { url: None, api_key: None, tap: None, client_header: DEFAULT_CLIENT_HEADER, probe: None }
    }
}

impl PartialEq for InferenceSpec {
    fn eq(&self, other: &Self) -> bool {
        let [our_key, their_key] =
            [self, other].map(|spec| spec.api_key.as_ref().map(ExposeSecret::expose_secret));
        our_key == their_key
            && (&self.url, &self.tap, &self.client_header, self.probe)
                == (&other.url, &other.tap, &other.client_header, other.probe)
    }
}

/// A key that people write with or without quotes, and turn off with `false`, `"off"` or `""`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "text, a number, or false")]
pub enum OptionalValue {
    Text(String),
    Number(f64),
    Flag(bool),
}

impl OptionalValue {
    /// It is `None` if the key is turned off.
    pub fn text(&self) -> Option<String> {
        let text = match self {
            Self::Text(text) => text.trim().to_owned(),
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
        };
        (!["", "off", "false"].contains(&text.to_lowercase().as_str())).then_some(text)
    }
}

/// Reads `11435`, `:11435`, `0.0.0.0:11435` or `http://localhost:11435`.
pub fn tap_address(typed: &str) -> Result<String> {
    let address = listen_address(typed, None);
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    ensure!(has_port, "a tap's address needs a port up to 65535; write one like 11435 or 127.0.0.1:11435");
    Ok(address)
}

/// The root of the routes of the server that has this metrics route.
pub fn inference_root(target: &TargetUrl) -> Url {
    let mut root = target.route("/");
    root.set_query(None);
    root
}

/// Takes a server's address, with or without one of its routes after it.
fn parse_inference_url(typed: &str) -> Result<Url> {
    let target: TargetUrl = typed.parse()?;
    ensure!(target.login().is_none(), "it cannot hold a user or a password; give a key as `api_key`");
    let mut root = inference_root(&target);
    let path = target.metrics().path();
    if !path.ends_with("/metrics") {
        // Any other path is a reverse proxy's prefix.
        let prefix = ["/api/chat", "/api/generate"].iter().find_map(|route| path.strip_suffix(route));
        root.set_path(&format!("{}/", prefix.unwrap_or(path)));
    }
    Ok(root)
}

impl EndpointDefinition {
    pub(super) fn inference_spec(&self, written_in: WrittenIn<'_>) -> Result<InferenceSpec> {
        let given = |key: &Option<OptionalValue>| key.as_ref().and_then(OptionalValue::text);
        let [url, header] =
            [&self.inference_url, &self.client_header].map(|key| key.as_deref().and_then(non_blank));
        let api_key = written_in.secret("api_key", self.api_key.as_ref())?;
        let lengths = [url, header, api_key.as_ref().map(ExposeSecret::expose_secret)]
            .map(|text| text.map_or(0, str::len));
        ensure!(
            lengths.into_iter().all(|length| length <= MAX_KEY_BYTES),
            "inference_url, client_header and api_key have at most {MAX_KEY_BYTES} bytes each"
        );
        let header = header.map(|name| name.trim_end_matches(':').parse::<HeaderName>()).transpose().ok();
        Ok(InferenceSpec {
            url: url.map(parse_inference_url).transpose().context("inference_url")?,
            api_key: api_key.as_ref().map(bare_token).transpose().context("api_key")?,
            tap: given(&self.tap).as_deref().map(tap_address).transpose()?,
            client_header: header
                .context("client_header must be a header's name, such as X-Team")?
                .unwrap_or(DEFAULT_CLIENT_HEADER),
            probe: given(&self.probe).as_deref().map(parse_duration).transpose().context("probe")?,
        })
    }

    /// Forgets a key that was stored with `earlier` if it would now be sent to another scheme, host or port.
    pub fn forget_key_if_moved(&mut self, earlier: &Self) {
        if !self.origins().is_subset(&earlier.origins()) {
            self.api_key = None;
        }
    }

    /// Where the key can be sent. Probes go to every replica, so the targets always count.
    fn origins(&self) -> HashSet<Origin> {
        let urls = self.inference_url.iter().chain(self.targets().iter().map(|target| &target.url));
        urls.filter_map(|url| Some(url.parse::<TargetUrl>().ok()?.metrics().origin())).collect()
    }
}

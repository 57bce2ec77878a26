//! A target's address, as people paste it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::{Host, Url};

use super::Credential;

/// Routes of an engine's API that people paste in place of its metrics route. A route comes
/// before any shorter one that it ends with.
const API_ROUTES: &[&str] = &[
    "/v1/mtplx/metrics/stream",
    "/v1/mtplx/snapshot",
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/embeddings",
    "/v1/responses",
    "/v1/messages",
    "/v1/models",
    "/generate",
    "/health",
    "/docs",
    "/v1",
];

const DATABRICKS_API: &str = "/api/2.0/serving-endpoints/";

/// The URL of a metrics route. Its `Display` holds no password and no query, so it is safe to show.
#[derive(Clone)]
pub struct TargetUrl {
    metrics: Url,
    login: Option<Credential>,
    workspace_id: Option<String>,
}

impl TargetUrl {
    /// The URL to fetch. Its query may hold a secret.
    pub fn metrics(&self) -> &Url {
        &self.metrics
    }

    /// Another route of the same server, which keeps a reverse proxy's prefix.
    pub fn route(&self, path: &str) -> Url {
        let current = self.metrics.path();
        let prefix = current.strip_suffix("/metrics").unwrap_or_default();
        let mut url = self.metrics.clone();
        url.set_path(&format!("{prefix}{path}"));
        url
    }

    /// The user and password that were pasted as part of the URL.
    pub fn login(&self) -> Option<&Credential> {
        self.login.as_ref()
    }

    /// Gives `host:port`, which is the name of an endpoint that was given none.
    pub fn authority(&self) -> String {
        let port = self.metrics.port_or_known_default().unwrap_or_default();
        format!("{}:{port}", self.metrics.host_str().unwrap_or_default())
    }

    /// What tells two targets apart. It is safe to show and to store.
    pub fn identity(&self) -> String {
        format!("{self}{}", self.model_query())
    }

    /// llama.cpp's router has a target for each `?model=`. Any other parameter may be a secret.
    fn model_query(&self) -> String {
        let model = self.metrics.query_pairs().find(|(key, _)| key == "model");
        model.map(|(_, model)| format!("?model={model}")).unwrap_or_default()
    }

    /// The name that a target has in pages and in `by=replica`: `host:port`, and any unusual path.
    pub fn short_name(&self) -> String {
        match self.databricks_endpoint() {
            Some(endpoint) => format!("{}/{endpoint}", self.metrics.host_str().unwrap_or_default()),
            None => {
                let path = self.metrics.path();
                let prefix = path.strip_suffix("/metrics").unwrap_or(path);
                format!("{}{prefix}{}", self.authority(), self.model_query())
            }
        }
    }

    /// The serving endpoint's name, where this is a Databricks URL.
    pub fn databricks_endpoint(&self) -> Option<&str> {
        self.metrics.path().strip_prefix(DATABRICKS_API)?.strip_suffix("/metrics")
    }

    /// The `?o=` of a pasted Databricks page, which picks the workspace on a shared host.
    pub fn workspace_id(&self) -> Option<&str> {
        self.workspace_id.as_deref()
    }
}

impl FromStr for TargetUrl {
    type Err = Error;

    // No message repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self> {
        let wrapping = |letter: char| letter.is_whitespace() || "\"'<>\u{feff}\u{200b}".contains(letter);
        let text = text.trim_matches(wrapping);
        let has_scheme = text.contains("://");
        let complete = match text {
            _ if has_scheme => text.to_owned(),
            _ if text.starts_with(':') => format!("http://localhost{text}"),
            _ => format!("http://{text}"),
        };
        let mut url = Url::parse(&complete)
            .map_err(|cause| anyhow!("that is not a URL ({cause}); write one like localhost:8000"))?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "a target's URL must start with http:// or https://, not {}://",
            url.scheme()
        );
        let login = take_login(&mut url);
        url.set_fragment(None);

        let mut workspace_id = None;
        if let Some(endpoint) = databricks_endpoint_in(url.path()) {
            workspace_id = url.query_pairs().find(|(key, _)| key == "o").map(|(_, id)| id.into_owned());
            url.set_path(&format!("{DATABRICKS_API}{endpoint}/metrics"));
            url.set_query(None);
            if !has_scheme && url.port().is_none() {
                url.set_scheme("https").ok();
            }
        } else {
            url.set_path(&metrics_path(url.path()));
            if !has_scheme && url.port() == Some(443) {
                url.set_scheme("https").ok();
            }
        }
        Ok(Self { metrics: url, login, workspace_id })
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    }
}

fn take_login(url: &mut Url) -> Option<Credential> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = Credential::Basic {
        user: decode(url.username()),
        password: SecretString::from(decode(url.password().unwrap_or_default())),
    };
    url.set_username("").ok();
    url.set_password(None).ok();
    Some(login)
}

/// Finds the name in a Databricks metrics URL, invocations URL or page address.
fn databricks_endpoint_in(path: &str) -> Option<String> {
    let prefixes = [DATABRICKS_API, "/serving-endpoints/", "/ml/endpoints/"];
    let rest = prefixes.iter().find_map(|prefix| path.strip_prefix(prefix))?;
    rest.split('/').next().filter(|name| !name.is_empty()).map(str::to_owned)
}

fn metrics_path(pasted: &str) -> String {
    let path = pasted.trim_end_matches('/');
    match API_ROUTES.iter().find_map(|route| path.strip_suffix(route)) {
        Some(prefix) => format!("{prefix}/metrics"),
        None if path.is_empty() => "/metrics".to_owned(),
        None => path.to_owned(),
    }
}

impl fmt::Display for TargetUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.metrics[..url::Position::AfterPath])
    }
}

impl fmt::Debug for TargetUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl PartialEq for TargetUrl {
    fn eq(&self, other: &Self) -> bool {
        self.metrics == other.metrics && self.login == other.login && self.workspace_id == other.workspace_id
    }
}

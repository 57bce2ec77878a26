//! A managed endpoint as it is stored. It holds credentials, so nothing here has `Debug`, and only
//! the registry serializes it. No I/O.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};
use reqwest::header::HeaderMap;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use crate::config::{EndpointName, EndpointSpec, TargetOptions, TargetSpec};
use crate::dialect::{ReadOptions, Selector};
use crate::input::{Credential, Credentials, TargetUrl, TypedDuration, check_interval, parse_headers};

const MAX_TARGETS: usize = 5000;
const MAX_URL_BYTES: usize = 4096;
const MAX_NAME_CHARACTERS: usize = 100;
const MAX_HEADERS: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    pub targets: Vec<Target>,
    pub paused: bool,
    pub this_host: Option<bool>,
}

/// One URL to scrape. Credentials and headers are write-only. Left out, they stay as they were for
/// the same URL; an empty one removes them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    #[schema(example = "localhost:8000")]
    pub url: String,
    /// What pages and `by=replica` call it, in place of `host:port`.
    pub name: Option<String>,
    #[serde(default)]
    pub paused: bool,
    #[schema(value_type = Option<String>, example = "5s")]
    pub interval: Option<TypedDuration>,
    #[schema(value_type = Option<String>)]
    pub timeout: Option<TypedDuration>,
    /// A bearer token.
    #[schema(write_only)]
    pub token: Option<String>,
    /// With `password`, for basic authentication.
    #[schema(write_only)]
    pub user: Option<String>,
    #[schema(write_only)]
    pub password: Option<String>,
    /// With `client_secret`, for Databricks' OAuth.
    #[schema(write_only)]
    pub client_id: Option<String>,
    #[schema(write_only)]
    pub client_secret: Option<String>,
    #[schema(write_only)]
    pub headers: Option<BTreeMap<String, String>>,
    /// PEM certificates to trust besides the system's.
    pub ca_pem: Option<String>,
    /// This endpoint's share of an exporter, by `gpu`, `pod`, `container` or `namespace`.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub select: Selector,
}

impl Definition {
    /// Checks everything that can be checked without the network.
    pub fn spec(&self, name: EndpointName) -> Result<EndpointSpec> {
        ensure!(!self.targets.is_empty(), "an endpoint needs at least one target, like localhost:8000");
        ensure!(self.targets.len() <= MAX_TARGETS, "an endpoint has at most {MAX_TARGETS} targets");
        let mut targets: Vec<TargetSpec> = Vec::new();
        let mut by_name = HashMap::new();
        for target in &self.targets {
            let spec = target.spec()?;
            match by_name.insert(spec.display_name(), spec.clone()) {
                None => targets.push(spec),
                Some(twin) if twin == spec => {}
                Some(_) => bail!("two targets are called {:?}; remove one or name it", spec.display_name()),
            }
        }
        Ok(EndpointSpec {
            paused: self.paused,
            this_host: self.this_host,
            ..EndpointSpec::new(name, targets)
        })
    }

    /// Where the target that pages call `name` is.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.targets.iter().position(|target| target.spec().is_ok_and(|spec| spec.display_name() == name))
    }
}

impl Target {
    pub fn spec(&self) -> Result<TargetSpec> {
        let name = given(&self.name);
        ensure!(
            name.is_none_or(
                |name| name.chars().count() <= MAX_NAME_CHARACTERS && !name.contains(char::is_control)
            ),
            "a target's name is one line of at most {MAX_NAME_CHARACTERS} characters"
        );
        let options = TargetOptions {
            credential: self.credential()?,
            headers: self.header_map()?,
            ca_pem: self.certificates()?,
            interval: self.interval.map(|interval| check_interval(interval.0)).transpose()?,
            timeout: self.timeout.map(|timeout| timeout.0),
            paused: self.paused,
            read: ReadOptions { select: self.select.clone(), ..ReadOptions::default() },
            ..TargetOptions::default()
        };
        Ok(TargetSpec { url: self.parsed_url()?, name: name.map(str::to_owned), options })
    }

    pub fn parsed_url(&self) -> Result<TargetUrl> {
        ensure!(self.url.len() <= MAX_URL_BYTES, "a target's URL has at most {MAX_URL_BYTES} bytes");
        self.url.parse()
    }

    /// Spells the URL in one way, and moves a login that was pasted with it among the credentials.
    pub fn tidied(mut self) -> Result<Self> {
        let url = self.parsed_url()?;
        if let Some(Credential::Basic { user, password }) = url.login() {
            self.user = Some(user.clone());
            self.password = Some(password.expose_secret().to_owned());
        }
        let mut whole = url.metrics().clone();
        if let Some(workspace) = url.workspace_id() {
            whole.query_pairs_mut().append_pair("o", workspace);
        }
        self.url = whole.into();
        Ok(self)
    }

    /// Takes over the secrets that this one leaves out, unless they would go to another scheme, host or port.
    pub fn keep_secrets_of(&mut self, earlier: &Self) {
        if !self.has_origin_of(earlier) {
            return;
        }
        let fields = [&self.token, &self.user, &self.password, &self.client_id, &self.client_secret];
        if fields.iter().all(|field| field.is_none()) {
            let Self { token, user, password, client_id, client_secret, .. } = earlier.clone();
            *self = Self { token, user, password, client_id, client_secret, ..std::mem::take(self) };
        }
        self.headers = self.headers.take().or_else(|| earlier.headers.clone());
    }

    pub fn has_origin_of(&self, other: &Self) -> bool {
        let origin = |target: &Self| Some(target.parsed_url().ok()?.metrics().origin());
        origin(self).is_some_and(|ours| Some(ours) == origin(other))
    }

    fn credential(&self) -> Result<Option<Credential>> {
        let user = given(&self.user).map(str::to_owned);
        let credentials = Credentials {
            token: given(&self.token).map(Into::into),
            // A pasted `user@host` or `:key@host` has only one of the two.
            password: self
                .password
                .as_deref()
                .filter(|text| user.is_some() || !text.is_empty())
                .map(Into::into),
            user: user.or_else(|| given(&self.password).map(|_| String::new())),
            client_id: given(&self.client_id).map(str::to_owned),
            client_secret: given(&self.client_secret).map(Into::into),
        };
        credentials.into_credential()
    }

    fn header_map(&self) -> Result<HeaderMap> {
        let headers = self.headers.iter().flatten();
        ensure!(headers.clone().count() <= MAX_HEADERS, "a target has at most {MAX_HEADERS} headers");
        parse_headers(headers.map(|(name, value)| (name.clone(), value.as_str().into())))
    }

    fn certificates(&self) -> Result<Option<String>> {
        let Some(pem) = given(&self.ca_pem) else { return Ok(None) };
        ensure!(
            crate::net::read_certificates(pem).is_ok() && !pem.contains("PRIVATE KEY"),
            "the CA must be certificates in PEM form, from -----BEGIN CERTIFICATE----- on, and no key"
        );
        Ok(Some(pem.to_owned()))
    }
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

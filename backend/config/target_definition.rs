//! The one definition of a target, which the config file, the flags, the API and the form all use.
//!
//! To add a key, add a field to `TargetDefinition` and pass it on in `options`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use super::{TargetOptions, TargetSpec, WrittenIn};
use crate::dialect::{CustomSeries, Mapping, ReadOptions, Selector};
use crate::input::{
    Credential, Credentials, SecretSource, TargetUrl, TypedDuration, check_interval, non_blank,
    parse_headers, read_text_file, resolve_path,
};
use crate::signal::ServingRole;

// These limits bound what the pages and the API can store. The config file has none.
const MAX_URL_BYTES: usize = 4096;
const MAX_NAME_CHARACTERS: usize = 100;
const MAX_HEADERS: usize = 32;
const MAX_SERIES: usize = 200;

/// One URL to scrape. Credentials and headers are write-only. Left out, they stay as they were for
/// the same URL; an empty one removes them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Target)]
pub struct TargetDefinition {
    #[serde(default)]
    #[schema(example = "localhost:8000", required = true)]
    pub url: String,
    /// What pages and `by=replica` call it, in place of `host:port`.
    pub name: Option<String>,
    /// A bearer token.
    #[schema(value_type = Option<String>, write_only)]
    pub token: Option<SecretSource>,
    /// With `password`, for basic authentication.
    #[schema(write_only)]
    pub user: Option<String>,
    #[schema(value_type = Option<String>, write_only)]
    pub password: Option<SecretSource>,
    /// With `client_secret`, for Databricks' OAuth.
    #[schema(value_type = Option<String>, write_only)]
    pub client_id: Option<SecretSource>,
    #[schema(value_type = Option<String>, write_only)]
    pub client_secret: Option<SecretSource>,
    #[schema(value_type = Option<BTreeMap<String, String>>, write_only)]
    pub headers: Option<BTreeMap<String, SecretSource>>,
    /// PEM certificates to trust besides the system's.
    pub ca_pem: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore, value_type = Option<String>)]
    pub ca_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore, value_type = Option<String>)]
    pub proxy: Option<SecretSource>,
    #[schema(value_type = Option<String>, example = "5s")]
    pub interval: Option<TypedDuration>,
    #[schema(value_type = Option<String>)]
    pub timeout: Option<TypedDuration>,
    #[serde(default)]
    pub paused: bool,
    /// This endpoint's share of an exporter, by `gpu`, `pod`, `container` or `namespace`.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub select: Selector,
    /// Further series to chart and export, each with the keys that it has in the config file.
    #[serde(default)]
    #[schema(value_type = Vec<Object>)]
    pub series: Vec<CustomSeries>,
    /// Series to read as inferscope's own signals, each with the keys that it has in the config file.
    #[serde(default)]
    #[schema(value_type = Vec<Object>)]
    pub map: Vec<Mapping>,
    /// `prefill`, `decode` or `unified`, for a replica whose metrics do not say which it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
}

impl TargetDefinition {
    pub fn at(url: &str) -> Self {
        Self { url: url.to_owned(), ..Self::default() }
    }

    /// Checks everything that can be checked without the network.
    pub fn spec(&self, written_in: WrittenIn<'_>) -> Result<TargetSpec> {
        ensure!(non_blank(&self.url).is_some(), "a target needs a url, such as localhost:8000");
        if written_in == WrittenIn::Managed {
            self.check_limits()?;
        }
        Ok(TargetSpec {
            url: self.url.parse()?,
            name: self.given_name().map(str::to_owned),
            options: self.options(written_in)?,
        })
    }

    /// Checks every key but `url` and `name`. Discovered targets and URL arguments have only these.
    pub fn options(&self, written_in: WrittenIn<'_>) -> Result<TargetOptions> {
        written_in.require_config("ca_file", self.ca_file.is_some())?;
        written_in.require_config("proxy", self.proxy.is_some())?;
        let headers = self.headers.iter().flatten().map(|(name, value)| {
            Ok((name.clone(), written_in.secret("headers", Some(value))?.unwrap_or_default()))
        });
        let proxy = written_in.secret("proxy", self.proxy.as_ref())?.map(|proxy| {
            let url =
                url::Url::parse(proxy.expose_secret()).ok().filter(|url| url.scheme().starts_with("http"));
            url.context("the proxy is not a URL; write one like http://proxy:3128")
        });
        Ok(TargetOptions {
            credential: self.credential(written_in)?,
            headers: parse_headers(headers.collect::<Result<Vec<_>>>()?)?,
            ca_pem: self.certificates(written_in)?,
            proxy: proxy.transpose()?,
            interval: self.interval.map(|interval| check_interval(interval.0)).transpose()?,
            timeout: self.timeout.map(|timeout| timeout.0),
            paused: self.paused,
            pod: None,
            read: ReadOptions {
                is_tapped: false,
                select: self.select.clone(),
                series: self.series.clone(),
                map: self.map.clone(),
                role: self.serving_role()?,
            },
        })
    }

    pub fn parsed_url(&self) -> Result<TargetUrl> {
        self.url.parse()
    }

    /// Gives the URL its standard spelling, and moves a login that was pasted with it to the credentials.
    pub fn normalized(mut self) -> Result<Self> {
        let url = self.spec(WrittenIn::Managed)?.url;
        if let Some(Credential::Basic { user, password }) = url.login() {
            self.user = Some(user.clone());
            self.password = Some(SecretSource::Text(password.clone()));
        }
        let mut whole = url.metrics().clone();
        if let Some(workspace) = url.workspace_id() {
            whole.query_pairs_mut().append_pair("o", workspace);
        }
        self.url = whole.into();
        Ok(self)
    }

    /// Copies the secrets that this definition leaves out, unless that would send them to another
    /// scheme, host or port.
    pub fn keep_secrets_of(&mut self, earlier: &Self) {
        if !self.has_origin_of(earlier) {
            return;
        }
        let secrets = [&self.token, &self.password, &self.client_id, &self.client_secret];
        if self.user.is_none() && secrets.iter().all(|secret| secret.is_none()) {
            let Self { token, user, password, client_id, client_secret, .. } = earlier.clone();
            *self = Self { token, user, password, client_id, client_secret, ..std::mem::take(self) };
        }
        self.headers = self.headers.take().or_else(|| earlier.headers.clone());
    }

    pub fn has_origin_of(&self, other: &Self) -> bool {
        let origin = |target: &Self| Some(target.parsed_url().ok()?.metrics().origin());
        origin(self).is_some_and(|ours| Some(ours) == origin(other))
    }

    fn serving_role(&self) -> Result<Option<ServingRole>> {
        let parse = |typed: &str| {
            ServingRole::of_worker(&typed.to_lowercase()).with_context(|| {
                format!("{typed:?} is not a target's role; write prefill, decode or unified")
            })
        };
        self.role.as_deref().and_then(non_blank).map(parse).transpose()
    }

    fn given_name(&self) -> Option<&str> {
        self.name.as_deref().and_then(non_blank)
    }

    fn check_limits(&self) -> Result<()> {
        ensure!(self.url.len() <= MAX_URL_BYTES, "a target's URL has at most {MAX_URL_BYTES} bytes");
        let is_short_line =
            |name: &str| name.chars().count() <= MAX_NAME_CHARACTERS && !name.contains(char::is_control);
        ensure!(
            self.given_name().is_none_or(is_short_line),
            "a target's name is one line of at most {MAX_NAME_CHARACTERS} characters"
        );
        let headers = self.headers.as_ref().map_or(0, BTreeMap::len);
        ensure!(headers <= MAX_HEADERS, "a target has at most {MAX_HEADERS} headers");
        ensure!(
            self.series.len() + self.map.len() <= MAX_SERIES,
            "a target has at most {MAX_SERIES} entries in `series` and `map` together"
        );
        Ok(())
    }

    fn credential(&self, written_in: WrittenIn<'_>) -> Result<Option<Credential>> {
        let client_id = written_in.secret("client_id", self.client_id.as_ref())?;
        let mut credentials = Credentials {
            token: written_in.secret("token", self.token.as_ref())?,
            user: self.user.clone(),
            password: written_in.secret("password", self.password.as_ref())?,
            client_id: client_id.map(|id| id.expose_secret().to_owned()),
            client_secret: written_in.secret("client_secret", self.client_secret.as_ref())?,
        };
        if written_in == WrittenIn::Managed {
            // A pasted `user@host` or `:key@host` has only one of the two. A password keeps its spaces.
            let user = self.user.as_deref().and_then(non_blank);
            let is_basic = user.is_some() || credentials.password.is_some();
            let password = self.password.as_ref().and_then(SecretSource::literal);
            credentials.user = is_basic.then(|| user.unwrap_or_default().to_owned());
            credentials.password = password.filter(|_| is_basic).map(Into::into);
        }
        Ok(match (credentials.into_credential()?, &self.token, written_in) {
            (_, Some(SecretSource::File { file }), WrittenIn::Config { folder }) => {
                Some(Credential::BearerFile(resolve_path(folder, file)))
            }
            (credential, ..) => credential,
        })
    }

    fn certificates(&self, written_in: WrittenIn<'_>) -> Result<Option<String>> {
        let pem = self.ca_pem.as_deref().and_then(non_blank);
        if let (Some(file), WrittenIn::Config { folder }) = (&self.ca_file, written_in) {
            ensure!(pem.is_none(), "give either ca_file or ca_pem, not both");
            return read_text_file(&resolve_path(folder, file)).map(Some);
        }
        ensure!(
            pem.is_none_or(|pem| crate::net::read_certificates(pem).is_ok() && !pem.contains("PRIVATE KEY")),
            "the CA must be certificates in PEM form, from -----BEGIN CERTIFICATE----- on, and no key"
        );
        Ok(pem.map(str::to_owned))
    }
}

/// Reads headers that are written as `Name: value`. The values of a repeated name are joined, as in HTTP.
pub fn parse_header_lines<'a>(
    lines: impl IntoIterator<Item = &'a str>,
) -> Result<BTreeMap<String, SecretSource>> {
    let mut values: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for line in lines.into_iter().filter_map(non_blank) {
        let (name, value) = line.split_once(':').context("write a header as \"Name: value\"")?;
        values.entry(name).or_default().push(value.trim());
    }
    Ok(values
        .into_iter()
        .map(|(name, values)| (name.to_owned(), values.join(", ").as_str().into()))
        .collect())
}

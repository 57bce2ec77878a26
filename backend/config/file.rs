//! The TOML file, as it is written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{EndpointSpec, TargetOptions, TargetSpec};
use crate::dialect::{CustomSeries, Mapping, ReadOptions, Selector};
use crate::discover::{self, Discovery};
use crate::input::{
    Credential, Credentials, SecretSource, TypedDuration, check_interval, parse_headers, read_text_file,
};

/// Reads any TOML file into `T`. An error names the line but never shows it, as it may hold a secret.
pub fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text_file(path)?;
    toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        anyhow!("{}, line {line}: {}", path.display(), without_quoted_value(error.message().trim()))
    })
}

/// serde's `invalid type: string "…", expected a map` repeats what was written.
pub fn without_quoted_value(message: &str) -> String {
    match (message.starts_with("invalid type: string"), message.rsplit_once(", expected ")) {
        (true, Some((_, expected))) => format!("text was given where {expected} is expected"),
        _ => message.replace('\n', "; "),
    }
}

/// One `[[endpoint]]`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndpointTable {
    name: String,
    /// URLs that need no further keys.
    #[serde(default)]
    targets: Vec<String>,
    #[serde(default)]
    target: Vec<TargetTable>,
    #[serde(default)]
    discover: Vec<DiscoverTable>,
    #[serde(default)]
    paused: bool,
    this_host: Option<bool>,
    #[serde(default)]
    this_host_select: Selector,
}

/// One `[[endpoint.target]]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TargetTable {
    url: Option<String>,
    name: Option<String>,
    token: Option<SecretSource>,
    user: Option<String>,
    password: Option<SecretSource>,
    client_id: Option<SecretSource>,
    client_secret: Option<SecretSource>,
    headers: BTreeMap<String, SecretSource>,
    ca_file: Option<PathBuf>,
    proxy: Option<SecretSource>,
    interval: Option<TypedDuration>,
    timeout: Option<TypedDuration>,
    paused: bool,
    select: Selector,
    series: Vec<CustomSeries>,
    map: Vec<Mapping>,
}

/// One `[[endpoint.discover]]`: where to look, and the keys that every target found will have.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct DiscoverTable {
    #[serde(flatten)]
    source: discover::Keys,
    #[serde(flatten)]
    target: TargetTable,
}

impl EndpointTable {
    /// Relative paths start at `folder`, the file's own.
    pub fn check(self, folder: &Path) -> Result<EndpointSpec> {
        let name = self.name.clone();
        self.into_spec(folder).with_context(|| format!("endpoint {name:?}"))
    }

    fn into_spec(self, folder: &Path) -> Result<EndpointSpec> {
        let plain =
            self.targets.into_iter().map(|url| TargetTable { url: Some(url), ..TargetTable::default() });
        let targets = plain.chain(self.target).enumerate();
        let targets = targets
            .map(|(index, table)| table.into_spec(folder).with_context(|| format!("target {}", index + 1)));
        let discovery = self.discover.into_iter().map(|DiscoverTable { source, target }| {
            ensure!(
                target.url.is_none() && target.name.is_none(),
                "a discover table takes no url or name; write dns, srv, file or http"
            );
            Ok((Discovery::new(source, folder)?, target.into_options(folder)?))
        });
        let spec = EndpointSpec {
            name: self.name.parse()?,
            targets: targets.collect::<Result<_>>()?,
            discovery: discovery.collect::<Result<_>>()?,
            paused: self.paused,
            this_host: self.this_host,
            this_host_select: self.this_host_select,
        };
        ensure!(
            !spec.targets.is_empty() || !spec.discovery.is_empty() || spec.this_host == Some(true),
            "it has nothing to scrape; add targets = [\"localhost:8000\"]"
        );
        Ok(spec)
    }
}

impl TargetTable {
    fn into_spec(mut self, folder: &Path) -> Result<TargetSpec> {
        let url = self.url.take().context("it has no url; add url = \"localhost:8000\"")?.parse()?;
        let name = self.name.take().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        Ok(TargetSpec { url, name, options: self.into_options(folder)? })
    }

    fn into_options(self, folder: &Path) -> Result<TargetOptions> {
        let read =
            |source: &Option<SecretSource>| source.as_ref().map(|source| source.read(folder)).transpose();
        let credentials = Credentials {
            token: read(&self.token)?,
            user: self.user,
            password: read(&self.password)?,
            client_id: read(&self.client_id)?.map(|id| id.expose_secret().to_owned()),
            client_secret: read(&self.client_secret)?,
        };
        let credential = match (credentials.into_credential()?, self.token) {
            (_, Some(SecretSource::File { file })) => Some(Credential::BearerFile(folder.join(file))),
            (credential, _) => credential,
        };
        let headers = self.headers.into_iter().map(|(name, source)| Ok((name, source.read(folder)?)));
        let proxy = read(&self.proxy)?.map(|proxy| {
            let url =
                url::Url::parse(proxy.expose_secret()).ok().filter(|url| url.scheme().starts_with("http"));
            url.context("the proxy is not a URL; write one like http://proxy:3128")
        });
        Ok(TargetOptions {
            credential,
            headers: parse_headers(headers.collect::<Result<Vec<_>>>()?)?,
            ca_pem: self.ca_file.map(|file| read_text_file(&folder.join(file))).transpose()?,
            proxy: proxy.transpose()?,
            interval: self.interval.map(|interval| check_interval(interval.0)).transpose()?,
            timeout: self.timeout.map(|timeout| timeout.0),
            paused: self.paused,
            read: ReadOptions { select: self.select, series: self.series, map: self.map },
        })
    }
}

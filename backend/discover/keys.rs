//! The config keys of a discovery source, and their checks.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::groups::UrlDefaults;
use super::kubernetes::{Cluster, Selection};
use super::{Discovery, Method, Source, dns, file, http};
use crate::input::{TypedDuration, one_or_many, resolve_path, text_or_number};
use crate::signal::Millis;

const FILE_REFRESH: Millis = Millis::seconds(2);
const NETWORK_REFRESH: Millis = Millis::seconds(10);
const MIN_REFRESH: Millis = Millis(100);
const ONE_SOURCE: &str =
    "each [[endpoint.discover]] needs exactly one of `dns`, `srv`, `file`, `http` and `kubernetes`";

/// The keys of one `[[endpoint.discover]]` table that say where to look.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Keys {
    pub dns: Option<String>,
    pub srv: Option<String>,
    pub file: Option<String>,
    pub http: Option<String>,
    /// A label selector, such as `app=vllm`.
    pub kubernetes: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub namespace: Vec<String>,
    pub kubeconfig: Option<String>,
    #[serde(deserialize_with = "text_or_number")]
    pub port: Option<String>,
    pub http_token_file: Option<String>,
    pub name_server: Option<String>,
    pub scheme: Option<String>,
    pub path: Option<String>,
    pub refresh: Option<TypedDuration>,
}

impl Discovery {
    /// Relative paths start from `config_folder`.
    pub fn new(keys: Keys, config_folder: &Path) -> Result<Self> {
        let by_dns = keys.dns.is_some() || keys.srv.is_some();
        ensure!(by_dns || keys.name_server.is_none(), "`name_server` needs `dns` or `srv` beside it");
        ensure!(
            keys.http.is_some() || keys.http_token_file.is_none(),
            "`http_token_file` needs `http` beside it"
        );
        let defaults = UrlDefaults::new(keys.scheme.as_deref(), keys.path.as_deref())?;
        let name_server = keys.name_server.as_deref().map(parse_name_server).transpose()?;
        let polled = (&keys.dns, &keys.srv, &keys.file, &keys.http);
        if let Some(labels) = &keys.kubernetes {
            ensure!(matches!(polled, (None, None, None, None)), "{ONE_SOURCE}");
            return Ok(Self(Method::Pods(keys.cluster(labels, defaults, config_folder)?)));
        }
        ensure!(
            keys.namespace.is_empty() && keys.kubeconfig.is_none() && keys.port.is_none(),
            "`namespace`, `kubeconfig` and `port` need `kubernetes` beside them"
        );
        let source = match polled {
            (Some(name), None, None, None) => {
                Source::Dns(dns::DnsSource::addresses(name, name_server, &defaults)?)
            }
            (None, Some(name), None, None) => {
                Source::Dns(dns::DnsSource::services(name, name_server, defaults)?)
            }
            (None, None, Some(pattern), None) => {
                Source::Files(file::FileSource::new(config_folder, pattern, defaults)?)
            }
            (None, None, None, Some(url)) => {
                let token_file = keys.http_token_file.map(|path| resolve_path(config_folder, path.trim()));
                Source::Http(http::HttpSource::new(url, token_file, defaults)?)
            }
            _ => bail!("{ONE_SOURCE}"),
        };
        let usual = if keys.file.is_some() { FILE_REFRESH } else { NETWORK_REFRESH };
        let refresh = keys.refresh.map_or(usual, |typed| typed.0);
        ensure!(refresh >= MIN_REFRESH, "`refresh` must be at least {MIN_REFRESH}");
        Ok(Self(Method::Poll { source, refresh }))
    }
}

impl Keys {
    fn cluster(&self, labels: &str, defaults: UrlDefaults, config_folder: &Path) -> Result<Cluster> {
        // An empty selector would match every pod.
        ensure!(
            !labels.trim().is_empty(),
            "`kubernetes` is empty; give a label selector such as \"app=vllm\""
        );
        let port = self.port.as_ref().map(|port| port.trim().to_owned());
        let selection = Selection { labels: labels.trim().to_owned(), port, defaults };
        let kubeconfig = self.kubeconfig.as_ref().map(|path| resolve_path(config_folder, path.trim()));
        Cluster::new(kubeconfig, &self.namespace, Some(selection))
    }
}

fn parse_name_server(text: &str) -> Result<SocketAddr> {
    let text = text.trim();
    text.parse()
        .or_else(|_| {
            text.trim_matches(['[', ']']).parse().map(|address: IpAddr| SocketAddr::new(address, 53))
        })
        .map_err(|_| anyhow!("write an IP address such as 10.96.0.10 or 127.0.0.1:8600"))
        .with_context(|| format!("{text:?} cannot be a `name_server`"))
}

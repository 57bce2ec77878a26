//! A, AAAA and SRV records: a Kubernetes headless Service, Compose's replicas, Consul.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{Name, RData, RecordType};

use super::groups::UrlDefaults;
use crate::input::TargetUrl;

const CONCURRENT_LOOK_UPS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    name: Name,
    records: Records,
    /// In place of the system's.
    name_server: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq)]
enum Records {
    /// Each address takes the place of this URL's host.
    Addresses(Box<TargetUrl>),
    Services(UrlDefaults),
}

impl Question {
    pub fn addresses(typed: &str, name_server: Option<SocketAddr>, defaults: &UrlDefaults) -> Result<Self> {
        let url: TargetUrl = defaults.complete(typed).parse().context("`dns` is wrong")?;
        ensure!(url.login().is_none(), "`dns` cannot hold a password; give it as a key of the same table");
        let name =
            url.metrics().domain().context("`dns` needs a name and a port, such as vllm.ml.svc:8000")?;
        Ok(Self { name: parse_name(name)?, records: Records::Addresses(Box::new(url)), name_server })
    }

    pub fn services(typed: &str, name_server: Option<SocketAddr>, defaults: UrlDefaults) -> Result<Self> {
        Ok(Self { name: parse_name(typed.trim())?, records: Records::Services(defaults), name_server })
    }

    pub async fn ask(&self) -> Result<Vec<TargetUrl>> {
        let urls = self.urls().await.with_context(|| format!("cannot look up {} in DNS", self.name))?;
        urls.iter().map(|url| url.parse()).collect()
    }

    async fn urls(&self) -> Result<Vec<String>> {
        // A new resolver has no cache, which would keep a replica that has gone.
        let resolver = self.resolver()?;
        match &self.records {
            Records::Addresses(template) => {
                let with_host = |address| {
                    let mut url = template.metrics().clone();
                    url.set_ip_host(address).ok();
                    url.into()
                };
                Ok(addresses(&resolver, &self.name).await?.into_iter().map(with_host).collect())
            }
            Records::Services(defaults) => {
                let hosts = self.service_hosts(&resolver).await?;
                Ok(hosts.iter().map(|host| defaults.complete(host)).collect())
            }
        }
    }

    /// Each as `host:port`.
    async fn service_hosts(&self, resolver: &TokioResolver) -> Result<Vec<String>> {
        let services = records(resolver, &self.name, RecordType::SRV).await?;
        let services = services.into_iter().filter_map(|record| match record {
            // A target of `.` says that there is no such service.
            RData::SRV(service) if !service.target.is_root() => Some(service),
            _ => None,
        });
        if self.name_server.is_none() {
            let named = |one: SRV| format!("{}:{}", one.target.to_ascii().trim_end_matches('.'), one.port);
            return Ok(services.map(named).collect());
        }
        // Scrapes use the system's resolver, which does not know this server's names.
        let resolve = async |service: SRV| {
            let first = addresses(resolver, &service.target).await?.into_iter().min();
            anyhow::Ok(first.map(|address| SocketAddr::new(address, service.port).to_string()))
        };
        let look_ups: Vec<_> = services.map(resolve).collect();
        let hosts: Vec<_> = stream::iter(look_ups).buffered(CONCURRENT_LOOK_UPS).try_collect().await?;
        Ok(hosts.into_iter().flatten().collect())
    }

    fn resolver(&self) -> Result<TokioResolver> {
        let Some(address) = self.name_server else { return Ok(TokioResolver::builder_tokio()?.build()?) };
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        for connection in &mut server.connections {
            connection.port = address.port();
        }
        let config = ResolverConfig::from_name_servers(vec![server]);
        Ok(TokioResolver::builder_with_config(config, TokioRuntimeProvider::default()).build()?)
    }
}

fn parse_name(text: &str) -> Result<Name> {
    let name = Name::from_str_relaxed(text).ok().filter(|name| name.num_labels() > 0);
    name.with_context(|| format!("{text:?} is not a DNS name like _http._tcp.vllm.ml.svc"))
}

/// IPv6 only where there is no IPv4: a replica that has both would be counted twice.
async fn addresses(resolver: &TokioResolver, name: &Name) -> Result<Vec<IpAddr>> {
    let mut found = records(resolver, name, RecordType::A).await?;
    if !found.iter().any(|record| record.ip_addr().is_some()) {
        found = records(resolver, name, RecordType::AAAA).await?;
    }
    Ok(found.iter().filter_map(RData::ip_addr).collect())
}

/// "No such name" is an answer, not a failure: it is how a Service with no pods answers.
async fn records(resolver: &TokioResolver, name: &Name, kind: RecordType) -> Result<Vec<RData>> {
    match resolver.lookup(name.clone(), kind).await {
        Ok(lookup) => Ok(lookup.answers().iter().map(|record| record.data.clone()).collect()),
        Err(error) if error.is_no_records_found() => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}

//! Finds replicas in A, AAAA and SRV records, as Kubernetes, Compose and Consul publish them.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{Name, RData, RecordType};

use super::Resolver;
use super::groups::UrlDefaults;
use crate::input::TargetUrl;

const MAX_CONCURRENT_LOOK_UPS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct DnsSource {
    name: Name,
    records: Records,
    /// The server to ask in place of the system's.
    name_server: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq)]
enum Records {
    /// Each address takes the place of this URL's host.
    Addresses(Box<TargetUrl>),
    Services(UrlDefaults),
}

impl DnsSource {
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

    pub async fn look_up(&self) -> Result<Vec<TargetUrl>> {
        let urls = self.urls().await.with_context(|| format!("cannot look up {} in DNS", self.name))?;
        urls.iter().map(|url| url.parse()).collect()
    }

    async fn urls(&self) -> Result<Vec<String>> {
        // A new resolver has no cache, which would keep a replica that has gone.
        let resolver = Resolver::new(self.name_server)?;
        match &self.records {
            Records::Addresses(template) => {
                let with_host = |address| {
                    let mut url = template.metrics().clone();
                    url.set_ip_host(address).ok();
                    url.into()
                };
                Ok(resolver.addresses(&self.name).await?.into_iter().map(with_host).collect())
            }
            Records::Services(defaults) => {
                let hosts = self.service_hosts(&resolver).await?;
                Ok(hosts.iter().map(|host| defaults.complete(host)).collect())
            }
        }
    }

    /// Gives each of the service's replicas as `host:port`.
    async fn service_hosts(&self, resolver: &Resolver) -> Result<Vec<String>> {
        let services = resolver.records(&self.name, RecordType::SRV).await?;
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
            let first = resolver.addresses(&service.target).await?.into_iter().min();
            anyhow::Ok(first.map(|address| SocketAddr::new(address, service.port).to_string()))
        };
        let look_ups: Vec<_> = services.map(resolve).collect();
        let hosts: Vec<_> = stream::iter(look_ups).buffered(MAX_CONCURRENT_LOOK_UPS).try_collect().await?;
        Ok(hosts.into_iter().flatten().collect())
    }
}

fn parse_name(text: &str) -> Result<Name> {
    let name = Name::from_str_relaxed(text).ok().filter(|name| name.num_labels() > 0);
    name.with_context(|| format!("{text:?} is not a DNS name like _http._tcp.vllm.ml.svc"))
}

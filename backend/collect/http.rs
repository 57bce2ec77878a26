//! HTTP clients, and the rule on which addresses they may reach.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Proxy};
use tower::BoxError;
use url::{Host, Url};

use crate::config::{Source, TargetSpec, TargetUrl, is_loopback};
use crate::dialect::Problem;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 3;

/// A client for `url` that follows no redirect, since a redirect would carry credentials elsewhere.
pub fn client_builder(url: &Url) -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(concat!("inferscope/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .referer(false)
        .connect_timeout(CONNECT_TIMEOUT);
    // Loading the system's roots fails where there are none, and plain HTTP needs none.
    let builder = if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) };
    // reqwest would send even loopback requests to `HTTP_PROXY`.
    if is_loopback(url) { builder.no_proxy() } else { builder }
}

/// Where clouds put their metadata services, which hand out the machine's credentials.
pub fn is_link_local(address: IpAddr) -> bool {
    /// AWS's IPv6 metadata address is unique-local, not link-local, but is the same danger.
    const AWS_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address == AWS_METADATA,
    }
}

/// An address written as such never reaches a resolver, so it is checked apart.
pub fn names_link_local_address(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => is_link_local(address.into()),
        Some(Host::Ipv6(address)) => is_link_local(address.into()),
        _ => false,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the address is link-local")]
pub struct LinkLocalRefused;

async fn resolve_guarded(host: &str) -> Result<Vec<SocketAddr>, BoxError> {
    let found: Vec<_> = tokio::net::lookup_host((host, 0)).await?.collect();
    if found.iter().any(|address| is_link_local(address.ip())) {
        Err(LinkLocalRefused.into())
    } else {
        Ok(found)
    }
}

/// Looks the name up and connects to nothing. A name that does not resolve yet is let through.
pub async fn refuse_link_local(url: &TargetUrl) -> Result<(), Problem> {
    let refused = match url.metrics().domain() {
        Some(name) => resolve_guarded(name).await.is_err_and(|error| error.is::<LinkLocalRefused>()),
        None => names_link_local_address(url.metrics()),
    };
    if refused { Err(super::problem::link_local()) } else { Ok(()) }
}

/// Checks at each connection, so a name that later moves to such an address is refused too.
pub struct GuardedResolver;

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(resolve_guarded(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

/// Everything about a target that its client is built from.
#[derive(PartialEq, Eq, Hash)]
struct ClientKind {
    scheme: String,
    ca_pem: Option<String>,
    proxy: Option<Url>,
    source: Source,
}

/// A client holds its root certificates, so thousands of targets share a few.
pub fn scrape_client(target: &TargetSpec, source: Source) -> Result<Client> {
    static CLIENTS: LazyLock<Mutex<HashMap<ClientKind, Client>>> = LazyLock::new(Mutex::default);
    let url = target.url.metrics();
    let kind = ClientKind {
        scheme: url.scheme().to_owned(),
        ca_pem: target.options.ca_pem.clone(),
        proxy: target.options.proxy.clone(),
        source,
    };
    let mut clients = CLIENTS.lock();
    if let Some(client) = clients.get(&kind) {
        return Ok(client.clone());
    }
    let client = build_scrape_client(url, &kind)?;
    clients.insert(kind, client.clone());
    Ok(client)
}

fn build_scrape_client(url: &Url, kind: &ClientKind) -> Result<Client> {
    let mut builder = client_builder(url).no_proxy().pool_max_idle_per_host(1);
    if let Some(proxy) = &kind.proxy {
        builder = builder.proxy(Proxy::all(proxy.clone()).map_err(reqwest::Error::without_url)?);
    }
    if let (Some(pem), "https") = (&kind.ca_pem, url.scheme()) {
        builder = builder.tls_certs_merge(read_certificates(pem)?);
    }
    builder = match kind.source {
        Source::Managed => builder.dns_resolver(Arc::new(GuardedResolver)),
        // Some engines answer `/metrics` with a redirect to `/metrics/`.
        Source::Config => builder.redirect(Policy::custom(|attempt| {
            let same_server = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
            if same_server && attempt.previous().len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        })),
    };
    builder.build().context("TLS cannot be set up; install the system's CA certificates or set ca_file")
}

pub fn read_certificates(pem: &str) -> Result<Vec<Certificate>> {
    let certificates = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
    ensure!(!certificates.is_empty(), "the CA file holds no certificate; it should be in PEM format");
    Ok(certificates)
}

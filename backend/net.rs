//! Outgoing HTTP: how a client is built, and the rule on which addresses it may reach.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder};
use tower::BoxError;
use url::{Host, Url};

use crate::input::is_loopback;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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

pub async fn resolve_guarded(host: &str) -> Result<Vec<SocketAddr>, BoxError> {
    let found: Vec<_> = tokio::net::lookup_host((host, 0)).await?.collect();
    if found.iter().any(|address| is_link_local(address.ip())) {
        Err(LinkLocalRefused.into())
    } else {
        Ok(found)
    }
}

/// Checks at each connection, so a name that later moves to such an address is refused too.
pub struct GuardedResolver;

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(resolve_guarded(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

pub fn read_certificates(pem: &str) -> Result<Vec<Certificate>> {
    let certificates = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
    ensure!(!certificates.is_empty(), "the CA file holds no certificate; it should be in PEM format");
    Ok(certificates)
}

//! Where a request comes from and what it was addressed to.

use std::net::IpAddr;

use axum::http::{HeaderMap, header};
use url::{Host, Url};

use crate::web::{Settings, WebError};

pub fn foreign_origin() -> WebError {
    WebError::forbidden(
        "this request came from another web site's page; if it came through your own proxy, set --public-url",
    )
}

/// What the connection and the headers say about where a request comes from.
pub struct RequestOrigin {
    pub peer: IpAddr,
    /// The client's address. It is the peer's, unless a trusted proxy forwards another.
    pub client: IpAddr,
    /// Where the client thinks the server is, as in `https://example.com`.
    pub own_origin: String,
    /// The client speaks HTTPS to a proxy.
    pub is_encrypted: bool,
    /// `Host` is `localhost` or a loopback address, which no other web site can use as its own name.
    pub is_addressed_to_loopback: bool,
    pub is_addressed_to_public_url: bool,
    /// A proxy, trusted or not, says that the request comes from another machine.
    pub is_forwarded_for_remote_client: bool,
    /// A page of another web site made the request.
    pub has_foreign_origin: bool,
}

impl RequestOrigin {
    pub fn new(settings: &Settings, peer: IpAddr, headers: &HeaderMap) -> Self {
        let peer = peer.to_canonical();
        let first = |name: &str| headers.get(name)?.to_str().ok()?.split(',').next().map(str::trim);
        let host = first("host").unwrap_or("localhost");
        // A web page cannot add these headers to a request for another site, so they need no trusted proxy.
        let outer_host = first("x-forwarded-host").unwrap_or(host);
        let scheme = if first("x-forwarded-proto") == Some("https") { "https" } else { "http" };

        let hops: Vec<Option<IpAddr>> = ["x-real-ip", "x-forwarded-for"]
            .into_iter()
            .flat_map(|name| headers.get_all(name))
            .flat_map(|value| value.to_str().unwrap_or_default().split(','))
            .map(|hop| hop.trim().parse().ok().map(|address: IpAddr| address.to_canonical()))
            .collect();
        let public_origin = settings.public_origin();
        let is_own = |origin: &str| {
            Some(origin) == public_origin || names_host(origin, host) || names_host(origin, outer_host)
        };
        Self {
            peer,
            client: client_behind(settings, peer, &hops),
            own_origin: public_origin.map_or_else(|| format!("{scheme}://{outer_host}"), str::to_owned),
            is_encrypted: scheme == "https"
                || first("origin").is_some_and(|origin| origin.starts_with("https:")),
            is_addressed_to_loopback: is_loopback(host),
            is_addressed_to_public_url: public_origin.is_some_and(|origin| names_host(origin, host)),
            is_forwarded_for_remote_client: headers.contains_key(header::FORWARDED)
                || !is_loopback(outer_host)
                || hops.iter().any(|hop| !hop.is_some_and(|address| address.is_loopback())),
            has_foreign_origin: headers
                .get(header::ORIGIN)
                .is_some_and(|origin| !origin.to_str().is_ok_and(is_own)),
        }
    }
}

/// Finds the client's address. Each proxy appends the address of its own peer, so the list is read from the
/// right, and is believed only as far as the first address that is not a trusted proxy.
fn client_behind(settings: &Settings, peer: IpAddr, hops: &[Option<IpAddr>]) -> IpAddr {
    let mut client = peer;
    for hop in hops.iter().rev().map_while(|hop| *hop) {
        if !settings.trusts(client) {
            break;
        }
        client = hop;
    }
    client
}

fn parse_host(host: &str) -> Option<Url> {
    Url::parse(&format!("host://{host}"))
        .ok()
        .filter(|url| url.username().is_empty() && url.path().is_empty())
}

/// A `Host` without a port matches any, since nginx's `$host` drops it.
fn names_host(origin: &str, host: &str) -> bool {
    Url::parse(origin).ok().zip(parse_host(host)).is_some_and(|(origin, host)| {
        origin.host_str().zip(host.host_str()).is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
            && host.port().is_none_or(|port| origin.port_or_known_default() == Some(port))
    })
}

fn is_loopback(host: &str) -> bool {
    match parse_host(host).and_then(|url| Host::parse(url.host_str()?).ok()) {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

//! Building HTTP clients, the addresses that they may reach, reading replies, and opening a port.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::RETRY_AFTER;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Response};
use tokio::net::{TcpListener, TcpSocket};
use tower::BoxError;
use url::{Host, Url};

use crate::input::is_loopback;
use crate::signal::UnixMs;

pub const USER_AGENT: &str = concat!("inferscope/", env!("CARGO_PKG_VERSION"));
/// Past the default of 128, a client in a burst of connections waits a whole second to try again.
const MAX_WAITING_CONNECTIONS: u32 = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A client for `url` that follows no redirect, since a redirect would carry credentials elsewhere.
pub fn client_builder(url: &Url) -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(Policy::none())
        .referer(false)
        .connect_timeout(CONNECT_TIMEOUT);
    // Loading the system's roots fails where there are none, and plain HTTP needs none.
    let builder = if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) };
    // reqwest would send even loopback requests to `HTTP_PROXY`.
    if is_loopback(url) { builder.no_proxy() } else { builder }
}

/// Says whether the address is link-local. Clouds put their metadata services there, which hand out the
/// machine's credentials.
pub fn is_link_local(address: IpAddr) -> bool {
    /// AWS's IPv6 metadata address is unique-local, not link-local, but is the same danger.
    const AWS_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address == AWS_METADATA,
    }
}

/// Checks a URL whose host is an IP address. Such a host never reaches `GuardedResolver`.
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

/// Refuses link-local addresses. It checks at each connection, so a name that later moves to one is
/// refused too.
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

pub enum BodyError {
    TooLarge,
    Broken(reqwest::Error),
}

/// Reads a whole body. The limit counts decoded bytes, so a small gzip that unpacks to gigabytes is
/// refused at the limit.
pub async fn read_body(response: Response, most_bytes: usize) -> Result<Bytes, BodyError> {
    if response.content_length().is_some_and(|stated| stated > most_bytes as u64) {
        return Err(BodyError::TooLarge);
    }
    match Limited::new(reqwest::Body::from(response), most_bytes).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) => Err(error.downcast().map_or(BodyError::TooLarge, |cause| BodyError::Broken(*cause))),
    }
}

/// Reads the `Retry-After` header, which holds seconds or an HTTP date.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    text.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some((UnixMs::from(until) - UnixMs::now()).to_duration())
    })
}

/// Turns `8790`, `:8790`, `0.0.0.0` or `http://localhost:8790/` into `host:port`. A bare port is on loopback.
pub fn listen_address(typed: &str, default_port: Option<u16>) -> String {
    let typed = typed.trim().trim_start_matches("http://").trim_end_matches('/');
    match (typed.rsplit_once(':'), default_port) {
        (None, _) if typed.parse::<u32>().is_ok() => format!("127.0.0.1:{typed}"),
        (Some(("", port)), _) => format!("0.0.0.0:{port}"),
        (Some((_, port)), _) if !port.ends_with(']') => typed.to_owned(),
        (_, Some(port)) => format!("{typed}:{port}"),
        (_, None) => typed.to_owned(),
    }
}

/// `setting` is the flag or key that an error tells the user to change.
pub async fn listen(address: &str, setting: &str) -> Result<TcpListener> {
    bind(address).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use; stop what listens there, or choose another port with {setting}")
        }
        ErrorKind::PermissionDenied => {
            anyhow!("this user may not listen on {address}; choose a port above 1023 with {setting}")
        }
        _ => anyhow!("cannot listen on {address:?} ({error}); give {setting} an address of this machine, like 127.0.0.1:8790"),
    })
}

/// macOS lets one program listen on `0.0.0.0` and another on `127.0.0.1` with the same port, and the second
/// then takes the first's local clients. This refuses such a port, as Linux does.
async fn bind(address: &str) -> std::io::Result<TcpListener> {
    if cfg!(target_os = "macos")
        && let Ok(wanted) = address.parse::<SocketAddrV4>()
        && [Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED].contains(wanted.ip())
    {
        let overlapping: [IpAddr; 3] =
            [Ipv4Addr::LOCALHOST.into(), Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        if overlapping.into_iter().any(|host| is_taken(SocketAddr::new(host, wanted.port()))) {
            return Err(ErrorKind::AddrInUse.into());
        }
    }
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in tokio::net::lookup_host(address).await? {
        outcome = outcome.or_else(|_| bound_socket(address)?.listen(MAX_WAITING_CONNECTIONS));
    }
    outcome
}

fn is_taken(address: SocketAddr) -> bool {
    bound_socket(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}

fn bound_socket(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // With this option, the closing connections of an earlier server do not count.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

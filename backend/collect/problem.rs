//! The messages for the ways in which a fetch fails. They name no address, so any viewer may read them.

use std::error::Error;
use std::io;

use crate::dialect::Problem;
use crate::net::LinkLocalRefused;
use crate::signal::{Failure, Millis};

pub fn setup(message: impl Into<String>) -> Problem {
    Problem { failure: Failure::Setup, message: message.into() }
}

pub fn link_local() -> Problem {
    setup("the address is link-local, which only the config file may name; use the replica's own address")
}

pub fn timed_out(timeout: Millis) -> Problem {
    let message = format!(
        "the scrape timed out after {timeout}; check whether the server is overloaded, or raise its timeout"
    );
    Problem { failure: Failure::Timeout, message }
}

/// Describes a failed request. reqwest's own text is never used, because it holds the URL, whose query
/// may be a secret.
pub fn from_reqwest_error(error: reqwest::Error) -> Problem {
    let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
    if causes().any(|cause| cause.is::<LinkLocalRefused>()) {
        return link_local();
    }
    let io_error = causes().filter_map(|cause| cause.downcast_ref::<io::Error>()).last();
    let root_cause = causes().last().map(ToString::to_string).unwrap_or_default();
    let (failure, message) = match io_error.map(io::Error::kind) {
        _ if error.is_dns() => {
            (Failure::Dns, "the host name does not resolve; check its spelling and your DNS")
        }
        Some(io::ErrorKind::ConnectionRefused) => (
            Failure::Connection,
            "connection refused; check that the server is running and listens on that port",
        ),
        _ if error.is_connect() && error.is_timeout() => {
            (Failure::Connection, "the connection timed out; check the address and any firewall on the way")
        }
        _ if cfg!(target_os = "macos") && error.is_connect() && root_cause.contains("certificate") => (
            Failure::Tls,
            "the TLS certificate is untrusted, expired or for another name; for a private CA, set ca_file; \
             macOS also refuses one that lasts over 825 days or lacks the serverAuth usage",
        ),
        _ if error.is_connect() && root_cause.contains("certificate") => (
            Failure::Tls,
            "the TLS certificate is untrusted, expired or for another name; for a private CA, set ca_file",
        ),
        Some(io::ErrorKind::InvalidData | io::ErrorKind::Other) if error.is_connect() => (
            Failure::Tls,
            "the TLS handshake failed; if the server speaks plain HTTP, write http:// in its URL",
        ),
        Some(io::ErrorKind::HostUnreachable) if cfg!(target_os = "macos") => (
            Failure::Connection,
            "the host cannot be reached; check the address and the network, and that System Settings gives \
             Local Network access to the app that started inferscope",
        ),
        _ if error.is_connect() => {
            (Failure::Connection, "the host cannot be reached; check the address and the network")
        }
        _ if error.is_body() || error.is_decode() => (
            Failure::Connection,
            "the reply was cut short or garbled; check the server and any proxy before it",
        ),
        _ => (
            Failure::Connection,
            "the server closed the connection without an HTTP reply; check the port, and whether it needs https://",
        ),
    };
    Problem { failure, message: message.to_owned() }
}

impl From<reqwest::Error> for Problem {
    fn from(error: reqwest::Error) -> Self {
        from_reqwest_error(error)
    }
}

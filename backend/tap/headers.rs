//! What the tap reads from a request's headers, and the few that it may not pass on.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{self, HeaderName};
use hyper::http::uri::Authority;

use crate::requests::{ClientHasher, short_name};
use crate::signal::Label;

/// Where OpenAI's, Anthropic's, Azure's and Google's clients put their key.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// The value of the client header, or else a hash of the API key, or else the address.
pub fn client(
    headers: &HeaderMap,
    client_header: &HeaderName,
    hasher: &ClientHasher,
    address: IpAddr,
) -> Label {
    let keys = || KEY_HEADERS.into_iter().filter_map(|name| bare_key(headers.get(name)?.as_bytes()));
    let named = headers.get(client_header).map(|value| value.as_bytes());
    // The client header may itself be one that holds the key. A key as short as `x` is only a placeholder.
    let holds_key = |value: &[u8]| {
        KEY_HEADERS.contains(&client_header.as_str())
            || keys().any(|key| key.len() >= 8 && memchr::memmem::find(value, key).is_some())
    };
    named
        .filter(|value| !holds_key(value))
        .and_then(|value| short_name(&String::from_utf8_lossy(value)))
        .or_else(|| Some(hasher.client_of_key(keys().next()?)))
        .unwrap_or_else(|| address.to_string().into())
}

/// Without `Bearer`, so that a key is the same client in whichever header it comes.
fn bare_key(value: &[u8]) -> Option<&[u8]> {
    let key = match value.split_at_checked(6) {
        Some((scheme, key @ ([] | [b' ', ..]))) if scheme.eq_ignore_ascii_case(b"bearer") => key,
        _ => value,
    };
    Some(key.trim_ascii()).filter(|key| !key.is_empty())
}

/// Removes the headers that describe one connection and not the message.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let values = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<String> =
        values.flat_map(|value| value.split(',')).map(|name| name.trim().to_owned()).collect();
    let always = [
        "connection",
        "keep-alive",
        "proxy-connection",
        "proxy-authorization",
        "transfer-encoding",
        "upgrade",
    ];
    for name in listed.iter().map(String::as_str).chain(always) {
        headers.remove(name);
    }
}

/// Ollama's rule against DNS rebinding, by which a web page could reach a server on loopback under the
/// page's own name. The tap replaces the `Host` header, so it has to apply the rule itself.
pub fn is_local_host(headers: &HeaderMap, own_name: Option<&str>) -> bool {
    let Some(host) = headers.get(header::HOST).filter(|host| !host.is_empty()) else { return true };
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
    match host.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_private() || address.is_unspecified(),
        Ok(IpAddr::V6(address)) => {
            address.is_loopback() || address.is_unique_local() || address.is_unspecified()
        }
        Err(_) => {
            host == "localhost"
                || own_name.is_some_and(|name| name.eq_ignore_ascii_case(&host))
                || [".localhost", ".local", ".internal"].iter().any(|domain| host.ends_with(domain))
        }
    }
}

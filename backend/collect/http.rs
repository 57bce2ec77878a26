//! The HTTP clients that scrapes use.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use reqwest::{Client, Proxy};
use url::Url;

use crate::config::{Source, TargetSpec};
use crate::dialect::Problem;
use crate::input::TargetUrl;
use crate::net::{
    GuardedResolver, LinkLocalRefused, client_builder, names_link_local_address, read_certificates,
    resolve_guarded,
};

const MAX_REDIRECTS: usize = 3;

/// Refuses a URL whose host is link-local. This looks the name up and connects to nothing.
/// A name that does not resolve yet is let through.
pub async fn refuse_link_local(url: &TargetUrl) -> Result<(), Problem> {
    let refused = match url.metrics().domain() {
        Some(name) => resolve_guarded(name).await.is_err_and(|error| error.is::<LinkLocalRefused>()),
        None => names_link_local_address(url.metrics()),
    };
    if refused { Err(super::problem::link_local()) } else { Ok(()) }
}

/// Everything about a target that its client is built from.
#[derive(PartialEq, Eq, Hash)]
struct ClientKind {
    scheme: String,
    ca_pem: Option<String>,
    proxy: Option<Url>,
    source: Source,
}

/// Gives the target's client. Each client holds its own root certificates, so targets that are alike
/// share one.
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
        Source::Config | Source::Kubernetes => builder.redirect(Policy::custom(|attempt| {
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

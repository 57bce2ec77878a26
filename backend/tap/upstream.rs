//! The HTTP client that reaches the engine. It changes nothing: no redirects, decompression or proxies.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue};
use hyper::http::uri::{Authority, Scheme};
use hyper::{Request, Response, Uri, Version};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};
use url::{Position, Url};

use crate::net;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// uvicorn and llama.cpp close an idle connection after five seconds, and a request that is sent just
/// then would fail. The tap never sends a request twice, so it gives up the connection first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Upstream {
    client: BoxCloneSyncService<Request<Body>, Response<Incoming>, Error>,
    scheme: Scheme,
    authority: Authority,
    /// What a reverse proxy wants before each path. It is usually empty.
    prefix: String,
}

impl Upstream {
    pub fn new(url: &Url, refuses_link_local: bool) -> Result<Self> {
        ensure!(!(refuses_link_local && net::names_link_local_address(url)), net::LinkLocalRefused);
        let resolver = service_fn(move |name: Name| async move {
            let found = if refuses_link_local {
                net::resolve_guarded(name.as_str()).await?
            } else {
                tokio::net::lookup_host((name.as_str(), 0)).await?.collect()
            };
            Ok::<_, BoxError>(found.into_iter())
        });
        let mut connector = HttpConnector::new_with_resolver(resolver);
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.enforce_http(false);
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_preserve_header_case(true);
        let client = if url.scheme() == "https" {
            let tls = HttpsConnectorBuilder::new()
                .with_provider_and_platform_verifier(rustls::crypto::aws_lc_rs::default_provider());
            let tls = tls.context("this system has no root certificates")?.https_only().enable_http1();
            BoxCloneSyncService::new(builder.build::<_, Body>(tls.wrap_connector(connector)))
        } else {
            BoxCloneSyncService::new(builder.build::<_, Body>(connector))
        };
        Ok(Self {
            client,
            scheme: url.scheme().parse()?,
            authority: url[Position::BeforeHost..Position::AfterPort].parse()?,
            prefix: url.path().trim_end_matches('/').to_owned(),
        })
    }

    /// Takes only the path and query from the request, so no request can choose another server.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        *request.uri_mut() = uri.path_and_query(format!("{}{path}", self.prefix)).build()?;
        *request.version_mut() = Version::HTTP_11;
        // On loopback, Ollama refuses a `Host` that it does not know.
        request.headers_mut().insert(HOST, HeaderValue::from_str(self.authority.as_str())?);
        Ok(self.client.clone().oneshot(request).await?.map(Body::new))
    }

    /// Whether a path would lead out of the prefix, to another service behind the same reverse proxy.
    pub fn is_outside_prefix(&self, path: &str) -> bool {
        let decoded = || percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        !self.prefix.is_empty() && decoded().split(['/', '\\']).any(|segment| segment == "..")
    }
}

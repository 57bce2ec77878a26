//! Passes one request to the engine, and its reply back.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio_util::sync::CancellationToken;

use super::measure::Measurement;
use super::meter::Meter;
use super::upstream::Upstream;
use super::{TapSpec, headers, usage_option};
use crate::input::is_loopback;
use crate::requests::{Api, ClientHasher};
use crate::signal::{EndpointId, Label};
use crate::store::Store;

#[derive(Clone)]
pub struct Caller {
    pub address: IpAddr,
    /// Cancelled if the tap itself ends the connection, which is not the client's hang-up.
    pub cut_off: CancellationToken,
}

pub struct Forwarder {
    pub endpoint: EndpointId,
    pub replica: Option<Label>,
    pub store: Store,
    pub meter: Arc<Meter>,
    upstream: Upstream,
    client_header: HeaderName,
    hasher: ClientHasher,
    checks_host: bool,
    own_name: Option<String>,
}

/// `address` is where the tap listens.
pub fn upstream_of(spec: &TapSpec, address: SocketAddr) -> Result<Upstream> {
    let is_own_port = spec.upstream.port_or_known_default() == Some(address.port());
    let is_on_loopback = address.ip().is_loopback() || address.ip().is_unspecified();
    ensure!(
        !(is_own_port && is_on_loopback && is_loopback(&spec.upstream)),
        "it would send requests to itself; give it another port than the engine's"
    );
    Upstream::new(&spec.upstream, spec.refuses_link_local)
}

impl Forwarder {
    pub async fn new(
        spec: &TapSpec,
        address: SocketAddr,
        endpoint: EndpointId,
        store: Store,
        meter: Arc<Meter>,
    ) -> Result<Self> {
        Ok(Self {
            endpoint,
            replica: spec.replica.as_ref().map(|replica| replica.name.clone()),
            upstream: upstream_of(spec, address)?,
            client_header: spec.client_header.clone(),
            hasher: store.client_hasher().await?,
            checks_host: address.ip().is_loopback(),
            own_name: sysinfo::System::host_name().ok(),
            store,
            meter,
        })
    }

    pub async fn forward(self: Arc<Self>, mut request: Request<Incoming>, caller: Caller) -> Response {
        let uri = request.uri().clone();
        let refuse = |status: StatusCode, message: &str| {
            (status, Json(Api::error_body(uri.path(), status.as_u16(), message))).into_response()
        };
        if self.checks_host && !headers::is_local_host(request.headers(), self.own_name.as_deref()) {
            return refuse(
                StatusCode::FORBIDDEN,
                "this tap listens on loopback, and takes only a local name as its Host",
            );
        }
        if request.method() == Method::CONNECT || self.upstream.is_outside_prefix(uri.path()) {
            return refuse(StatusCode::BAD_REQUEST, "the tap forwards only to the routes of its own engine");
        }
        let api = Api::of_path(uri.path()).filter(|_| request.method() == Method::POST);
        let mut measurement = api.map(|api| {
            let client =
                headers::client(request.headers(), &self.client_header, &self.hasher, caller.address);
            Measurement::begin(self.clone(), api, client, caller.cut_off)
        });

        let protocol = request
            .headers()
            .get(header::UPGRADE)
            .filter(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))
            .cloned();
        let client_upgrade = hyper::upgrade::on(&mut request);
        let mut request = request.map(Body::new);
        headers::remove_hop_by_hop(request.headers_mut());
        // hyper has already answered `Expect: 100-continue` for the tap.
        request.headers_mut().remove(header::EXPECT);
        if let Some(protocol) = protocol {
            request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
            request.headers_mut().insert(header::UPGRADE, protocol);
        }
        let sent = match &mut measurement {
            None => self.upstream.send(request).await,
            Some(measurement) => match usage_option::prepare(request, measurement, &self.meter).await {
                Ok(prepared) => prepared.send(&self.upstream, measurement, &self.meter).await,
                Err(_) => return refuse(StatusCode::BAD_REQUEST, "the request's body broke off"),
            },
        };
        let mut response = match sent {
            Ok(response) => response,
            Err(error) => {
                tracing::debug!("the tap got no reply from its engine: {error}");
                measurement.into_iter().for_each(Measurement::end_without_reply);
                return refuse(
                    StatusCode::BAD_GATEWAY,
                    "inferscope's tap got no reply from the engine; check that it is running",
                );
            }
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(join(client_upgrade, hyper::upgrade::on(&mut response)));
            return response;
        }
        headers::remove_hop_by_hop(response.headers_mut());
        // An engine that speaks HTTP/1.0 must not take chunked replies and kept connections from the client.
        *response.version_mut() = hyper::Version::HTTP_11;
        match measurement {
            Some(measurement) => measurement.watch_reply(response),
            None => response,
        }
    }
}

/// Copies a WebSocket's bytes both ways, unmeasured.
async fn join(client: OnUpgrade, engine: OnUpgrade) {
    if let Ok((client, engine)) = tokio::try_join!(client, engine) {
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(engine)).await.ok();
    }
}

//! The listener of `--otlp-listen`, which takes traces over gRPC and HTTP on one port.

use std::collections::HashSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use bytes::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Status};

use super::grpc_codec::UndecodedMessages;
use super::traces::{PROTOBUF, receive_http};
use crate::requests::{Encoding, MAX_EXPORT_BYTES};
use crate::service::Service;
use crate::service::accounts::{Secret, UserRole};
use crate::service::traces::Export;
use crate::web::{WebError, WebResult};

const GRPC_EXPORT: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const MAX_CONNECTIONS: usize = 4000;
/// Each can hold an export of `MAX_EXPORT_BYTES`. Further ones wait, unread.
const MAX_UPLOADS: usize = 16;
const UPLOAD_DEADLINE: Duration = Duration::from_secs(30);
/// A gRPC sender that vanished would otherwise hold its connection for ever.
const PING_EVERY: Duration = Duration::from_secs(60);

/// The body of a refusal in OTLP/HTTP is a `google.rpc.Status`, of which senders use only the message.
#[derive(Message, serde::Serialize)]
struct HttpRefusal {
    #[prost(string, tag = "2")]
    message: String,
}

#[derive(Clone)]
struct Receiver {
    service: Service,
    is_on_loopback: bool,
    uploads: Arc<Semaphore>,
    /// The reasons that have been logged as warnings. None quotes an export, so they are few.
    warned: Arc<Mutex<HashSet<String>>>,
}

/// Serves OTLP over gRPC and HTTP on one port, until the server stops.
pub async fn serve_otlp(mut listener: TcpListener, service: Service) {
    let is_on_loopback = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let stop = service.shutdown().clone();
    let uploads = Arc::new(Semaphore::new(MAX_UPLOADS));
    let receiver = Receiver { service, is_on_loopback, uploads, warned: Arc::default() };
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Some((stream, peer)) = stop.run_until_cancelled(Listener::accept(&mut listener)).await {
        let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
        stream.set_nodelay(true).ok();
        let receiver = receiver.clone();
        let answer = hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
            let receiver = receiver.clone();
            async move { Ok::<_, Infallible>(receiver.answer(request.map(Body::new), peer.ip()).await) }
        });
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            let mut server = auto::Builder::new(TokioExecutor::new());
            server.http1().timer(TokioTimer::new());
            server.http2().timer(TokioTimer::new()).keep_alive_interval(PING_EVERY);
            server.serve_connection(TokioIo::new(stream), answer).await.ok();
            drop(slot);
        }));
    }
}

impl Receiver {
    async fn answer(&self, request: Request, peer: IpAddr) -> Response {
        let [is_grpc, is_protobuf] = ["application/grpc", PROTOBUF].map(|wanted| {
            let kind = request.headers().get(header::CONTENT_TYPE);
            kind.is_some_and(|kind| kind.as_bytes().starts_with(wanted.as_bytes()))
        });
        let receive = async {
            let path = if is_grpc { GRPC_EXPORT } else { "/v1/traces" };
            if request.method() != Method::POST || request.uri().path() != path {
                let status = if is_grpc { StatusCode::NOT_IMPLEMENTED } else { StatusCode::NOT_FOUND };
                return Err(WebError::new(
                    status,
                    "this port takes only traces, over gRPC or as POST /v1/traces",
                ));
            }
            self.check_access(request.headers()).await?;
            let _turn = self.uploads.acquire().await;
            if is_grpc {
                Ok(self.receive_grpc(request, peer).await)
            } else {
                receive_http(&self.service, None, request).await
            }
        };
        let too_slow =
            |_| WebError::new(StatusCode::SERVICE_UNAVAILABLE, "the export took too long; send it again");
        let error = match tokio::time::timeout(UPLOAD_DEADLINE, receive).await.map_err(too_slow).flatten() {
            Ok(response) => return response,
            Err(error) => error,
        };
        self.log_refusal(peer, &error);
        if is_grpc {
            return grpc_status(error).into_http();
        }
        let refusal = HttpRefusal { message: error.message };
        if is_protobuf {
            (error.status, [(header::CONTENT_TYPE, PROTOBUF)], refusal.encode_to_vec()).into_response()
        } else {
            (error.status, Json(refusal)).into_response()
        }
    }

    /// Senders often log only a refusal's code, so each reason is a warning here the first time.
    fn log_refusal(&self, peer: IpAddr, error: &WebError) {
        let is_new = self.warned.lock().insert(error.message.clone());
        if is_new {
            tracing::warn!("an export from {peer} was refused: {}", error.message);
        } else {
            tracing::debug!("an export from {peer} was refused: {}", error.message);
        }
    }

    /// As with the pages, a token is needed unless the port is on loopback and nobody can sign in.
    async fn check_access(&self, headers: &HeaderMap) -> WebResult<()> {
        let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        // In `OTEL_EXPORTER_OTLP_HEADERS` the space is written as `%20`, which not every SDK decodes.
        let token =
            value.map(|value| value.rsplit(' ').next().unwrap_or(value).trim_start_matches("Bearer%20"));
        let unauthorized = |message| Err(WebError::new(StatusCode::UNAUTHORIZED, message));
        match token {
            Some(token) => match self.service.token(&Secret::presented(token)).await?.map(|token| token.role)
            {
                Some(UserRole::Ingest | UserRole::Admin) => Ok(()),
                Some(UserRole::Viewer) => {
                    Err(WebError::forbidden("this token may only read; make one with `--role ingest`"))
                }
                None => unauthorized(
                    "this token is not valid; make one with `inferscope token add NAME --role ingest`",
                ),
            },
            // Only a browser sends an origin, and any web site can make it post to loopback.
            None if self.is_on_loopback
                && !headers.contains_key(header::ORIGIN)
                && self.service.oidc_issuer().is_none()
                && !self.service.has_users().await? =>
            {
                Ok(())
            }
            None => unauthorized(
                "send `Authorization: Bearer TOKEN` with a token from `inferscope token add NAME --role ingest`",
            ),
        }
    }

    async fn receive_grpc(&self, request: Request, peer: IpAddr) -> Response {
        let receiver = self.clone();
        let export = tower::service_fn(move |request: tonic::Request<Bytes>| {
            let receiver = receiver.clone();
            async move {
                let export =
                    Export { body: request.into_inner(), encoding: Encoding::Protobuf, is_gzipped: false };
                let stored = receiver.service.receive_traces(None, export).await.map_err(WebError::from);
                stored.map(tonic::Response::new).map_err(|error| {
                    receiver.log_refusal(peer, &error);
                    grpc_status(error)
                })
            }
        });
        let server = tonic::server::Grpc::new(UndecodedMessages).accept_compressed(CompressionEncoding::Gzip);
        server.max_decoding_message_size(MAX_EXPORT_BYTES).unary(export, request).await.map(Body::new)
    }
}

/// Of these codes, a sender retries only `Unavailable`.
fn grpc_status(error: WebError) -> Status {
    let code = match error.status {
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::FORBIDDEN => Code::PermissionDenied,
        StatusCode::NOT_FOUND => Code::NotFound,
        StatusCode::NOT_IMPLEMENTED => Code::Unimplemented,
        status if status.is_client_error() => Code::InvalidArgument,
        _ => Code::Unavailable,
    };
    Status::new(code, error.message)
}

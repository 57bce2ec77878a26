//! Accepting connections, limiting them, and stopping.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::site::Site;
use super::{Settings, WebError, access, front};
use crate::service::Service;

const MAX_CONNECTIONS: usize = 4000;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// A client must send its headers within this time. An idle connection is also kept this long.
const HEADER_DEADLINE: Duration = Duration::from_secs(15);
/// A client may stop reading a reply for this long, as it does when an export is piped into `less`.
const WRITE_DEADLINE: Duration = Duration::from_secs(120);
const REFUSAL_DEADLINE: Duration = Duration::from_secs(2);
/// How long replies under way may take once the server is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub struct Server {
    listener: TcpListener,
    site: Arc<Site>,
    router: Router,
}

impl Server {
    /// Prints the link that creates the first admin, if one is needed.
    pub async fn prepare(listener: TcpListener, service: Service, settings: Settings) -> Result<Self> {
        settings.check()?;
        let address = listener.local_addr()?;
        let site = Arc::new(Site::new(service, settings, address));
        access::prepare_oidc(&site, address)?;
        access::offer_setup(&site, address).await?;
        Ok(Self { listener, router: front::router(&site)?, site })
    }

    /// Serves until `Service::shutdown` is cancelled.
    pub async fn run(self) {
        let Self { listener, site, router } = self;
        tokio::select! {
            () = accept(listener, &site, router) => {}
            () = access::watch_for_changes(&site) => {}
            () = site.service.shutdown().cancelled() => {}
        }
        site.tasks.close();
        timeout(SHUTDOWN_GRACE, site.tasks.wait()).await.ok();
    }
}

async fn accept(mut listener: TcpListener, site: &Site, router: Router) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (stream, peer) = Listener::accept(&mut listener).await;
        let Ok(slot) = slots.clone().try_acquire_owned() else {
            tokio::spawn(timeout(REFUSAL_DEADLINE, refuse(stream)));
            continue;
        };
        let serving = serve(stream, peer, router.clone(), site.service.shutdown().clone());
        site.tasks.spawn(async move {
            if let Err(error) = serving.await {
                tracing::debug!("a connection from {peer} ended: {error}");
            }
            drop(slot);
        });
    }
}

/// Serves one connection. `axum::serve` is not used, because it would wait for headers forever.
async fn serve(
    stream: TcpStream,
    peer: SocketAddr,
    router: Router,
    shutdown: CancellationToken,
) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(WRITE_DEADLINE));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        router.clone().oneshot(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_DEADLINE)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(Box::pin(stream)), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    if let Some(outcome) = shutdown.run_until_cancelled(connection.as_mut()).await {
        return Ok(outcome?);
    }
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}

async fn refuse(stream: TcpStream) {
    let connection =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service_fn(too_busy));
    connection.await.ok();
}

async fn too_busy(_: Request<Incoming>) -> Result<Response, Infallible> {
    let message = format!("{MAX_CONNECTIONS} connections are open, which is the limit; try again shortly");
    Ok(WebError::new(StatusCode::SERVICE_UNAVAILABLE, message).into_response())
}

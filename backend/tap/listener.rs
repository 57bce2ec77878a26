//! Accepting a tap's connections, and ending them when it stops.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::RwLock;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::STOP_GRACE;
use super::forward::{Caller, Forwarder};

/// Longer than clients keep an idle connection, so that none is closed just as it is used again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

type Current = Arc<RwLock<Arc<Forwarder>>>;

pub async fn accept(
    mut listener: TcpListener,
    forwarder: Current,
    stop: CancellationToken,
    tasks: TaskTracker,
) {
    while let Some((stream, peer)) = stop.run_until_cancelled(Listener::accept(&mut listener)).await {
        // A child token has a lock of its own, so connections do not contend for one at every chunk.
        tasks.spawn(serve(stream, peer.ip().to_canonical(), forwarder.clone(), stop.child_token()));
    }
}

async fn serve(stream: TcpStream, address: IpAddr, forwarder: Current, stop: CancellationToken) {
    stream.set_nodelay(true).ok();
    let caller = Caller { address, cut_off: CancellationToken::new() };
    let cut_off = caller.cut_off.clone();
    let service = service_fn(move |request| {
        let (forwarder, caller) = (forwarder.read().clone(), caller.clone());
        async move { Ok::<_, Infallible>(forwarder.forward(request, caller).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        if tokio::time::timeout(STOP_GRACE, connection.as_mut()).await.is_err() {
            cut_off.cancel();
        }
    }
}

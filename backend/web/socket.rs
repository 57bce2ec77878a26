//! WebSockets, with all that the upgrade leaves to us: the origin, limits, pings, and closing when
//! access ends or the server stops.

use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use axum::extract::{FromRequestParts, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, interval_at, timeout};

use super::{Viewer, WebError, WebResult};

pub const MAX_SOCKETS: usize = 2000;
const MAX_INCOMING_BYTES: usize = 16 << 10;
const READ_BUFFER_BYTES: usize = 1 << 10;
/// Pings are sent well within the minute after which nginx drops a silent connection.
const PING_INTERVAL: Duration = Duration::from_secs(25);
const SEND_DEADLINE: Duration = Duration::from_secs(30);
const CLOSE_DEADLINE: Duration = Duration::from_secs(1);

pub struct LiveUpgrade {
    upgrade: WebSocketUpgrade,
    viewer: Viewer,
    slot: OwnedSemaphorePermit,
}

/// A handler's end of a WebSocket.
pub struct LiveSocket {
    outgoing: mpsc::Sender<String>,
}

impl LiveSocket {
    /// Waits while the client is behind. Returns false once the client has gone.
    pub async fn send(&self, text: String) -> bool {
        self.outgoing.send(text).await.is_ok()
    }
}

impl<S: Send + Sync> FromRequestParts<S> for LiveUpgrade {
    type Rejection = WebError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> WebResult<Self> {
        let viewer = Viewer::from_request_parts(parts, state).await?;
        viewer.require_own_origin()?;
        let upgrade = WebSocketUpgrade::from_request_parts(parts, state).await.map_err(|_| {
            WebError::bad_request(
                "this route is a WebSocket; open it with ws://, and have any proxy pass on the Upgrade header",
            )
        })?;
        let slot = viewer.site().socket_slots.clone().try_acquire_owned().map_err(|_| {
            WebError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!(
                    "{MAX_SOCKETS} live views are open, which is the limit; close some and try again"
                ),
            )
        })?;
        Ok(Self { upgrade, viewer, slot })
    }
}

impl LiveUpgrade {
    /// Runs `handler` for as long as the socket is open, and drops it then.
    pub fn run<F>(self, handler: impl FnOnce(LiveSocket) -> F + Send + 'static) -> Response
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Self { upgrade, viewer, slot } = self;
        let running = viewer.site().tasks.token();
        upgrade
            .max_message_size(MAX_INCOMING_BYTES)
            .max_frame_size(MAX_INCOMING_BYTES)
            .read_buffer_size(READ_BUFFER_BYTES)
            .write_buffer_size(0)
            .on_upgrade(async move |mut socket| {
                let (outgoing, to_send) = mpsc::channel(1);
                let handling = async {
                    handler(LiveSocket { outgoing }).await;
                    // `relay` sends what is still queued, and then ends.
                    std::future::pending().await
                };
                let (code, reason) = tokio::select! {
                    ending = handling => ending,
                    ending = relay(&mut socket, to_send) => ending,
                    () = viewer.access_ended() => (close_code::POLICY, "access has ended"),
                    () = viewer.site().service.shutdown().cancelled() => (close_code::AWAY, "the server is stopping"),
                };
                let close = Message::Close(Some(CloseFrame { code, reason: reason.into() }));
                timeout(CLOSE_DEADLINE, socket.send(close)).await.ok();
                drop((slot, running));
            })
    }
}

/// Ends when either side does, or when the client stops reading. Returns the close code and its reason.
async fn relay(socket: &mut WebSocket, mut to_send: mpsc::Receiver<String>) -> (u16, &'static str) {
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    loop {
        let message = tokio::select! {
            text = to_send.recv() => match text {
                Some(text) => Message::text(text),
                None => return (close_code::NORMAL, ""),
            },
            _ = pings.tick() => Message::Ping(Default::default()),
            message = socket.recv() => match message {
                // Clients have nothing to tell us. The read after a Close sends its answer, and then ends.
                Some(Ok(_)) => continue,
                Some(Err(_)) => return (close_code::PROTOCOL, "a message was malformed, or larger than 16 KiB"),
                None => return (close_code::NORMAL, ""),
            },
        };
        if !matches!(timeout(SEND_DEADLINE, socket.send(message)).await, Ok(Ok(()))) {
            return (close_code::AGAIN, "the client reads too slowly");
        }
    }
}

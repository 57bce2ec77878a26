//! Opens WebSockets. It checks the origin, applies the limits, sends pings, and closes a socket when
//! its viewer's access ends or the server stops.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, WebSocketUpgrade};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, interval_at, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use super::{Viewer, WebError, WebResult};

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub const MAX_SOCKETS: usize = 2000;
const MAX_INCOMING_BYTES: usize = 16 << 10;
/// A socket keeps a write buffer as large as its largest frame, so a whole page is sent in frames of this
/// size. That is why tungstenite is used directly: axum's wrapper can send a message only as one frame.
const MAX_FRAME_BYTES: usize = 16 << 10;
const READ_BUFFER_BYTES: usize = 1 << 10;
/// Pings are sent well within the minute after which nginx drops a silent connection.
const PING_INTERVAL: Duration = Duration::from_secs(25);
const SEND_DEADLINE: Duration = Duration::from_secs(30);
const CLOSE_DEADLINE: Duration = Duration::from_secs(1);

pub struct LiveUpgrade {
    upgrade: OnUpgrade,
    accept_key: String,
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
        let upgrade = parts.extensions.get::<OnUpgrade>().cloned();
        let accept_key =
            parts.headers.get(header::SEC_WEBSOCKET_KEY).map(|key| derive_accept_key(key.as_bytes()));
        let is_valid = WebSocketUpgrade::from_request_parts(parts, state).await.is_ok();
        let (upgrade, accept_key) = upgrade.zip(accept_key).filter(|_| is_valid).ok_or_else(|| {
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
        Ok(Self { upgrade, accept_key, viewer, slot })
    }
}

impl LiveUpgrade {
    /// Runs `handler` for as long as the socket is open, and drops it then.
    pub fn run<F>(self, handler: impl FnOnce(LiveSocket) -> F + Send + 'static) -> Response
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Self { upgrade, accept_key, viewer, slot } = self;
        let config = WebSocketConfig::default()
            .max_message_size(Some(MAX_INCOMING_BYTES))
            .max_frame_size(Some(MAX_INCOMING_BYTES))
            .read_buffer_size(READ_BUFFER_BYTES)
            .write_buffer_size(0);
        viewer.site().tasks.clone().spawn(async move {
            let Ok(connection) = upgrade.await else { return };
            let mut socket = Socket::from_raw_socket(TokioIo::new(connection), Role::Server, Some(config)).await;
            let (outgoing, to_send) = mpsc::channel(1);
            let handling = async {
                handler(LiveSocket { outgoing }).await;
                // `relay` sends what is still queued, and then ends.
                std::future::pending().await
            };
            let close = tokio::select! {
                close = handling => close,
                close = relay(&mut socket, to_send) => close,
                () = viewer.access_ended() => closing(CloseCode::Policy, "access has ended"),
                () = viewer.site().service.shutdown().cancelled() => closing(CloseCode::Away, "the server is stopping"),
            };
            timeout(CLOSE_DEADLINE, socket.send(Message::Close(Some(close)))).await.ok();
            drop(slot);
        });
        let headers = [
            (header::CONNECTION, "upgrade".to_owned()),
            (header::UPGRADE, "websocket".to_owned()),
            (header::SEC_WEBSOCKET_ACCEPT, accept_key),
        ];
        (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
    }
}

fn closing(code: CloseCode, reason: &'static str) -> CloseFrame {
    CloseFrame { code, reason: reason.into() }
}

/// Sends the handler's messages until either side ends or the client stops reading, and returns why.
async fn relay(socket: &mut Socket, mut to_send: mpsc::Receiver<String>) -> CloseFrame {
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    loop {
        let sent = tokio::select! {
            text = to_send.recv() => match text {
                Some(text) => timeout(SEND_DEADLINE, send_in_frames(socket, text.into())).await,
                None => return closing(CloseCode::Normal, ""),
            },
            _ = pings.tick() => timeout(SEND_DEADLINE, socket.send(Message::Ping(Bytes::new()))).await,
            message = socket.next() => match message {
                // A client's messages are ignored. After its Close, the next read sends the answer and ends.
                Some(Ok(_)) => continue,
                Some(Err(_)) => return closing(CloseCode::Protocol, "a message was malformed, or larger than 16 KiB"),
                None => return closing(CloseCode::Normal, ""),
            },
        };
        if !matches!(sent, Ok(Ok(()))) {
            return closing(CloseCode::Again, "the client reads too slowly");
        }
    }
}

async fn send_in_frames(socket: &mut Socket, mut text: Bytes) -> Result<(), tungstenite::Error> {
    let mut kind = Data::Text;
    while !text.is_empty() {
        let piece = text.split_to(text.len().min(MAX_FRAME_BYTES));
        socket.send(Message::Frame(Frame::message(piece, OpCode::Data(kind), text.is_empty()))).await?;
        kind = Data::Continue;
    }
    Ok(())
}

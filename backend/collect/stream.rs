//! Follows a target's server-sent events between scrapes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use reqwest::RequestBuilder;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use sse_stream::SseByteStream;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::dialect::Response;
use crate::signal::UnixMs;

/// Polling goes on regardless, so reconnecting need not be quick. Each attempt counts against the
/// rate limit that the engine's users share.
const RECONNECT_AFTER: Duration = Duration::from_secs(5);
/// The wait after the engine refused the stream, or the stream passed a limit.
const RETRY_UNUSABLE_AFTER: Duration = Duration::from_secs(300);
const MAX_SILENCE: Duration = Duration::from_secs(60);
const MAX_QUEUED_EVENTS: usize = 32;
const MAX_EVENT_BYTES: usize = 1 << 20;
const RATE_WINDOW: Duration = Duration::from_secs(10);
const MAX_BYTES_PER_WINDOW: usize = 20 << 20;

const TOO_LARGE: &str = "its event stream passes the limit of 1 MiB an event or 2 MiB a second, so it is only \
    polled; totals stay exact, but the timings of some requests may be missing";

/// One event, as its wire text.
pub struct Event(String);

impl Event {
    pub fn response<'a>(&'a self, at: UnixMs, path: Option<&'a str>) -> Response<'a> {
        let body = self.0.as_bytes();
        Response { at, status: 200, content_type: "text/event-stream", body, path, process_start: None }
    }
}

/// Why a connection to the stream ended.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Closed,
    Refused,
    TooLarge,
}

struct Connection {
    events: mpsc::Receiver<Event>,
    task: AbortOnDropHandle<Ending>,
}

#[derive(Default)]
pub struct EventStream {
    connection: Option<Connection>,
    last_ending: Option<Ending>,
    retry_at: Option<Instant>,
}

impl EventStream {
    pub fn wants_to_connect(&self) -> bool {
        self.connection.is_none() && self.retry_at.is_none_or(|moment| moment <= Instant::now())
    }

    pub fn connect(&mut self, request: RequestBuilder) {
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let task = AbortOnDropHandle::new(tokio::spawn(read_events(request, sender)));
        (self.connection, self.last_ending) = (Some(Connection { events, task }), None);
    }

    /// What the target's user should know about the stream, if anything.
    pub fn warning(&self) -> Option<&'static str> {
        (self.last_ending == Some(Ending::TooLarge)).then_some(TOO_LARGE)
    }

    /// Waits for ever while there is no stream. It is safe to cancel.
    pub async fn next(&mut self) -> Event {
        if let Some(Connection { events, task }) = &mut self.connection {
            if let Some(event) = events.recv().await {
                return event;
            }
            let ending = task.await.unwrap_or(Ending::Closed);
            let wait = if ending == Ending::Closed { RECONNECT_AFTER } else { RETRY_UNUSABLE_AFTER };
            (self.connection, self.last_ending, self.retry_at) =
                (None, Some(ending), Some(Instant::now() + wait));
        }
        std::future::pending().await
    }
}

async fn read_events(request: RequestBuilder, events: mpsc::Sender<Event>) -> Ending {
    let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("text/event-stream"))]);
    let request = request.headers(accept);
    let response = match tokio::time::timeout(MAX_SILENCE, request.send()).await {
        Ok(Ok(response)) if response.status().is_success() => response,
        Ok(Ok(response)) if response.status().is_client_error() => return Ending::Refused,
        _ => return Ending::Closed,
    };
    let unfinished_bytes = Arc::new(AtomicUsize::new(0));
    let counted = unfinished_bytes.clone();
    let bounded = response.bytes_stream().take_while(move |chunk| {
        let length = chunk.as_ref().map_or(0, |bytes| bytes.len());
        std::future::ready(counted.fetch_add(length, Ordering::Relaxed) + length <= MAX_EVENT_BYTES)
    });
    let mut parsed = std::pin::pin!(SseByteStream::new(bounded));
    let (mut window_start, mut window_bytes) = (Instant::now(), 0);
    while let Ok(Some(Ok(event))) = tokio::time::timeout(MAX_SILENCE, parsed.next()).await {
        if window_start.elapsed() > RATE_WINDOW {
            (window_start, window_bytes) = (Instant::now(), 0);
        }
        let event_bytes = unfinished_bytes.swap(0, Ordering::Relaxed);
        window_bytes += event_bytes;
        if event_bytes > MAX_EVENT_BYTES || window_bytes > MAX_BYTES_PER_WINDOW {
            return Ending::TooLarge;
        }
        let Some(data) = event.data else { continue };
        let name = event.event.as_deref().unwrap_or("message");
        let text = format!("event: {name}\ndata: {}\n\n", data.replace('\n', " "));
        if events.send(Event(text)).await.is_err() {
            break;
        }
    }
    if unfinished_bytes.load(Ordering::Relaxed) > MAX_EVENT_BYTES { Ending::TooLarge } else { Ending::Closed }
}

//! Following a target's server-sent events between scrapes.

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

use crate::dialect::{MAX_BODY_BYTES, Response};
use crate::signal::UnixMs;

/// Polling goes on regardless, so reconnecting need not be eager: it spends the users' rate limit.
const RECONNECT_AFTER: Duration = Duration::from_secs(5);
const RETRY_MISSING_AFTER: Duration = Duration::from_secs(300);
const MAX_SILENCE: Duration = Duration::from_secs(60);
const QUEUED_EVENTS: usize = 256;

/// One event, as its wire text.
pub struct Event(String);

impl Event {
    pub fn response<'a>(&'a self, at: UnixMs, path: Option<&'a str>) -> Response<'a> {
        let body = self.0.as_bytes();
        Response { at, status: 200, content_type: "text/event-stream", body, path, process_start: None }
    }
}

#[derive(Default)]
pub struct EventStream {
    open: Option<(mpsc::Receiver<Event>, AbortOnDropHandle<Duration>)>,
    retry_at: Option<Instant>,
}

impl EventStream {
    pub fn wants_to_connect(&self) -> bool {
        self.open.is_none() && self.retry_at.is_none_or(|moment| moment <= Instant::now())
    }

    pub fn connect(&mut self, request: RequestBuilder) {
        let (sender, receiver) = mpsc::channel(QUEUED_EVENTS);
        self.open = Some((receiver, AbortOnDropHandle::new(tokio::spawn(follow(request, sender)))));
    }

    /// Waits for ever while there is no stream. Safe to cancel.
    pub async fn next(&mut self) -> Event {
        if let Some((events, task)) = &mut self.open {
            if let Some(event) = events.recv().await {
                return event;
            }
            self.retry_at = Some(Instant::now() + task.await.unwrap_or(RECONNECT_AFTER));
            self.open = None;
        }
        std::future::pending().await
    }
}

/// Returns how long to wait before connecting again.
async fn follow(request: RequestBuilder, events: mpsc::Sender<Event>) -> Duration {
    let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("text/event-stream"))]);
    // Snapshots are polled anyway, so ask for as few as the server allows.
    let request = request.headers(accept).query(&[("snapshot_interval_ms", "5000")]);
    let response = match tokio::time::timeout(MAX_SILENCE, request.send()).await {
        Ok(Ok(response)) if response.status().is_success() => response,
        Ok(Ok(response)) if response.status().is_client_error() => return RETRY_MISSING_AFTER,
        _ => return RECONNECT_AFTER,
    };
    let unfinished_bytes = Arc::new(AtomicUsize::new(0));
    let counted = unfinished_bytes.clone();
    let bounded = response.bytes_stream().take_while(move |chunk| {
        let length = chunk.as_ref().map_or(0, |bytes| bytes.len());
        std::future::ready(counted.fetch_add(length, Ordering::Relaxed) < MAX_BODY_BYTES)
    });
    let mut parsed = std::pin::pin!(SseByteStream::new(bounded));
    while let Ok(Some(Ok(event))) = tokio::time::timeout(MAX_SILENCE, parsed.next()).await {
        unfinished_bytes.store(0, Ordering::Relaxed);
        let Some(data) = event.data else { continue };
        let name = event.event.as_deref().unwrap_or("message");
        let text = format!("event: {name}\ndata: {}\n\n", data.replace('\n', " "));
        if events.send(Event(text)).await.is_err() {
            break;
        }
    }
    RECONNECT_AFTER
}

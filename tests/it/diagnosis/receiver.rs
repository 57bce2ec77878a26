//! A loopback server that takes alerts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::http::StatusCode;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::support::eventually;

/// Part of every mock's URL, and so never to be seen again.
pub const SECRET: &str = "T000-s3cret";

pub struct MockReceiver {
    pub url: String,
    status: Arc<AtomicU16>,
    /// Each body, with the status that it got.
    requests: Arc<Mutex<Vec<(u16, Value)>>>,
    _task: AbortOnDropHandle<()>,
}

impl MockReceiver {
    /// With a status of 0 it never answers.
    pub async fn start(status: u16) -> Self {
        let (status, requests) = (Arc::new(AtomicU16::new(status)), Arc::<Mutex<Vec<_>>>::default());
        let (shared_status, shared_requests) = (status.clone(), requests.clone());
        let take = async move |Json(body): Json<Value>| {
            let status = shared_status.load(Ordering::SeqCst);
            shared_requests.lock().push((status, body));
            match StatusCode::from_u16(status) {
                Ok(status) => status,
                Err(_) => std::future::pending().await,
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/{SECRET}", listener.local_addr().unwrap());
        let task = tokio::spawn(async { axum::serve(listener, Router::new().fallback(take)).await.unwrap() });
        Self { url, status, requests, _task: AbortOnDropHandle::new(task) }
    }

    pub fn answer(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    /// Waits until it has answered this many requests with that status, and gives all of those.
    pub async fn bodies(&self, status: u16, count: usize) -> Vec<Value> {
        eventually(&format!("{count} requests answered with {status}"), async || {
            let requests = self.requests.lock();
            let bodies = requests.iter().filter(|(given, _)| *given == status).map(|(_, body)| body.clone());
            Some(bodies.collect::<Vec<_>>()).filter(|bodies| bodies.len() >= count)
        })
        .await
    }
}

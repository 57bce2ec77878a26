//! The one limit on the work of reading: pages, the API, live updates and exports all pass through it.
//!
//! A few reads run at a time, on threads that serve no connection, and the rest wait for their turn.
//! So memory is bounded by a few of the largest views, and `/healthz` and sign-in never wait for one.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use anyhow::Context;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header, response};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Viewer, WebError, WebResult};
use crate::input::non_blank;
use crate::query::Params;

/// As many reads run at once as there are cores, within these bounds.
const MIN_RUNNING: usize = 4;
const MAX_RUNNING: usize = 8;
const MAX_WAITING_REQUESTS: usize = 500;

// Exports are the largest reads, so they have threads of their own and delay no page.
static READ_THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| threads("read", max_running()));
static EXPORT_THREADS: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| threads("export", max_running() / 4));

fn max_running() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).clamp(MIN_RUNNING, MAX_RUNNING)
}

fn threads(name: &str, count: usize) -> std::io::Result<Runtime> {
    Builder::new_multi_thread().thread_name(name).worker_threads(count).enable_all().build()
}

/// What a read is for. Live updates and exports go on for a long time, so each of those kinds may take
/// only a quarter of the places, and someone who opens a page never waits behind all of them.
#[derive(Clone, Copy)]
pub enum Purpose {
    Request,
    LiveUpdate,
    /// A piece of an export, or an API reply with a row for each replica, model or GPU.
    Export,
}

pub struct Admission {
    running: Arc<Semaphore>,
    /// The requests that are running or waiting.
    accepted: Semaphore,
    requests: Semaphore,
    live_updates: Semaphore,
    exports: Semaphore,
    latest_replies: KeyedLocks<RequestKey, Option<SharedReply>>,
}

/// Everything that the reply to a read depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RequestKey {
    method: Method,
    uri: Uri,
    /// The origin, the base path and any share link's secret.
    root: String,
    credential: Vec<u8>,
    /// The cookies hold the viewer's time zone.
    cookies: Vec<HeaderValue>,
}

struct SharedReply {
    started: Instant,
    parts: response::Parts,
    body: Bytes,
}

impl Default for Admission {
    fn default() -> Self {
        let running = max_running();
        Self {
            running: Arc::new(Semaphore::new(running)),
            accepted: Semaphore::new(running + MAX_WAITING_REQUESTS),
            requests: Semaphore::new(running),
            live_updates: Semaphore::new(running / 4),
            exports: Semaphore::new(running / 4),
            latest_replies: KeyedLocks::default(),
        }
    }
}

impl Admission {
    /// Waits for a turn, and then runs the work on the threads for reads. Dropping the future stops the work.
    pub async fn run<T: Send + 'static>(
        &self,
        purpose: Purpose,
        work: impl Future<Output = T> + Send + 'static,
    ) -> WebResult<T> {
        let (own_places, threads) = match purpose {
            Purpose::Request => (&self.requests, &READ_THREADS),
            Purpose::LiveUpdate => (&self.live_updates, &READ_THREADS),
            Purpose::Export => (&self.exports, &EXPORT_THREADS),
        };
        let threads = threads.as_ref().map_err(|error| anyhow::anyhow!("cannot start threads: {error}"))?;
        let _place = own_places.acquire().await.context("reading has stopped")?;
        let permit = self.running.clone().acquire_owned().await.context("reading has stopped")?;
        let task = threads.spawn(async move {
            let _permit = permit;
            work.await
        });
        Ok(AbortOnDropHandle::new(task).await.context("a read failed")?)
    }

    /// Runs the handler of a request that only reads. Equal requests that are waiting share one reply, but
    /// never one that was begun before they arrived, so that everyone sees their own latest change.
    pub async fn respond(&self, viewer: &Viewer, request: Request, next: Next) -> WebResult<Response> {
        let key = RequestKey {
            method: request.method().clone(),
            uri: request.uri().clone(),
            root: viewer.absolute_link(""),
            credential: viewer.credential_hash(),
            cookies: request.headers().get_all(header::COOKIE).iter().cloned().collect(),
        };
        let (arrived, lock) = (Instant::now(), self.latest_replies.get(key, |_| false));
        let mut latest = lock.lock().await;
        if let Some(reply) = latest.as_ref().filter(|reply| reply.started > arrived) {
            return Ok(Response::from_parts(reply.parts.clone(), reply.body.clone().into()));
        }
        let _accepted = self.accepted.try_acquire().map_err(|_| too_many_waiting())?;
        let purpose = purpose_of(request.uri());
        let handling = async { (Instant::now(), next.run(request).await) };
        let (started, response) = self.run(purpose, handling).await?;
        // A body of unknown size is a stream, which only one client can read.
        if response.body().size_hint().exact().is_none() {
            return Ok(response);
        }
        let (parts, body) = buffer(response).await?;
        *latest = Some(SharedReply { started, parts: parts.clone(), body: body.clone() });
        Ok((parts, Body::from(body)).into_response())
    }
}

fn purpose_of(uri: &Uri) -> Purpose {
    let is_split =
        || Params::from_query(uri.query().unwrap_or_default()).by.as_deref().and_then(non_blank).is_some();
    if uri.path().starts_with("/api/v1/endpoints/") && is_split() {
        Purpose::Export
    } else {
        Purpose::Request
    }
}

fn too_many_waiting() -> WebError {
    WebError::new(
        StatusCode::TOO_MANY_REQUESTS,
        format_args!("{MAX_WAITING_REQUESTS} requests are waiting, which is the limit; try again shortly"),
    )
}

/// Takes a reply that is not a stream apart, so that it can be sent more than once.
pub(super) async fn buffer(response: Response) -> WebResult<(response::Parts, Bytes)> {
    let (parts, body) = response.into_parts();
    Ok((parts, axum::body::to_bytes(body, usize::MAX).await.context("cannot read a reply")?))
}

/// A lock and a value for each key, which last while some request is using them.
pub(super) struct KeyedLocks<K, V>(Mutex<HashMap<K, Arc<tokio::sync::Mutex<V>>>>);

impl<K, V> Default for KeyedLocks<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Default> KeyedLocks<K, V> {
    /// Returns the key's lock. The values that nobody is using are dropped, unless `keep` accepts them.
    pub fn get(&self, key: K, keep: impl Fn(&V) -> bool) -> Arc<tokio::sync::Mutex<V>> {
        let mut locks = self.0.lock();
        locks
            .retain(|_, lock| Arc::strong_count(lock) > 1 || lock.try_lock().is_ok_and(|value| keep(&value)));
        locks.entry(key).or_default().clone()
    }
}

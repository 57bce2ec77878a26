//! Keeps what was last read of every endpoint, so that a page about a large fleet need not wait for it.
//!
//! Reading one endpoint takes about a millisecond, so a small fleet is always read afresh. For a large
//! one, the first request for a view waits. Later requests get the kept result at once, and have a
//! background task read it again. That task also keeps the view warm for a day after its last request.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{EndpointReader, Service, ServiceResult};
use crate::signal::{EndpointId, UnixMs};

const MAX_ENDPOINTS_READ_AFRESH: usize = 25;
/// Beyond this many views, the one that was asked for longest ago is dropped.
const MAX_VIEWS: usize = 6;
const KEEP_FOR: Duration = Duration::from_secs(24 * 3600);
/// The pause after a read is this many times as long as the read, which caps a view's share of a core.
const PAUSE_PER_WORK: u32 = 10;
const MIN_PAUSE: Duration = Duration::from_secs(2);

/// Reading all endpoints takes this many at a time, which leaves database connections for other pages.
pub(super) const MAX_CONCURRENT_READS: usize = 2;

/// What one read found.
pub(super) struct Fleet<Shared, Each> {
    pub as_of: UnixMs,
    /// What holds for all endpoints, such as the range that `now-24h` stood for.
    pub shared: Shared,
    pub endpoints: HashMap<EndpointId, Arc<Each>>,
}

/// A question that is asked of each endpoint. Equal questions share one result.
pub(super) trait FleetQuestion: Clone + Eq + Hash + Send + Sync + 'static {
    type Shared: Send + Sync;
    type Each: Send + Sync;

    /// How often the view is read again while nobody asks for it.
    const REFRESH_EVERY: Duration;

    fn read<'a>(
        &'a self,
        service: &'a Service,
        endpoints: &'a [EndpointReader],
    ) -> BoxFuture<'a, ServiceResult<Fleet<Self::Shared, Self::Each>>>;
}

type Answer<Q> = Arc<Fleet<<Q as FleetQuestion>::Shared, <Q as FleetQuestion>::Each>>;

pub(super) struct FleetCache<Q: FleetQuestion>(Mutex<HashMap<Q, Entry<Q>>>);

struct Entry<Q: FleetQuestion> {
    view: Arc<View<Q>>,
    _refresher: AbortOnDropHandle<()>,
}

struct View<Q: FleetQuestion> {
    latest: Mutex<Option<Answer<Q>>>,
    /// This is held during a read, so that requests that arrive together share it.
    reading: tokio::sync::Mutex<()>,
    last_asked: Mutex<Instant>,
    asked: Notify,
}

impl<Q: FleetQuestion> Default for FleetCache<Q> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Q: FleetQuestion> FleetCache<Q> {
    /// Returns an answer for each of `endpoints`. A list longer than `MAX_ENDPOINTS_READ_AFRESH` must hold
    /// every endpoint, because the kept answers are shared.
    pub async fn get(
        &self,
        service: &Service,
        question: &Q,
        endpoints: &[EndpointReader],
    ) -> ServiceResult<Answer<Q>> {
        if endpoints.len() <= MAX_ENDPOINTS_READ_AFRESH {
            return Ok(Arc::new(question.read(service, endpoints).await?));
        }
        let view = self.view(service, question);
        let complete = || {
            let has_all = |answer: &Answer<Q>| {
                endpoints.iter().all(|endpoint| answer.endpoints.contains_key(&endpoint.id))
            };
            view.latest.lock().clone().filter(has_all)
        };
        if let Some(answer) = complete() {
            view.asked.notify_one();
            return Ok(answer);
        }
        let _reading = view.reading.lock().await;
        if let Some(answer) = complete() {
            return Ok(answer);
        }
        let answer = question.read(service, endpoints).await.map(Arc::new);
        *view.latest.lock() = answer.as_ref().ok().cloned();
        answer
    }

    /// Drops every kept result, after a change that they would not show.
    pub fn clear(&self) {
        self.0.lock().clear();
    }

    fn view(&self, service: &Service, question: &Q) -> Arc<View<Q>> {
        let mut views = self.0.lock();
        views.retain(|_, entry| entry.view.last_asked.lock().elapsed() < KEEP_FOR);
        if views.len() >= MAX_VIEWS && !views.contains_key(question) {
            let oldest = views.iter().min_by_key(|(_, entry)| *entry.view.last_asked.lock());
            if let Some(oldest) = oldest.map(|(question, _)| question.clone()) {
                views.remove(&oldest);
            }
        }
        let entry = views.entry(question.clone()).or_insert_with(|| {
            let view = Arc::new(View {
                latest: Mutex::default(),
                reading: tokio::sync::Mutex::default(),
                last_asked: Mutex::new(Instant::now()),
                asked: Notify::new(),
            });
            let refresher = tokio::spawn(view.clone().keep_warm(service.clone(), question.clone()));
            Entry { view, _refresher: AbortOnDropHandle::new(refresher) }
        });
        *entry.view.last_asked.lock() = Instant::now();
        entry.view.clone()
    }
}

impl<Q: FleetQuestion> View<Q> {
    async fn keep_warm(self: Arc<Self>, service: Service, question: Q) {
        let refresh = async {
            let mut pause = MIN_PAUSE;
            loop {
                tokio::time::sleep(pause).await;
                tokio::time::timeout(Q::REFRESH_EVERY, self.asked.notified()).await.ok();
                if self.last_asked.lock().elapsed() >= KEEP_FOR {
                    return self.latest.lock().take();
                }
                let (_reading, started) = (self.reading.lock().await, Instant::now());
                let answer = async { question.read(&service, &service.readers().await?).await }.await;
                // After a failure nothing is kept, so the next request reads for itself and gets the error.
                *self.latest.lock() = answer.ok().map(Arc::new);
                pause = (started.elapsed() * PAUSE_PER_WORK).max(MIN_PAUSE);
            }
        };
        service.shutdown().run_until_cancelled(refresh).await;
    }
}

/// Runs `read` for each endpoint, a few at a time.
pub(super) async fn read_each<'a, T, F: Future<Output = ServiceResult<T>>>(
    endpoints: &'a [EndpointReader],
    read: impl Fn(&'a EndpointReader) -> F,
) -> ServiceResult<HashMap<EndpointId, Arc<T>>> {
    let mut found = HashMap::with_capacity(endpoints.len());
    for few in endpoints.chunks(MAX_CONCURRENT_READS) {
        let reads: Vec<F> = few.iter().map(&read).collect();
        for (endpoint, each) in few.iter().zip(futures_util::future::try_join_all(reads).await?) {
            found.insert(endpoint.id, Arc::new(each));
        }
    }
    Ok(found)
}

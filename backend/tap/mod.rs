//! The tap: a proxy in front of one engine that measures the requests passing through it.
//!
//! `forward` passes requests on, `measure` reads a copy of each reply, `meter` adds the results up
//! between scrapes, and `feed` puts those sums into the history. All taps share threads that do
//! nothing else, so neither a page nor a scrape can delay a token.

mod feed;
mod forward;
mod headers;
mod listener;
mod measure;
mod meter;
mod upstream;
mod usage_option;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::HeaderName;
use parking_lot::RwLock;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use self::feed::Feed;
use self::forward::Forwarder;
pub use self::meter::Meter;
use crate::net;
use crate::signal::{Label, Sink};
use crate::store::Store;

/// How long streams may go on after their tap has been told to stop.
pub const STOP_GRACE: Duration = Duration::from_secs(30);

/// What messages call the setting of a tap's address.
const SETTING: &str = "--tap or the endpoint's `tap`";

/// One endpoint's tap.
#[derive(Clone, Debug, PartialEq)]
pub struct TapSpec {
    pub endpoint: String,
    /// `HOST:PORT`.
    pub listen: String,
    /// The root of the engine's routes.
    pub upstream: Url,
    /// The target that `upstream` reaches, unless that is a load balancer.
    pub replica: Option<Replica>,
    pub client_header: HeaderName,
    /// An admin may not reach link-local addresses, although the config file may.
    pub refuses_link_local: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub key: String,
    pub name: Label,
}

struct Running {
    spec: TapSpec,
    address: SocketAddr,
    forwarder: Arc<RwLock<Arc<Forwarder>>>,
    stop: CancellationToken,
    accepting: JoinHandle<()>,
}

/// Every running tap.
pub struct Taps {
    store: Store,
    feed: Arc<Feed>,
    running: tokio::sync::Mutex<Vec<Running>>,
    /// By the name of the endpoint.
    addresses: RwLock<BTreeMap<String, SocketAddr>>,
    connections: TaskTracker,
}

impl Taps {
    /// The collector must append to `sink()`, which passes everything on to `history`.
    pub fn new(store: Store, history: Arc<dyn Sink>) -> Self {
        let (running, addresses, connections) = Default::default();
        Self { feed: Arc::new(Feed::new(history, store.clone())), store, running, addresses, connections }
    }

    pub fn sink(&self) -> Arc<dyn Sink> {
        self.feed.clone()
    }

    /// Makes these the running taps, and returns why any of them could not start, by its endpoint. A tap
    /// whose address stays the same keeps its connections, also when its endpoint is renamed.
    pub async fn apply(&self, specs: &[TapSpec]) -> BTreeMap<String, anyhow::Error> {
        let mut running = self.running.lock().await;
        let mut unwanted = std::mem::take(&mut *running);
        let kept_by = |spec: &TapSpec| {
            let is_renamed = |old: &Running| specs.iter().all(|spec| spec.endpoint != old.spec.endpoint);
            let keeps = |old: &Running| {
                old.spec.listen == spec.listen && (old.spec.endpoint == spec.endpoint || is_renamed(old))
            };
            unwanted.iter().position(keeps).map(|index| unwanted.swap_remove(index))
        };
        let kept: Vec<_> = specs.iter().map(kept_by).collect();
        // A new tap may want the port of one that has gone.
        for tap in unwanted {
            tap.stop.cancel();
            tap.accepting.await.ok();
        }
        let mut failures = BTreeMap::new();
        for (spec, old) in specs.iter().zip(kept) {
            let outcome = match old {
                Some(mut tap) => {
                    let outcome = self.change(&mut tap, spec).await;
                    running.push(tap);
                    outcome
                }
                None => self.start(spec).await.map(|tap| running.push(tap)),
            };
            failures.extend(outcome.err().map(|error| (spec.endpoint.clone(), error)));
        }
        self.feed.connect(running.iter().map(|tap| (&tap.spec, tap.forwarder.read().meter.clone())));
        *self.addresses.write() =
            running.iter().map(|tap| (tap.spec.endpoint.clone(), tap.address)).collect();
        failures
    }

    /// Says whether a tap could start, without starting it.
    pub async fn check(&self, spec: &TapSpec) -> Result<()> {
        let own = self.addresses.read().get(&spec.endpoint).copied();
        let address = match own.filter(|own| spec.listen.ends_with(&format!(":{}", own.port()))) {
            Some(own) => own,
            None => net::listen(&spec.listen, SETTING).await?.local_addr()?,
        };
        forward::upstream_of(spec, address).map(drop)
    }

    /// Where each endpoint's tap listens.
    pub fn addresses(&self) -> BTreeMap<String, SocketAddr> {
        self.addresses.read().clone()
    }

    /// Stops accepting requests, and waits up to `STOP_GRACE` for those under way.
    pub async fn stop(&self) {
        self.running.lock().await.drain(..).for_each(|tap| tap.stop.cancel());
        self.connections.close();
        self.connections.wait().await;
        self.feed.finish();
    }

    async fn start(&self, spec: &TapSpec) -> Result<Running> {
        let listener = net::listen(&spec.listen, SETTING).await?.into_std()?;
        let address = listener.local_addr()?;
        let endpoint = self.store.ensure_endpoint(&spec.endpoint).await?.id;
        let forwarder = Forwarder::new(spec, address, endpoint, self.store.clone(), Arc::default()).await?;
        if !address.ip().is_loopback() {
            tracing::warn!(
                "the tap of {:?} listens on {address}, which opens the engine to everyone on that network; \
                 the tap has no sign-in of its own",
                spec.endpoint
            );
        }
        let (forwarder, stop) = (Arc::new(RwLock::new(Arc::new(forwarder))), CancellationToken::new());
        let _on_own_threads = threads()?.enter();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let accepting = self.connections.spawn(listener::accept(
            listener,
            forwarder.clone(),
            stop.clone(),
            self.connections.clone(),
        ));
        Ok(Running { spec: spec.clone(), address, forwarder, stop, accepting })
    }

    /// Requests under way finish with the old settings.
    async fn change(&self, tap: &mut Running, spec: &TapSpec) -> Result<()> {
        let endpoint = self.store.ensure_endpoint(&spec.endpoint).await?.id;
        let old = tap.forwarder.read().clone();
        if tap.spec != *spec || old.endpoint != endpoint {
            let meter = if old.endpoint == endpoint { old.meter.clone() } else { Arc::default() };
            let forwarder = Forwarder::new(spec, tap.address, endpoint, self.store.clone(), meter).await?;
            *tap.forwarder.write() = Arc::new(forwarder);
            tap.spec = spec.clone();
        }
        Ok(())
    }
}

/// The threads start with the first tap, and last as long as the process.
fn threads() -> Result<&'static Runtime> {
    static THREADS: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let threads = THREADS.get_or_init(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Builder::new_multi_thread().worker_threads(cores.div_ceil(4)).thread_name("tap").enable_all().build()
    });
    threads.as_ref().context("its threads could not be started")
}

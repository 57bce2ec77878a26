//! SQLite: the only code that speaks SQL. `docs/internals/storage-format.md` shows how the parts fit.

pub mod access;
mod backup;
mod block;
mod catalogue;
mod chunks;
mod column;
pub mod combine;
mod commit;
pub mod diagnosis;
mod fault;
mod fleet_rows;
mod format;
pub mod load_tests;
mod metering;
mod mirrored;
mod model_limit;
mod monitor;
pub mod notes;
mod open;
mod queue;
mod read;
mod renaming;
mod requests;
mod reserve;
mod retention;
mod row;
mod salvage;
pub mod spool;
mod status;
mod tier;
mod upkeep;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::{Sqlite, SqlitePool, Transaction};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use catalogue::{EndpointInfo, TargetInfo};
pub use metering::CellTotals;
pub use open::DATABASE_FILE;
pub use retention::Retention;
pub use status::Status;

use crate::health::{METRICS, supervise};
use crate::signal::{
    Append, EndpointId, Extent, Facts, Frame, GatewayReading, History, Origin, Read, Registration,
    RequestRecord, Sink, TargetId, UnixMs,
};
use monitor::Checks;
use open::{Database, MAX_HISTORY_READS};
use requests::RequestWriter;
use reserve::Reserve;
use writer::Writer;

/// A server that cannot write its last scrapes in this time exits without them. The next start counts them.
const MAX_SERVER_CLOSE: Duration = Duration::from_secs(5);

/// Who opens the folder.
#[derive(Clone, Debug)]
pub enum Open {
    /// The one server. It takes the folder's lock, packs, and applies retention.
    Server(Retention),
    /// A command that writes beside a server, or without one.
    Writer,
    /// A command that only reads, once an older release's database is upgraded.
    Reader,
    /// `backup`, which leaves even an older release's database as it is, so that its copy is a way back.
    Backup,
}

impl Open {
    fn writes(&self) -> bool {
        matches!(self, Self::Server(_) | Self::Writer)
    }
}

/// Clones are cheap. Its tasks run until `close`.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    database: Database,
    writer: Writer,
    requests: RequestWriter,
    retention: Retention,
    watchers: Mutex<HashMap<EndpointId, watch::Sender<()>>>,
    receiver_added: Notify,
    is_server: bool,
    checks: Checks,
    reserve: Reserve,
    /// Limits the reads of the history that run at once, each of which takes a thread and a connection.
    history_reads: Arc<Semaphore>,
    /// The threads that write. A flush runs on them, so that a busy caller cannot hold up the writer.
    threads: Handle,
    /// A cache of the targets' facts, by their hash.
    facts: Mutex<HashMap<i64, Arc<Facts>>>,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Store {
    pub async fn open(folder: &Path, open: Open) -> Result<Self> {
        let store = Self(Arc::new(Shared {
            database: Database::open(folder, &open).await?,
            writer: Writer::default(),
            requests: RequestWriter::default(),
            retention: if let Open::Server(retention) = &open {
                retention.clone()
            } else {
                Retention::default()
            },
            watchers: Mutex::default(),
            receiver_added: Notify::new(),
            is_server: matches!(open, Open::Server(_)),
            checks: Checks::default(),
            reserve: Reserve::default(),
            history_reads: Arc::new(Semaphore::new(MAX_HISTORY_READS as usize)),
            threads: Handle::current(),
            facts: Mutex::default(),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        if open.writes() {
            store.0.tasks.spawn(store.supervised("writer", Self::keep_writing));
            store.0.tasks.spawn(store.supervised("request writer", Self::keep_writing_requests));
        }
        if store.0.is_server {
            store.spawn_until_closed(store.supervised("file monitor", Self::watch_files));
            store.spawn_until_closed(store.supervised("database monitor", Self::watch_other_processes));
            store.spawn_until_closed(store.supervised("packing", Self::run_upkeep));
        }
        Ok(store)
    }

    fn supervised<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &'static str,
        task: fn(Self) -> F,
    ) -> impl Future<Output = ()> + Send + use<F> {
        let store = self.clone();
        supervise(name, move || task(store.clone()))
    }

    fn spawn_until_closed(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.tasks.spawn(self.0.closing.clone().run_until_cancelled_owned(task));
    }

    /// Stores what is queued, if it can, and releases the folder.
    pub async fn close(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        let finish_writing = async {
            self.0.tasks.wait().await;
            self.write_queued().await
        };
        let patience = if self.0.is_server { MAX_SERVER_CLOSE } else { Duration::MAX };
        let finished = tokio::time::timeout(patience, finish_writing).await;
        self.rescue_if_deleted().await;
        match finished {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!("the last scrapes could not be stored: {error:#}"),
            // Closing the connections would wait for the same lock.
            Err(_) => return tracing::warn!("the last scrapes could not be stored in time"),
        }
        if tokio::time::timeout(patience, self.0.database.close()).await.is_err() {
            tracing::warn!(
                "the database is still in use, and is left for SQLite to recover at the next start"
            );
        }
    }

    /// Says why nothing can be written just now, or `None` if writing works.
    pub fn write_warning(&self) -> Option<String> {
        self.0.writer.check.reason().or_else(|| self.0.checks.write_lock.reason()).map(|reason| reason.detail)
    }

    fn readers(&self) -> &SqlitePool {
        &self.0.database.readers
    }

    fn history_readers(&self) -> &SqlitePool {
        &self.0.database.history_readers
    }

    fn writer_lookups(&self) -> &SqlitePool {
        &self.0.database.writer_lookups
    }

    fn sign_in_lookups(&self) -> &SqlitePool {
        &self.0.database.sign_in_lookups
    }

    /// The one write connection, for a single statement.
    fn writer(&self) -> Result<&SqlitePool> {
        self.0.database.writer.as_ref().context("the data folder was opened only for reading")
    }

    /// `BEGIN IMMEDIATE` on the one write connection.
    async fn begin_write(&self) -> Result<Transaction<'static, Sqlite>> {
        Ok(self.writer()?.begin_with("BEGIN IMMEDIATE").await?)
    }

    fn signal_changes(&self, endpoints: impl IntoIterator<Item = EndpointId>) {
        let mut watchers = self.0.watchers.lock();
        for endpoint in endpoints {
            if watchers.get(&endpoint).is_some_and(|watcher| watcher.send(()).is_err()) {
                watchers.remove(&endpoint);
            }
        }
    }
}

/// Runs work that both queries and decodes on a thread of its own, so that it holds up no other task.
/// The work stops at its next query if the caller gives up.
async fn off_async_threads<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (given_up, runtime) = (CancellationToken::new(), Handle::current());
    let _cancel_on_drop = given_up.clone().drop_guard();
    let thread = tokio::task::spawn_blocking(move || runtime.block_on(given_up.run_until_cancelled(work)));
    thread.await?.context("the work was cancelled")?
}

#[async_trait]
impl Sink for Store {
    async fn register(&self, endpoint: &str, key: &str, name: &str, origin: Origin) -> Result<Registration> {
        self.register_target(endpoint, key, name, origin).await.map_err(|error| self.explain(error))
    }

    async fn register_listed(
        &self,
        endpoint: &str,
        key: &str,
        name: &str,
        address: &str,
        keys_in_use: &[String],
    ) -> Result<Registration> {
        let registration = self.register_listed_target(endpoint, key, name, address, keys_in_use).await;
        registration.map_err(|error| self.explain(error))
    }

    fn append(&self, append: Append) {
        self.0.writer.append(append);
    }

    fn record_requests(&self, endpoint: EndpointId, replica: &str, records: Vec<RequestRecord>) {
        for record in records {
            self.record_request(endpoint, RequestRecord { replica: Some(replica.into()), ..record });
        }
    }

    async fn count_gateway(&self, target: TargetId, reading: &GatewayReading) -> Result<()> {
        self.count_gateway_reading(target, reading).await.map_err(|error| self.explain(error))
    }

    fn retire(&self, target: TargetId, _at: UnixMs) {
        self.0.writer.retire(target);
    }

    async fn flush(&self) -> Result<()> {
        let store = self.clone();
        self.0.threads.spawn(async move { store.write_queued().await }).await??;
        self.relieve_journal().await
    }
}

#[async_trait]
impl History for Store {
    async fn read(&self, read: &Read) -> Result<Frame> {
        let started = Instant::now();
        let permit = self.0.history_reads.clone().acquire_owned().await?;
        let (store, own_read) = (self.clone(), read.clone());
        let outcome = off_async_threads(async move {
            let _permit = permit;
            store.read_with_usage(&own_read).await
        });
        let mut frame = outcome.await.map_err(|error| self.explain(error))?;
        METRICS.query_seconds.observe(started.elapsed().as_secs_f64());
        model_limit::warn_of_merged_models(read, &mut frame);
        Ok(frame)
    }

    async fn extent(&self, endpoint: EndpointId) -> Result<Option<Extent>> {
        self.read_extent(endpoint).await.map_err(|error| self.explain(error))
    }

    fn changes(&self, endpoint: EndpointId) -> watch::Receiver<()> {
        self.0.watchers.lock().entry(endpoint).or_default().subscribe()
    }
}

//! SQLite: the only code that speaks SQL. `docs/storage.md` shows how the parts fit.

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
mod fleet;
mod format;
pub mod load_tests;
mod mirrored;
pub mod notes;
mod open;
mod queue;
mod read;
mod requests;
mod retention;
mod row;
pub mod spool;
mod status;
mod tier;
mod upkeep;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::{Sqlite, SqlitePool, Transaction};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use catalogue::{EndpointInfo, TargetInfo};
pub use open::DATABASE_FILE;
pub use retention::Retention;
pub use status::Status;

use crate::signal::{
    Append, EndpointId, Extent, Facts, Frame, History, Origin, Read, Registration, Sink, TargetId, UnixMs,
};
use open::Database;
use requests::RequestWriter;
use writer::Writer;

/// How soon a server notices what another process has written.
const WATCH_OTHERS_EVERY: Duration = Duration::from_millis(500);

/// Who opens the folder.
#[derive(Clone, Debug)]
pub enum Open {
    /// The one server: takes the folder's lock, packs, and applies retention.
    Server(Retention),
    /// A command that writes beside a server, or without one.
    Writer,
    /// A command that only reads, once an older release's database is upgraded.
    Reader,
    /// Leaves even an older release's database as it is, so that its copy is a way back.
    Backup,
}

impl Open {
    fn writes(&self) -> bool {
        matches!(self, Self::Server(_) | Self::Writer)
    }
}

/// Cheap to clone. Its tasks run until `close`.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    database: Database,
    writer: Writer,
    requests: RequestWriter,
    retention: Retention,
    watchers: Mutex<HashMap<EndpointId, watch::Sender<()>>>,
    /// By their hash.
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
            facts: Mutex::default(),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        if open.writes() {
            store.0.tasks.spawn(store.clone().keep_writing());
            let writing = store.clone();
            store.0.tasks.spawn(crate::health::supervise("request writer", move || {
                writing.clone().keep_writing_requests()
            }));
        }
        if let Open::Server(_) = open {
            store.0.tasks.spawn(store.clone().watch_other_processes());
            store.0.tasks.spawn(store.0.closing.clone().run_until_cancelled_owned(store.clone().keep_up()));
        }
        Ok(store)
    }

    /// Stores what is queued, if it can, and releases the folder.
    pub async fn close(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        if let Err(error) = self.write_queued().await {
            tracing::warn!("the last scrapes could not be stored: {error:#}");
        }
        self.0.database.close().await;
    }

    /// Why nothing can be written just now, for a banner on every page.
    pub fn write_warning(&self) -> Option<String> {
        self.0.writer.warning.lock().clone()
    }

    fn readers(&self) -> &SqlitePool {
        &self.0.database.readers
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

    /// A connection's `data_version` moves only when some other connection commits.
    async fn watch_other_processes(self) {
        let Ok(writer) = self.writer() else { return };
        let mut known: Option<i64> = None;
        while !self.0.closing.is_cancelled() {
            let version = sqlx::query_scalar("PRAGMA data_version").fetch_one(writer).await.ok();
            if std::mem::replace(&mut known, version).is_some_and(|before| Some(before) != version) {
                self.0.watchers.lock().retain(|_, watcher| watcher.send(()).is_ok());
            }
            self.0.closing.run_until_cancelled(tokio::time::sleep(WATCH_OTHERS_EVERY)).await;
        }
    }
}

#[async_trait]
impl Sink for Store {
    async fn register(&self, endpoint: &str, key: &str, name: &str, origin: Origin) -> Result<Registration> {
        self.register_target(endpoint, key, name, origin).await.map_err(|error| self.explain(error))
    }

    fn append(&self, append: Append) {
        self.0.writer.append(append);
    }

    fn retire(&self, target: TargetId, _at: UnixMs) {
        self.0.writer.retire(target);
    }

    async fn flush(&self) -> Result<()> {
        let store = self.clone();
        tokio::spawn(async move { store.write_queued().await }).await??;
        self.relieve_journal().await
    }
}

#[async_trait]
impl History for Store {
    async fn read(&self, read: &Read) -> Result<Frame> {
        self.read_frame(read).await.map_err(|error| self.explain(error))
    }

    async fn extent(&self, endpoint: EndpointId) -> Result<Option<Extent>> {
        self.read_extent(endpoint).await.map_err(|error| self.explain(error))
    }

    fn changes(&self, endpoint: EndpointId) -> watch::Receiver<()> {
        self.0.watchers.lock().entry(endpoint).or_default().subscribe()
    }
}

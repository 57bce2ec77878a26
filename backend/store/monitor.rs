//! A server's watch over its database. It notices what other processes write, and the faults that no
//! failed write would show: files that have gone, a read-only folder, and a write lock that is held.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;

use super::Store;
use super::fault::Fault;
use super::open::{DATABASE_FILE, open_upkeep_lock};
use crate::health::{Check, Reason};
use crate::signal::UnixMs;

/// Each look wakes several threads, which is a large part of what an idle server costs.
const LOOK_EVERY: Duration = Duration::from_secs(4);
/// The service is degraded once the write lock could not be had for this long.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(4);

/// The health checks of a server's database, apart from the writer's own.
#[derive(Default)]
pub struct Checks {
    pub files: Check,
    pub write_lock: Check,
    pub upkeep: Check,
}

/// The files that SQLite has open, each with what identifies it on its disk.
#[derive(Clone, Default)]
pub struct OpenFiles(Vec<(PathBuf, FileId)>);

/// The device and the inode, where the platform has them.
type FileId = (u64, u64);

impl OpenFiles {
    pub fn in_folder(folder: &Path) -> Self {
        let database = folder.join(DATABASE_FILE);
        let files = [database.with_extension("db-wal"), database].into_iter();
        Self(
            files
                .filter_map(|file| Some((file.metadata().ok()?, file)))
                .map(|(found, file)| (file, id_of(&found)))
                .collect(),
        )
    }

    /// SQLite goes on writing to a file that has been deleted or replaced, and reports nothing.
    fn are_gone(&self) -> bool {
        self.0.iter().any(|(file, id)| match file.metadata() {
            Ok(found) => id_of(&found) != *id,
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        })
    }

    fn problem(&self, folder: &Path) -> Option<Reason> {
        if self.are_gone() {
            let detail = format!(
                "The database in {} was deleted or replaced while inferscope had it open, so the next start will \
                 not find what has been stored. Stop inferscope normally: it then saves its data there, in a \
                 file named rescued-TIME.db.",
                folder.display()
            );
            let summary = "The database was deleted or replaced.".to_owned();
            return Some(Reason { code: "database_missing", summary, detail });
        }
        let is_read_only = |path: &Path| path.metadata().is_ok_and(|found| found.permissions().readonly());
        let is_refused = |error: io::Error| {
            matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
        };
        let cannot_write = is_read_only(folder)
            || self.0.iter().any(|(file, _)| is_read_only(file))
            || open_upkeep_lock(folder).is_err_and(is_refused);
        cannot_write
            .then(|| Fault::ReadOnly.reason("Packing, retention and the next start will fail", folder))
    }
}

#[cfg(unix)]
fn id_of(file: &Metadata) -> FileId {
    use std::os::unix::fs::MetadataExt;
    (file.dev(), file.ino())
}

/// Windows does not let an open database be deleted or replaced.
#[cfg(not(unix))]
fn id_of(_: &Metadata) -> FileId {
    (0, 0)
}

impl Store {
    /// Runs until it is dropped.
    pub(super) async fn watch_files(self) {
        self.create_reserve().await;
        loop {
            let (files, folder) = (self.0.database.open_files.clone(), self.0.database.folder.clone());
            if let Ok(problem) = tokio::task::spawn_blocking(move || files.problem(&folder)).await {
                self.0.checks.files.set(problem);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Runs until it is dropped. It wakes the live views whenever another process has committed.
    pub(super) async fn watch_other_processes(self) {
        let (check, mut known_version) = (&self.0.checks.write_lock, None);
        loop {
            let mut probe = pin!(self.version_under_write_lock());
            let version = match tokio::time::timeout(MAX_LOCK_WAIT, &mut probe).await {
                Ok(version) => version,
                Err(_still_waiting) => {
                    check.set(Some(
                        Fault::Locked.reason("New data cannot be stored", &self.0.database.folder),
                    ));
                    probe.await
                }
            };
            if let Ok(version) = version {
                check.set(None);
                if known_version.replace(version).is_some_and(|before| before != version) {
                    self.0.watchers.lock().retain(|_, watcher| watcher.send(()).is_ok());
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Takes the write lock and writes nothing. `data_version` changes only when another connection commits.
    async fn version_under_write_lock(&self) -> Result<i64> {
        let mut transaction = self.begin_write().await?;
        let version = sqlx::query_scalar("PRAGMA data_version").fetch_one(&mut *transaction).await?;
        transaction.rollback().await?;
        Ok(version)
    }

    /// Saves a copy of a database whose files have gone, since closing it would destroy it.
    pub(super) async fn rescue_if_deleted(&self) {
        if !self.0.database.open_files.are_gone() {
            return;
        }
        let folder = &self.0.database.folder;
        let file =
            folder.join(format!("rescued-{}.db", UnixMs::now().timestamp().strftime("%Y%m%dT%H%M%SZ")));
        std::fs::create_dir_all(folder).ok();
        match self.back_up(&file).await {
            Ok(()) => tracing::warn!(
                "the deleted database was saved as {}; restore it like a backup",
                file.display()
            ),
            Err(error) => tracing::error!("the deleted database could not be saved: {error:#}"),
        }
    }
}

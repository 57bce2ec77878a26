//! Opens the data folder: sets its permissions, takes its locks, and checks that its database is fit to use.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sqlx::migrate::Migrator;
use sqlx::sqlite::{
    SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqliteLockingMode, SqlitePoolOptions,
    SqliteSynchronous,
};
use sqlx::{Connection, SqliteConnection, SqlitePool};

use super::fault::{Fault, fault_of};
use super::monitor::OpenFiles;
use super::{Open, reserve};

pub const DATABASE_FILE: &str = "inferscope.db";
const SERVER_LOCK_FILE: &str = "server.lock";
const UPKEEP_LOCK_FILE: &str = "upkeep.lock";
const MAX_READERS: u32 = 4;
pub const MAX_HISTORY_READS: u32 = 4;
/// How long a command waits for another process's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
/// A server gives up sooner, since it reports the fault and tries again.
const SERVER_BUSY_TIMEOUT: Duration = Duration::from_secs(10);

static MIGRATIONS: Migrator = sqlx::migrate!();

/// Reading has several pools of connections, so that nothing urgent ever waits for a slow query.
pub struct Database {
    pub folder: PathBuf,
    /// For reading anything that has no pool of its own below.
    pub readers: SqlitePool,
    /// For reading the history, which can take seconds.
    pub history_readers: SqlitePool,
    /// For what the writer and new scrape jobs look up.
    pub writer_lookups: SqlitePool,
    /// For finding out who is asking.
    pub sign_in_lookups: SqlitePool,
    /// It has one connection. A command that only reads has none.
    pub writer: Option<SqlitePool>,
    /// It is empty unless this is a server.
    pub open_files: OpenFiles,
    server_lock: Option<File>,
}

impl Database {
    pub async fn open(folder: &Path, open: &Open) -> Result<Self> {
        let mut outcome = Self::connect(folder, open).await;
        // Even reading needs a little room, for the file through which SQLite's connections share the log.
        if matches!(outcome.as_ref().err().and_then(fault_of), Some(Fault::Full | Fault::Failing)) {
            if matches!(open, Open::Backup) {
                outcome = Self::connect_exclusively(folder).await;
            } else if reserve::release(folder) {
                outcome = Self::connect(folder, open).await;
            }
        }
        outcome.map_err(|error| explain(error, folder))
    }

    pub fn file(&self) -> PathBuf {
        self.folder.join(DATABASE_FILE)
    }

    /// Takes the lock for packing or deleting, which two processes must not do at once.
    pub async fn lock_upkeep(&self) -> Result<File> {
        lock_upkeep(&self.folder).await
    }

    pub async fn close(&self) {
        // The last connection to close moves the log into the file, which a reader cannot do.
        for pool in [&self.readers, &self.history_readers, &self.writer_lookups, &self.sign_in_lookups] {
            pool.close().await;
        }
        if let Some(writer) = &self.writer {
            writer.close().await;
        }
        if let Some(Err(error)) = self.server_lock.as_ref().map(File::unlock) {
            tracing::warn!("could not unlock the data folder: {error}");
        }
    }

    async fn connect(folder: &Path, open: &Open) -> Result<Self> {
        let file = folder.join(DATABASE_FILE);
        let exists = file.try_exists()?;
        if exists {
            refuse_if_emptied(&file)?;
        }
        let is_current = exists && inspect(&file, open).await?;
        let (mut writer, mut server_lock) = (None, None);
        if !open.writes() {
            ensure!(
                exists,
                "{} holds no inferscope data; name the right folder with --data",
                folder.display()
            );
            if !is_current && matches!(open, Open::Reader) {
                Box::pin(Self::connect(folder, &Open::Writer)).await?.close().await;
            }
        } else {
            create_private_folder(folder)?;
            if matches!(open, Open::Server(_)) {
                server_lock = Some(try_lock_server(folder)?.with_context(|| format!(
                    "another inferscope server is already running on {}; stop it, or give this one its own folder with --data",
                    folder.display()
                ))?);
            }
            let _one_upgrader = if is_current { None } else { Some(lock_upkeep(folder).await?) };
            // A server that was starting meanwhile may have made or upgraded the database.
            let upgrades_beside =
                exists && !is_current && server_lock.is_none() && !inspect(&file, open).await?;
            let _no_server = upgrades_beside.then(|| lock_out_older_server(folder)).transpose()?;
            // SQLite would create it readable by all, and gives its log the file's permissions.
            if !file.try_exists()? {
                private_file().create_new(true).open(&file)?;
            }
            let patience = if server_lock.is_some() { SERVER_BUSY_TIMEOUT } else { BUSY_TIMEOUT };
            let pool = pool(1).connect_with(write_options(&file, is_current).busy_timeout(patience)).await?;
            if !is_current {
                MIGRATIONS.run(&pool).await?;
            }
            writer = Some(pool);
        }
        // A server opens every connection now. One opened later could not reach a database that was deleted.
        let is_server = server_lock.is_some();
        let read_pool = |size: u32| {
            let opened_now = if is_server { size } else { 0 };
            pool(size).min_connections(opened_now).connect_with(options(&file).read_only(true))
        };
        Ok(Self {
            folder: folder.to_owned(),
            readers: read_pool(MAX_READERS).await?,
            history_readers: read_pool(MAX_HISTORY_READS).await?,
            writer_lookups: read_pool(1).await?,
            sign_in_lookups: read_pool(1).await?,
            writer,
            open_files: if is_server { OpenFiles::in_folder(folder) } else { OpenFiles::default() },
            server_lock,
        })
    }

    /// Opens a single connection that shuts out all others. It needs no shared file, and so no room.
    async fn connect_exclusively(folder: &Path) -> Result<Self> {
        let options = options(&folder.join(DATABASE_FILE)).locking_mode(SqliteLockingMode::Exclusive);
        let only = pool(1).connect_with(options).await?;
        Ok(Self {
            folder: folder.to_owned(),
            readers: only.clone(),
            history_readers: only.clone(),
            writer_lookups: only.clone(),
            sign_in_lookups: only,
            writer: None,
            open_files: OpenFiles::default(),
            server_lock: None,
        })
    }
}

fn lock_out_older_server(folder: &Path) -> Result<File> {
    try_lock_server(folder)?.with_context(|| {
        format!("an older inferscope is serving {}; restart it with this release first", folder.display())
    })
}

fn options(file: &Path) -> SqliteConnectOptions {
    let options = SqliteConnectOptions::new().filename(file).busy_timeout(BUSY_TIMEOUT).row_buffer_size(128);
    // The size is in KiB. Every commit empties a reader's cache, and blobs are read once, so a larger one only costs memory.
    options.pragma("cache_size", "-512")
}

fn write_options(file: &Path, is_current: bool) -> SqliteConnectOptions {
    let options = options(file)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Normal)
        // A plain fsync on macOS leaves data in the drive's cache, so a power cut could damage the database.
        .pragma("checkpoint_fullfsync", "ON")
        .pragma("journal_size_limit", "8388608")
        // Otherwise each statement of many rows spills its undo log to a temporary file.
        .pragma("temp_store", "MEMORY");
    // Setting it is a write, which a full disk would refuse.
    if is_current { options } else { options.auto_vacuum(SqliteAutoVacuum::Incremental) }
}

fn pool(connections: u32) -> SqlitePoolOptions {
    SqlitePoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(BUSY_TIMEOUT * 2)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
}

/// SQLite would take an empty file for a new database and delete the log, which may hold all that is left.
fn refuse_if_emptied(file: &Path) -> Result<()> {
    let log = file.with_extension("db-wal");
    ensure!(
        file.metadata()?.len() > 0 || !log.exists(),
        "{} is empty although its log {} is there, so it has lost its data; restore a backup, or move both files away to start afresh",
        file.display(),
        log.display()
    );
    Ok(())
}

/// Refuses a database that must be left alone, and says whether it has every migration.
async fn inspect(file: &Path, open: &Open) -> Result<bool> {
    let mut connection = SqliteConnection::connect_with(&options(file)).await?;
    let outcome = async {
        let is_current = check_version(&mut connection, file).await?;
        if open.writes() {
            check_pages(&mut connection).await?;
        }
        Ok(is_current)
    }
    .await;
    connection.close().await?;
    outcome
}

async fn check_version(connection: &mut SqliteConnection, file: &Path) -> Result<bool> {
    let tables = table_names(connection).await?;
    let foreign = || {
        anyhow!(
            "{} is not an inferscope database; move it, or name another folder with --data",
            file.display()
        )
    };
    if !tables.iter().any(|table| table == "_sqlx_migrations") {
        return if tables.is_empty() { Ok(false) } else { Err(foreign()) };
    }
    let applied: Vec<(i64, Vec<u8>)> =
        sqlx::query_as("SELECT version, checksum FROM _sqlx_migrations ORDER BY version DESC")
            .fetch_all(connection)
            .await?;
    for (version, checksum) in &applied {
        let Some(ours) = MIGRATIONS.iter().find(|migration| migration.version == *version) else {
            bail!(
                "{} was written by a newer release of inferscope; upgrade to that release, or restore a backup made by this one",
                file.display()
            );
        };
        ensure!(
            *ours.checksum == **checksum,
            "{} was written by a different build of inferscope; use that build, or name another folder with --data",
            file.display()
        );
    }
    Ok(applied.len() == MIGRATIONS.iter().count())
}

/// Leaves out the chunks and request records. They can be many gigabytes, and a damaged row costs only its own data.
async fn check_pages(connection: &mut SqliteConnection) -> Result<()> {
    let is_small =
        |table: &&String| !matches!(table.as_str(), "chunks" | "request_blocks" | "request_totals");
    for table in table_names(connection).await?.iter().filter(is_small) {
        let verdict: String = sqlx::query_scalar("SELECT * FROM pragma_quick_check(?)")
            .bind(table)
            .fetch_one(&mut *connection)
            .await?;
        ensure!(verdict == "ok", Fault::Damaged);
    }
    Ok(())
}

async fn table_names(connection: &mut SqliteConnection) -> Result<Vec<String>> {
    Ok(sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'")
        .fetch_all(connection)
        .await?)
}

fn explain(error: anyhow::Error, folder: &Path) -> anyhow::Error {
    match fault_of(&error) {
        Some(fault) => anyhow!(fault.explain(folder)),
        None if error.is::<std::io::Error>() || error.is::<sqlx::Error>() => {
            anyhow!("cannot use {} as the data folder ({error}); name another with --data", folder.display())
        }
        None => error,
    }
}

/// Returns `None` if a server holds the lock.
fn try_lock_server(folder: &Path) -> Result<Option<File>> {
    let file = private_file().create(true).truncate(false).open(folder.join(SERVER_LOCK_FILE))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

pub fn open_upkeep_lock(folder: &Path) -> std::io::Result<File> {
    private_file().create(true).truncate(false).open(folder.join(UPKEEP_LOCK_FILE))
}

async fn lock_upkeep(folder: &Path) -> Result<File> {
    let file = open_upkeep_lock(folder)?;
    tokio::task::spawn_blocking(|| file.lock().map(|()| file))
        .await?
        .context("could not lock the data folder")
}

/// Options for writing a file that, if they create it, only its owner can read.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// A folder that already holds other things keeps its permissions, since others may rely on them.
fn create_private_folder(folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let permissions = folder.metadata()?.permissions();
    if permissions.readonly() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    #[cfg(unix)]
    if folder.read_dir()?.next().is_none() {
        // A volume that someone else owns cannot be changed, and its files are private anyway.
        std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700)).ok();
    }
    Ok(())
}

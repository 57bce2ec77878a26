//! The faults of the database and its disk, and what to tell their owner.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::LazyLock;

use libsqlite3_sys as sqlite;

use super::open::DATABASE_FILE;
use crate::health::{Check, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the disk is full")]
    Full,
    #[error("the disk is full or failing")]
    Failing,
    #[error("the data folder is not writable")]
    ReadOnly,
    #[error("the database is damaged")]
    Damaged,
    #[error("the database is locked")]
    Locked,
}

impl Fault {
    /// The name under which `/healthz` reports it.
    pub const fn code(self) -> &'static str {
        match self {
            Self::Full => "disk_full",
            Self::Failing => "disk_failing",
            Self::ReadOnly => "folder_read_only",
            Self::Damaged => "database_damaged",
            Self::Locked => "database_locked",
        }
    }

    /// `effect` is the start of a sentence that says what the fault prevents.
    pub fn reason(self, effect: &str, folder: &Path) -> Reason {
        Reason {
            code: self.code(),
            summary: format!("{effect}: {self}."),
            detail: format!("{effect}: {}.", self.explain(folder)),
        }
    }

    pub fn explain(self, folder: &Path) -> String {
        let (shown, file) = (folder.display(), folder.join(DATABASE_FILE));
        match self {
            Self::Full => format!("the disk that holds {shown} is full; free some space on it"),
            Self::Failing => {
                format!("the disk that holds {shown} is full or failing; free some space on it, or check it")
            }
            Self::ReadOnly => format!(
                "the data folder {shown} is read-only or belongs to another user; give this user permission to write to it and its files, or name another with --data"
            ),
            Self::Damaged => format!(
                "{} is damaged or is not a database; restore a backup, save what can still be read with `inferscope backup`, or move it away to start afresh",
                file.display()
            ),
            Self::Locked => format!(
                "another process holds the write lock on {}, or its disk has stalled; end that process's transaction",
                file.display()
            ),
        }
    }
}

/// Says why `error` degrades the service. `effect` is as for `Fault::reason`, and `code` is used for an
/// error that is no known fault.
pub fn reason_for(error: &anyhow::Error, code: &'static str, effect: &str, folder: &Path) -> Reason {
    match fault_of(error) {
        Some(fault) => fault.reason(effect, folder),
        None => Reason { code, summary: format!("{effect}."), detail: format!("{effect}: {error:#}.") },
    }
}

/// Marks the service as degraded until it restarts, because SQLite never repairs a damaged page.
pub fn report_damaged_page() {
    static DAMAGE: LazyLock<Check> = LazyLock::new(Check::default);
    let summary = "Part of the database is damaged.".to_owned();
    let detail = format!("{summary} Save the rest with `inferscope backup`, and restore that copy.");
    DAMAGE.set(Some(Reason { code: Fault::Damaged.code(), summary, detail }));
}

pub fn fault_of(error: &anyhow::Error) -> Option<Fault> {
    error.chain().find_map(|cause| {
        if let Some(error) = cause.downcast_ref::<std::io::Error>() {
            return match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Some(Fault::Full),
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Some(Fault::ReadOnly),
                _ => None,
            };
        }
        cause.downcast_ref::<sqlx::Error>().and_then(sqlite_fault).or(cause.downcast_ref().copied())
    })
}

pub fn sqlite_fault(error: &sqlx::Error) -> Option<Fault> {
    let extended_code: i32 = error.as_database_error()?.code()?.parse().ok()?;
    match extended_code & 0xff {
        sqlite::SQLITE_FULL => Some(Fault::Full),
        sqlite::SQLITE_IOERR => Some(Fault::Failing),
        sqlite::SQLITE_READONLY | sqlite::SQLITE_CANTOPEN | sqlite::SQLITE_PERM => Some(Fault::ReadOnly),
        sqlite::SQLITE_CORRUPT | sqlite::SQLITE_NOTADB => Some(Fault::Damaged),
        sqlite::SQLITE_BUSY => Some(Fault::Locked),
        _ => None,
    }
}

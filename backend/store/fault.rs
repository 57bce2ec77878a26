//! What can be wrong with the disk under the database, in words for its owner.

use std::io::ErrorKind;
use std::path::Path;

use libsqlite3_sys as sqlite;

use super::open::DATABASE_FILE;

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
}

impl Fault {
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
                "{} is damaged or is not a database; restore a backup, or move it away to start afresh",
                file.display()
            ),
        }
    }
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
        _ => None,
    }
}

//! Reads a token file that is rotated while we run, without letting a hung mount stop anything else.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use secrecy::SecretString;

use super::{bare_token, read_secret_file};

const READ_TIMEOUT: Duration = Duration::from_secs(2);

type Read = Shared<BoxFuture<'static, Option<SecretString>>>;

/// A read of a hung file cannot be cancelled. Everyone who wants that file joins the read that is
/// under way, so it costs one thread however many targets use it and however long it hangs.
static READS_UNDER_WAY: Mutex<BTreeMap<PathBuf, Read>> = Mutex::new(BTreeMap::new());

/// The messages name no path, so any viewer may read them.
#[derive(Debug, thiserror::Error)]
pub enum TokenFileError {
    #[error("the bearer token's file is empty or unreadable; restore it")]
    Unreadable,
    #[error("reading the bearer token's file hangs; check the mount that holds it")]
    Hangs,
}

pub async fn read_token_file(path: &Path) -> Result<SecretString, TokenFileError> {
    let read = READS_UNDER_WAY.lock().entry(path.to_owned()).or_insert_with(|| start_read(path)).clone();
    let token = tokio::time::timeout(READ_TIMEOUT, read).await.map_err(|_| TokenFileError::Hangs)?;
    token.ok_or(TokenFileError::Unreadable)
}

fn start_read(path: &Path) -> Read {
    let path = path.to_owned();
    let task = tokio::task::spawn_blocking(move || {
        let token = read_secret_file(&path).and_then(|pasted| bare_token(&pasted)).ok();
        READS_UNDER_WAY.lock().remove(&path);
        token
    });
    task.map(|joined| joined.ok().flatten()).boxed().shared()
}

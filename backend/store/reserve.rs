//! A file that holds a little disk space back, so that an admin can still act when the disk is full.
//!
//! SQLite needs room in its log even to delete. So signing in and deleting an endpoint remove this file
//! when the disk is full. Scrapes and packing would use that room up at once, so they stay paused until
//! the file can be made again.

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::Store;
use super::fault::Fault;
use super::open::private_file;

const RESERVE_FILE: &str = "reserve";
const PROBE_FILE: &str = "reserve.probe";
const BLOCK_BYTES: usize = 128 << 10;
/// This makes 4 MiB, which is the size at which SQLite starts its log again from the beginning.
const RESERVE_BLOCKS: usize = 32;
/// After the room was last needed, it is left free for this long, for the writes that follow.
const LEFT_FREE_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Reserve {
    /// When the room was last needed. It is `None` unless the file has been given up.
    needed_at: Mutex<Option<Instant>>,
}

impl Reserve {
    pub fn is_released(&self) -> bool {
        self.needed_at.lock().is_some()
    }
}

impl Store {
    /// Makes the file unless it exists. A disk that has no room for it simply goes without.
    pub(super) async fn create_reserve(&self) {
        let file = self.0.database.folder.join(RESERVE_FILE);
        tokio::task::spawn_blocking(move || file.exists() || write_blocks(&file, RESERVE_BLOCKS).is_ok())
            .await
            .ok();
    }

    /// Call this before a write that must succeed on a full disk.
    pub(super) async fn release_reserve_if_full(&self) {
        let (folder, was_released) = (self.0.database.folder.clone(), self.0.reserve.is_released());
        let writes_fail =
            self.0.writer.check.reason().is_some_and(|reason| reason.code == Fault::Full.code());
        let release = move || was_released || (writes_fail || is_full(&folder)) && release(&folder);
        if tokio::task::spawn_blocking(release).await.unwrap_or(false) {
            *self.0.reserve.needed_at.lock() = Some(Instant::now());
        }
    }

    /// Fails while the file has been given up and there is no room to make it again.
    pub(super) async fn restore_reserve(&self) -> Result<()> {
        let Some(needed_at) = *self.0.reserve.needed_at.lock() else { return Ok(()) };
        ensure!(needed_at.elapsed() >= LEFT_FREE_FOR, Fault::Full);
        // An attempt that fails fills the disk for a moment, so no other write may run meanwhile.
        let _only_writer = self.writer()?.acquire().await?;
        let file = self.0.database.folder.join(RESERVE_FILE);
        tokio::task::spawn_blocking(move || write_blocks(&file, RESERVE_BLOCKS)).await??;
        *self.0.reserve.needed_at.lock() = None;
        Ok(())
    }
}

/// Removes the file, and says whether there was one.
pub fn release(folder: &Path) -> bool {
    std::fs::remove_file(folder.join(RESERVE_FILE)).is_ok()
}

fn is_full(folder: &Path) -> bool {
    let probe = folder.join(PROBE_FILE);
    let outcome = write_blocks(&probe, 2);
    std::fs::remove_file(probe).ok();
    outcome.is_err_and(|error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

/// Writes the whole file or leaves none. The bytes are random, so that compression cannot shrink them.
fn write_blocks(path: &Path, blocks: usize) -> io::Result<()> {
    let mut block = vec![0_u8; BLOCK_BYTES];
    rand::fill(block.as_mut_slice());
    let mut file = private_file().create(true).truncate(true).open(path)?;
    (0..blocks).try_for_each(|_| file.write_all(&block)).inspect_err(|_| {
        std::fs::remove_file(path).ok();
    })
}

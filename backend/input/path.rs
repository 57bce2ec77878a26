//! Paths as people write them in a config file.

use std::path::{Path, PathBuf};

/// A relative path starts at `folder`. `~/` is the home folder, because no shell expands it in a file.
pub fn resolve_path(folder: &Path, typed: impl AsRef<Path>) -> PathBuf {
    let (start, rest) = split_start(folder, typed.as_ref());
    start.join(rest)
}

/// Returns the folder at which a path starts, and the rest of the path.
pub fn split_start<'a>(folder: &Path, typed: &'a Path) -> (PathBuf, &'a Path) {
    let in_home = std::env::home_dir().zip(typed.strip_prefix("~").ok());
    in_home.unwrap_or_else(|| (folder.to_owned(), typed))
}

//! Decides which collector scrapes which target.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const MAX_SHARDS: u64 = 1024;

/// One of `count` collectors, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// This uses rendezvous hashing, so that one more collector takes over only its own share. Collectors
    /// of different releases work side by side, so this must never change.
    pub fn owns(self, endpoint: &str, target_key: &str) -> bool {
        let identity = format!("{endpoint}\0{target_key}");
        (0..self.count).max_by_key(|index| xxh3_64_with_seed(identity.as_bytes(), *index)) == Some(self.index)
    }

    pub fn folder_name(self) -> String {
        format!("collector-{}", self.index)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        let (index, count) =
            numbers.context("write a shard as I/N, such as 0/2 and 1/2 for two collectors")?;
        ensure!((1..=MAX_SHARDS).contains(&count), "the number of shards must be from 1 to {MAX_SHARDS}");
        ensure!(index < count, "shards count from 0, so the last of {count} is {}/{count}", count - 1);
        Ok(Self { index, count })
    }
}

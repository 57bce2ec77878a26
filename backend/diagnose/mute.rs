//! A time in which an endpoint sends no new alerts, as during maintenance. Incidents are still found and shown.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::signal::{TimeRange, UnixMs};

const MAX_REASON_CHARACTERS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mute {
    pub during: TimeRange,
    pub reason: String,
}

impl Mute {
    pub fn new(from: UnixMs, until: UnixMs, reason: &str) -> Result<Self> {
        ensure!(from < until, "a mute must end after it begins, but this one runs from {from} to {until}");
        ensure!(
            reason.chars().count() <= MAX_REASON_CHARACTERS,
            "a mute's reason has at most {MAX_REASON_CHARACTERS} characters; shorten it"
        );
        Ok(Self { during: TimeRange::new(from, until), reason: reason.trim().to_owned() })
    }
}

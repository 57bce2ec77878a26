//! How long history is kept: the config's `[retention]` table.

use anyhow::{Error, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use crate::input::TypedDuration;
use crate::signal::Millis;

const DEFAULT_SCRAPES: Millis = Millis::days(14);
const DEFAULT_MINUTES: Millis = Millis::days(90);
const DEFAULT_HOURS: Millis = Millis::days(730);
const DEFAULT_MAX_SIZE: ByteSize = ByteSize::gib(50);
const DEFAULT_REQUESTS: Millis = Millis::days(14);
const DEFAULT_REQUESTS_MAX_SIZE: ByteSize = ByteSize::gib(1);
const SMALLEST_MAX_SIZE: ByteSize = ByteSize::mb(1);

/// Each resolution is kept at least as long as the finer ones.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Typed")]
pub struct Retention {
    pub scrapes: TypedDuration,
    pub minutes: TypedDuration,
    pub hours: TypedDuration,
    pub max_size: ByteSize,
    /// How long the records of single requests are kept. Their totals are kept as long as `hours`.
    pub requests: TypedDuration,
    /// The records' own cap. They do not count towards `max_size`.
    pub requests_max_size: ByteSize,
}

impl Retention {
    pub fn max_size_bytes(&self) -> u64 {
        self.max_size.as_u64()
    }
}

impl Default for Retention {
    fn default() -> Self {
        let [scrapes, minutes, hours] = [DEFAULT_SCRAPES, DEFAULT_MINUTES, DEFAULT_HOURS].map(TypedDuration);
        Self {
            scrapes,
            minutes,
            hours,
            max_size: DEFAULT_MAX_SIZE,
            requests: TypedDuration(DEFAULT_REQUESTS),
            requests_max_size: DEFAULT_REQUESTS_MAX_SIZE,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Typed {
    scrapes: Option<TypedDuration>,
    minutes: Option<TypedDuration>,
    hours: Option<TypedDuration>,
    max_size: Option<ByteSize>,
    requests: Option<TypedDuration>,
    requests_max_size: Option<ByteSize>,
}

/// A default gives way to what was written, so `hours = "7d"` alone keeps nothing longer than that.
impl TryFrom<Typed> for Retention {
    type Error = Error;

    fn try_from(typed: Typed) -> Result<Self> {
        let given = [typed.scrapes, typed.minutes, typed.hours].map(|typed| typed.map(|typed| typed.0));
        ensure!(
            given.iter().flatten().is_sorted(),
            "retention must keep `scrapes` no longer than `minutes`, and `minutes` no longer than `hours`"
        );
        let max_size = typed.max_size.unwrap_or(DEFAULT_MAX_SIZE);
        let requests_max_size = typed.requests_max_size.unwrap_or(DEFAULT_REQUESTS_MAX_SIZE);
        for (key, size) in [("max_size", max_size), ("requests_max_size", requests_max_size)] {
            ensure!(
                size >= SMALLEST_MAX_SIZE,
                "a `{key}` of {size} holds nothing; write one like \"10 GiB\""
            );
        }
        let settle = |index: usize, default: Millis| {
            let at_least = given[..=index].iter().flatten().fold(default, |kept, finer| kept.max(*finer));
            TypedDuration(given[index..].iter().flatten().fold(at_least, |kept, coarser| kept.min(*coarser)))
        };
        Ok(Self {
            scrapes: settle(0, DEFAULT_SCRAPES),
            minutes: settle(1, DEFAULT_MINUTES),
            hours: settle(2, DEFAULT_HOURS),
            max_size,
            requests: typed
                .requests
                .unwrap_or(TypedDuration(settle(2, DEFAULT_HOURS).0.min(DEFAULT_REQUESTS))),
            requests_max_size,
        })
    }
}

//! Moments and spans, in whole milliseconds.

use std::fmt;
use std::ops::{Add, AddAssign, Mul, Range, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A span of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Millis(pub i64);

impl Millis {
    pub const ZERO: Self = Self(0);
    pub const SECOND: Self = Self::seconds(1);
    pub const MINUTE: Self = Self::minutes(1);
    pub const HOUR: Self = Self::hours(1);
    pub const DAY: Self = Self::days(1);

    pub const fn seconds(count: i64) -> Self {
        Self(count * 1000)
    }

    pub const fn minutes(count: i64) -> Self {
        Self::seconds(count * 60)
    }

    pub const fn hours(count: i64) -> Self {
        Self::minutes(count * 60)
    }

    pub const fn days(count: i64) -> Self {
        Self::hours(count * 24)
    }

    pub fn from_seconds_f64(seconds: f64) -> Self {
        Self((seconds * 1000.0).round() as i64)
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// A negative span becomes zero.
    pub fn to_duration(self) -> Duration {
        Duration::from_millis(self.0.max(0) as u64)
    }
}

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Self {
        Self(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX))
    }
}

/// Written in the largest unit that divides it (`90s`, `15m`, `7d`), which is also how it is typed.
impl fmt::Display for Millis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(Self::DAY, "d"), (Self::HOUR, "h"), (Self::MINUTE, "m"), (Self::SECOND, "s")];
        match units.into_iter().find(|(unit, _)| self.0 != 0 && self.0 % unit.0 == 0) {
            Some((unit, suffix)) => write!(out, "{}{suffix}", self.0 / unit.0),
            None => write!(out, "{}ms", self.0),
        }
    }
}

impl Add for Millis {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Millis {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Millis {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<i64> for Millis {
    type Output = Self;
    fn mul(self, times: i64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

/// A moment, in milliseconds since 1970 UTC. Arithmetic saturates, as outside input supplies moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UnixMs(pub i64);

impl UnixMs {
    /// The years 1000 to 9000, which leaves room to widen a range and still write it in RFC 3339.
    pub const CALENDAR: Range<Self> = Self(-30_610_224_000_000)..Self(221_845_392_000_000);

    /// The wall clock. Only the edges of the program read it; everything else is given the time.
    pub fn now() -> Self {
        jiff::Timestamp::now().into()
    }

    /// The start of the epoch-aligned window of `width` that holds this moment.
    pub fn floor(self, width: Millis) -> Self {
        self - Millis(self.0.rem_euclid(width.0.max(1)))
    }

    /// The first epoch-aligned edge at or after this moment.
    pub fn ceil(self, width: Millis) -> Self {
        (self + (width - Millis(1))).floor(width)
    }

    /// Clamped to the years that a calendar can show.
    pub fn timestamp(self) -> jiff::Timestamp {
        let nearest = if self.0 < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(nearest)
    }
}

impl From<jiff::Timestamp> for UnixMs {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for UnixMs {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(out)
    }
}

impl Add<Millis> for UnixMs {
    type Output = Self;
    fn add(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Millis> for UnixMs {
    type Output = Self;
    fn sub(self, span: Millis) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for UnixMs {
    type Output = Millis;
    fn sub(self, earlier: Self) -> Millis {
        Millis(self.0.saturating_sub(earlier.0))
    }
}

/// The moments `from <= t < to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TimeRange {
    pub from: UnixMs,
    pub to: UnixMs,
}

impl TimeRange {
    pub fn new(from: UnixMs, to: UnixMs) -> Self {
        Self { from, to }
    }

    pub fn length(self) -> Millis {
        self.to - self.from
    }

    pub fn contains(self, moment: UnixMs) -> bool {
        self.from <= moment && moment < self.to
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from < other.to && other.from < self.to
    }
}

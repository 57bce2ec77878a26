//! Streaks and running sums. The rules keep these so that they never have to read old data again.

use std::collections::VecDeque;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::signal::{Millis, TimeRange, UnixMs, is_gap};

/// A condition has lasted only if at least this many scrapes showed it.
pub const MIN_SCRAPES: u64 = 3;

/// A step that holds data.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub at: UnixMs,
    pub end: UnixMs,
    /// The time that its readings stand for. That is the time since the previous readings, or after a gap
    /// the step's own length.
    pub elapsed: Millis,
    pub scrapes: u64,
    pub period: Millis,
    /// Nothing is known of the time just before, and its counts may cover hours.
    pub after_gap: bool,
}

impl Tick {
    pub fn step(&self) -> TimeRange {
        TimeRange::new(self.at, self.end)
    }
}

/// Remembers when something was last read, to turn its steps into ticks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LastRead {
    last: Option<UnixMs>,
    /// The scrape period of that reading.
    period: Millis,
}

impl LastRead {
    pub fn at(&self) -> Option<UnixMs> {
        self.last
    }

    /// Says whether a gap has followed the last reading, and has lasted for more than `span`.
    pub fn is_overdue(&self, now: UnixMs, span: Millis) -> bool {
        self.last.is_some_and(|last| now - last > span && is_gap(now - last, self.period))
    }

    /// `period` is the scrape period of the step's readings.
    pub fn tick(&mut self, step: TimeRange, scrapes: u64, period: Millis) -> Tick {
        let (TimeRange { from: at, to: end }, width) = (step, step.length());
        let since = self.last.replace(at).map(|last| at - last);
        // Readings cannot be seen to be closer together than the steps that hold them.
        let period = std::mem::replace(&mut self.period, period).max(period).max(width);
        let elapsed = since.filter(|since| !is_gap(*since, period));
        Tick { at, end, elapsed: elapsed.unwrap_or(width), scrapes, period, after_gap: elapsed.is_none() }
    }
}

/// Measures how long something has been true without a break or a gap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Streak {
    since: Option<UnixMs>,
    length: Millis,
    scrapes: u64,
}

impl Streak {
    pub fn track(&mut self, tick: &Tick, holds: bool) {
        if !holds || tick.after_gap {
            *self = Self::default();
        }
        if holds {
            self.length = tick.at - *self.since.get_or_insert(tick.at);
            self.scrapes += tick.scrapes;
        }
    }

    pub fn since(&self) -> Option<UnixMs> {
        self.since
    }

    /// Returns the time from its first reading to its latest.
    pub fn length(&self) -> Millis {
        self.length
    }

    pub fn scrapes(&self) -> u64 {
        self.scrapes
    }

    /// Returns its start, once it has lasted that long.
    pub fn lasted(&self, span: Millis) -> Option<UnixMs> {
        self.since.filter(|_| self.length >= span && self.scrapes >= MIN_SCRAPES)
    }
}

/// Sums over the recent past, kept in a dozen slots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Window<T> {
    slots: VecDeque<(UnixMs, T)>,
}

impl<T: Copy + Default + AddAssign> Window<T> {
    const SLOTS: i64 = 12;

    /// Adds the value, and forgets what is older than `span`. A span too short for three scrapes is
    /// stretched to hold them.
    pub fn add(&mut self, tick: &Tick, span: Millis, value: T) {
        let span = span.max(tick.elapsed * MIN_SCRAPES as i64);
        while self.slots.front().is_some_and(|(start, _)| tick.end - *start > span) {
            self.slots.pop_front();
        }
        match self.slots.back_mut() {
            Some((start, sum)) if (tick.at - *start) * Self::SLOTS < span => *sum += value,
            _ => self.slots.push_back((tick.at, value)),
        }
    }

    pub fn total(&self) -> T {
        let mut total = T::default();
        self.slots.iter().for_each(|(_, sum)| total += *sum);
        total
    }

    /// Returns the start of the oldest slot that passes the test.
    pub fn first(&self, test: impl Fn(&T) -> bool) -> Option<UnixMs> {
        self.slots.iter().find(|(_, sum)| test(sum)).map(|(start, _)| *start)
    }

    pub fn clear(&mut self) {
        self.slots.clear();
    }
}

/// Sums over a spell, from its start to the last step in which its condition held.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SpellTotals<T: Default> {
    pub since: UnixMs,
    pub until: UnixMs,
    pub totals: T,
    /// The sums after `until`. They join the totals if the condition holds again.
    later: T,
}

impl<T: Copy + Default + AddAssign> SpellTotals<T> {
    pub fn new(since: UnixMs) -> Self {
        Self { since, until: since, totals: T::default(), later: T::default() }
    }

    /// Starts with what the window holds of the time from `since` to the end of `now`.
    pub fn from_window(since: UnixMs, now: &Tick, window: &Window<T>) -> Self {
        let first = window.slots.partition_point(|(start, _)| *start <= since).saturating_sub(1);
        let mut spell = Self::new(since);
        window.slots.range(first..).for_each(|(_, sum)| spell.add(now, *sum, true));
        spell
    }

    pub fn add(&mut self, tick: &Tick, value: T, holds: bool) {
        self.later += value;
        if holds {
            self.totals += std::mem::take(&mut self.later);
            self.until = tick.end;
        }
    }
}

/// Declares a struct of sums, which adds and scales field by field.
macro_rules! sums {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        $visibility struct $name { $($(#[$field_doc])* $visibility $field: f64,)* }

        impl std::ops::AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }

        impl std::ops::Mul<f64> for $name {
            type Output = Self;
            fn mul(self, weight: f64) -> Self {
                Self { $($field: self.$field * weight,)* }
            }
        }
    };
}
pub(super) use sums;

sums! {
    /// The two sums from which a share, a mean or a rate is worked out.
    pub struct Fraction { part, whole, }
}

impl Fraction {
    /// Makes one term of a weighted mean. A value that was not measured adds nothing.
    pub fn weighted(value: Option<f64>, weight: f64) -> Self {
        value.map_or_else(Self::default, |value| Self { part: value * weight, whole: weight })
    }

    pub fn value(self) -> Option<f64> {
        ratio(self.part, self.whole)
    }
}

pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// Returns the weight that is left to what happened `age` ago, in a baseline that remembers about a day.
pub fn fading(age: Millis) -> f64 {
    (-age.as_seconds().max(0.0) / Millis::DAY.as_seconds()).exp()
}

/// Returns the median of a sorted list without one of its values, so that each of many peers can be
/// compared with the others after one sort.
pub fn median_of_others(sorted: &[f64], own: f64) -> Option<f64> {
    let own_place = sorted.partition_point(|value| *value < own);
    let other = |index: usize| sorted.get(index + usize::from(index >= own_place));
    let others = sorted.len().checked_sub(1).filter(|others| *others > 0)?;
    Some((other((others - 1) / 2)? + other(others / 2)?) / 2.0)
}

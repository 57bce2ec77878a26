//! The little that a rule remembers, so that it never has to read a window again.

use std::collections::VecDeque;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::signal::{Millis, TimeRange, UnixMs};

/// No duration is believed on fewer scrapes.
pub const MIN_SCRAPES: u64 = 3;

/// A step that holds data.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub at: UnixMs,
    pub end: UnixMs,
    /// The time that its readings stand for: since the ones before, unless a gap lies between.
    pub elapsed: Millis,
    pub scrapes: u64,
    /// Nothing is known of the time just before, and its counts may cover hours.
    pub after_gap: bool,
}

impl Moment {
    pub fn step(&self) -> TimeRange {
        TimeRange::new(self.at, self.end)
    }
}

/// Learns how often something is read, to tell a gap from a long interval.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pace {
    last: Option<UnixMs>,
    spacing: Millis,
}

impl Pace {
    const MIN_GAP: Millis = Millis::seconds(20);

    pub fn last(&self) -> Option<UnixMs> {
        self.last
    }

    /// Whether several readings in a row have failed to come, over at least `span`.
    pub fn is_overdue(&self, now: UnixMs, span: Millis) -> bool {
        self.last.is_some_and(|last| now - last > span.max(self.spacing * 3))
    }

    pub fn moment(&mut self, step: TimeRange, scrapes: u64) -> Moment {
        let TimeRange { from: at, to: end } = step;
        let width = end - at;
        let since = self.last.replace(at).map(|last| at - last);
        let usual = std::mem::replace(&mut self.spacing, since.unwrap_or(width));
        let elapsed = since.filter(|since| *since <= (usual.max(width) * 3).max(Self::MIN_GAP));
        Moment { at, end, elapsed: elapsed.unwrap_or(width), scrapes, after_gap: elapsed.is_none() }
    }
}

/// For how long something has been true without a break or a gap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Streak {
    since: Option<UnixMs>,
    length: Millis,
    scrapes: u64,
}

impl Streak {
    pub fn track(&mut self, moment: &Moment, holds: bool) {
        if !holds || moment.after_gap {
            *self = Self::default();
        }
        if holds {
            self.length = moment.at - *self.since.get_or_insert(moment.at);
            self.scrapes += moment.scrapes;
        }
    }

    pub fn since(&self) -> Option<UnixMs> {
        self.since
    }

    /// From its first reading to its latest.
    pub fn length(&self) -> Millis {
        self.length
    }

    pub fn scrapes(&self) -> u64 {
        self.scrapes
    }

    /// Its start, once it has lasted that long.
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
    pub fn add(&mut self, moment: &Moment, span: Millis, value: T) {
        let span = span.max(moment.elapsed * MIN_SCRAPES as i64);
        while self.slots.front().is_some_and(|(start, _)| moment.end - *start > span) {
            self.slots.pop_front();
        }
        match self.slots.back_mut() {
            Some((start, sum)) if (moment.at - *start) * Self::SLOTS < span => *sum += value,
            _ => self.slots.push_back((moment.at, value)),
        }
    }

    pub fn total(&self) -> T {
        let mut total = T::default();
        self.slots.iter().for_each(|(_, sum)| total += *sum);
        total
    }

    /// The start of the oldest slot that passes the test.
    pub fn first(&self, test: impl Fn(&T) -> bool) -> Option<UnixMs> {
        self.slots.iter().find(|(_, sum)| test(sum)).map(|(start, _)| *start)
    }

    pub fn clear(&mut self) {
        self.slots.clear();
    }
}

/// Declares a struct of sums, which adds and scales field by field.
macro_rules! sums {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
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
    /// A share or a mean in the making.
    pub struct Fraction { part, whole, }
}

impl Fraction {
    /// One term of a weighted mean; nothing where the value was not measured.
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

/// The weight left to what happened `age` ago, in a baseline that remembers about a day.
pub fn fading(age: Millis) -> f64 {
    (-age.as_seconds().max(0.0) / Millis::DAY.as_seconds()).exp()
}

/// The median of a sorted list without one of its values, so that each of many peers can be
/// compared with the others after one sort.
pub fn median_of_others(sorted: &[f64], own: f64) -> Option<f64> {
    let own_place = sorted.partition_point(|value| *value < own);
    let other = |index: usize| sorted.get(index + usize::from(index >= own_place));
    let others = sorted.len().checked_sub(1).filter(|others| *others > 0)?;
    Some((other((others - 1) / 2)? + other(others / 2)?) / 2.0)
}

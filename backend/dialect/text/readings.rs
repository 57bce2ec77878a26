//! The last reading of each series, and the difference that a new one makes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cells::{Amount, Cells};
use super::histogram::Cumulative;
use super::plan::{Plan, Series};
use crate::dialect::MAX_SERIES;
use crate::dialect::continuity::exceeds_possible_rise;
use crate::dialect::table::{Code, TermKind};
use crate::signal::{Histogram, Millis, UnixMs};

/// A series that has gone is remembered, so that it is not counted from zero if it comes back.
const ALWAYS_KEPT_FOR: Millis = Millis::minutes(10);
const NEVER_KEPT_AFTER: Millis = Millis::DAY;
const MAX_KEPT_IN_BETWEEN: usize = 256;

/// A counter that keeps more than this share of its value was read stale, not reset.
const MIN_SHARE_IN_A_DIP: f64 = 7.0 / 8.0;

#[derive(Clone, Serialize, Deserialize)]
pub enum Reading {
    /// The reading was NaN, negative or incomplete. The next good one is a baseline.
    Unusable,
    Number {
        value: f64,
        sampled_ms: Option<i64>,
    },
    Histogram(Cumulative),
    /// A counter read as a rate, which is repeated until the exporter samples it again.
    Rate {
        value: f64,
        sampled_ms: i64,
        per_second: Option<f64>,
    },
}

impl Reading {
    /// Returns the value, or a histogram's count.
    pub fn size(&self) -> Option<f64> {
        match self {
            Self::Unusable => None,
            Self::Number { value, .. } | Self::Rate { value, .. } => Some(*value),
            Self::Histogram(histogram) => Some(histogram.count as f64),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trend {
    NoFall,
    Dip,
    Reset,
}

impl Trend {
    pub fn of(before: f64, now: f64) -> Self {
        if now >= before {
            Self::NoFall
        } else if now > before * MIN_SHARE_IN_A_DIP {
            Self::Dip
        } else {
            Self::Reset
        }
    }
}

/// How to count a series that has no earlier reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NewSeries {
    Baseline,
    FromZero,
    FromZeroIfMadeOnUse,
    /// It counts from zero. The process started within this interval, so even rates are known.
    NewProcess,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastReading {
    pub reading: Reading,
    /// How long the scrapes have lacked it.
    pub missed: Millis,
    pub is_main: bool,
}

/// The last reading of each series, by `Series::id`. Plain gauges need none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Readings(BTreeMap<u64, LastReading>);

/// How one series moved.
struct Difference {
    amount: Amount,
    /// For a histogram that rose, this holds its present reading and the one to subtract from it.
    observed: Option<(Cumulative, Option<Cumulative>)>,
}

impl Readings {
    pub fn get(&self, id: u64) -> Option<&LastReading> {
        self.0.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &LastReading)> {
        self.0.iter().map(|(id, remembered)| (*id, remembered))
    }

    pub fn age(&mut self, by: Millis) {
        self.0.values_mut().for_each(|remembered| remembered.missed += by);
    }

    /// Takes `current` as the last readings, and gives what each term makes of the differences.
    pub fn advance(
        &mut self,
        plan: &Plan,
        current: Vec<Reading>,
        at: UnixMs,
        gap: Millis,
        new: NewSeries,
    ) -> Cells {
        self.age(gap);
        let each = plan.series.iter().zip(current);
        let differences: Vec<_> =
            each.map(|(series, reading)| self.take(series, reading, at, gap, new)).collect();
        self.forget_long_gone();

        let mut cells = Cells::for_plan(plan);
        for feed in &plan.feeds {
            let Some(difference) = &differences[feed.series] else { continue };
            let term = &plan.table.terms[feed.term].term;
            if let Some(place) = term.code {
                let Amount { value: events, total: reading, .. } = difference.amount;
                let code = if matches!(place, Code::InValue) { Some(reading) } else { feed.code };
                let histogram = code.map(|code| Histogram::of_code(code, events as u64)).unwrap_or_default();
                cells.fed_by(feed).add(term.combine, Amount::of_gauge(histogram.count() as f64), None);
                cells.add_histogram(feed, histogram);
                continue;
            }
            let weight = feed.weight.and_then(|series| Some(differences[series].as_ref()?.amount.value));
            cells.fed_by(feed).add(term.combine, difference.amount, weight);
            if let Some((now, before)) = &difference.observed {
                cells.add_histogram(feed, now.since(before.as_ref(), term.scale));
            }
        }
        cells
    }

    fn take(
        &mut self,
        series: &Series,
        reading: Reading,
        at: UnixMs,
        gap: Millis,
        new: NewSeries,
    ) -> Option<Difference> {
        if series.kind == TermKind::Gauge {
            return reading
                .size()
                .map(|value| Difference { amount: Amount::of_gauge(value), observed: None });
        }
        let from_zero = match new {
            NewSeries::Baseline => false,
            NewSeries::FromZeroIfMadeOnUse => series.appears_on_use,
            // A series with a very large total existed before, and the earlier bodies were incomplete.
            NewSeries::FromZero => !reading.size().is_some_and(|size| exceeds_possible_rise(size, gap)),
            NewSeries::NewProcess => true,
        };
        let mut is_new = false;
        let held = self.0.entry(series.id).or_insert_with(|| {
            is_new = true;
            LastReading { reading: Reading::Unusable, missed: gap, is_main: series.is_main }
        });
        let Some(now) = reading.size().filter(|_| !lost_its_sum(held, &reading, gap)) else {
            // It was absent a scrape ago, so what it holds when it becomes usable was counted from zero.
            if is_new && from_zero {
                self.0.remove(&series.id);
            }
            return None;
        };
        let covered = std::mem::take(&mut held.missed);
        if series.kind == TermKind::Rate {
            let started = (is_new && new == NewSeries::NewProcess).then_some(covered);
            let per_second = rate_since_last_sample(&mut held.reading, &reading, at, started)?;
            return Some(Difference { amount: Amount::of_gauge(per_second), observed: None });
        }

        let before = held.reading.size().or((is_new && from_zero).then_some(0.0)).unwrap_or(now);
        let trend = Trend::of(before, now);
        let value = match (series.kind, trend) {
            (TermKind::Change, _) => now - before,
            (TermKind::Changes, _) => f64::from(now != before && now != 0.0),
            (_, Trend::NoFall) => now - before,
            (_, Trend::Reset) => now,
            (_, Trend::Dip) => {
                return Some(Difference {
                    amount: Amount { value: 0.0, total: before, covered },
                    observed: None,
                });
            }
        };
        let amount = Amount { value, total: now, covered };
        let observed = match (std::mem::replace(&mut held.reading, reading), &held.reading) {
            (Reading::Histogram(earlier), Reading::Histogram(now))
                if trend == Trend::NoFall && value > 0.0 =>
            {
                Some((now.clone(), Some(earlier)))
            }
            (_, Reading::Histogram(now)) if value > 0.0 => Some((now.clone(), None)),
            _ => None,
        };
        Some(Difference { amount, observed })
    }

    fn forget_long_gone(&mut self) {
        let count_gone_for = |span| self.0.values().filter(|remembered| remembered.missed > span).count();
        let kept_for = match count_gone_for(ALWAYS_KEPT_FOR) {
            _ if self.0.len() > 2 * MAX_SERIES => Millis::ZERO,
            0 => return,
            1..=MAX_KEPT_IN_BETWEEN => NEVER_KEPT_AFTER,
            _ => ALWAYS_KEPT_FOR,
        };
        self.0.retain(|_, remembered| remembered.missed <= kept_for);
    }
}

/// A body cut inside a histogram lacks its `_sum`, or part of it. Waiting one scrape keeps the mean exact.
fn lost_its_sum(held: &LastReading, reading: &Reading, gap: Millis) -> bool {
    let (Reading::Histogram(before), Reading::Histogram(now)) = (&held.reading, reading) else {
        return false;
    };
    let is_lost = before.sum.is_some_and(|sum| !sum.is_nan() && !now.sum.is_some_and(|now| now >= sum));
    is_lost && now.count >= before.count && held.missed <= gap
}

/// Returns the rate since the last sample. `started` is the age of a series that is known to have begun at
/// zero.
fn rate_since_last_sample(
    held: &mut Reading,
    reading: &Reading,
    at: UnixMs,
    started: Option<Millis>,
) -> Option<f64> {
    let Reading::Number { value, sampled_ms } = *reading else { return None };
    let sampled_ms = sampled_ms.unwrap_or(at.0);
    let over = |increase: f64, span: Millis| {
        (increase >= 0.0 && span > Millis::ZERO).then(|| increase / span.as_seconds())
    };
    let per_second = match *held {
        Reading::Rate { sampled_ms: before_ms, per_second, .. } if before_ms == sampled_ms => {
            return per_second;
        }
        Reading::Rate { value: before, sampled_ms: before_ms, .. } => {
            over(value - before, UnixMs(sampled_ms) - UnixMs(before_ms))
        }
        _ => started.and_then(|age| over(value, age)),
    };
    *held = Reading::Rate { value, sampled_ms, per_second };
    per_second
}

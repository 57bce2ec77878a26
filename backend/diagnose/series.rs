//! One signal of a table's group, looked up once and then read by step.

use crate::query::Group;
use crate::signal::{CounterDelta, GaugeStats, Histogram, Signal, Value};

/// The slice is empty if the group lacks the signal, so every step reads as "not measured".
#[derive(Clone, Copy)]
pub struct Series<'a>(&'a [Option<Value>]);

impl<'a> Series<'a> {
    pub fn of(group: &'a Group, signal: Signal) -> Self {
        Self(group.raw(signal))
    }

    pub fn named(group: &'a Group, signal: Signal, part: &str) -> Self {
        Self(group.parts(signal).find(|(name, _)| &***name == part).map_or(&[], |(_, values)| values))
    }

    fn value(self, step: usize) -> Option<&'a Value> {
        self.0.get(step)?.as_ref()
    }

    pub fn count(self, step: usize) -> Option<CounterDelta> {
        self.value(step)?.as_counter().copied()
    }

    pub fn increase(self, step: usize) -> Option<f64> {
        Some(self.count(step)?.increase)
    }

    pub fn level(self, step: usize) -> Option<GaugeStats> {
        self.value(step)?.as_gauge().copied()
    }

    pub fn mean(self, step: usize) -> Option<f64> {
        Some(self.level(step)?.mean())
    }

    pub fn distribution(self, step: usize) -> Option<&'a Histogram> {
        self.value(step)?.as_histogram()
    }
}

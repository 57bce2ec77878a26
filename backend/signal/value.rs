//! The three kinds of value, and how each merges over time.

use serde::{Deserialize, Serialize};

use super::Millis;

/// How much a counter rose, and over how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CounterDelta {
    pub increase: f64,
    pub covered: Millis,
}

impl CounterDelta {
    pub fn merge(&mut self, later: &Self) {
        self.increase += later.increase;
        self.covered += later.covered;
    }

    /// Dividing by the time covered, not by a step's width, is why a gap makes no spike.
    pub fn per_second(&self) -> Option<f64> {
        (self.covered > Millis::ZERO).then(|| self.increase / self.covered.as_seconds())
    }
}

/// One or more readings of a gauge.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GaugeStats {
    pub sum: f64,
    pub readings: u64,
    pub lowest: f64,
    pub highest: f64,
}

impl GaugeStats {
    pub fn of(reading: f64) -> Self {
        Self { sum: reading, readings: 1, lowest: reading, highest: reading }
    }

    pub fn merge(&mut self, later: &Self) {
        self.sum += later.sum;
        self.readings += later.readings;
        self.lowest = self.lowest.min(later.lowest);
        self.highest = self.highest.max(later.highest);
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.readings as f64
    }
}

/// `count` observations with `low < x <= high`. Past an engine's last bound, `high` is infinite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub low: f64,
    pub high: f64,
    pub count: u64,
}

impl Bucket {
    /// One observation that was measured exactly, between two numbers of `digits` significant digits.
    /// With three digits the bucket is at most 1% wide.
    pub fn around(value: f64, digits: i32) -> Self {
        /// Anything smaller shares one bucket.
        const MIN_EDGE: f64 = 1e-6;
        if value <= MIN_EDGE {
            return Self { low: 0.0, high: if value == 0.0 { 0.0 } else { MIN_EDGE }, count: 1 };
        }
        // A power of ten closes the decade below it.
        let exponent = value.log10().ceil() as i32 - digits;
        let unit = 10_f64.powi(exponent.abs());
        let edge = |steps: f64| if exponent < 0 { steps / unit } else { steps * unit };
        let nearest = if exponent < 0 { value * unit } else { value / unit }.round();
        let steps = if value <= edge(nearest) { nearest } else { nearest + 1.0 };
        Self { low: edge(steps - 1.0), high: edge(steps), count: 1 }
    }
}

/// Observations known only by their buckets and their sum.
///
/// Only occupied buckets are held, each with both of its edges, ordered by `(low, high)`. So
/// different layouts merge without loss: their buckets simply overlap. A source that gives only a
/// mean has one bucket from zero to infinity. No buckets means "measured, and nothing happened".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub buckets: Vec<Bucket>,
    /// `None` when any of the observations came without a usable sum.
    pub sum: Option<f64>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { buckets: Vec::new(), sum: Some(0.0) }
    }
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.buckets.iter().fold(0, |total, bucket| total.saturating_add(bucket.count))
    }

    pub fn mean(&self) -> Option<f64> {
        let count = self.count();
        self.sum.filter(|_| count > 0).map(|sum| sum / count as f64)
    }

    /// Adds to the bucket with the same edges, or inserts it in order. Leaves the sum alone.
    pub fn add_bucket(&mut self, bucket: Bucket) {
        if bucket.count == 0 {
            return;
        }
        let place = self
            .buckets
            .binary_search_by(|held| held.low.total_cmp(&bucket.low).then(held.high.total_cmp(&bucket.high)));
        match place {
            Ok(index) => {
                let held = &mut self.buckets[index];
                held.count = held.count.saturating_add(bucket.count);
            }
            Err(index) => self.buckets.insert(index, bucket),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for bucket in &other.buckets {
            self.add_bucket(*bucket);
        }
        self.sum = self.sum.zip(other.sum).map(|(ours, theirs)| ours + theirs);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Counter(CounterDelta),
    Gauge(GaugeStats),
    Histogram(Histogram),
}

impl Value {
    /// Merges another stretch of time of the same series, whose kind is therefore the same.
    pub fn merge(&mut self, later: &Self) {
        match (self, later) {
            (Self::Counter(ours), Self::Counter(theirs)) => ours.merge(theirs),
            (Self::Gauge(ours), Self::Gauge(theirs)) => ours.merge(theirs),
            (Self::Histogram(ours), Self::Histogram(theirs)) => ours.merge(theirs),
            _ => {}
        }
    }

    pub fn as_counter(&self) -> Option<&CounterDelta> {
        match self {
            Self::Counter(count) => Some(count),
            _ => None,
        }
    }

    pub fn as_gauge(&self) -> Option<&GaugeStats> {
        match self {
            Self::Gauge(level) => Some(level),
            _ => None,
        }
    }

    pub fn as_histogram(&self) -> Option<&Histogram> {
        match self {
            Self::Histogram(distribution) => Some(distribution),
            _ => None,
        }
    }
}

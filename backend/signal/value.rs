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
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GaugeStats {
    pub sum: f64,
    pub readings: u64,
    pub lowest: f64,
    pub highest: f64,
    /// The milliseconds that each reading stands for, on average. It is zero where that is not known.
    #[serde(skip)]
    time_per_reading: f64,
    /// What must be added to `sum` to weight the readings by time. It is zero while they are evenly spaced.
    #[serde(skip)]
    time_correction: f64,
}

impl GaugeStats {
    pub fn new(sum: f64, readings: u64, lowest: f64, highest: f64) -> Self {
        Self { sum, readings, lowest, highest, time_per_reading: 0.0, time_correction: 0.0 }
    }

    pub fn of(reading: f64) -> Self {
        Self::new(reading, 1, reading, reading)
    }

    /// States the time that the readings stand for together, so that `mean` stays a mean over time when
    /// they are merged with readings that were taken more or less often.
    pub fn set_time(&mut self, time: Millis) {
        self.time_per_reading = time.0 as f64 / self.readings as f64;
    }

    /// Says whether two spacings of readings are different scrape periods, and not one that wavers.
    pub fn spacings_differ(one: f64, other: f64) -> bool {
        one.max(other) >= one.min(other) * 1.5
    }

    pub fn merge(&mut self, later: &Self) {
        let (ours, theirs) = (self.time_per_reading, later.time_per_reading);
        let (our_time, their_time) = (ours * self.readings as f64, theirs * later.readings as f64);
        let mean_over_time = (self.mean() * our_time + later.mean() * their_time) / (our_time + their_time);
        let was_uneven = self.time_correction != 0.0 || later.time_correction != 0.0;
        self.sum += later.sum;
        self.readings += later.readings;
        self.lowest = self.lowest.min(later.lowest);
        self.highest = self.highest.max(later.highest);
        if ours == 0.0 || theirs == 0.0 {
            // Readings whose spacing is not known are taken to be spaced like the others.
            self.time_per_reading = ours.max(theirs);
            self.time_correction += later.time_correction;
        } else {
            self.time_per_reading = (our_time + their_time) / self.readings as f64;
            if was_uneven || Self::spacings_differ(ours, theirs) {
                self.time_correction = mean_over_time * self.readings as f64 - self.sum;
            }
        }
    }

    /// The mean over time. For evenly spaced readings, that is `sum / readings`.
    pub fn mean(&self) -> f64 {
        (self.sum + self.time_correction) / self.readings as f64
    }
}

/// Two summaries are equal if they hold the same readings, whatever is known of their spacing.
impl PartialEq for GaugeStats {
    fn eq(&self, other: &Self) -> bool {
        (self.sum, self.readings, self.lowest, self.highest)
            == (other.sum, other.readings, other.lowest, other.highest)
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
    /// It is `None` when any of the observations came without a usable sum.
    pub sum: Option<f64>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { buckets: Vec::new(), sum: Some(0.0) }
    }
}

impl Histogram {
    /// Events that have this code, in a bucket that ends at the code. It is empty if the code cannot be one.
    pub fn of_code(code: f64, count: u64) -> Self {
        if count == 0 || !(1.0..=f64::from(u16::MAX)).contains(&code) {
            return Self::default();
        }
        Self { buckets: vec![Bucket { low: code - 1.0, high: code, count }], sum: Some(code * count as f64) }
    }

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
            Self::Counter(delta) => Some(delta),
            _ => None,
        }
    }

    pub fn as_gauge(&self) -> Option<&GaugeStats> {
        match self {
            Self::Gauge(gauge) => Some(gauge),
            _ => None,
        }
    }

    pub fn as_histogram(&self) -> Option<&Histogram> {
        match self {
            Self::Histogram(histogram) => Some(histogram),
            _ => None,
        }
    }
}

//! One series of a block, as arrays with an entry per row.

use std::ops::Range;
use std::sync::Arc;

use crate::signal::{Bucket, CounterDelta, GaugeStats, Histogram, Kind, Millis, Value};

/// Floats hold every count and time exactly. An array is shared, since many of a block's arrays are identical.
pub type Array = Arc<Vec<f64>>;

/// Every array is zero in a row where the series was not measured.
#[derive(Clone, Debug)]
pub struct Column {
    /// The number of a gauge's readings. For the other kinds, it is 1 wherever there is a value.
    pub readings: Array,
    /// A counter's increase, or the sum of the readings or observations. It is NaN where that is unknown.
    pub sum: Array,
    pub detail: Detail,
}

#[derive(Clone, Debug)]
pub enum Detail {
    Counter {
        covered: Array,
    },
    Gauge {
        lowest: Array,
        highest: Array,
    },
    /// The buckets are in order of their edges.
    Histogram {
        buckets: Vec<BucketColumn>,
    },
}

#[derive(Clone, Debug)]
pub struct BucketColumn {
    pub low: f64,
    pub high: f64,
    pub counts: Array,
}

impl Column {
    pub fn empty(kind: Kind, rows: usize) -> Self {
        let zeros = || Arc::new(vec![0.0; rows]);
        let detail = match kind {
            Kind::Counter => Detail::Counter { covered: zeros() },
            Kind::Gauge => Detail::Gauge { lowest: zeros(), highest: zeros() },
            Kind::Histogram => Detail::Histogram { buckets: Vec::new() },
        };
        Self { readings: zeros(), sum: zeros(), detail }
    }

    /// Merges values into the rows given with them.
    pub fn from_values(kind: Kind, rows: usize, values: &[(usize, &Value)]) -> Self {
        let mut column = Self::empty(kind, rows);
        let (readings, sum) = (Arc::make_mut(&mut column.readings), Arc::make_mut(&mut column.sum));
        match &mut column.detail {
            Detail::Counter { covered } => {
                let covered = Arc::make_mut(covered);
                for (row, count) in values.iter().filter_map(|(row, value)| Some((*row, value.as_counter()?)))
                {
                    readings[row] = 1.0;
                    sum[row] += count.increase;
                    covered[row] += count.covered.0 as f64;
                }
            }
            Detail::Gauge { lowest, highest } => {
                let (lowest, highest) = (Arc::make_mut(lowest), Arc::make_mut(highest));
                for (row, gauge) in values.iter().filter_map(|(row, value)| Some((*row, value.as_gauge()?))) {
                    let is_first = readings[row] == 0.0;
                    lowest[row] = if is_first { gauge.lowest } else { gauge.lowest.min(lowest[row]) };
                    highest[row] = if is_first { gauge.highest } else { gauge.highest.max(highest[row]) };
                    readings[row] += gauge.readings as f64;
                    sum[row] += gauge.sum;
                }
            }
            Detail::Histogram { buckets } => {
                for (row, value) in
                    values.iter().filter_map(|(row, value)| Some((*row, value.as_histogram()?)))
                {
                    readings[row] = 1.0;
                    sum[row] += value.sum.unwrap_or(f64::NAN);
                    for bucket in &value.buckets {
                        counts_of(buckets, bucket.low, bucket.high, rows)[row] += bucket.count as f64;
                    }
                }
            }
        }
        column
    }

    /// Merges rows of another column into this one's, given as `(their row, our row)`.
    pub fn absorb(&mut self, other: &Self, moves: &[(usize, usize)]) {
        let readings = Arc::make_mut(&mut self.readings);
        add(Arc::make_mut(&mut self.sum).as_mut_slice(), &other.sum, moves);
        match (&mut self.detail, &other.detail) {
            (
                Detail::Gauge { lowest, highest },
                Detail::Gauge { lowest: their_lowest, highest: their_highest },
            ) => {
                let (lowest, highest) = (Arc::make_mut(lowest), Arc::make_mut(highest));
                for &(from, to) in moves.iter().filter(|(from, _)| other.readings[*from] > 0.0) {
                    let is_first = readings[to] == 0.0;
                    lowest[to] =
                        if is_first { their_lowest[from] } else { their_lowest[from].min(lowest[to]) };
                    highest[to] =
                        if is_first { their_highest[from] } else { their_highest[from].max(highest[to]) };
                    readings[to] += other.readings[from];
                }
                return;
            }
            (Detail::Counter { covered }, Detail::Counter { covered: theirs }) => {
                add(Arc::make_mut(covered).as_mut_slice(), theirs, moves);
            }
            (Detail::Histogram { buckets }, Detail::Histogram { buckets: theirs }) => {
                for bucket in theirs {
                    add(counts_of(buckets, bucket.low, bucket.high, readings.len()), &bucket.counts, moves);
                }
            }
            _ => {}
        }
        moves.iter().for_each(|&(from, to)| readings[to] = readings[to].max(other.readings[from]));
    }

    /// Narrows `rows` to those from the first to the last that have a value, or `None` if none has.
    pub fn measured_within(&self, rows: Range<usize>) -> Option<Range<usize>> {
        let readings = &self.readings[rows.clone()];
        let first = readings.iter().position(|readings| *readings > 0.0)?;
        let last = readings.iter().rposition(|readings| *readings > 0.0)?;
        Some(rows.start + first..rows.start + last + 1)
    }

    /// Merges these rows into one value. At least one of them must have a value.
    pub fn merged(&self, rows: Range<usize>) -> Value {
        let total = |array: &Array| array[rows.clone()].iter().fold(0.0, |total, number| total + number);
        let sum = total(&self.sum);
        match &self.detail {
            Detail::Counter { covered } => {
                Value::Counter(CounterDelta { increase: sum, covered: Millis(total(covered) as i64) })
            }
            Detail::Gauge { lowest, highest } => {
                let measured = || rows.clone().filter(|row| self.readings[*row] > 0.0);
                Value::Gauge(GaugeStats::new(
                    sum,
                    total(&self.readings) as u64,
                    measured().map(|row| lowest[row]).fold(f64::INFINITY, f64::min),
                    measured().map(|row| highest[row]).fold(f64::NEG_INFINITY, f64::max),
                ))
            }
            Detail::Histogram { buckets } => {
                let mut occupied = Vec::new();
                for BucketColumn { low, high, counts } in buckets {
                    let count = total(counts);
                    if count > 0.0 {
                        occupied.push(Bucket { low: *low, high: *high, count: count as u64 });
                    }
                }
                Value::Histogram(Histogram { buckets: occupied, sum: Some(sum).filter(|sum| !sum.is_nan()) })
            }
        }
    }
}

fn add(ours: &mut [f64], theirs: &[f64], moves: &[(usize, usize)]) {
    for &(from, to) in moves {
        ours[to] += theirs[from];
    }
}

fn counts_of(buckets: &mut Vec<BucketColumn>, low: f64, high: f64, rows: usize) -> &mut [f64] {
    let place = buckets.binary_search_by(|held| held.low.total_cmp(&low).then(held.high.total_cmp(&high)));
    let index = place.unwrap_or_else(|index| {
        buckets.insert(index, BucketColumn { low, high, counts: Arc::new(vec![0.0; rows]) });
        index
    });
    Arc::make_mut(&mut buckets[index].counts).as_mut_slice()
}

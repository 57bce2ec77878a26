//! A page of the journal: rows of several targets, each quick to write and to skip.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Bytes, Names, Positions, seal, unseal};
use crate::signal::{Bucket, CounterDelta, GaugeStats, Histogram, Millis, Signal, TargetId, UnixMs, Value};
use crate::store::row::{Key, Row, Span};

#[derive(Serialize, Deserialize)]
struct Content<'a> {
    #[serde(borrow)]
    names: Names<'a>,
    /// The low and high edge of each bucket.
    buckets: Vec<(f64, f64)>,
    entries: Vec<Entry<'a>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry<'a> {
    pub target: TargetId,
    pub at: UnixMs,
    period: Millis,
    pub replaces: bool,
    /// One `(position of the series, Stored)` after another.
    #[serde(borrow)]
    values: Bytes<'a>,
}

impl Entry<'_> {
    pub fn span(&self) -> Span {
        Span { first: self.at, last: self.at, period: self.period }
    }
}

#[derive(Serialize, Deserialize)]
enum Stored {
    WholeCounter(u64, Millis),
    Counter(f64, Millis),
    WholeReading(u64),
    Reading(f64),
    Gauge(GaugeStats),
    /// The sum, and how many `(position of the bucket, count)` follow.
    Histogram(Option<f64>, usize),
}

impl Stored {
    fn of(value: &Value) -> Self {
        let whole = |number: f64| Some(number as u64).filter(|whole| *whole as f64 == number);
        match *value {
            Value::Counter(CounterDelta { increase, covered }) => whole(increase)
                .map_or(Self::Counter(increase, covered), |whole| Self::WholeCounter(whole, covered)),
            Value::Gauge(level) if level == GaugeStats::of(level.sum) => {
                whole(level.sum).map_or(Self::Reading(level.sum), Self::WholeReading)
            }
            Value::Gauge(level) => Self::Gauge(level),
            Value::Histogram(Histogram { ref buckets, sum }) => Self::Histogram(sum, buckets.len()),
        }
    }
}

pub fn encode(rows: &[(TargetId, &Row)]) -> Result<Vec<u8>> {
    let (mut keys, mut buckets) = (Positions::default(), Positions::default());
    let mut bytes = Vec::with_capacity(rows.len() * 512);
    let mut ranges = Vec::with_capacity(rows.len());
    for (_, row) in rows {
        let start = bytes.len();
        for (key, value) in &row.values {
            bytes = postcard::to_extend(&(keys.of(key), Stored::of(value)), bytes)?;
            for bucket in value.as_histogram().iter().flat_map(|distribution| &distribution.buckets) {
                let position = buckets.of((bucket.low.to_bits(), bucket.high.to_bits()));
                bytes = postcard::to_extend(&(position, bucket.count), bytes)?;
            }
        }
        ranges.push(start..bytes.len());
    }
    let entries = rows.iter().zip(ranges).map(|(&(target, row), range)| Entry {
        target,
        at: row.at,
        period: row.period,
        replaces: row.replaces,
        values: Bytes(&bytes[range]),
    });
    seal(&Content {
        names: Names::of(keys.items),
        buckets: buckets
            .items
            .iter()
            .map(|&(low, high)| (f64::from_bits(low), f64::from_bits(high)))
            .collect(),
        entries: entries.collect(),
    })
}

pub struct Page<'a> {
    keys: Vec<Option<Key>>,
    buckets: Vec<(f64, f64)>,
    pub entries: Vec<Entry<'a>>,
}

impl<'a> Page<'a> {
    /// Its rows will hold only the `wanted` signals.
    pub fn decode(bytes: &'a [u8], wanted: &[Signal]) -> Result<Self> {
        let Content { names, buckets, entries } = unseal(bytes)?;
        Ok(Self { keys: names.keys(wanted), buckets, entries })
    }

    pub fn row(&self, entry: &Entry<'_>) -> Result<Row> {
        let mut values = Vec::with_capacity(self.keys.len().min(entry.values.0.len() / 3));
        self.each_value(entry, |key, value| values.push((key.clone(), value)))?;
        Ok(Row { at: entry.at, period: entry.period, replaces: entry.replaces, values })
    }

    /// Visits the entry's values of the wanted signals. The others are passed over without being built.
    pub fn each_value(&self, entry: &Entry<'_>, mut visit: impl FnMut(&Key, Value)) -> Result<()> {
        let mut rest = entry.values.0;
        while !rest.is_empty() {
            let (series, stored): (usize, Stored) = take(&mut rest)?;
            match (self.keys.get(series), stored) {
                (Some(Some(key)), stored) => visit(key, self.value(stored, &mut rest)?),
                (_, Stored::Histogram(_, buckets)) => {
                    (0..buckets).try_for_each(|_| take::<(usize, u64)>(&mut rest).map(drop))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn value(&self, stored: Stored, rest: &mut &[u8]) -> Result<Value> {
        Ok(match stored {
            Stored::WholeCounter(increase, covered) => {
                Value::Counter(CounterDelta { increase: increase as f64, covered })
            }
            Stored::Counter(increase, covered) => Value::Counter(CounterDelta { increase, covered }),
            Stored::WholeReading(reading) => Value::Gauge(GaugeStats::of(reading as f64)),
            Stored::Reading(reading) => Value::Gauge(GaugeStats::of(reading)),
            Stored::Gauge(level) => Value::Gauge(level),
            Stored::Histogram(sum, length) => {
                let mut buckets = Vec::with_capacity(length.min(rest.len()));
                for _ in 0..length {
                    let (position, count): (usize, u64) = take(rest)?;
                    let &(low, high) = self.buckets.get(position).context("it names no bucket")?;
                    buckets.push(Bucket { low, high, count });
                }
                Value::Histogram(Histogram { buckets, sum })
            }
        })
    }
}

#[inline]
fn take<'a, T: Deserialize<'a>>(rest: &mut &'a [u8]) -> Result<T> {
    let (item, after) = postcard::take_from_bytes(rest)?;
    *rest = after;
    Ok(item)
}

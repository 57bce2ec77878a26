//! The entries of the spool. Each holds changes, which are simply added to a target's running totals.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::remote::names::{self, Field};
use crate::signal::{Interval, SeriesKey, Signal, UnixMs, Value};

const REVISABLE_KEPT: usize = 5;

/// How much each counter of one series rose. A revision can make it negative.
pub type Increases = BTreeMap<Field, f64>;

/// What changed at one moment of one target.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    pub at: UnixMs,
    /// How the scrape went, if this was one, or that the target has gone.
    pub outcome: Option<String>,
    pub gauges: BTreeMap<SeriesKey, f64>,
    pub increases: BTreeMap<SeriesKey, Increases>,
}

impl Change {
    pub fn of(interval: &Interval) -> Self {
        let mut change = Self { at: interval.at, outcome: outcome(interval), ..Self::default() };
        for (key, value) in &interval.values {
            match value {
                Value::Gauge(gauge) => drop(change.gauges.insert(key.clone(), gauge.mean())),
                Value::Counter(count) => {
                    change.add(
                        key,
                        [(Field::Total, count.increase), (Field::Covered, count.covered.as_seconds())],
                    );
                }
                Value::Histogram(histogram) => {
                    let sum = match histogram.sum {
                        Some(sum) => (Field::Sum, sum),
                        None => (Field::Unsummed, histogram.count() as f64),
                    };
                    let buckets = histogram.buckets.iter().map(|bucket| {
                        (Field::Between(bucket.low.to_bits(), bucket.high.to_bits()), bucket.count as f64)
                    });
                    change.add(key, buckets.chain([sum, (Field::Readings, 1.0)]));
                }
            }
        }
        change
    }

    pub fn retirement(at: UnixMs) -> Self {
        Self { at, outcome: Some(names::RETIRED.to_owned()), ..Self::default() }
    }

    pub fn is_retirement(&self) -> bool {
        self.outcome.as_deref() == Some(names::RETIRED)
    }

    fn add(&mut self, key: &SeriesKey, increases: impl IntoIterator<Item = (Field, f64)>) {
        let ours = self.increases.entry(key.clone()).or_default();
        for (field, increase) in increases {
            *ours.entry(field).or_default() += increase;
        }
    }

    /// Gives what must be added to `earlier` to equal this. A sample cannot be rewritten, so the
    /// earlier gauges are kept.
    fn revising(&self, earlier: &Self) -> Self {
        let mut difference = self.clone();
        difference.gauges.retain(|key, _| !earlier.gauges.contains_key(key));
        for (key, increases) in &earlier.increases {
            difference.add(key, increases.iter().map(|(field, increase)| (*field, -increase)));
        }
        difference.increases.retain(|_, increases| increases.values().any(|increase| *increase != 0.0));
        difference
    }

    /// Adds up all the increases. The result has the time and the gauges of the last change.
    pub fn merged(changes: Vec<Self>) -> Self {
        let mut all = Self::default();
        for change in changes {
            for (key, increases) in change.increases {
                all.add(&key, increases);
            }
            if !change.gauges.is_empty() {
                all.gauges = change.gauges;
            }
            (all.at, all.outcome) = (all.at.max(change.at), change.outcome.or(all.outcome));
        }
        all
    }
}

/// A target's latest changes that a later interval may replace, as a Databricks minute can be.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Revisable(BTreeMap<UnixMs, Change>);

impl Revisable {
    /// Gives what must be sent to make the totals right. Returns `None` if the change replaces something
    /// that is no longer known, such as an ordinary scrape or a minute long past.
    pub fn revise(&mut self, change: Change) -> Option<Change> {
        let is_forgotten = self.0.len() == REVISABLE_KEPT && self.0.keys().all(|kept| change.at < *kept);
        if change.outcome.is_some() || is_forgotten {
            return None;
        }
        let earlier = self.0.insert(change.at, change.clone());
        if self.0.len() > REVISABLE_KEPT {
            self.0.pop_first();
        }
        Some(earlier.map(|earlier| change.revising(&earlier)).unwrap_or(change))
    }
}

fn outcome(interval: &Interval) -> Option<String> {
    let values = || interval.values.iter();
    let (_, up) = values().find(|(key, _)| matches!(key.signal, Signal::Up | Signal::ExporterUp))?;
    if up.as_gauge()?.highest > 0.0 {
        return Some(names::SUCCEEDED.to_owned());
    }
    let failed = |value: &Value| value.as_counter().is_some_and(|count| count.increase > 0.0);
    let failure = values().find(|(key, value)| key.signal == Signal::FailedScrapes && failed(value));
    Some(failure.map_or("failed", |(key, _)| &key.part).to_owned())
}

pub fn encode(changes: &[Change]) -> Result<Vec<u8>> {
    Ok(postcard::to_stdvec(changes)?)
}

/// Drops an entry that cannot be read, so that it does not hold up the queue behind it.
pub fn decode(entries: &[Vec<u8>]) -> Vec<Change> {
    let read = |entry: &Vec<u8>| {
        postcard::from_bytes::<Vec<Change>>(entry)
            .inspect_err(|error| tracing::warn!("a damaged entry of the spool is dropped: {error}"))
            .unwrap_or_default()
    };
    entries.iter().flat_map(read).collect()
}

//! Groups an endpoint's minutes by their load, and finds the latency at each load.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::diagnose::minute::{Latency, Minute, Traffic};
use crate::diagnose::rolling::{Fraction, ratio};
use crate::query::Spread;
use crate::signal::{Histogram, Millis};

/// Each bin's highest load is this many times its lowest.
const BIN_FACTOR: f64 = 1.2;
const MIN_BIN_TIME: Millis = Millis::minutes(10);
const MIN_BIN_REQUESTS: f64 = 100.0;
/// An overload is seldom left to run for long, and a queue that stands for this long is proof enough.
const MIN_SATURATED_TIME: Millis = Millis::minutes(3);
const MIN_SATURATED_REQUESTS: f64 = 30.0;
/// A queue counts as growing if it grows, and completions fall short, by this share of the arrivals.
const QUEUE_GROWTH: f64 = 0.03;

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct LoadBin {
    /// Arrivals a second: the mean of the bin's minutes, then the lowest and the highest.
    /// For the bin of saturated minutes, these are completions a second.
    pub load_per_s: f64,
    pub lowest_per_s: f64,
    pub highest_per_s: f64,
    /// The mean number of requests that were running at once.
    pub concurrency: Option<f64>,
    pub latency_s: f64,
    pub requests: f64,
    pub minutes: f64,
    /// Whether the endpoint did not keep up with the arrivals.
    pub queue_grows: bool,
    pub fails: bool,
}

/// The minutes of each level of load, and apart from them those in which a queue stood.
#[derive(Default)]
pub(super) struct Bins {
    by_load: BTreeMap<i32, Totals>,
    saturated: Totals,
}

#[derive(Default)]
struct Totals {
    traffic: Traffic,
    rates: Vec<f64>,
    running: Fraction,
    latencies: Histogram,
    queue_growth: f64,
}

impl Bins {
    pub fn of<'a>(minutes: impl Iterator<Item = &'a Minute<'a>>, latency: Latency) -> Self {
        let mut bins = Self::default();
        for minute in minutes {
            let Traffic { arrived, requests, seconds, .. } = minute.traffic;
            let Some(latencies) = minute.latency(latency) else { continue };
            // While a backlog drains, latency follows the earlier load and not this minute's.
            let is_draining = minute.follows_backlog() && arrived < requests;
            if minute.is_saturated() {
                bins.saturated.add(minute, requests / seconds, latencies);
            } else if arrived > 0.0 && !is_draining {
                let level = (arrived / seconds).log(BIN_FACTOR).floor() as i32;
                bins.by_load.entry(level).or_default().add(minute, arrived / seconds, latencies);
            }
        }
        bins
    }

    /// The levels of load that have enough data, lightest first.
    pub fn levels(&self, quantile: f64) -> Vec<LoadBin> {
        let enough = self.by_load.values().filter(|totals| totals.has(MIN_BIN_TIME, MIN_BIN_REQUESTS));
        enough.filter_map(|totals| totals.bin(totals.traffic.load()?, quantile)).collect()
    }

    /// What the endpoint completed while it had more work than it could take.
    pub fn saturated(&self, quantile: f64) -> Option<LoadBin> {
        let totals =
            Some(&self.saturated).filter(|totals| totals.has(MIN_SATURATED_TIME, MIN_SATURATED_REQUESTS))?;
        let bin = totals.bin(ratio(totals.traffic.requests, totals.traffic.seconds)?, quantile)?;
        Some(LoadBin { queue_grows: true, fails: true, ..bin })
    }

    /// The latency of all unsaturated minutes together, for when no one level has enough of them.
    pub fn unsaturated_latency(&self, quantile: f64) -> Option<f64> {
        let spreads: Vec<Spread> =
            self.by_load.values().map(|totals| Spread::of(&totals.latencies)).collect();
        Some(Spread::mix(&spreads).percentile(quantile)?.estimate)
    }
}

impl Totals {
    fn add(&mut self, minute: &Minute<'_>, rate: f64, latencies: &Histogram) {
        self.traffic += minute.traffic;
        self.rates.push(rate);
        self.running += Fraction::weighted(minute.running, minute.traffic.seconds);
        self.latencies.merge(latencies);
        self.queue_growth += minute.queue_growth();
    }

    /// A minute's counts can cover a scrape less than a minute, so a little less time is accepted.
    fn has(&self, time: Millis, requests: f64) -> bool {
        self.traffic.seconds >= 0.95 * time.as_seconds() && self.traffic.requests >= requests
    }

    fn bin(&self, load_per_s: f64, quantile: f64) -> Option<LoadBin> {
        let traffic = &self.traffic;
        Some(LoadBin {
            load_per_s,
            lowest_per_s: self.rates.iter().copied().reduce(f64::min)?,
            highest_per_s: self.rates.iter().copied().reduce(f64::max)?,
            concurrency: self.running.value(),
            latency_s: Spread::of(&self.latencies).percentile(quantile)?.estimate,
            requests: traffic.requests,
            minutes: (traffic.seconds / 60.0).round(),
            queue_grows: self.queue_growth.min(traffic.arrived - traffic.requests)
                > QUEUE_GROWTH * traffic.arrived,
            fails: false,
        })
    }
}

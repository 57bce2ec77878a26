//! How much more load an endpoint can take, judged only by loads that it has already carried.

use std::collections::BTreeMap;

use serde::Serialize;

use super::minute::{Latency, Minute, Traffic};
use super::{Measure, Objective};
use crate::query::Spread;
use crate::signal::{Histogram, Millis, UnixMs};
use crate::text;

/// Each bin's top is this many times its bottom.
const BIN_FACTOR: f64 = 1.2;
const MIN_BIN_TIME: Millis = Millis::minutes(10);
/// An overload is seldom left to run for long, and a queue that grows for this long is proof enough.
const MIN_OVERLOAD_TIME: Millis = Millis::minutes(3);
const MIN_BIN_REQUESTS: f64 = 100.0;
/// "Now" is the mean of this long.
const RECENT: Millis = Millis::minutes(15);
/// The present kind of traffic is the mean of this long.
const TYPICAL: Millis = Millis::HOUR;
const LENGTH_FACTOR: f64 = 1.5;
const HIT_RATIO_DIFFERENCE: f64 = 0.25;
/// With no objective, latency fails at this many times its value under light load.
const FAILING_TIMES: f64 = 2.0;
/// A queue is steady unless it grows, and completions fall short, by this share of the arrivals.
const QUEUE_GROWTH: f64 = 0.03;
/// A queue that holds more than this many seconds of work is a backlog.
const BACKLOG_S: f64 = 1.0;

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct LoadBin {
    /// Arrivals a second: the mean of its minutes, and the lowest and highest.
    pub load_per_s: f64,
    pub lowest_per_s: f64,
    pub highest_per_s: f64,
    pub latency_s: f64,
    pub requests: f64,
    pub minutes: f64,
    pub queue_grows: bool,
    pub fails: bool,
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Headroom {
    pub latency: Latency,
    /// Which percentile is judged: 0.95 for p95.
    pub quantile: f64,
    pub limit_s: f64,
    /// Otherwise the limit is twice the latency under light load.
    pub limit_from_objective: bool,
    pub replicas: f64,
    pub current_per_s: f64,
    /// The highest load known to hold. `None` if even the lightest fails.
    pub holds_per_s: Option<f64>,
    /// The load by which it is known to fail. `None` if it never has.
    pub fails_per_s: Option<f64>,
    /// Each of those over the current load, less one. `None` also while idle.
    pub headroom_low: Option<f64>,
    pub headroom_high: Option<f64>,
    pub bins: Vec<LoadBin>,
}

#[derive(Default)]
struct Gathered {
    traffic: Traffic,
    loads: Vec<f64>,
    latencies: Histogram,
    queue_growth: f64,
}

impl Headroom {
    /// `minutes` are of one configuration, oldest first. The error says why there is no answer.
    pub fn of(minutes: &[Minute<'_>], objectives: &[Objective], now: UnixMs) -> Result<Self, &'static str> {
        let newest =
            minutes.last().ok_or("There have been no requests, or this source does not count them.")?;
        let measured = |which: &Latency| newest.latency(*which).is_some();
        let latency = [Latency::Ttft, Latency::E2e].into_iter().find(measured).ok_or(NO_LATENCY)?;
        let measure = if latency == Latency::Ttft { Measure::Ttft } else { Measure::E2e };
        let objective = objectives.iter().find(|objective| objective.measure == measure);
        let quantile = objective.map_or(0.95, |objective| objective.target);

        let typical = total_since(minutes, newest.step.to - TYPICAL);
        let replicas = newest.traffic.replicas().unwrap_or(1.0).round().max(1.0);
        let gathered = gather(minutes, latency, |traffic| is_like(traffic, &typical, replicas));
        let mut bins = finish_bins(gathered, quantile);
        let light_s = light_load_latency(&bins).ok_or(TOO_LITTLE)?;
        let limit_s = objective.and_then(|objective| objective.within).map(Millis::as_seconds);
        let limit_s = limit_s.unwrap_or(FAILING_TIMES * light_s);
        bins.iter_mut().for_each(|bin| bin.fails = bin.queue_grows || bin.latency_s > limit_s);

        // A lone failure at a light load, below loads that hold, is noise and not the limit.
        let fails_from = |index: &usize| bins[*index..].iter().take(2).all(|bin| bin.fails);
        let first_failing = (0..bins.len()).find(fails_from).unwrap_or(bins.len());
        let holds_per_s = bins[..first_failing].last().map(|bin| bin.load_per_s);
        // Without an objective a slower server has not yet failed, so the range runs on to the load
        // that it could not keep up with, if it has met one.
        let overwhelmed = bins[first_failing..].iter().find(|bin| bin.queue_grows && objective.is_none());
        let fails_per_s = overwhelmed.or(bins.get(first_failing)).map(|bin| bin.highest_per_s);
        let current_per_s = total_since(minutes, now - RECENT).load().unwrap_or(0.0);
        let over_current =
            |load: Option<f64>| load.filter(|_| current_per_s > 0.0).map(|load| load / current_per_s - 1.0);
        Ok(Self {
            latency,
            quantile,
            limit_s,
            limit_from_objective: objective.is_some(),
            replicas,
            current_per_s,
            holds_per_s,
            fails_per_s,
            headroom_low: over_current(holds_per_s),
            headroom_high: over_current(fails_per_s),
            bins,
        })
    }

    pub fn summary(&self) -> String {
        let rate = |load: f64| format!("{} requests/s", text::number(load));
        let more = |share: f64| format!("{}%", text::number((share * 100.0).max(0.0).round()));
        let (Some(holds), low) = (self.holds_per_s, self.headroom_low) else {
            return "None: it misses its limit even at the lightest load seen.".to_owned();
        };
        match (self.fails_per_s, low, self.headroom_high) {
            (None, Some(low), _) if low >= 0.05 => {
                format!("At least {} more load, limit not seen: it has held {}.", more(low), rate(holds))
            }
            (None, ..) => {
                format!("At least {}, limit not seen: it has never carried much more.", rate(holds))
            }
            (Some(fails), Some(low), Some(high)) if high > 0.0 => format!(
                "{} to {} more load: it holds at {} and fails by {}.",
                more(low),
                more(high),
                rate(holds),
                rate(fails)
            ),
            (Some(fails), Some(_), _) => format!("None: it fails by {}, and is past that now.", rate(fails)),
            (Some(fails), None, _) => {
                format!("Idle now. It holds at {} and fails by {}.", rate(holds), rate(fails))
            }
        }
    }
}

const NO_LATENCY: &str = "This source reports no latency to judge load by.";
const TOO_LITTLE: &str =
    "Too little history yet: one level of load needs 10 minutes and 100 requests, with latency percentiles.";

fn total_since(minutes: &[Minute<'_>], since: UnixMs) -> Traffic {
    let mut total = Traffic::default();
    minutes
        .iter()
        .rev()
        .take_while(|minute| minute.step.from >= since)
        .for_each(|minute| total += minute.traffic);
    total
}

fn is_like(traffic: &Traffic, typical: &Traffic, replicas: f64) -> bool {
    let within = |of: fn(&Traffic) -> Option<f64>| {
        of(traffic)
            .zip(of(typical))
            .is_none_or(|(ours, usual)| (ours / usual).max(usual / ours) <= LENGTH_FACTOR)
    };
    let hits = traffic.cache_hit_ratio().zip(typical.cache_hit_ratio());
    traffic.replicas().is_some_and(|up| (up - replicas).abs() <= 0.1 * replicas)
        && within(Traffic::prompt_length)
        && within(Traffic::output_length)
        && hits.is_none_or(|(ours, usual)| (ours - usual).abs() <= HIT_RATIO_DIFFERENCE)
}

fn gather(
    minutes: &[Minute<'_>],
    latency: Latency,
    wanted: impl Fn(&Traffic) -> bool,
) -> BTreeMap<i32, Gathered> {
    let mut bins: BTreeMap<i32, Gathered> = BTreeMap::new();
    for [before, minute] in minutes.array_windows() {
        let Traffic { arrived, requests, seconds, .. } = minute.traffic;
        // While a backlog drains, latency is that of the earlier load and not of this one.
        let drains = before.queued > BACKLOG_S * requests / seconds && arrived < requests;
        if let Some(latencies) =
            minute.latency(latency).filter(|_| arrived > 0.0 && !drains && wanted(&minute.traffic))
        {
            let bin = bins.entry((arrived / seconds).log(BIN_FACTOR).floor() as i32).or_default();
            bin.traffic += minute.traffic;
            bin.loads.push(arrived / seconds);
            bin.latencies.merge(latencies);
            bin.queue_growth += minute.queued - before.queued;
        }
    }
    bins
}

/// Leaves out the thin bins, except that those above all others may together show an overload.
fn finish_bins(gathered: BTreeMap<i32, Gathered>, quantile: f64) -> Vec<LoadBin> {
    let (mut bins, mut thin) = (Vec::new(), Gathered::default());
    for bin in gathered.into_values() {
        match bin.finish(quantile, MIN_BIN_TIME) {
            Some(finished) => {
                bins.push(finished);
                thin = Gathered::default();
            }
            None => thin.absorb(bin),
        }
    }
    let overload = thin.finish(quantile, MIN_OVERLOAD_TIME).filter(|bin| bin.queue_grows && !bins.is_empty());
    bins.extend(overload);
    bins
}

impl Gathered {
    fn absorb(&mut self, other: Self) {
        self.traffic += other.traffic;
        self.loads.extend(other.loads);
        self.latencies.merge(&other.latencies);
        self.queue_growth += other.queue_growth;
    }

    fn finish(&self, quantile: f64, least_time: Millis) -> Option<LoadBin> {
        let traffic = &self.traffic;
        if traffic.seconds < 0.95 * least_time.as_seconds() || traffic.requests < MIN_BIN_REQUESTS {
            return None;
        }
        Some(LoadBin {
            load_per_s: traffic.load()?,
            lowest_per_s: self.loads.iter().copied().reduce(f64::min)?,
            highest_per_s: self.loads.iter().copied().reduce(f64::max)?,
            latency_s: Spread::of(&self.latencies).percentile(quantile)?.estimate,
            requests: traffic.requests,
            minutes: (traffic.seconds / 60.0).round(),
            queue_grows: self.queue_growth.min(traffic.arrived - traffic.requests)
                > QUEUE_GROWTH * traffic.arrived,
            fails: false,
        })
    }
}

/// The median of the three lightest bins, of which the very lightest is the noisiest.
fn light_load_latency(bins: &[LoadBin]) -> Option<f64> {
    let mut lightest: Vec<f64> = bins.iter().take(3).map(|bin| bin.latency_s).collect();
    lightest.sort_by(f64::total_cmp);
    lightest.get(lightest.len().saturating_sub(1) / 2).copied()
}

//! Separates the traffic's part in a change of latency from the server's.
//!
//! Each later minute is matched with earlier minutes of the same load and prompt length. Their latency
//! is what the old server would be expected to give the new traffic.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use super::Sides;
use crate::diagnose::attainment::Bounds;
use crate::diagnose::minute::{Latency, Likeness, Minute, reweighted};
use crate::diagnose::rolling::{Fraction, ratio};
use crate::query::Spread;
use crate::signal::{Histogram, Millis};

const MIN_REQUESTS: f64 = 50.0;
const MIN_MATCHED_SHARE: f64 = 0.5;
/// Neighbouring requests are alike, so the confidence interval comes from resampling whole blocks of time.
const BLOCK: Millis = Millis::minutes(5);
const MIN_BLOCKS: usize = 2;
const RESAMPLINGS: usize = 200;
/// A smaller change of latency is not worth a verdict, however certain it is.
const NOTABLE_LATENCY: f64 = 0.1;

/// The traffic's effect is `expected - before`, and the server's is `after - expected`.
/// These latencies are of matched minutes only, so they can differ from a side's plain figures.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Effect {
    pub latency: Latency,
    pub before_mean_s: f64,
    pub expected_mean_s: f64,
    pub after_mean_s: f64,
    /// Both effects are 95% confidence intervals.
    pub traffic_effect_s: Bounds,
    pub server_effect_s: Bounds,
    pub before_p95_s: Option<f64>,
    pub expected_p95_s: Option<f64>,
    pub after_p95_s: Option<f64>,
}

pub(super) struct Matched {
    pub ratio: f64,
    /// Whether both sides have enough requests, over enough time, outside cold starts and backlogs.
    pub has_enough_data: bool,
    pub effects: Vec<Effect>,
}

/// One value for each of the three sets of minutes.
struct Periods<T> {
    /// All earlier minutes, in which matches are looked up.
    reference: T,
    before: T,
    /// The later minutes that have a match.
    after: T,
}

impl<T> Periods<T> {
    fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> Periods<U> {
        Periods {
            reference: convert(&self.reference),
            before: convert(&self.before),
            after: convert(&self.after),
        }
    }
}

#[derive(Clone, Copy)]
struct Means {
    before: f64,
    expected: f64,
    after: f64,
}

impl Matched {
    pub fn of(sides: &Sides<'_>) -> Self {
        // Behind a backlog, latency follows the earlier load and not the minute's own.
        let is_steady = |minute: &&Minute<'_>| !minute.is_saturated() && !minute.follows_backlog();
        let reference: Vec<_> = sides.earlier_minutes.iter().filter(is_steady).collect();
        let known: BTreeSet<Likeness> = reference.iter().map(|minute| minute.traffic.likeness()).collect();
        let later: Vec<_> = sides.later_minutes.iter().collect();
        let has_match = |minute: &&Minute<'_>| known.contains(&minute.traffic.likeness());
        let periods = Periods {
            before: reference
                .iter()
                .copied()
                .filter(|minute| minute.step.from >= sides.before.range.from)
                .collect(),
            after: later.iter().copied().filter(is_steady).filter(has_match).collect(),
            reference,
        };
        let is_enough = |minutes: &[&Minute<'_>]| {
            requests(minutes) >= MIN_REQUESTS && blocks(minutes).len() >= MIN_BLOCKS
        };
        let ratio = ratio(requests(&periods.after), requests(&later)).unwrap_or(0.0);
        let has_enough_data = is_enough(&periods.before) && is_enough(&later);
        let is_usable =
            has_enough_data && ratio >= MIN_MATCHED_SHARE && blocks(&periods.after).len() >= MIN_BLOCKS;
        let mut effects = if is_usable { effects(&periods) } else { Vec::new() };
        // End-to-end latency also follows the length of the answers, which is not matched.
        let lengths = sides.before.mean_output_tokens.zip(sides.after.mean_output_tokens);
        if lengths.is_some_and(|(before, after)| (after / before - 1.0).abs() >= NOTABLE_LATENCY / 2.0) {
            effects.retain(|effect| effect.latency != Latency::E2e);
        }
        Self { ratio, has_enough_data, effects }
    }
}

impl Effect {
    /// The server's effect as a share, if it is both certain and notable.
    pub fn server_share(&self) -> Option<f64> {
        clear_share(self.expected_mean_s, self.after_mean_s, self.server_effect_s)
    }

    pub fn traffic_share(&self) -> Option<f64> {
        clear_share(self.before_mean_s, self.expected_mean_s, self.traffic_effect_s)
    }
}

/// An interval from a dozen blocks is itself uncertain, so it must lie well away from zero.
fn clear_share(from: f64, to: f64, interval: Bounds) -> Option<f64> {
    let (share, margin) = (ratio(to, from)? - 1.0, from * NOTABLE_LATENCY / 2.0);
    (share.abs() >= NOTABLE_LATENCY && (interval.low > margin || interval.high < -margin)).then_some(share)
}

fn requests(minutes: &[&Minute<'_>]) -> f64 {
    minutes.iter().fold(0.0, |total, minute| total + minute.traffic.requests)
}

/// What one minute contributes to the means.
#[derive(Clone, Copy)]
struct MinuteMeans {
    likeness: Likeness,
    /// In the order of `Latency::ALL`.
    means: [Fraction; 3],
}

fn blocks(minutes: &[&Minute<'_>]) -> Vec<Vec<MinuteMeans>> {
    let blocks = minutes.chunk_by(|one, next| one.step.from.floor(BLOCK) == next.step.from.floor(BLOCK));
    let means =
        |minute: &&Minute<'_>| MinuteMeans { likeness: minute.traffic.likeness(), means: minute.means() };
    blocks.map(|block| block.iter().map(means).collect()).collect()
}

fn effects(periods: &Periods<Vec<&Minute<'_>>>) -> Vec<Effect> {
    let blocks = periods.map(|minutes| blocks(minutes));
    let observed = means(&blocks.map(|all| all.iter().collect()));
    // The seed is fixed, so that a page says the same each time it is opened.
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let resample =
        |_| means(&blocks.map(|all| all.iter().map(|_| &all[random.random_range(0..all.len())]).collect()));
    let resampled: Vec<_> = (0..RESAMPLINGS).map(resample).collect();
    let effect = |latency: Latency| {
        let observed = observed[latency as usize]?;
        let interval = |difference: fn(Means) -> f64| {
            let mut all: Vec<f64> =
                resampled.iter().filter_map(|means| means[latency as usize].map(difference)).collect();
            all.sort_by(f64::total_cmp);
            let tail = all.len() / 40;
            Some(Bounds { low: *all.get(tail)?, high: *all.iter().nth_back(tail)? })
        };
        let p95 = |histogram: &Histogram| Some(Spread::of(histogram).percentile(0.95)?.estimate);
        Some(Effect {
            latency,
            before_mean_s: observed.before,
            expected_mean_s: observed.expected,
            after_mean_s: observed.after,
            traffic_effect_s: interval(|means| means.expected - means.before)?,
            server_effect_s: interval(|means| means.after - means.expected)?,
            before_p95_s: p95(&merged(&periods.before, latency)),
            expected_p95_s: p95(&expected_histogram(periods, latency)),
            after_p95_s: p95(&merged(&periods.after, latency)),
        })
    };
    Latency::ALL.into_iter().filter_map(effect).collect()
}

/// The means of each latency, in the order of `Latency::ALL`.
fn means(blocks: &Periods<Vec<&Vec<MinuteMeans>>>) -> [Option<Means>; 3] {
    let mut usual: BTreeMap<Likeness, [Fraction; 3]> = BTreeMap::new();
    for minute in blocks.reference.iter().copied().flatten() {
        let totals = usual.entry(minute.likeness).or_default();
        totals.iter_mut().zip(minute.means).for_each(|(total, more)| *total += more);
    }
    Latency::ALL.map(|latency| {
        let index = latency as usize;
        let [mut before, mut expected, mut after] = [Fraction::default(); 3];
        blocks.before.iter().copied().flatten().for_each(|minute| before += minute.means[index]);
        for minute in blocks.after.iter().copied().flatten() {
            if let Some(mean) = usual.get(&minute.likeness).and_then(|means| means[index].value()) {
                expected += Fraction::weighted(Some(mean), minute.means[index].whole);
                after += minute.means[index];
            }
        }
        Some(Means { before: before.value()?, expected: expected.value()?, after: after.value()? })
    })
}

fn merged(minutes: &[&Minute<'_>], latency: Latency) -> Histogram {
    let mut all = Histogram::default();
    minutes.iter().filter_map(|minute| minute.latency(latency)).for_each(|more| all.merge(more));
    all
}

/// The earlier latencies, weighted by how many of the later requests came in each kind of minute.
fn expected_histogram(periods: &Periods<Vec<&Minute<'_>>>, latency: Latency) -> Histogram {
    let mut usual: BTreeMap<Likeness, Histogram> = BTreeMap::new();
    for minute in &periods.reference {
        if let Some(latencies) = minute.latency(latency) {
            usual.entry(minute.traffic.likeness()).or_default().merge(latencies);
        }
    }
    reweighted(periods.after.iter().filter_map(|minute| {
        Some((usual.get(&minute.traffic.likeness())?, minute.latency(latency)?.count() as f64))
    }))
}

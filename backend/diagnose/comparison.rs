//! Before and after a restart or a note: did the server change, or the traffic?

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use super::attainment::Bounds;
use super::minute::{Latency, Likeness, Minute, Traffic, reweighted};
use super::rolling::{Fraction, ratio};
use crate::query::Spread;
use crate::signal::{Histogram, Millis, TimeRange};
use crate::text;

/// Each side is this long, at most.
pub const SIDE: Millis = Millis::HOUR;
/// The old server's latency at each load is looked up this far back, since a day holds every load.
pub const REFERENCE: Millis = Millis::DAY;
const MIN_REQUESTS: f64 = 50.0;
/// Neighbouring requests are alike, so the interval comes from resampling whole blocks.
const BLOCK: Millis = Millis::minutes(5);
const MIN_BLOCKS: usize = 2;
const RESAMPLINGS: usize = 200;
/// Smaller changes of latency, and of traffic, are not worth a verdict however certain.
const NOTABLE_LATENCY: f64 = 0.1;
const NOTABLE_TRAFFIC: f64 = 1.3;
/// A cached share that moves by this much changes the work too much for the sides to be matched.
const NOTABLE_CACHE_HITS: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Server,
    Traffic,
    NoClearChange,
    NotComparable,
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Side {
    pub requests: Option<f64>,
    pub arrived_per_s: Option<f64>,
    pub replicas: Option<f64>,
    pub mean_prompt_tokens: Option<f64>,
    pub mean_output_tokens: Option<f64>,
    pub cache_hit_ratio: Option<f64>,
    pub error_ratio: Option<f64>,
}

/// `expected` is what the old server would have given the new traffic. So the traffic accounts for
/// `expected - before`, and the server for `after - expected`.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Effect {
    pub latency: Latency,
    pub before_mean_s: f64,
    pub expected_mean_s: f64,
    pub after_mean_s: f64,
    /// 95% intervals.
    pub traffic_effect_s: Bounds,
    pub server_effect_s: Bounds,
    pub before_p95_s: Option<f64>,
    pub expected_p95_s: Option<f64>,
    pub after_p95_s: Option<f64>,
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Comparison {
    pub verdict: Cause,
    pub summary: String,
    pub before: Side,
    pub after: Side,
    /// The share of the later requests whose kind of traffic had been seen earlier.
    pub matched_ratio: f64,
    pub effects: Vec<Effect>,
}

/// One minute's part in the means.
#[derive(Clone, Copy)]
struct Term {
    likeness: Likeness,
    means: [Fraction; 3],
}

impl Comparison {
    /// `minutes` are oldest first, and hold no other change than `change`.
    pub fn of(minutes: &[Minute<'_>], change: TimeRange) -> Self {
        let within = |from, to| {
            let start = minutes.partition_point(|minute| minute.step.from < from);
            &minutes[start..minutes.partition_point(|minute| minute.step.to <= to).max(start)]
        };
        let reference = within(change.from - REFERENCE, change.from);
        let before_end = reference.last().map_or(change.from, |minute| minute.step.to);
        let (before, after) = (within(before_end - SIDE, change.from), within(change.to, change.to + SIDE));

        let known: BTreeSet<Likeness> = reference.iter().map(|minute| minute.traffic.likeness()).collect();
        let matched: Vec<Minute<'_>> =
            after.iter().filter(|minute| known.contains(&minute.traffic.likeness())).cloned().collect();
        let mut comparison = Self {
            verdict: Cause::NotComparable,
            summary: String::new(),
            before: Side::of(before),
            after: Side::of(after),
            matched_ratio: ratio(total(&matched).requests, total(after).requests).unwrap_or(0.0),
            effects: Vec::new(),
        };
        let is_thin =
            |side: &[Minute<'_>]| total(side).requests < MIN_REQUESTS || blocks(side).len() < MIN_BLOCKS;
        if before.is_empty() && after.is_empty() {
            comparison.summary =
                "Outside cold starts and outages there were no requests, or this source does not count them."
                    .into();
        } else if is_thin(before) || is_thin(after) {
            comparison.summary =
                "Each side needs 50 requests over more than five minutes, cold starts left out.".into();
        } else if comparison.matched_ratio < 0.5 {
            let traffic = comparison.traffic_change().unwrap_or_else(|| "its mix changed".to_owned());
            comparison.summary = format!("The old server never carried traffic like the new: {traffic}.");
        } else {
            comparison.effects = effects([reference, before, &matched]);
            (comparison.verdict, comparison.summary) = comparison.judge();
        }
        comparison
    }

    fn judge(&self) -> (Cause, String) {
        // End-to-end latency also follows the answers' length, so it decides only where it is all there is.
        let deciding =
            self.effects.iter().filter(|effect| effect.latency != Latency::E2e || self.effects.len() == 1);
        let largest = |share: fn(&Effect) -> Option<f64>| {
            let clear = deciding.clone().filter_map(|effect| Some((effect, share(effect)?)));
            clear.max_by(|one, other| one.1.abs().total_cmp(&other.1.abs()))
        };
        let moved = |share: f64| {
            format!(
                "{}% {}",
                text::number((share.abs() * 100.0).round()),
                if share > 0.0 { "higher" } else { "lower" }
            )
        };
        let traffic = self.traffic_change();
        if let Some((effect, share)) = largest(Effect::server_share) {
            let hits = self.before.cache_hit_ratio.zip(self.after.cache_hit_ratio);
            if let Some((before, after)) =
                hits.filter(|(before, after)| (after - before).abs() >= NOTABLE_CACHE_HITS)
            {
                let summary = format!(
                    "At the same load, {} is {}. But prefix cache hits went from {} to {}, which either the \
                     prompts or the server can cause.",
                    effect.latency.title(),
                    moved(share),
                    text::percent(before),
                    text::percent(after)
                );
                return (Cause::NotComparable, summary);
            }
            let also =
                traffic.map(|traffic| format!(" The traffic changed too: {traffic}.")).unwrap_or_default();
            let summary = format!(
                "At the same load and prompt length, {} is {}: {} against {}.{also}",
                effect.latency.title(),
                moved(share),
                text::seconds(effect.after_mean_s),
                text::seconds(effect.expected_mean_s)
            );
            return (Cause::Server, summary);
        }
        let same = "At the same load the server is as fast as it was.";
        match (largest(Effect::traffic_share), traffic) {
            _ if self.effects.is_empty() => {
                (Cause::NotComparable, "This source reports no latency.".to_owned())
            }
            (Some((effect, share)), traffic) => {
                let traffic =
                    text::capitalised(traffic.as_deref().unwrap_or("the mix of load and lengths shifted"));
                (
                    Cause::Traffic,
                    format!("{traffic}, which makes {} {}. {same}", effect.latency.title(), moved(share)),
                )
            }
            (None, Some(traffic)) => (Cause::Traffic, format!("{}. {same}", text::capitalised(&traffic))),
            (None, None) => {
                (Cause::NoClearChange, "Traffic and latency are as they were, within the noise.".to_owned())
            }
        }
    }

    fn traffic_change(&self) -> Option<String> {
        let (before, after) = (&self.before, &self.after);
        let measures = [
            ("arrivals", "requests/s", before.arrived_per_s, after.arrived_per_s),
            ("prompts", "tokens", before.mean_prompt_tokens, after.mean_prompt_tokens),
            ("answers", "tokens", before.mean_output_tokens, after.mean_output_tokens),
        ];
        let changes = measures.into_iter().filter_map(|(name, unit, before, after)| {
            let (before, after) = before.zip(after)?;
            ((after / before).max(before / after) >= NOTABLE_TRAFFIC).then(|| {
                format!("{name} went from {} to {} {unit}", text::number(before), text::number(after))
            })
        });
        changes.reduce(|all, more| format!("{all} and {more}"))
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

/// An interval from a dozen blocks is itself rough, so it has to clear zero by a margin.
fn clear_share(from: f64, to: f64, interval: Bounds) -> Option<f64> {
    let (share, margin) = (ratio(to, from)? - 1.0, from * NOTABLE_LATENCY / 2.0);
    (share.abs() >= NOTABLE_LATENCY && (interval.low > margin || interval.high < -margin)).then_some(share)
}

impl Side {
    fn of(minutes: &[Minute<'_>]) -> Self {
        let traffic = total(minutes);
        Self {
            requests: (!minutes.is_empty()).then_some(traffic.requests),
            arrived_per_s: traffic.load(),
            replicas: traffic.replicas(),
            mean_prompt_tokens: traffic.prompt_length(),
            mean_output_tokens: traffic.output_length(),
            cache_hit_ratio: traffic.cache_hit_ratio(),
            error_ratio: traffic.error_ratio(),
        }
    }
}

fn total(minutes: &[Minute<'_>]) -> Traffic {
    let mut total = Traffic::default();
    minutes.iter().for_each(|minute| total += minute.traffic);
    total
}

fn blocks(minutes: &[Minute<'_>]) -> Vec<Vec<Term>> {
    let blocks = minutes.chunk_by(|one, next| one.step.from.floor(BLOCK) == next.step.from.floor(BLOCK));
    let term = |minute: &Minute<'_>| Term { likeness: minute.traffic.likeness(), means: minute.means() };
    blocks.map(|block| block.iter().map(term).collect()).collect()
}

/// The sides are the reference, before and after.
fn effects(sides: [&[Minute<'_>]; 3]) -> Vec<Effect> {
    let blocks = sides.map(blocks);
    let observed = means(blocks.each_ref().map(|side| side.iter().collect()));
    // Seeded, so that a page says the same each time it is opened.
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut resample = |_| {
        means(
            blocks
                .each_ref()
                .map(|side| side.iter().map(|_| &side[random.random_range(0..side.len())]).collect()),
        )
    };
    let resampled: Vec<_> = (0..RESAMPLINGS).map(&mut resample).collect();
    let effect = |latency: Latency| {
        let [before_mean_s, expected_mean_s, after_mean_s] = observed[latency as usize]?;
        let interval = |difference: fn([f64; 3]) -> f64| {
            let mut all: Vec<f64> =
                resampled.iter().filter_map(|means| means[latency as usize].map(difference)).collect();
            all.sort_by(f64::total_cmp);
            let tail = all.len() / 40;
            Some(Bounds { low: *all.get(tail)?, high: *all.iter().nth_back(tail)? })
        };
        let [before_p95_s, expected_p95_s, after_p95_s] = p95s(sides, latency);
        Some(Effect {
            latency,
            before_mean_s,
            expected_mean_s,
            after_mean_s,
            traffic_effect_s: interval(|[before, expected, _]| expected - before)?,
            server_effect_s: interval(|[_, expected, after]| after - expected)?,
            before_p95_s,
            expected_p95_s,
            after_p95_s,
        })
    };
    Latency::ALL.into_iter().filter_map(effect).collect()
}

/// For each latency, its mean before, expected and after.
fn means([reference, before, after]: [Vec<&Vec<Term>>; 3]) -> [Option<[f64; 3]>; 3] {
    let mut usual: BTreeMap<Likeness, [Fraction; 3]> = BTreeMap::new();
    for term in reference.into_iter().flatten() {
        usual
            .entry(term.likeness)
            .or_default()
            .iter_mut()
            .zip(term.means)
            .for_each(|(all, more)| *all += more);
    }
    Latency::ALL.map(|latency| {
        let (index, mut sums) = (latency as usize, [Fraction::default(); 3]);
        before.iter().copied().flatten().for_each(|term| sums[0] += term.means[index]);
        for term in after.iter().copied().flatten() {
            if let Some(expected) = usual.get(&term.likeness).and_then(|means| means[index].value()) {
                sums[1] += Fraction::weighted(Some(expected), term.means[index].whole);
                sums[2] += term.means[index];
            }
        }
        Some([sums[0].value()?, sums[1].value()?, sums[2].value()?])
    })
}

fn p95s([reference, before, after]: [&[Minute<'_>]; 3], latency: Latency) -> [Option<f64>; 3] {
    let mut usual: BTreeMap<Likeness, Histogram> = BTreeMap::new();
    for (minute, latencies) in reference.iter().filter_map(|minute| Some((minute, minute.latency(latency)?)))
    {
        usual.entry(minute.traffic.likeness()).or_default().merge(latencies);
    }
    let plain = |side: &[Minute<'_>]| {
        reweighted(
            side.iter().filter_map(|minute| minute.latency(latency)).map(|all| (all, all.count() as f64)),
        )
    };
    let expected = reweighted(after.iter().filter_map(|minute| {
        Some((usual.get(&minute.traffic.likeness())?, minute.latency(latency)?.count() as f64))
    }));
    [plain(before), expected, plain(after)].map(|all| Some(Spread::of(&all).percentile(0.95)?.estimate))
}

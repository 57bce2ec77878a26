//! The figures of one step, computed from its requests. `docs/load-tests.md` gives each formula.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::engine::EngineFigures;
use super::plan::Load;
use super::sample::{Failure, Objective, Sample};

/// Waits that grow by this many seconds in each second show a server that is falling behind: it
/// completes about a tenth less than it is offered.
const GROWING_WAIT: f64 = 0.1;
/// Each quarter of a step needs this many requests for its median wait to mean anything.
const MIN_REQUESTS_PER_QUARTER: usize = 5;

/// A request is long if it takes more than this share of its step.
const LONG_REQUEST_SHARE: f64 = 0.2;

/// What was sent in a step, and what came of it.
#[derive(Clone, Debug)]
pub struct Measurement {
    pub load: Load,
    /// How long requests were sent for.
    pub length_s: f64,
    /// How long the step took to reach its load.
    pub ramp_s: f64,
    /// Errors or the limit on tokens ended the step before its time.
    pub ended_early: bool,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = LoadTestStep)]
pub struct Step {
    pub offered_per_s: Option<f64>,
    pub concurrency: Option<u32>,
    pub length_s: f64,
    /// Every request of the step, failed ones included.
    pub requests: u64,
    pub failed: u64,
    /// Requests that succeeded before the step's end, over its length.
    pub completed_per_s: f64,
    /// Those of them that were within the objective's limits.
    pub goodput_per_s: f64,
    pub output_tokens: Option<u64>,
    pub output_tokens_per_s: Option<f64>,
    pub cache_hit_ratio: Option<f64>,
    pub send_lag_p99_s: Option<f64>,
    pub meets_objective: bool,

    pub ttft_p50_s: Option<f64>,
    pub ttft_p95_s: Option<f64>,
    pub ttft_p99_s: Option<f64>,
    pub ttft_mean_s: Option<f64>,
    pub ttft_count: u64,
    pub tpot_p50_s: Option<f64>,
    pub tpot_p95_s: Option<f64>,
    pub tpot_p99_s: Option<f64>,
    pub tpot_mean_s: Option<f64>,
    pub tpot_count: u64,
    pub e2e_p50_s: Option<f64>,
    pub e2e_p95_s: Option<f64>,
    pub e2e_p99_s: Option<f64>,
    pub e2e_mean_s: Option<f64>,
    pub e2e_count: u64,

    pub prompt_tokens: Option<u64>,
    /// The share of its requests that succeeded within the objective's limits.
    pub good_ratio: f64,
    /// The TTFT that the objective's share of the successful requests were within.
    pub ttft_at_target_s: Option<f64>,
    /// Requests' worth of output a second once the step had reached its load. Unlike
    /// `completed_per_s`, it does not fall when requests are long beside the step.
    pub steady_per_s: f64,
    /// The mean number of requests open at once.
    pub in_flight: f64,
    /// Waits grew throughout the step, so a longer step at this rate would miss the objective.
    pub queue_grows: bool,
    /// Errors or the limit on tokens ended the step before its time.
    pub ended_early: bool,
    /// The most common cause of failure.
    pub failure: Option<String>,
    /// The failed requests that the server turned away with status 429 or 503.
    pub refused: u64,

    #[serde(flatten)]
    pub engine: EngineFigures,
}

impl Step {
    pub fn new(measurement: &Measurement, objective: &Objective, engine: EngineFigures) -> Self {
        let Measurement { load, length_s, ended_early, ref samples, .. } = *measurement;
        let succeeded = || samples.iter().filter(|sample| sample.is_ok());
        let in_time = || succeeded().filter(|sample| sample.ended_s() <= length_s);
        let good = samples.iter().filter(|sample| objective.is_met_by(sample)).count();
        let good_ratio = good as f64 / samples.len().max(1) as f64;
        let total =
            |tokens: fn(&Sample) -> Option<u64>| succeeded().filter_map(tokens).reduce(u64::saturating_add);
        let (prompt_tokens, output_tokens) =
            (total(|sample| sample.prompt_tokens), total(|sample| sample.output_tokens));
        let output_in_time: f64 =
            in_time().filter_map(|sample| sample.output_tokens).map(|tokens| tokens as f64).sum();
        let cached_ratio = total(|sample| sample.cached_tokens)
            .zip(prompt_tokens.filter(|tokens| *tokens > 0))
            .map(|(cached, prompt)| cached as f64 / prompt as f64);

        let ttft = Sorted::of(succeeded().filter_map(|sample| sample.ttft_s));
        let tpot = Sorted::of(succeeded().filter_map(Sample::tpot_s));
        let e2e = Sorted::of(succeeded().map(|sample| sample.e2e_s));
        let failures = || samples.iter().filter_map(|sample| sample.failure.as_ref());
        let (offered_per_s, concurrency, in_flight) = match load {
            // This is Little's law: the rate of requests times the mean time that each stays.
            Load::Rate(rate) => {
                (Some(rate), None, samples.iter().map(|sample| sample.e2e_s).sum::<f64>() / length_s)
            }
            Load::Concurrency(clients) => (None, Some(clients), f64::from(clients)),
        };
        Self {
            offered_per_s,
            concurrency,
            length_s,
            requests: samples.len() as u64,
            failed: failures().count() as u64,
            completed_per_s: in_time().count() as f64 / length_s,
            goodput_per_s: in_time().filter(|sample| objective.is_met_by(sample)).count() as f64 / length_s,
            output_tokens,
            // The sum of no numbers is negative zero, which adding zero corrects.
            output_tokens_per_s: output_tokens.map(|_| output_in_time / length_s + 0.0),
            cache_hit_ratio: cached_ratio.or(engine.engine_cache_hit_ratio),
            send_lag_p99_s: Sorted::of(samples.iter().map(|sample| sample.send_lag_s)).percentile(0.99),
            meets_objective: good_ratio >= objective.target - 1e-9,
            ttft_p50_s: ttft.percentile(0.5),
            ttft_p95_s: ttft.percentile(0.95),
            ttft_p99_s: ttft.percentile(0.99),
            ttft_mean_s: ttft.mean(),
            ttft_count: ttft.count(),
            tpot_p50_s: tpot.percentile(0.5),
            tpot_p95_s: tpot.percentile(0.95),
            tpot_p99_s: tpot.percentile(0.99),
            tpot_mean_s: tpot.mean(),
            tpot_count: tpot.count(),
            e2e_p50_s: e2e.percentile(0.5),
            e2e_p95_s: e2e.percentile(0.95),
            e2e_p99_s: e2e.percentile(0.99),
            e2e_mean_s: e2e.mean(),
            e2e_count: e2e.count(),
            prompt_tokens,
            good_ratio,
            ttft_at_target_s: ttft.percentile(objective.target),
            steady_per_s: steady_per_s(measurement),
            in_flight,
            queue_grows: offered_per_s.is_some() && waits_grow(measurement),
            ended_early,
            failure: most_common(failures()).map(ToString::to_string),
            refused: failures().filter(|failure| failure.is_shedding()).count() as u64,
            engine,
        }
    }

    pub fn load(&self) -> Load {
        self.offered_per_s.map_or(Load::Concurrency(self.concurrency.unwrap_or_default()), Load::Rate)
    }

    /// Whether the server could carry this load for longer than the step did.
    pub fn holds(&self) -> bool {
        self.meets_objective && !self.queue_grows && !self.ended_early
    }

    /// The requests a second that the server carried: the offered rate if it kept up with that.
    pub fn throughput_per_s(&self) -> f64 {
        match self.offered_per_s {
            Some(offered) if self.holds() => offered,
            Some(offered) => self.steady_per_s.min(offered),
            None if self.has_long_requests() => self.steady_per_s,
            None => self.completed_per_s,
        }
    }

    /// Whether so many requests end after the step that `completed_per_s` is far below the throughput.
    pub fn has_long_requests(&self) -> bool {
        self.e2e_mean_s > Some(self.length_s * LONG_REQUEST_SHARE)
    }

    /// Whether its failures alone are more than the objective allows.
    pub fn fails_by_errors(&self, objective: &Objective) -> bool {
        self.failed_ratio() > 1.0 - objective.target + 1e-9
    }

    pub fn failed_ratio(&self) -> f64 {
        self.failed as f64 / self.requests.max(1) as f64
    }
}

/// Spreads each request evenly from its first token to its end, and counts the part that lies
/// between the end of the ramp and the end of the step.
fn steady_per_s(measurement: &Measurement) -> f64 {
    let (from, to) = (measurement.ramp_s.min(measurement.length_s / 4.0), measurement.length_s);
    let part_inside = |sample: &Sample| {
        let (first, last) = (sample.planned_s + sample.ttft_s.unwrap_or_default(), sample.ended_s());
        match last - first {
            span if span > 0.0 => (last.min(to) - first.max(from)).max(0.0) / span,
            _ => f64::from((from..to).contains(&last)),
        }
    };
    measurement.samples.iter().filter(|sample| sample.is_ok()).map(part_inside).sum::<f64>() / (to - from)
        + 0.0
}

/// Whether the median TTFT rose from each quarter of the step to the next, and by enough in all.
fn waits_grow(measurement: &Measurement) -> bool {
    let quarter_s = measurement.length_s / 4.0;
    let median_of_quarter = |quarter: u32| {
        let inside = |sample: &&Sample| (sample.planned_s / quarter_s) as u32 == quarter;
        let waits = Sorted::of(measurement.samples.iter().filter(inside).filter_map(|sample| sample.ttft_s));
        waits.percentile(0.5).filter(|_| waits.0.len() >= MIN_REQUESTS_PER_QUARTER)
    };
    let medians: Option<Vec<f64>> = (0..4).map(median_of_quarter).collect();
    medians.is_some_and(|medians| {
        medians.is_sorted() && medians[3] - medians[0] > GROWING_WAIT * 3.0 * quarter_s
    })
}

fn most_common<'a>(failures: impl Iterator<Item = &'a Failure>) -> Option<&'a Failure> {
    let mut counts = BTreeMap::new();
    failures.for_each(|failure| *counts.entry(failure).or_insert(0_u64) += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(failure, _)| failure)
}

struct Sorted(Vec<f64>);

impl Sorted {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    fn count(&self) -> u64 {
        self.0.len() as u64
    }

    fn mean(&self) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.iter().sum::<f64>() / self.0.len() as f64)
    }

    /// The smallest value that at least this share of the values do not exceed.
    fn percentile(&self, share: f64) -> Option<f64> {
        let rank = (share * self.0.len() as f64 - 1e-9).ceil() as usize;
        self.0.get(rank.saturating_sub(1)).copied()
    }
}

//! How well an objective is met. Latency comes in buckets, so the answer is a lower and an upper bound.

use serde::Serialize;

use super::rolling::{ratio, sums};
use super::rules::errors::Outcomes;
use super::series::Series;
use super::{Measure, Objective};
use crate::query::{Group, Table};
use crate::signal::{Bucket, Histogram, Millis, Signal};
use crate::text;

/// The error budget is for this long.
pub const BUDGET_PERIOD: Millis = Millis::days(30);

sums! {
    /// What is neither certainly good nor certainly bad lies in a bucket that straddles the limit.
    pub struct Tally { total, good, bad, }
}

impl Tally {
    /// These signals are needed besides an objective's own latency.
    pub const SIGNALS: &[Signal] = &[
        Signal::Up,
        Signal::RequestsCompleted,
        Signal::Requests5xx,
        Signal::ErrorsAmongCompleted,
        Signal::FinishReasons,
        Signal::ItlPerToken,
    ];

    /// Returns `None` where the step did not measure it. No error signal is not the same as no errors.
    pub fn of(objective: &Objective, whole: &Group, step: usize) -> Option<Self> {
        let exact = |total: f64, bad: f64| Self { total, good: total - bad, bad };
        match objective.measure {
            Measure::Availability => {
                let up = Series::of(whole, Signal::Up).level(step)?;
                Some(exact(up.readings as f64, up.readings as f64 - up.sum))
            }
            Measure::Success => Outcomes::of(whole, step).map(|all| exact(all.requests(), all.failed())),
            _ => {
                let (buckets, limit) =
                    (&latencies(objective, whole, step)?.buckets, objective.within?.as_seconds());
                let sum = |test: &dyn Fn(&Bucket) -> bool| {
                    buckets.iter().filter(|bucket| test(bucket)).map(|bucket| bucket.count as f64).sum()
                };
                let good = sum(&|bucket| bucket.high <= limit);
                Some(Self {
                    total: sum(&|_| true),
                    good,
                    bad: sum(&|bucket| bucket.low >= limit && bucket.high > limit),
                })
            }
        }
    }

    fn over(objective: &Objective, table: &Table) -> Option<Self> {
        let whole = table.groups.first()?;
        let mut total = Self::default();
        (0..table.steps().len())
            .filter_map(|step| Self::of(objective, whole, step))
            .for_each(|step| total += step);
        (total.total > 0.0).then_some(total)
    }

    pub fn certainly_bad_share(&self) -> Option<f64> {
        ratio(self.bad, self.total)
    }

    /// Returns how many times faster than allowed the budget is spent.
    fn burn_rate(&self, objective: &Objective) -> Bounds {
        let allowed = self.total * (1.0 - objective.target);
        Bounds { low: self.bad / allowed, high: (self.total - self.good) / allowed }
    }
}

fn latencies<'a>(objective: &Objective, whole: &'a Group, step: usize) -> Option<&'a Histogram> {
    let read = |signal| Series::of(whole, signal).distribution(step);
    let signal = objective.measure.latency()?;
    read(signal).or_else(|| read(Signal::ItlPerToken).filter(|_| signal == Signal::Itl))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Met,
    Missed,
    /// The limit falls inside a bucket, and the requests in that bucket would decide it.
    Undecided,
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Attainment {
    pub standing: Standing,
    /// The number of observations judged. For a fleet's availability it only weights each step by its time.
    pub count: f64,
    /// The share that was good.
    pub attained: Bounds,
    /// The share of the period's budget, which goes below zero once it is overspent.
    pub budget_left: Bounds,
    /// The burn rate over the last hour. At 1, the budget lasts exactly its period.
    pub burn_rate: Option<Bounds>,
    /// The bucket edges around the limit, in seconds. A limit on either one would be exact.
    pub nearest_edges_s: Vec<f64>,
}

impl Attainment {
    /// Returns `None` if the period holds nothing to judge.
    pub fn of(objective: &Objective, period: &Table, last_hour: &Table) -> Option<Self> {
        let tally = Tally::over(objective, period)?;
        let attained =
            Bounds { low: tally.good / tally.total, high: (tally.total - tally.bad) / tally.total };
        let standing = match attained {
            Bounds { low, .. } if low >= objective.target => Standing::Met,
            Bounds { high, .. } if high < objective.target => Standing::Missed,
            _ => Standing::Undecided,
        };
        let spent = tally.burn_rate(objective);
        Some(Self {
            standing,
            count: tally.total,
            attained,
            budget_left: Bounds { low: 1.0 - spent.high, high: 1.0 - spent.low },
            burn_rate: Tally::over(objective, last_hour).map(|hour| hour.burn_rate(objective)),
            nearest_edges_s: nearest_edges(objective, period).unwrap_or_default(),
        })
    }
}

/// Writes an attained share with enough digits to show which side of the target it is on, so that 94.96%
/// does not read as 95%.
pub fn percent_beside_target(share: f64, target: f64) -> String {
    let more_exact = (2..=6).map(|decimals| format!("{:.decimals$}%", share * 100.0));
    let is_on_the_same_side = |text: &String| {
        let shown = text.trim_end_matches('%').parse::<f64>().map(|percent| percent / 100.0);
        shown.is_ok_and(|shown| (shown >= target - 1e-12) == (share >= target))
    };
    [text::percent(share)]
        .into_iter()
        .chain(more_exact)
        .find(is_on_the_same_side)
        .unwrap_or_else(|| text::percent(share))
}

fn nearest_edges(objective: &Objective, period: &Table) -> Option<Vec<f64>> {
    let (whole, limit) = (period.groups.first()?, objective.within?.as_seconds());
    let steps = (0..period.steps().len()).rev().filter_map(|step| latencies(objective, whole, step));
    let around =
        steps.flat_map(|step| &step.buckets).find(|bucket| bucket.low < limit && limit < bucket.high)?;
    Some([around.low, around.high].into_iter().filter(|edge| *edge > 0.0 && edge.is_finite()).collect())
}

/// Returns the share of requests that meet several latency objectives at once. Histograms do not say which
/// request is which, so these are the Fréchet bounds. It needs two objectives.
pub fn joint_attainment<'a>(
    all: impl IntoIterator<Item = (&'a Objective, &'a Attainment)>,
) -> Option<Bounds> {
    let per_request = |objective: &Objective| objective.within.is_some() && objective.measure != Measure::Itl;
    let each: Vec<Bounds> = all
        .into_iter()
        .filter(|(objective, _)| per_request(objective))
        .map(|(_, each)| each.attained)
        .collect();
    (each.len() > 1).then(|| Bounds {
        low: (1.0 - each.iter().map(|bounds| 1.0 - bounds.low).sum::<f64>()).max(0.0),
        high: each.iter().map(|bounds| bounds.high).fold(1.0, f64::min),
    })
}

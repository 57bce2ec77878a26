//! How much more load an endpoint can take, judged only by loads that it has already carried.

mod bins;

use serde::Serialize;

use self::bins::Bins;
pub use self::bins::LoadBin;
use super::minute::{Latency, Minute, Traffic};
use super::{Measure, Objective};
use crate::query::{Column, Group};
use crate::signal::{Millis, Signal};
use crate::text;

/// The present load is the mean over this long.
pub const PRESENT: Millis = Millis::minutes(15);
/// The present kind of traffic is the mean over this long.
const TYPICAL: Millis = Millis::HOUR;
/// A minute is like the present if its lengths are within this factor, and its cache hits within this share.
const LENGTH_FACTOR: f64 = 1.5;
const HIT_RATIO_DIFFERENCE: f64 = 0.25;
/// With no objective, latency is too high at this many times its value under light load.
const TOO_SLOW_FACTOR: f64 = 2.0;
/// A saturated rate below this share of a load that was handled well had some other cause than the load.
const MIN_PLAUSIBLE_LIMIT: f64 = 0.8;
/// Less headroom than this share is not worth stating.
const MIN_STATED_SHARE: f64 = 0.05;

const NO_REQUESTS: &str = "There have been no requests, or this source does not count them.";
const NO_LATENCY: &str = "This source reports no latency to judge the load by.";
const TOO_LITTLE_HISTORY: &str = "There is too little history so far. It takes 10 minutes and 100 requests at one \
    level of load, or 3 minutes of overload, since the server last changed.";

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Headroom {
    pub latency: Latency,
    /// Which percentile is judged: 0.95 for p95.
    pub quantile: f64,
    pub limit_s: f64,
    /// Otherwise the limit is twice the latency under light load.
    pub limit_from_objective: bool,
    pub replicas: f64,
    /// Arrivals a second over the last 15 minutes, as on the chart.
    pub current_per_s: f64,
    /// The highest load known to be handled within the latency limit. Null if none is known.
    pub holds_per_s: Option<f64>,
    /// Where the endpoint was saturated, the rate that it completed. Otherwise the load by which it was
    /// too slow. Null if neither has happened.
    pub fails_per_s: Option<f64>,
    /// Whether `fails_per_s` is the rate that it completed while saturated.
    pub limit_is_measured: bool,
    /// The lowest load at which latency was over its limit, if that is less than the saturated rate.
    pub too_slow_per_s: Option<f64>,
    /// The mean number of requests that ran at once: now, at `holds_per_s`, and at `fails_per_s`.
    pub current_concurrency: Option<f64>,
    pub holds_concurrency: Option<f64>,
    pub fails_concurrency: Option<f64>,
    /// `holds_per_s` and `fails_per_s` as shares of the present load, minus one. Null also while idle.
    pub headroom_low: Option<f64>,
    pub headroom_high: Option<f64>,
    pub bins: Vec<LoadBin>,
}

impl Headroom {
    /// The signals that `present` needs.
    pub const PRESENT_SIGNALS: &[Signal] =
        &[Signal::RequestsArrived, Signal::RequestsCompleted, Signal::Running];

    /// `minutes` are the settled minutes of one configuration, oldest first. `present` covers the last
    /// 15 minutes, whatever happened in them. The error says why there is no answer.
    pub fn of(
        minutes: &[Minute<'_>],
        present: &Group,
        objectives: &[Objective],
    ) -> Result<Self, &'static str> {
        let now = |name| present.overall(&Column::find(name)?);
        let current_per_s = now("qps").or_else(|| now("completed_per_s")).unwrap_or(0.0);
        let newest =
            minutes.last().ok_or(if current_per_s > 0.0 { TOO_LITTLE_HISTORY } else { NO_REQUESTS })?;
        let is_measured = |which: &Latency| newest.latency(*which).is_some();
        let latency = [Latency::Ttft, Latency::E2e].into_iter().find(is_measured).ok_or(NO_LATENCY)?;
        let measure = if latency == Latency::Ttft { Measure::Ttft } else { Measure::E2e };
        let objective = objectives.iter().find(|objective| objective.measure == measure);
        let quantile = objective.map_or(0.95, |objective| objective.target);

        let mut typical = Traffic::default();
        let recent = minutes.iter().rev().take_while(|minute| minute.step.from >= newest.step.to - TYPICAL);
        recent.for_each(|minute| typical += minute.traffic);
        let replicas = newest.traffic.replicas().unwrap_or(1.0).round().max(1.0);
        let all =
            Bins::of(minutes.iter().filter(|minute| is_like(&minute.traffic, &typical, replicas)), latency);
        let (mut bins, saturated) = (all.levels(quantile), all.saturated(quantile));

        let without_levels =
            |saturated: &LoadBin| all.unsaturated_latency(quantile).unwrap_or(saturated.latency_s);
        let light_s =
            light_load_latency(&bins).or(saturated.as_ref().map(without_levels)).ok_or(TOO_LITTLE_HISTORY)?;
        let limit_s = objective
            .and_then(|objective| objective.within)
            .map_or(TOO_SLOW_FACTOR * light_s, Millis::as_seconds);
        bins.iter_mut().for_each(|bin| bin.fails = bin.queue_grows || bin.latency_s > limit_s);

        let handled = bins[..first_failing(&bins)].last().map_or(0.0, |bin| bin.load_per_s);
        let saturated = saturated.filter(|bin| bin.load_per_s >= MIN_PLAUSIBLE_LIMIT * handled);
        // A single minute can take more than the limit, since the queue holds the rest.
        bins.retain(|bin| saturated.as_ref().is_none_or(|limit| bin.load_per_s < limit.load_per_s));
        let (holding, failing) = bins.split_at(first_failing(&bins));
        let (holds, too_slow) = (holding.last(), failing.first());
        let fails_per_s =
            saturated.as_ref().map(|bin| bin.load_per_s).or(too_slow.map(|bin| bin.highest_per_s));
        let holds_per_s = holds.map(|bin| bin.load_per_s);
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
            limit_is_measured: saturated.is_some(),
            too_slow_per_s: too_slow.map(|bin| bin.load_per_s),
            current_concurrency: now("running"),
            holds_concurrency: holds.and_then(|bin| bin.concurrency),
            fails_concurrency: saturated.as_ref().or(too_slow).and_then(|bin| bin.concurrency),
            headroom_low: over_current(holds_per_s),
            headroom_high: over_current(fails_per_s),
            bins: bins.iter().cloned().chain(saturated).collect(),
        })
    }

    /// The latency that is judged, such as "p95 time to first token".
    pub fn judged(&self) -> String {
        format!("p{} {}", (self.quantile * 1e6).round() / 1e4, self.latency.title())
    }

    pub fn summary(&self) -> String {
        let handled = self.holds_per_s.map(|holds| load_text(holds, self.holds_concurrency));
        let Some(fails) = self.fails_per_s else {
            let handled = handled.unwrap_or_default();
            return match self.headroom_low.filter(|low| *low >= MIN_STATED_SHARE) {
                Some(low) => format!(
                    "At least {} headroom, limit not seen. It has handled {handled} without slowing down.",
                    share_text(low)
                ),
                None => format!(
                    "Headroom unknown, limit not seen. The most that it has handled so far is {handled}."
                ),
            };
        };
        let latency_limit = format!("its {} goes over {}", self.judged(), text::seconds(self.limit_s));
        if self.limit_is_measured {
            let lead = match self.headroom_high {
                None => "It is idle now.".to_owned(),
                Some(high) if high >= MIN_STATED_SHARE => format!("About {} headroom.", share_text(high)),
                Some(_) => "No headroom.".to_owned(),
            };
            let sooner =
                self.too_slow_per_s.map(|load| format!(" At {}, {latency_limit}.", load_text(load, None)));
            let limit = load_text(fails, self.fails_concurrency);
            return format!(
                "{lead} Its limit is {limit}, which is what it completed when overloaded.{}",
                sooner.unwrap_or_default()
            );
        }
        let Some(handled) = handled else {
            return format!("No headroom. Even at the lightest load seen, {latency_limit}.");
        };
        let lead = match (self.headroom_low, self.headroom_high) {
            (Some(low), Some(high)) if high > 0.0 => {
                format!("Between {} and {} headroom.", share_text(low), share_text(high))
            }
            (_, Some(_)) => "No headroom.".to_owned(),
            (_, None) => "It is idle now.".to_owned(),
        };
        format!(
            "{lead} It handles {handled}, and is too slow by the time it gets {}.",
            load_text(fails, None)
        )
    }
}

/// Whole percent, and never below zero.
pub fn share_text(share: f64) -> String {
    format!("{}%", text::number((share * 100.0).max(0.0).round()))
}

fn load_text(per_second: f64, concurrency: Option<f64>) -> String {
    let at_once = concurrency.map(|running| format!(" ({} at once)", text::number(running)));
    format!("{} a second{}", text::count(per_second, "request"), at_once.unwrap_or_default())
}

/// One failing level below levels that hold is noise, so a failure counts only if the next level fails too.
fn first_failing(bins: &[LoadBin]) -> usize {
    (0..bins.len()).find(|index| bins[*index..].iter().take(2).all(|bin| bin.fails)).unwrap_or(bins.len())
}

fn is_like(traffic: &Traffic, typical: &Traffic, replicas: f64) -> bool {
    let is_near = |length: fn(&Traffic) -> Option<f64>| {
        let lengths = length(traffic).zip(length(typical));
        lengths.is_none_or(|(ours, usual)| (ours / usual).max(usual / ours) <= LENGTH_FACTOR)
    };
    let hits = traffic.cache_hit_ratio().zip(typical.cache_hit_ratio());
    traffic.replicas().is_some_and(|up| (up - replicas).abs() <= 0.1 * replicas)
        && is_near(Traffic::prompt_length)
        && is_near(Traffic::output_length)
        && hits.is_none_or(|(ours, usual)| (ours - usual).abs() <= HIT_RATIO_DIFFERENCE)
}

/// The median of the three lightest levels, since the very lightest is the noisiest.
fn light_load_latency(bins: &[LoadBin]) -> Option<f64> {
    let mut lightest: Vec<f64> = bins.iter().take(3).map(|bin| bin.latency_s).collect();
    lightest.sort_by(f64::total_cmp);
    lightest.get(lightest.len().saturating_sub(1) / 2).copied()
}

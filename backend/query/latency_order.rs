//! Keeps the percentiles of queue time, time to first token and end-to-end latency in that order.
//!
//! Each of a request's three times includes the one before it, so their percentiles are ordered too.
//! But each is estimated from buckets of its own, and the estimates can cross.

use super::group::{Group, Scope};
use super::{Percentile, Spread};
use crate::signal::Signal;

/// Shortest first.
const NESTED_LATENCIES: [Signal; 3] = [Signal::QueueTime, Signal::Ttft, Signal::E2e];

/// Some requests are cancelled or still running, so counts of the same requests may differ this many times.
const MAX_COUNT_RATIO: f64 = 1.5;

/// The signals that an estimate of this signal's percentiles draws on, itself first.
pub(super) fn signals_needed(signal: Signal) -> Vec<Signal> {
    let others =
        NESTED_LATENCIES.into_iter().filter(|other| *other != signal && NESTED_LATENCIES.contains(&signal));
    [signal].into_iter().chain(others).collect()
}

/// The percentile in each step of the scope, or `None` if the signal is not measured in the range.
pub(super) fn percentiles(
    group: &Group,
    signal: Signal,
    scope: Scope,
    fraction: f64,
) -> Option<Vec<Option<Percentile>>> {
    let spreads = |signal| group.series(signal, "").map(|series| series.spreads(scope));
    let own = spreads(signal)?;
    let Some(place) = NESTED_LATENCIES.iter().position(|nested| *nested == signal) else {
        return Some(own.iter().map(|spread| spread.percentile(fraction)).collect());
    };
    let nested = NESTED_LATENCIES.map(spreads);
    Some((0..own.len()).map(|step| in_order(&nested.map(|all| all?.get(step)), place, fraction)).collect())
}

/// The estimate is lowered to those of the longer latencies, and raised to what the buckets of the
/// shorter ones make certain. It never leaves its own bounds.
fn in_order(nested: &[Option<&Spread>], place: usize, fraction: f64) -> Option<Percentile> {
    let own = nested[place]?;
    let found = own.percentile(fraction)?;
    let mut estimate = found.estimate;
    // The tests go from the cheapest to the most costly, because few estimates need any change.
    for (other_place, longer) in nested.iter().enumerate().skip(place + 1) {
        if let Some(longer) =
            longer.filter(|longer| longer.low_edges().is_some_and(|(lowest, _)| estimate > lowest))
            && let Some(bounds) = longer.bounds(fraction).filter(|bounds| estimate > bounds.low)
            && are_of_same_requests(own, found.low, longer, bounds.high)
        {
            estimate = in_order(nested, other_place, fraction)
                .map_or(estimate, |longer| estimate.min(longer.estimate));
        }
    }
    estimate = estimate.max(found.low);
    for shorter in nested[..place].iter().flatten() {
        if shorter.low_edges().is_some_and(|(_, highest)| highest > estimate)
            && let Some(bounds) = shorter.bounds(fraction).filter(|bounds| bounds.low > estimate)
            && are_of_same_requests(shorter, bounds.low, own, found.high.unwrap_or(f64::INFINITY))
        {
            estimate = bounds.low;
        }
    }
    Some(Percentile { estimate, ..found })
}

/// The counts, the means or the percentile's bounds can show that two latencies describe different requests,
/// as when a step holds the first tokens of some and the ends of others.
fn are_of_same_requests(shorter: &Spread, shorter_low: f64, longer: &Spread, longer_high: f64) -> bool {
    let ratio = shorter.count() as f64 / longer.count() as f64;
    ratio.max(1.0 / ratio) <= MAX_COUNT_RATIO
        && shorter_low < longer_high
        && shorter.mean().zip(longer.mean()).is_none_or(|(shorter, longer)| shorter <= longer)
}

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
    for (other_place, longer) in nested.iter().enumerate().skip(place + 1) {
        let lows = longer.and_then(|longer| low_bounds_if_nested(own, longer, fraction));
        if lows.is_some_and(|lows| estimate > lows.longer) {
            estimate = in_order(nested, other_place, fraction)
                .map_or(estimate, |longer| estimate.min(longer.estimate));
        }
    }
    let shorter = nested[..place].iter().flatten();
    let floors = shorter.filter_map(|shorter| Some(low_bounds_if_nested(shorter, own, fraction)?.shorter));
    Some(Percentile { estimate: floors.fold(estimate.max(found.low), f64::max), ..found })
}

#[derive(Clone, Copy)]
struct LowBounds {
    shorter: f64,
    longer: f64,
}

/// `None` where the counts, means or buckets show that the two do not describe the same requests,
/// as when a step holds the first tokens of some and the ends of others.
fn low_bounds_if_nested(shorter: &Spread, longer: &Spread, fraction: f64) -> Option<LowBounds> {
    let (short_bounds, long_bounds) = (shorter.bounds(fraction)?, longer.bounds(fraction)?);
    let ratio = shorter.count() as f64 / longer.count() as f64;
    let is_nested = ratio.max(1.0 / ratio) <= MAX_COUNT_RATIO
        && short_bounds.low < long_bounds.high
        && shorter.mean().zip(longer.mean()).is_none_or(|(shorter, longer)| shorter <= longer);
    is_nested.then_some(LowBounds { shorter: short_bounds.low, longer: long_bounds.low })
}

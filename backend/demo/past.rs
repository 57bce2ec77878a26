//! When the demo's past is scraped.

use super::simulation::{Engine, Scenario};
use crate::signal::{Millis, TimeRange, UnixMs};

/// An unoptimised build simulates about twenty times slower.
pub const LENGTH: Millis = Millis::days(if cfg!(debug_assertions) { 2 } else { 7 });

/// Each entry is an age and the scrape interval up to that age. The interval is the step of a chart
/// that reaches so far back.
const DENSITY: [(Millis, Millis); 4] = [
    (Millis::minutes(16), Millis::seconds(5)),
    (Millis::minutes(65), Millis::seconds(10)),
    (Millis::minutes(365), Millis::MINUTE),
    (Millis::hours(25), Millis::minutes(5)),
];
/// This is the longest interval that the store takes for a scrape period, and not for a gap.
const OLDEST_INTERVAL: Millis = Millis::minutes(10);

/// The time around a fault is scraped more often, so that its incident has detailed charts.
const AROUND_FAULT: Millis = Millis::minutes(8);
const FAULT_INTERVAL: Millis = Millis::seconds(20);

/// Databricks publishes new figures only once a minute.
const DATABRICKS_INTERVAL: Millis = Millis::MINUTE;

/// Returns the times of the scrapes in `range`, which ends at the present.
pub fn scrape_moments(scenario: &Scenario, range: TimeRange) -> Vec<UnixMs> {
    let finest = DENSITY[0].1;
    let first = range.from.ceil(finest);
    let grid = (0..).map(|turn| first + finest * turn).take_while(|at| *at < range.to);
    grid.filter(|at| *at == at.floor(interval(scenario, *at, range.to - *at))).collect()
}

fn interval(scenario: &Scenario, at: UnixMs, age: Millis) -> Millis {
    let mut interval =
        DENSITY.iter().find(|(reach, _)| age <= *reach).map_or(OLDEST_INTERVAL, |(_, every)| *every);
    let near = |fault: TimeRange| fault.from - AROUND_FAULT <= at && at < fault.to + AROUND_FAULT;
    if scenario.injections.iter().any(|injection| near(injection.during)) {
        interval = interval.min(FAULT_INTERVAL);
    }
    if scenario.engine == Engine::Databricks { interval.max(DATABRICKS_INTERVAL) } else { interval }
}

//! Tells a gap in the data from a step that is simply narrower than the time between two scrapes.

use std::ops::Range;

use crate::query::Group;
use crate::signal::{Millis, Signal, Value};

/// Nothing is scraped more seldom than this, so a longer hole is a gap however regular it is.
const MAX_INTERVAL: Millis = Millis::minutes(15);
/// Empty steps count as regular when no more than this many readings lie between them.
const MAX_READINGS_BETWEEN: usize = 2;

/// Marks the empty steps that recur regularly and hold no failed scrape. A line passes over these.
/// It looks at the steps themselves, because one range can hold periods with different scrape intervals.
pub(super) fn skipped_steps(group: &Group, signal: Signal, step: Millis) -> Vec<bool> {
    let series = group.parts(signal).next().map_or(&[][..], |(_, steps)| steps);
    let has_failed = |hole: &Range<usize>| {
        let scrapes =
            [Signal::Up, Signal::ExporterUp].map(|up| group.raw(up).get(hole.clone()).unwrap_or_default());
        scrapes.into_iter().flatten().flatten().filter_map(Value::as_gauge).any(|up| up.lowest < 1.0)
    };
    let mut holes = inner_holes(series);
    holes.retain(|hole| step * hole.len() as i64 <= MAX_INTERVAL && !has_failed(hole));

    let mut skipped = vec![false; series.len()];
    for [one, next] in holes.array_windows() {
        if next.start - one.end <= MAX_READINGS_BETWEEN && one.len().abs_diff(next.len()) <= 1 {
            skipped[one.clone()].fill(true);
            skipped[next.clone()].fill(true);
        }
    }
    skipped
}

/// Finds the runs of empty steps that have a reading on both sides.
fn inner_holes(series: &[Option<Value>]) -> Vec<Range<usize>> {
    let read: Vec<usize> =
        series.iter().enumerate().filter(|(_, value)| value.is_some()).map(|(step, _)| step).collect();
    read.array_windows().map(|[before, after]| before + 1..*after).filter(|hole| !hole.is_empty()).collect()
}

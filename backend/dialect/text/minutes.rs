//! Reads a source whose values are the totals of one minute, under that minute's timestamp.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Totals;
use super::plan::Plan;
use super::readings::NewSeries;
use super::scan::Scan;
use crate::exposition::Measurement;
use crate::signal::{Interval, Millis, SeriesKey, UnixMs, Value};

/// The series of one minute may arrive in different scrapes, so a few minutes are kept to add to.
const MAX_MINUTES: usize = 4;
const MAX_MINUTES_IN_A_BODY: usize = 60;

#[derive(Default, Serialize, Deserialize)]
pub struct Minutes(BTreeMap<UnixMs, BTreeMap<SeriesKey, Value>>);

impl Minutes {
    /// Returns an interval for each minute that is new or was revised. No difference is ever taken.
    pub fn read(&mut self, plan: &Plan, scan: &Scan<'_>, scraped: UnixMs) -> Vec<Interval> {
        // A stamp past the calendar is in some other unit, and so says nothing.
        let stamp_of = |measurement: &Measurement| {
            measurement.unix_ms().map(UnixMs).filter(|stamp| UnixMs::CALENDAR.contains(stamp))
        };
        let stamps: BTreeSet<_> = scan.rows.iter().filter_map(|row| stamp_of(&row.measurement?)).collect();
        let unstamped = stamps.last().copied().unwrap_or(scraped.floor(Millis::MINUTE));
        let minute_of = |measurement: &Measurement| stamp_of(measurement).unwrap_or(unstamped);
        let minutes: BTreeSet<_> =
            stamps.into_iter().rev().take(MAX_MINUTES_IN_A_BODY).chain([unstamped]).collect();

        let mut intervals = Vec::new();
        for at in minutes {
            let mut totals = Totals::default();
            let current = plan.readings(scan, |measurement| minute_of(measurement) == at);
            let cells = totals.readings.advance(plan, current, at, Millis::MINUTE, NewSeries::NewProcess);
            let held = self.0.entry(at).or_default();
            let mut revised = held.clone();
            revised.extend(totals.outputs.apply_rules(plan, &cells, Millis::MINUTE).values);
            if revised != *held {
                intervals.push(Interval::replacing(at, revised.clone().into_iter().collect()));
                *held = revised;
            }
        }
        while self.0.len() > MAX_MINUTES {
            self.0.pop_first();
        }
        intervals
    }
}

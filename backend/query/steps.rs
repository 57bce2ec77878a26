//! Divides a range into steps that begin at round times of a time zone.

use std::iter::{once, successors};

use jiff::tz::TimeZone;

use super::Query;
use crate::signal::{Millis, TimeRange, UnixMs};

/// The most steps that a default step gives.
pub const DEFAULT_STEPS: u64 = 360;

/// Each is a small multiple of a stored tier, which is why 20 minutes is here and 15 is not.
const ROUND_STEPS: [Millis; 23] = [
    Millis::seconds(1),
    Millis::seconds(2),
    Millis::seconds(5),
    Millis::seconds(10),
    Millis::seconds(15),
    Millis::seconds(30),
    Millis::minutes(1),
    Millis::minutes(2),
    Millis::minutes(5),
    Millis::minutes(10),
    Millis::minutes(20),
    Millis::minutes(30),
    Millis::hours(1),
    Millis::hours(2),
    Millis::hours(3),
    Millis::hours(6),
    Millis::hours(12),
    Millis::days(1),
    Millis::days(2),
    Millis::days(3),
    Millis::days(7),
    Millis::days(14),
    Millis::days(30),
];

const WEEK: Millis = Millis::days(7);

/// 1970 began on a Thursday, and weeks begin on Mondays.
const FIRST_MONDAY: Millis = Millis::days(4);

/// A range cut at the round times of a zone. The first and last steps may be cut short by the range.
#[derive(Clone, Copy)]
pub(super) struct Steps<'a> {
    pub range: TimeRange,
    pub width: Millis,
    pub zone: &'a TimeZone,
}

impl<'a> Steps<'a> {
    /// The finest round steps that are at least `finest` wide and number at most `most`.
    pub fn round(range: TimeRange, zone: &'a TimeZone, finest: Millis, most: u64) -> Self {
        let years = successors(Some(Millis::days(360)), |width| Some(*width * 2));
        let mut widths = ROUND_STEPS.into_iter().chain([Millis::days(90)]).chain(years);
        let fits = |width: &Millis| {
            *width >= finest
                && (*width >= range.length() || Self { range, width: *width, zone }.count() <= most)
        };
        Self { range, width: widths.find(fits).unwrap_or(range.length()), zone }
    }

    pub fn count(self) -> u64 {
        (self.index(self.range.to - Millis(1)) - self.index(self.range.from) + 1).max(0).unsigned_abs()
    }

    /// Where the first step would begin if the range did not cut it short.
    pub fn first_start(self) -> UnixMs {
        self.start(self.index(self.range.from))
    }

    /// Where the last step would end if the range did not cut it short.
    pub fn last_end(self) -> UnixMs {
        self.start(self.index(self.range.to - Millis(1)) + 1)
    }

    /// Returns the range's start, the round times inside it, and its end.
    pub fn edges(self) -> impl Iterator<Item = UnixMs> {
        self.edges_from(self.range.from)
    }

    /// Returns `from` and the edges after it.
    pub fn edges_from(self, from: UnixMs) -> impl Iterator<Item = UnixMs> {
        let mut previous = from;
        let inner = (self.index(from) + 1..)
            .map(move |index| self.start(index))
            .take_while(move |edge| *edge < self.range.to)
            // A clock change can skip a whole step.
            .filter(move |edge| std::mem::replace(&mut previous, *edge) < *edge);
        once(from).chain(inner).chain(once(self.range.to))
    }

    /// Steps of whole days, and steps over an hour that divide a day, follow the wall clock through its changes.
    /// Shorter steps keep their width, so that a repeated hour gets rows of its own.
    fn follows_clock(self) -> bool {
        let (width, day) = (self.width.0, Millis::DAY.0);
        self.width > Millis::HOUR && (width % day == 0 || day % width == 0)
    }

    fn offset_at(self, moment: UnixMs) -> Millis {
        Millis::seconds(self.zone.to_offset(moment.timestamp()).seconds().into())
    }

    fn origin(self) -> Millis {
        if self.width.0 % WEEK.0 == 0 { FIRST_MONDAY } else { Millis::ZERO }
    }

    /// The number of the step that holds the moment, counted from 1970.
    fn index(self, moment: UnixMs) -> i64 {
        let offset = self.offset_at(if self.follows_clock() { moment } else { self.range.from });
        let index = (moment + offset - self.origin()).0.div_euclid(self.width.0);
        // When the clock is set back across an edge, the later step has already begun.
        if self.start(index + 1) <= moment { index + 1 } else { index }
    }

    fn start(self, index: i64) -> UnixMs {
        let on_the_clock = UnixMs(0) + self.origin() + self.width * index;
        if !self.follows_clock() || !UnixMs::CALENDAR.contains(&on_the_clock) {
            return on_the_clock - self.offset_at(self.range.from);
        }
        let written = TimeZone::UTC.to_datetime(on_the_clock.timestamp());
        self.zone.to_timestamp(written).map_or(on_the_clock, UnixMs::from)
    }
}

impl Query {
    /// Returns the range's start, the starts of the later steps, and the range's end.
    pub fn edges(&self) -> Vec<UnixMs> {
        self.steps().edges().collect()
    }
}

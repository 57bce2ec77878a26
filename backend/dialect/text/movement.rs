//! Tells a restart from a glitch by the counters alone, for engines that export no start time.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::Totals;
use super::plan::Plan;
use super::readings::{Reading, Readings, Trend};
use crate::dialect::continuity::{MAX_PROVISIONAL_SCRAPES, PROVISIONAL_FOR};
use crate::dialect::table::TermKind;
use crate::signal::Millis;

/// How a scrape's counters compare with the last ones. Counters that were zero are left out.
#[derive(Default)]
pub struct CounterChanges {
    main_not_fallen: usize,
    main_dipped: usize,
    main_reset: usize,
    main_vanished: Vec<u64>,
    any_dipped: bool,
    reset: Vec<u64>,
    pub largest_main: f64,
}

fn counters<'a>(
    plan: &'a Plan,
    current: &'a [Reading],
) -> impl Iterator<Item = (u64, bool, Option<f64>)> + 'a {
    let each = plan.series.iter().zip(current);
    each.filter(|(series, _)| matches!(series.kind, TermKind::Counter | TermKind::Histogram))
        .map(|(series, reading)| (series.id, series.is_main, reading.size()))
}

fn size_in(readings: &Readings, id: u64) -> Option<f64> {
    readings.get(id)?.reading.size()
}

impl CounterChanges {
    pub fn between(last: &Readings, plan: &Plan, current: &[Reading]) -> Self {
        let mut movement = Self::default();
        for (id, is_main, now) in counters(plan, current) {
            let Some(now) = now else { continue };
            if is_main {
                movement.largest_main = movement.largest_main.max(now);
            }
            let Some(before) = size_in(last, id).filter(|before| *before > 0.0) else { continue };
            let tally = match Trend::of(before, now) {
                Trend::NoFall => &mut movement.main_not_fallen,
                Trend::Dip => {
                    movement.any_dipped = true;
                    &mut movement.main_dipped
                }
                Trend::Reset => {
                    movement.reset.push(id);
                    &mut movement.main_reset
                }
            };
            *tally += usize::from(is_main);
        }
        if movement.main_not_fallen == 0 {
            let present: HashSet<u64> = plan.series.iter().map(|series| series.id).collect();
            let were_counting = last.iter().filter(|(_, held)| {
                held.is_main
                    && held.missed == Millis::ZERO
                    && held.reading.size().is_some_and(|size| size > 0.0)
            });
            movement.main_vanished =
                were_counting.map(|(id, _)| id).filter(|id| !present.contains(id)).collect();
        }
        movement
    }

    pub fn any_fell(&self) -> bool {
        self.any_dipped || self.any_reset()
    }

    pub fn any_reset(&self) -> bool {
        !self.reset.is_empty()
    }

    /// Says whether most main counters fell, or all of them vanished. After an outage, half of them are
    /// enough, and a slight fall counts too.
    pub fn is_restart(&self, interrupted: bool) -> bool {
        let (fell, went_on) = if interrupted {
            (self.main_reset + self.main_dipped, self.main_not_fallen)
        } else {
            (self.main_reset, self.main_not_fallen + self.main_dipped)
        };
        fell > went_on
            || (interrupted && fell > 0 && fell == went_on)
            || (went_on == 0 && !self.main_vanished.is_empty())
    }

    pub fn is_dip(&self) -> bool {
        self.main_dipped > self.main_not_fallen
    }

    pub fn into_reset(self) -> Vec<u64> {
        self.reset
    }

    pub fn into_lost(self) -> Vec<u64> {
        [self.reset, self.main_vanished].concat()
    }
}

/// The totals from before an unexplained fall, kept for a while in case the counters come back.
#[derive(Serialize, Deserialize)]
pub struct TotalsBeforeFall {
    totals: Totals,
    lost: Vec<u64>,
    age: Millis,
    /// The number of later scrapes in which the lost series had values.
    busy_scrapes: usize,
}

impl TotalsBeforeFall {
    pub(super) fn new(totals: Totals, lost: Vec<u64>, gap: Millis) -> Self {
        Self { totals, lost, age: gap, busy_scrapes: 0 }
    }

    pub fn aged(mut self, by: Millis) -> Option<Self> {
        self.age += by;
        (self.age <= PROVISIONAL_FOR && self.busy_scrapes < MAX_PROVISIONAL_SCRAPES).then_some(self)
    }

    /// Returns `Some` if `current` jumps back to these totals. The value says whether the readings in
    /// between, `since`, were above zero.
    pub fn is_resumed_by(&mut self, plan: &Plan, current: &[Reading], since: &Readings) -> Option<bool> {
        let lost: HashSet<u64> = self.lost.iter().copied().collect();
        let (mut high, mut low, mut now, mut none_fell) = (0.0, 0.0, 0.0, true);
        for (id, _, size) in counters(plan, current) {
            let (Some(size), Some(before)) = (size, size_in(&self.totals.readings, id)) else { continue };
            none_fell &= size >= before;
            if lost.contains(&id) {
                high += before;
                low += size_in(since, id).unwrap_or_default();
                now += size;
            }
        }
        // A new process also passes the old one's totals in time, but it does so in small steps.
        let (rise, jump) = (now - high, now - low);
        let is_jump = match self.busy_scrapes {
            0 => 3.0 * rise <= high,
            _ => jump > 4.0 * rise && 8.0 * jump > now,
        };
        self.busy_scrapes += usize::from(low > 0.0);
        (none_fell && high > 0.0 && is_jump).then_some(low > 0.0)
    }

    /// Returns the totals as they would have been at the scrape before this one.
    pub(super) fn into_totals(mut self, gap: Millis) -> Totals {
        self.totals.readings.age(self.age - gap);
        self.totals
    }
}

//! Decides which tier to read for each part of a range. No I/O.

use crate::signal::{Millis, TimeRange, UnixMs};
use crate::store::chunks::Wanted;
use crate::store::combine::extend;
use crate::store::tier::{Horizons, Tier};

/// A tier whose rows do not fill a step exactly is used only if at least this many of them fit.
const MIN_ROWS_WORTH_A_TIER: i64 = 4;

/// For each tier, the stretches whose rows are taken from it, in order. A row belongs to the
/// stretch that holds its start.
pub struct Plan([Vec<TimeRange>; Tier::ALL.len()]);

impl Plan {
    /// Uses the coarsest rows that lie wholly between two of the `cuts`, and finer ones for the rest.
    pub fn new(ranges: &[TimeRange], cuts: &[UnixMs], horizons: Horizons) -> Self {
        let mut plan = Self(Default::default());
        for range in ranges {
            let mut from = range.from.max(horizons.hours);
            let inside =
                cuts[cuts.partition_point(|cut| *cut <= from)..].iter().take_while(|cut| **cut < range.to);
            for &to in inside.chain([&range.to]) {
                plan.cover(TimeRange::new(from, to), Tier::Days, horizons);
                from = to;
            }
        }
        plan
    }

    pub fn takes(&self, tier: Tier, start: UnixMs) -> bool {
        let ranges = &self.0[tier as usize];
        ranges.get(ranges.partition_point(|range| range.to <= start)).is_some_and(|range| range.from <= start)
    }

    pub fn wanted(&self) -> Wanted {
        let mut wanted = Wanted::default();
        for (tier, ranges) in Tier::ALL.into_iter().zip(&self.0) {
            wanted.add(tier, ranges.iter().copied());
        }
        wanted
    }

    fn cover(&mut self, range: TimeRange, tier: Tier, horizons: Horizons) {
        if range.from >= range.to {
            return;
        }
        let Some(finer) = tier.finer() else { return extend(&mut self.0[tier as usize], range) };
        let (width, finer_from) = (tier.width(), horizons.of(finer));
        // Where nothing finer remains, each row goes whole to the step that holds its start.
        if finer_from > horizons.of(tier) && range.from < finer_from {
            let to = range.to.min(finer_from);
            extend(&mut self.0[tier as usize], TimeRange::new(range.from, to));
            return self.cover(TimeRange::new(to, range.to), tier, horizons);
        }
        let whole = TimeRange::new(range.from.ceil(width), range.to.floor(width));
        if whole != range && whole.length() < width * MIN_ROWS_WORTH_A_TIER {
            return self.cover(range, finer, horizons);
        }
        self.cover(TimeRange::new(range.from, whole.from), finer, horizons);
        extend(&mut self.0[tier as usize], whole);
        self.cover(TimeRange::new(whole.to, range.to), finer, horizons);
    }
}

/// How a fleet's range divides between its combined rows and its targets' own.
#[derive(Default)]
pub struct FleetPlan {
    pub combined: Vec<TimeRange>,
    /// The ranges in which the targets' scrapes must be combined now. Each lies within one hour.
    pub uncombined: Vec<TimeRange>,
    /// The ranges in which that must be done without their scrapes, which have expired.
    pub coarse: Vec<TimeRange>,
}

impl FleetPlan {
    /// Combined rows cannot be used where they are `stale`, nor where an edge cuts through one of `cell`.
    pub fn new(
        range: TimeRange,
        edges: &[UnixMs],
        mut stale: Vec<TimeRange>,
        cell: Millis,
        horizons: Horizons,
    ) -> Self {
        let cut = edges.iter().filter(|edge| **edge >= horizons.scrapes && edge.floor(cell) != **edge);
        stale.extend(cut.map(|edge| TimeRange::new(edge.floor(cell), edge.ceil(cell))));
        stale.sort_by_key(|stale| stale.from);
        let mut plan = Self::default();
        let clipped = |from: UnixMs, to: UnixMs| TimeRange::new(from.max(range.from), to.min(range.to));
        for stale in stale {
            let expired_to = stale.to.ceil(Millis::HOUR).min(horizons.scrapes);
            extend(&mut plan.coarse, clipped(stale.from.floor(Millis::HOUR), expired_to));
            let uncombined = clipped(stale.from.max(horizons.scrapes), stale.to);
            match plan.uncombined.last_mut() {
                _ if uncombined.from >= uncombined.to => {}
                // The hour's chunks are unpacked in any case, so once is cheaper than twice.
                Some(last) if last.from.floor(Millis::HOUR) == uncombined.from.floor(Millis::HOUR) => {
                    last.to = last.to.max(uncombined.to);
                }
                _ => plan.uncombined.push(uncombined),
            }
        }
        let mut from = range.from;
        for apart in plan.coarse.iter().chain(&plan.uncombined) {
            extend(&mut plan.combined, TimeRange::new(from, apart.from));
            from = apart.to;
        }
        extend(&mut plan.combined, TimeRange::new(from, range.to));
        plan
    }
}

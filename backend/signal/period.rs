//! What the time between two readings means, given the scrape period.

use super::Millis;

/// A scrape may take 10 s to time out, so a shorter silence is never a gap, however short the period.
const MIN_GAP: Millis = Millis::seconds(20);
const PERIODS_PER_GAP: i64 = 3;

/// Says whether two readings that are `elapsed` apart have a gap between them: a time of which nothing
/// is known. This is the only definition of a gap. A scrape that is late, or one or two that are
/// skipped, make none.
pub fn is_gap(elapsed: Millis, period: Millis) -> bool {
    elapsed > (period * PERIODS_PER_GAP).max(MIN_GAP)
}

/// Says whether a reading that comes `elapsed` after another is the very next scrape, perhaps late.
pub fn is_next_scrape(elapsed: Millis, period: Millis) -> bool {
    elapsed > Millis::ZERO && elapsed * 10 < period * 19
}

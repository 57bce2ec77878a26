//! A fleet's replicas are not scraped together. So their gauges are combined within short cells of time, and
//! the cells are then merged into steps.

use crate::signal::Millis;

const WIDTHS_S: [i64; 13] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 21_600];

/// Replicas that follow one another each cover only part of a step, so a fleet's count covers at least the
/// cells in which any was scraped. The cell at either end may be almost empty, so this many are left out.
pub const END_CELLS: i64 = 2;

/// Chooses a width of at least one scrape and at least `finest`, or `None` if the step is too short to cut.
pub fn width(scrape_interval: Millis, finest: Millis, step: Millis) -> Option<Millis> {
    // The interval is measured, so 5 s may read as a little more.
    let finest = Millis(scrape_interval.0 / 20 * 19).max(finest);
    let cell = WIDTHS_S.map(Millis::seconds).into_iter().find(|width| *width >= finest)?;
    (step >= cell * 2).then_some(cell)
}

/// A replica whose scrape falls just outside a short window is still there, so its last reading is used for
/// this long.
pub fn reading_lifetime(scrape_interval: Millis) -> Millis {
    Millis(scrape_interval.0 / 2 * 3)
}

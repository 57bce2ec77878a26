//! Charts, pages, notes and live updates.

mod activity;
mod charts;
mod fixture;
mod large_fleet;
mod live;
mod notes;
mod status;

use crate::support::browser_test;

#[test]
#[ignore = "needs Node and Chromium"]
fn investigating_in_a_browser() {
    browser_test("activity.test.js");
}

#[test]
#[ignore = "needs Node and Chromium"]
fn live_updates_in_a_browser() {
    browser_test("activity-live.test.js");
}

#[test]
#[ignore = "needs Node and Chromium"]
fn accessibility_fit_and_weight_in_a_browser() {
    browser_test("quality.test.js");
}

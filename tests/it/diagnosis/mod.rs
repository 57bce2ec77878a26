//! Incidents, objectives, headroom, comparisons and alerts.

mod alerts;
mod analyses;
mod changes;
mod conditions;
mod gpus;
mod lab;
mod lifecycle;
mod receiver;
mod recordings;
mod script;
mod settings;
mod simulated;
mod spells;
mod upgrade;

#[test]
#[ignore = "needs Node and Chromium"]
fn in_a_browser() {
    crate::support::browser_test("incidents.test.js");
}

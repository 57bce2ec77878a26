//! Sign-in, roles, share links, managed endpoints, and life behind a proxy.

mod accounts;
mod fixture;
mod forms;
mod limits;
mod managing;
mod odd_names;
mod origins;
mod route_table;
mod share_limits;
mod sharing;

#[test]
#[ignore = "needs Node, Chromium and nginx"]
fn in_a_browser_behind_nginx() {
    crate::support::browser_test("team.test.js");
}

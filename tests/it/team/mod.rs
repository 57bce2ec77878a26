//! Sign-in, roles, share links, managed endpoints, and life behind a proxy.

mod accounts;
mod fixture;
mod forms;
mod limits;
mod managing;
mod mock_provider;
mod odd_names;
mod oidc;
mod oidc_settings;
mod origins;
mod route_table;
mod share_limits;
mod sharing;

#[test]
#[ignore = "needs Node, Chromium and nginx"]
fn in_a_browser_behind_nginx() {
    crate::support::browser_test("team.test.js");
}

#[test]
#[ignore = "needs Node, Chromium, nginx and openssl"]
fn in_a_browser_through_a_real_oidc_provider() {
    crate::support::browser_test("oidc.test.js");
}

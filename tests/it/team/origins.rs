//! Other web sites, proxies and the base path.

use reqwest::Method;

use super::fixture::{As, PASSWORD, Team, error_of, header, session_of};
use crate::support::run_err;

const LIST: &str = "/api/v1/endpoints";
const LIVE: &str = "/api/v1/endpoints/model/live";

fn with(name: &'static str, value: &str) -> As {
    As::Header(name, value.to_owned())
}

#[tokio::test]
async fn an_open_server_answers_only_its_own_machine() {
    let team = Team::serve(&[]);
    for host in ["localhost:8790", "LOCALHOST", "127.0.0.1:9", "[::1]:8790", "app.localhost:8790"] {
        assert_eq!(team.status(&with("host", host), LIST).await, 200, "{host}");
    }
    for stranger in [
        with("host", "example.com:8790"),
        with("host", "localhost.example.com"),
        with("host", "127.0.0.1.example.com"),
        with("host", "example.com@localhost"),
        with("host", "notlocalhost"),
        with("x-forwarded-for", "127.0.0.1, 192.0.2.7"),
        with("x-real-ip", "192.0.2.7"),
        with("forwarded", "for=192.0.2.7"),
        with("x-forwarded-host", "example.com"),
    ] {
        assert!(error_of(team.get(&stranger, LIST).await, 403).await.contains("inferscope user add"));
        assert_eq!(team.status(&stranger, "/").await, 403, "{stranger:?}");
    }
}

#[tokio::test]
async fn another_sites_page_can_neither_change_nor_listen() {
    let team = Team::serve(&[]);
    team.import("model");
    let check = async |who: &As| {
        for origin in ["https://example.com", "null", "http://127.0.0.1:1"] {
            let removal =
                team.request(who, Method::DELETE, "/api/v1/endpoints/model").header("origin", origin);
            assert!(error_of(removal.send().await.unwrap(), 403).await.contains("another web site"));
            assert_eq!(team.socket(who, LIVE, Some(origin)).await.err(), Some(403), "{origin}");
        }
        let form = team
            .request(who, Method::POST, "/endpoints/model/settings/remove")
            .form(&[("history", "delete")]);
        assert_eq!(form.header("sec-fetch-site", "same-site").send().await.unwrap().status(), 403);
        assert!(team.socket(who, LIVE, Some(&team.server.url)).await.is_ok());
    };
    check(&As::Nobody).await;
    check(&team.user("oncall", "admin").await).await;
}

#[tokio::test]
async fn listening_beyond_loopback_requires_sign_in() {
    let team = Team::serve(&["--listen", "0.0.0.0:0"]);
    let url = team.server.url.replace("0.0.0.0", "127.0.0.1") + LIST;
    error_of(team.server.client.get(url).send().await.unwrap(), 401).await;
    assert!(team.server.process.log().contains("/setup?key="));
}

#[tokio::test]
async fn a_proxys_header_counts_only_from_its_address() {
    let flags =
        |proxy| ["--trusted-proxy", proxy, "--user-header", "X-User", "--proxy-admin", "oncall,équipe"];
    let team = Team::serve(&flags("127.0.0.0/8"));
    let statuses = async |team: &Team, who: As| {
        (team.status(&who, LIST).await, team.status(&who, "/settings/access").await)
    };
    assert_eq!(statuses(&team, with("x-user", "oncall")).await, (200, 200));
    assert_eq!(statuses(&team, with("x-user", "équipe")).await, (200, 200));
    assert_eq!(statuses(&team, with("x-user", "reviewer")).await, (200, 403));
    assert_eq!(statuses(&team, with("x-user", "")).await, (401, 303));
    assert_eq!(statuses(&team, As::Nobody).await, (401, 303));
    let rebound = team.request(&with("x-user", "oncall"), Method::GET, LIST).header("host", "example.com");
    assert_eq!(rebound.send().await.unwrap().status(), 401);

    let team = team.restart(&flags("192.0.2.1"));
    let claiming =
        team.request(&with("x-user", "oncall"), Method::GET, LIST).header("x-forwarded-for", "192.0.2.1");
    assert_eq!(claiming.send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn everything_lives_under_the_base_path() {
    let team = Team::serve(&["--base-path", "tools/scope/"]);
    team.import("model");
    for page in ["", "/", "/endpoints/model", "/endpoints/model/settings", "/settings/access"] {
        let html = team.text(&As::Nobody, &format!("/tools/scope{page}")).await;
        let links =
            ["href=\"", "src=\"", "action=\""].into_iter().flat_map(|start| html.split(start).skip(1));
        for link in links.filter(|link| link.starts_with('/')) {
            assert!(link.starts_with("/tools/scope/"), "{page} links to {}", link.split('"').next().unwrap());
        }
    }
    assert_eq!(header(&team.get(&As::Nobody, "/").await, "location"), "/tools/scope/");
    assert_eq!(team.status(&As::Nobody, "/healthz").await, 200);
    assert_eq!(team.status(&As::Nobody, "/tools/scope/healthz").await, 200);
    assert_eq!(team.status(&As::Nobody, "/tools/scopes").await, 404);
    assert!(error_of(team.get(&As::Nobody, LIST).await, 404).await.contains("/tools/scope/"));
}

#[tokio::test]
async fn the_public_url_sets_the_base_path_links_and_a_secure_cookie() {
    let team = Team::serve(&["--public-url", "https://Example.com/scope/"]);
    team.import("model");
    team.command_with_input(&["user", "add", "oncall"], PASSWORD.as_bytes());
    let form = [("name", "oncall"), ("password", PASSWORD)];
    let signed_in = team.post(&with("origin", "https://example.com"), "/scope/sign-in", &form).await;
    let cookie = header(&signed_in, "set-cookie");
    assert!(cookie.contains("Secure") && cookie.contains("Path=/scope;"), "{cookie}");
    let shared = team.post(&session_of(&signed_in), "/scope/endpoints/model/share", &[]).await;
    assert!(shared.text().await.unwrap().contains("https://example.com/scope/share/"));
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_remedy() {
    let data = tempfile::tempdir().unwrap();
    let cases: [(&[&str], &str); 6] = [
        (&["--user-header", "X-User"], "--trusted-proxy"),
        (&["--trusted-proxy", "::1", "--proxy-admin", "oncall"], "--user-header"),
        (&["--trusted-proxy", "proxy.example.com"], "10.0.0.0/8"),
        (&["--public-url", "example.com"], "https://"),
        (&["--public-url", "https://example.com/a", "--base-path", "/b"], "agree"),
        (&["--base-path", "/a\"b"], "letters, digits"),
    ];
    for (flags, remedy) in cases {
        let message = run_err(data.path(), &[&["serve", "--listen", "127.0.0.1:0"], flags].concat());
        assert!(message.contains(remedy), "{flags:?}: {message}");
    }
}

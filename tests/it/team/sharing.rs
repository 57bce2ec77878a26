//! What a share link shows, and what it must not.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use serde_json::json;

use super::fixture::{As, PAST_S, Team, between, close_code, header};
use crate::support::{MockEngine, eventually, free_port, vllm_body};

/// Follows every link of every page that the share link reaches, one of each kind.
async fn crawl(team: &Team, link: &As) -> Vec<(String, String)> {
    let As::Link(prefix) = link else { unreachable!() };
    let mut waiting = vec![header(&team.get(link, "").await, "location").to_owned()];
    let (mut kinds, mut replies) = (BTreeSet::new(), Vec::new());
    while let Some(address) = waiting.pop() {
        let url = url::Url::parse(&team.server.url).unwrap().join(&address).unwrap();
        let keys: BTreeSet<String> = url.query_pairs().map(|(key, _)| key.into_owned()).collect();
        let folder = url.path().split("/charts/").next().unwrap().to_owned();
        if keys.len() > 3 || address.contains("/assets/") || !kinds.insert((folder, keys)) {
            continue;
        }
        assert!(address.starts_with(prefix), "a shared page links to {address}");
        let body = team.text(&As::Nobody, &address).await;
        let links =
            body.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap().replace("&#38;", "&"));
        waiting.extend(links.filter(|link| link.starts_with('/')).map(|link| link.replace("&amp;", "&")));
        replies.push((address, body));
    }
    replies
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_reveals_no_address_and_no_other_endpoint() {
    let engine = MockEngine::start(vllm_body(1, 1)).await;
    let (up, down) = (engine.address.to_string(), format!("127.0.0.1:{}", free_port()));
    // The endpoint is even named after its address, as it is when given no name.
    let team =
        Team::serve(&[&format!("{up}={up}"), &format!("{up}={down}"), &format!("hidden-neighbour={up}")]);
    engine.scraped().await;
    engine.set(200, vllm_body(5, 1));
    let api = format!("/api/v1/endpoints/{up}");
    eventually("counts", async || {
        (team.json(&As::Nobody, &format!("{api}/summary")).await["output_tokens"] == 40).then_some(())
    })
    .await;
    let note = team.request(&As::Nobody, reqwest::Method::POST, &format!("{api}/notes"));
    assert!(
        note.json(&json!({"text": format!("drained {down}")})).send().await.unwrap().status().is_success()
    );

    let link = team.share(&As::Nobody, &up, &[]).await;
    let mut replies = crawl(&team, &link).await;
    let shared = "/api/v1/endpoints/Shared%20endpoint";
    for route in [
        "series?by=replica",
        "summary?by=replica",
        "export.csv?by=replica",
        "charts/tokens.svg?by=replica",
        "notes",
        "incidents",
    ] {
        let response = team.get(&link, &format!("{shared}/{route}")).await;
        assert_eq!(response.status(), 200, "{route}");
        replies.push((
            route.to_owned(),
            format!("{:?}{}", response.headers().clone(), response.text().await.unwrap()),
        ));
    }
    for query in ["", "?page=activity&by=replica", "?page=replicas"] {
        let mut socket = team.socket(&link, &format!("{shared}/live{query}"), None).await.unwrap();
        replies.push((query.to_owned(), socket.next().await.unwrap().unwrap().to_string()));
    }
    let secrets = [
        up.clone(),
        down.clone(),
        up.replace(':', "%3A"),
        down.replace(':', "%3A"),
        "hidden-neighbour".into(),
    ];
    for (address, body) in &replies {
        assert!(
            !secrets.iter().any(|secret| body.contains(secret)),
            "{address} reveals one of {secrets:?}: {body}"
        );
    }

    let rows = team.json(&link, &format!("{shared}/summary?by=replica")).await;
    let busy = rows["rows"].as_array().unwrap().iter().find(|row| row["output_tokens"] == 40).unwrap();
    let filtered = format!("{shared}/summary?replica={}", busy["replica"].as_str().unwrap());
    assert_eq!(team.json(&link, &filtered).await["output_tokens"], 40);
    // A right guess at an address gets the same answer as a wrong one.
    let guess =
        async |address: &str| team.status(&link, &format!("{shared}/summary?replica={address}")).await;
    assert_eq!(guess(&up).await, guess("192.0.2.1:80").await);
    assert_eq!(team.status(&link, &format!("{api}/summary")).await, 404);
}

#[tokio::test]
async fn a_link_with_a_range_shows_nothing_outside_it() {
    let team = Team::serve(&[]);
    team.import("model");
    for (minute, text) in [(1, "before the range"), (4, "inside the range"), (9, "after the range")] {
        let note = team.request(&As::Nobody, reqwest::Method::POST, "/api/v1/endpoints/model/notes");
        note.json(&json!({"time": (PAST_S + minute * 60).to_string(), "text": text})).send().await.unwrap();
    }
    let link =
        team.share(&As::Nobody, "model", &[("from", "2026-01-01 00:03"), ("to", "2026-01-01 00:06")]).await;
    for query in ["", "?from=2025-12-31&to=2026-01-02", "?from=2025-12-31&to=now&step=1d", "?from=0"] {
        let summary = team.json(&link, &format!("/api/v1/endpoints/model/summary{query}")).await;
        assert_eq!(summary["output_tokens"], 30, "{query}");
    }
    let notes = team.text(&link, "/api/v1/endpoints/model/notes?from=2025-12-31&to=2026-01-02").await;
    assert!(notes.contains("inside the range"));
    for (address, body) in crawl(&team, &link).await.into_iter().chain([("notes".into(), notes)]) {
        for hidden in ["before the range", "after the range", "secret-host"] {
            assert!(!body.contains(hidden), "{address} shows {hidden:?}");
        }
    }
}

#[tokio::test]
async fn a_link_follows_a_rename_and_ends_when_revoked_or_expired() {
    let team = Team::serve(&[]);
    team.import("model");
    let oncall = team.user("oncall", "admin").await;
    let link = team.share(&oncall, "model", &[]).await;
    assert_eq!(team.put(&oncall, "model", json!({"name": "renamed"})).await.0, 200);
    assert!(header(&team.get(&link, "").await, "location").ends_with("/endpoints/renamed"));

    let socket = team.socket(&link, "/api/v1/endpoints/renamed/live", None).await.unwrap();
    let page = team.text(&oncall, "/settings/access").await;
    team.post(
        &oncall,
        "/settings/access/links/remove",
        &[("id", between(&page, "name=\"id\" value=\"", "\""))],
    )
    .await;
    assert_eq!(close_code(socket).await, 1008);
    assert_eq!(team.status(&link, "/endpoints/renamed").await, 404);

    let brief = team.share(&oncall, "renamed", &[("lifetime", "2s")]).await;
    // On a slow machine it may have expired already.
    match team.socket(&brief, "/api/v1/endpoints/renamed/live", None).await {
        Ok(socket) => assert_eq!(close_code(socket).await, 1008),
        Err(status) => assert_eq!(status, 404),
    }
    assert_eq!(team.status(&brief, "/endpoints/renamed").await, 404);
}

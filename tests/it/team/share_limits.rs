//! A share link's range and its mask, tried on every route as the link's holder would.

use futures_util::StreamExt;
use inferscope::web::Routes;
use reqwest::Method;
use serde_json::{Value, json};

use super::fixture::{As, PAST_S, Team, between, header};
use crate::support::{self, MockEngine, Scrape, eventually, free_port, vllm_body};

const OWNER: &As = &As::Nobody;
const RANGE: [(&str, &str); 2] = [("from", "2026-01-01 00:10"), ("to", "2026-01-01 00:20")];

/// Imports a constructed past of 40 minutes. Outside minutes 10 to 20, the load is 987,654 requests and a
/// second model is served. An outage begins 100 s before minute 20 and ends at minute 27.
fn import_marked_past(team: &Team, endpoint: &str) {
    let scrape = |second: u64| {
        let mut body = vllm_body(second, 1);
        if !(570..1200).contains(&second) {
            body = body.replace("model_name=\"test-model\"} 1\n", "model_name=\"test-model\"} 987654\n");
        }
        if second > 1800 {
            body += &vllm_body(second, 1).replace("test-model", "later-model").replace("process_start", "#");
        }
        let is_down = (1100..1620).contains(&second);
        Scrape {
            t_ms: (PAST_S + second as i64) * 1000,
            status: if is_down { 0 } else { 200 },
            content_type: None,
            body: if is_down { String::new() } else { body },
        }
    };
    let file = team.data.path().join("marked-host-7.jsonl");
    support::write_recording(&file, &(0..2400).step_by(10).map(scrape).collect::<Vec<_>>());
    team.command(&["import", endpoint, file.to_str().unwrap()]);
}

async fn add_note(team: &Team, endpoint: &str, time: &str, text: &str) {
    let request = team.request(OWNER, Method::POST, &format!("/api/v1/endpoints/{endpoint}/notes"));
    assert_eq!(request.json(&json!({"time": time, "text": text})).send().await.unwrap().status(), 201);
}

/// Asks every declared `GET` route, page or API, in several ways. Returns each address with its reply.
async fn walk_every_route(team: &Team, who: &As, endpoint: &str) -> Vec<(String, String)> {
    let queries = [
        "",
        "?from=2025-12-31&to=now",
        "?from=2026-01-01&to=2026-01-02&step=1h&by=model",
        "?by=replica&compare=previous&at=2026-01-01T00:30:00Z",
    ];
    let mut replies = Vec::new();
    for (_, pattern) in Routes::all().declared().iter().filter(|(method, _)| method == Method::GET) {
        let fill = |segment| match segment {
            "{name}" => endpoint,
            "{panel}" => "load.svg",
            _ if str::starts_with(segment, '{') => "1",
            _ => segment,
        };
        let path = pattern.split('/').map(fill).collect::<Vec<_>>().join("/");
        for query in queries {
            let address = format!("{path}{query}");
            let response = team.get(who, &address).await;
            assert!(!response.status().is_server_error(), "{address} gave {}", response.status());
            let headers = format!("{:?}", response.headers());
            replies.push((address, headers + &response.text().await.unwrap()));
        }
        for query in
            ["", "?page=activity&by=model", "?page=replicas"].iter().filter(|_| path.ends_with("/live"))
        {
            if let Ok(mut socket) = team.socket(who, &format!("{path}{query}"), None).await {
                replies.push((format!("{path}{query}"), socket.next().await.unwrap().unwrap().to_string()));
            }
        }
    }
    replies
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_shows_a_ranged_link_anything_outside_its_range_or_any_address() {
    let (team, engine) = (Team::serve(&[]), MockEngine::start(vllm_body(1, 1)).await);
    let address = engine.address.to_string();
    team.put(OWNER, "chat", json!({"targets": [{"url": address, "name": "main"}]})).await;
    import_marked_past(&team, "chat");
    add_note(&team, "chat", "2026-01-01T00:05:00Z", "an earlier secret").await;
    add_note(&team, "chat", "2026-01-01T00:15:00Z", &format!("drained {address} at last")).await;
    add_note(&team, "chat", "2026-01-01T00:30:00Z", "a later secret").await;
    let marks = [
        "987654",
        "987,654",
        "988k",
        "later-model",
        "earlier secret",
        "later secret",
        "T00:27:",
        "marked-host-7",
        &address,
    ];

    // Each of these is there to be found by someone who may see it.
    let whole = "/api/v1/endpoints/chat/summary?from=2026-01-01&to=2026-01-02";
    let mut seen = team.text(OWNER, &format!("{whole}&by=model")).await;
    seen += &team.text(OWNER, &format!("{whole}&by=replica")).await;
    seen += &team.text(OWNER, "/api/v1/endpoints/chat/incidents").await;
    seen += &team.text(OWNER, "/api/v1/endpoints/chat/notes").await;
    for mark in marks.iter().filter(|mark| !["987,654", "988k"].contains(mark)) {
        assert!(seen.contains(mark), "the test's data lack {mark:?}: {seen}");
    }

    let link = team.share(OWNER, "chat", &RANGE).await;
    let replies = walk_every_route(&team, &link, "chat").await;
    assert!(replies.iter().any(|(_, reply)| reply.contains("drained host at last")));
    for (route, reply) in &replies {
        for mark in marks {
            let around =
                |at: usize| &reply[reply.floor_char_boundary(at.saturating_sub(200))..at + mark.len()];
            assert_eq!(reply.find(mark).map(around), None, "{route} shows {mark:?}");
        }
    }

    let incidents = team.json(&link, "/api/v1/endpoints/chat/incidents").await;
    let is_outage = |incident: &&Value| incident["kind"] == "down";
    let outage =
        incidents["incidents"].as_array().unwrap().iter().find(is_outage).expect("the outage is listed");
    assert_eq!((&outage["end"], &outage["evidence"]), (&Value::Null, &json!({})), "{outage}");
    for page in ["objectives", "headroom"] {
        let text = team.text(&link, &format!("/endpoints/chat/{page}")).await;
        assert!(!["last 30 days", "last 7 days", ">Now<"].iter().any(|words| text.contains(words)), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_note_loses_its_addresses_and_keeps_its_words() {
    let (data, port) = (tempfile::tempdir().unwrap(), free_port());
    let config = data.path().join("inferscope.toml");
    // The targets are paused, so their names are never looked up and nothing is sent to them.
    let write_config = |targets: &[(&str, &str)]| {
        let table = |(name, host): &(&str, &str)| {
            format!("[[endpoint.target]]\nname = '{name}'\nurl = '{host}:{port}'\npaused = true\n")
        };
        let tables: String = targets.iter().map(table).collect();
        std::fs::write(&config, format!("[[endpoint]]\nname = 'chat'\n{tables}")).unwrap();
    };
    let (targets, flags) = (
        [("main", "127.0.0.1"), ("a", "localhost"), ("b", "gpu-1.localhost")],
        ["--config", config.to_str().unwrap()],
    );
    write_config(&targets);
    let team = Team::serve_in(data, &flags);
    // A host stays hidden after its target has been removed.
    write_config(&targets[..2]);
    let team = team.restart(&flags);
    let link = team.share(OWNER, "chat", &[]).await;
    let notes = [
        (format!("moved 127.0.0.1:{port}."), "moved host."),
        (format!("(http://LOCALHOST:{port}/metrics)"), "(http://host/metrics)"),
        ("GPU-1, then gpu-1.localhost and 127.0.0.1".to_owned(), "host, then host and host"),
        ("after a driver update on main".to_owned(), "after a driver update on main"),
        (
            "vllm 0.11.2 at 14:30: llama3:70b on gpu-10".to_owned(),
            "vllm 0.11.2 at 14:30: llama3:70b on gpu-10",
        ),
    ];
    for (second, (written, _)) in notes.iter().enumerate() {
        add_note(&team, "chat", &(PAST_S + second as i64).to_string(), written).await;
    }
    let shown = team.json(&link, "/api/v1/endpoints/chat/notes").await;
    let shown: Vec<_> = shown["notes"].as_array().unwrap().iter().map(|note| &note["text"]).collect();
    assert_eq!(shown, notes.iter().map(|(_, expected)| expected).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_outlives_a_removal_but_not_a_new_engine_under_the_name() {
    let (team, engine) = (Team::serve(&[]), MockEngine::start(vllm_body(1, 1)).await);
    let name = engine.address.to_string();
    let targets = json!({"targets": [{"url": name, "name": "main"}]});
    let share_and_remove = async |team: &Team| {
        assert_eq!(team.put(OWNER, &name, targets.clone()).await.0, 201);
        let link = team.share(OWNER, &name, &[]).await;
        let removal = team.request(OWNER, Method::DELETE, &format!("/api/v1/endpoints/{name}?history=keep"));
        assert_eq!(removal.send().await.unwrap().status(), 204);
        assert!(header(&team.get(&link, "").await, "location").ends_with("/endpoints/Shared%20endpoint"));
        assert!(!team.text(&link, "/endpoints/Shared%20endpoint").await.contains(&name));
        link
    };
    let first = share_and_remove(&team).await;
    let second = share_and_remove(&team).await;
    assert_eq!(team.status(&first, "").await, 404, "an engine was added by PUT");

    let team = team.restart(&[]);
    assert_eq!(team.status(&second, "").await, 303);
    let team = team.restart(&[&engine.url()]);
    assert_eq!(team.status(&second, "").await, 404, "an engine was added on the command line");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_with_one_end_leaves_the_other_open() {
    let engine = MockEngine::start(vllm_body(0, 1)).await;
    let team = Team::serve(&[&format!("chat={}", engine.url())]);
    team.import("chat");
    engine.scraped().await;
    let page = team.post(OWNER, "/endpoints/chat/share", &[("from", "now-1h")]).await.text().await.unwrap();
    assert!(between(&page, "id=\"link-range\">", "<").contains("on, live"), "{page}");

    let since = team.share(OWNER, "chat", &[("from", "now-1h")]).await;
    let until = team.share(OWNER, "chat", &[("to", "2026-01-01 00:04")]).await;
    engine.set(200, vllm_body(7, 1));
    let tokens =
        async |link| team.json(link, "/api/v1/endpoints/chat/summary?from=0").await["output_tokens"].take();
    eventually("traffic from after the link was made", async || (tokens(&since).await == 70).then_some(()))
        .await;
    assert!(team.text(&since, "/endpoints/chat").await.contains("data-live"));
    assert_eq!(tokens(&until).await, 30);
    assert!(!team.text(&until, "/endpoints/chat").await.contains("data-live"));
}

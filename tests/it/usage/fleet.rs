//! The front page and the list of all incidents.

use serde_json::{Value, json};

use super::fixture::*;
use crate::support::{MockEngine, Server, eventually, recording_path, run_ok, truth, vllm_body};

#[tokio::test]
async fn the_front_page_and_the_list_tell_of_past_incidents() {
    let data = tempfile::tempdir().unwrap();
    for (name, recording) in [("stalled", "vllm-stall"), ("fine", "llamacpp")] {
        run_ok(data.path(), &["import", name, &recording_path(recording)]);
    }
    let server = Server::start(data.path(), &["serve"]);
    let own =
        server.json("/api/v1/endpoints/stalled/incidents").await["incidents"].as_array().unwrap().clone();
    let all =
        server.json("/api/v1/incidents?endpoint=stalled").await["incidents"].as_array().unwrap().clone();
    assert!(!own.is_empty() && own.len() == all.len());
    for incident in &all {
        let mut incident = incident.clone();
        assert_eq!(incident.as_object_mut().unwrap().remove("endpoint"), Some(json!("stalled")));
        assert!(own.contains(&incident), "{incident}");
    }
    let total = async |query: &str| {
        server.json(&format!("/api/v1/incidents?{query}")).await["total"].as_u64().unwrap()
    };
    assert_eq!(
        total("kind=Stall").await,
        own.iter().filter(|incident| incident["kind"] == "stall").count() as u64
    );
    assert_eq!(
        total("severity=warning&endpoint=stalled").await,
        own.iter().filter(|incident| incident["severity"] != "info").count() as u64
    );
    assert_eq!((total("to=2020-01-01").await, total("from=2100-01-01").await), (0, 0));
    assert_eq!(total("kind=cpu_offload").await, 0);
    assert_eq!(server.get("/api/v1/incidents?state=ajar").await.status(), 400);

    let range = "from=2020-01-01&to=2030-01-01";
    let status = server.json(&format!("/api/v1/status?{range}")).await;
    let tokens = ["vllm-stall", "llamacpp"].map(|name| truth(name)["output_tokens"].as_f64().unwrap());
    assert_eq!(status["total"]["output_tokens"].as_f64(), Some(tokens.iter().sum()));
    assert!(
        row(status["endpoints"].as_array().unwrap(), "name", "stalled")["incident_count"].as_u64() > Some(0)
    );
    let page = server.text(&format!("/?{range}")).await;
    assert!(page.contains("on 1 endpoint") && page.contains(r#"class="bad" x="#), "{page}");
    let page = server.text("/incidents?kind=stall").await;
    assert!(page.contains(own.iter().find(|one| one["kind"] == "stall").unwrap()["id"].as_str().unwrap()));
    assert!(server.text("/incidents?endpoint=fine&kind=stall").await.contains("No incident matches"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_fleets_statuses_are_fresh_and_its_figures_follow() {
    let (data, engine) = (tempfile::tempdir().unwrap(), MockEngine::start(vllm_body(0, 1)).await);
    let targets: Vec<String> = (0..30).map(|number| format!("chat-{number}={}", engine.url())).collect();
    let arguments: Vec<&str> =
        ["serve", "--interval", "500ms"].into_iter().chain(targets.iter().map(String::as_str)).collect();
    let server = Server::start(data.path(), &arguments);
    let all = async |path: &str, list: &str, test: &dyn Fn(&Value) -> bool| {
        eventually(path, async || server.json(path).await[list].as_array()?.iter().all(test).then_some(()))
            .await
    };
    all("/api/v1/usage", "rows", &|row| row["requests"] == 0).await;
    engine.set(200, vllm_body(7, 1));
    all("/api/v1/usage", "rows", &|row| row["requests"] == 7).await;
    all("/api/v1/status", "endpoints", &|endpoint| endpoint["total"]["requests"] == 7).await;

    // A price, a mute and an outage each show in the very next answer.
    put_ok(&server, "chat-0", json!({"prices": [{"per_replica_hour": 1}]})).await;
    assert!(usage_rows(&server, "").await[0]["cost"].is_number());
    let mute = server.client.post(format!("{}/api/v1/endpoints/chat-0/mutes", server.url));
    assert!(mute.json(&json!({"for": "1h"})).send().await.unwrap().status().is_success());
    assert_eq!(server.text("/").await.matches(">Muted<").count(), 1);
    engine.set(500, "");
    all("/api/v1/endpoints", "endpoints", &|endpoint| endpoint["status"] == "down").await;
    let status = server.json("/api/v1/status").await;
    assert!(
        status["endpoints"]
            .as_array()
            .unwrap()
            .iter()
            .all(|one| one["status"] == "down" && one["qps"].is_null())
    );
}

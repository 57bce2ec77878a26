//! An endpoint's status, in the API and on the pages.

use serde_json::{Value, json};

use super::fixture::Site;
use crate::support::{MockEngine, eventually, free_port, recording_path, vllm_body};

async fn becomes(site: &Site, name: &str, status: &str) -> Value {
    eventually(&format!("{name} to be {status}"), async || {
        let list = site.server.json("/api/v1/endpoints").await;
        list["endpoints"]
            .as_array()?
            .iter()
            .find(|one| one["name"] == name && one["status"] == status)
            .cloned()
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_status_follows_the_replicas() {
    let quiet = |requests, started| vllm_body(requests, started).replacen("} 1\n", "} 0\n", 1);
    let (one, other) = (MockEngine::start(quiet(5, 1)).await, MockEngine::start(quiet(5, 1)).await);
    let site = Site::start(&[], &[&format!("chat={}", one.url()), &format!("chat={}", other.url())]);
    becomes(&site, "chat", "idle").await;
    one.set(200, vllm_body(9, 1));
    becomes(&site, "chat", "healthy").await;

    other.set(401, "");
    let degraded = becomes(&site, "chat", "degraded").await;
    let failing =
        degraded["targets"].as_array().unwrap().iter().find(|target| target["up"] == false).unwrap();
    assert_eq!((&failing["name"], &failing["dialect"]), (&json!(other.address.to_string()), &json!("vllm")));
    assert!(failing["error"].as_str().unwrap().contains("401"));
    for path in ["/", "/status", "/endpoints/chat", "/endpoints/chat/replicas"] {
        assert!(site.server.text(path).await.contains("401"), "{path} does not give the cause");
    }

    one.set(500, "");
    becomes(&site, "chat", "down").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restarted_engine_is_starting() {
    let engine = MockEngine::start(vllm_body(50, 1)).await;
    let site = Site::start(&[], &[&format!("chat={}", engine.url())]);
    becomes(&site, "chat", "healthy").await;
    engine.set(200, vllm_body(1, jiff::Timestamp::now().as_second() as u64));
    becomes(&site, "chat", "starting").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_configured_warm_up_decides_how_long_an_engine_is_starting() {
    let (engine, folder) = (MockEngine::start(vllm_body(50, 1)).await, tempfile::tempdir().unwrap());
    let config = folder.path().join("inferscope.toml");
    std::fs::write(&config, "[incidents.restart]\ncold_for = '1s'\ncold_requests = 500").unwrap();
    let site = Site::start(&[], &[&format!("chat={}", engine.url()), "--config", config.to_str().unwrap()]);
    becomes(&site, "chat", "healthy").await;
    let started = jiff::Timestamp::now().as_second() as u64;
    engine.set(200, vllm_body(40, started));
    becomes(&site, "chat", "starting").await;
    engine.set(200, vllm_body(600, started));
    becomes(&site, "chat", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_has_never_answered_is_waited_for() {
    let site = Site::start(&[], &[&format!("chat=127.0.0.1:{}", free_port())]);
    becomes(&site, "chat", "down").await;
    for path in ["/", "/endpoints/chat"] {
        assert!(site.server.text(path).await.contains("aiting for its first answer"), "{path}");
    }
}

#[tokio::test]
async fn an_import_is_idle_and_an_empty_server_says_how_to_begin() {
    let site = Site::start(&[("old", &recording_path("llamacpp"))], &[]);
    let target = &becomes(&site, "old", "idle").await["targets"][0];
    assert_eq!((&target["dialect"], &target["up"]), (&json!("llamacpp"), &Value::Null));
    assert!(site.server.text("/status").await.contains("Database size"));

    let page = Site::start(&[], &[]).server.text("/").await;
    assert!(page.contains("Add your first endpoint") && !page.contains("Simulated"));
}

//! Edits to a target never count anything twice, and never split its history.

use serde_json::json;
use tempfile::TempDir;

use super::{chat, completes, serve, targets, url_key, write_config};
use crate::support::{MockEngine, Server, eventually, vllm_body};

async fn reload(server: &Server, folder: &TempDir, config: &str) {
    let reloads = || server.process.log().matches("the settings were reloaded").count();
    let before = reloads();
    write_config(folder.path(), config);
    server.process.signal("HUP");
    eventually("the reload", async || (reloads() > before).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_target_that_moves_to_another_engine_starts_from_a_new_baseline() {
    let folder = TempDir::new().unwrap();
    // Both state the same start time and the second has more requests, so only the URL tells them apart.
    let (old, new) = (MockEngine::start(vllm_body(0, 1)).await, MockEngine::start(vllm_body(9000, 1)).await);
    let at = |engine| chat(&[&format!("name = 'main'\n{}", url_key(engine))]);
    let server = serve(folder.path(), &at(&old));
    old.scraped().await;
    old.set(200, vllm_body(5, 1));
    completes(&server, 5.0).await;

    reload(&server, &folder, &at(&new)).await;
    new.scraped().await;
    new.set(200, vllm_body(9002, 1));
    completes(&server, 7.0).await;

    // The same holds for an edit that is made while the server is stopped.
    drop(server);
    old.set(200, vllm_body(20_000, 1));
    let server = serve(folder.path(), &at(&old));
    old.scraped().await;
    old.set(200, vllm_body(20_001, 1));
    completes(&server, 8.0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_targets_history_follows_when_its_name_is_added_changed_and_removed() {
    let (folder, engine) = (TempDir::new().unwrap(), MockEngine::start(vllm_body(0, 1)).await);
    let server = serve(folder.path(), &chat(&[&url_key(&engine)]));
    engine.scraped().await;
    let address = engine.address.to_string();
    for (requests, (keys, shown)) in (1..).zip([("name = 'a'", "a"), ("name = 'b'", "b"), ("", &address)]) {
        engine.set(200, vllm_body(requests, 1));
        reload(&server, &folder, &chat(&[&format!("{keys}\n{}", url_key(&engine))])).await;
        engine.scraped().await;
        completes(&server, requests as f64).await;
        let csv = server.text("/api/v1/endpoints/chat/export.csv?by=replica&from=now-5m&step=1s").await;
        let mut rows = csv.lines().skip(1).peekable();
        assert!(rows.peek().is_some() && rows.all(|row| row.split(',').any(|cell| cell == shown)), "{csv}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_takes_over_an_address_does_not_take_the_history_of_one_that_moved() {
    let folder = TempDir::new().unwrap();
    let (first, second) =
        (MockEngine::start(vllm_body(0, 1)).await, MockEngine::start(vllm_body(0, 2)).await);
    let named = |name, engine| format!("name = '{name}'\n{}", url_key(engine));
    let server = serve(folder.path(), &chat(&[&named("main", &first)]));
    first.scraped().await;
    first.set(200, vllm_body(5, 1));
    completes(&server, 5.0).await;

    reload(&server, &folder, &chat(&[&named("spare", &first), &named("main", &second)])).await;
    tokio::join!(first.scraped(), second.scraped());
    let main = server.json("/api/v1/endpoints/chat/summary?from=now-1h&replica=main").await;
    assert_eq!(main["requests_completed"].as_f64(), Some(5.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_url_twice_in_a_file_warns_and_counts_once() {
    let (folder, engine) = (TempDir::new().unwrap(), MockEngine::start(vllm_body(0, 1)).await);
    let again = format!("name = 'again'\n{}", url_key(&engine));
    let by_name = format!("name = 'by-name'\nurl = 'localhost:{}/v1'", engine.address.port());
    let server = serve(folder.path(), &chat(&[&url_key(&engine), &again, &by_name]));
    engine.scraped().await;
    engine.set(200, vllm_body(5, 1));
    engine.scraped().await;
    completes(&server, 5.0).await;
    let names: Vec<_> = targets(&server).await.iter().map(|target| target["name"].clone()).collect();
    assert_eq!(names, [json!(engine.address.to_string())]);
    assert_eq!(server.process.log().matches("is scraped once").count(), 2, "{}", server.process.log());
}

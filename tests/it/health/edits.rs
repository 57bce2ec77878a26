//! Edits to a target never count anything twice, and never split its history.

use serde_json::json;
use tempfile::TempDir;

use super::{chat, completes, serve, targets, url_key, write_config};
use crate::support::{
    MockEngine, Scrape, Server, eventually, recording_path, run, run_err, run_ok, vllm_body, write_recording,
};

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

#[tokio::test(flavor = "multi_thread")]
async fn a_recording_of_a_scraped_target_counts_once_and_one_of_another_replica_is_added() {
    let (folder, engine) = (TempDir::new().unwrap(), MockEngine::start(vllm_body(0, 1)).await);
    let server = serve(folder.path(), &chat(&[&url_key(&engine)]));
    engine.scraped().await;
    let before = jiff::Timestamp::now().as_millisecond();
    engine.set(200, vllm_body(5, 1));
    completes(&server, 5.0).await;
    let after = jiff::Timestamp::now().as_millisecond();

    let import = |name: &str, bodies: [String; 2]| {
        let scrape = |(t_ms, body)| Scrape { t_ms, status: 200, content_type: None, body };
        let file = folder.path().join(name);
        write_recording(&file, &[before, after].into_iter().zip(bodies).map(scrape).collect::<Vec<_>>());
        let output = run(&folder.path().join("data"), &["import", "chat", file.to_str().unwrap()]);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap().contains("2 scrapes left out")
    };
    assert!(import("same", [vllm_body(0, 1), vllm_body(5, 1)]));
    let without_start = |requests| vllm_body(requests, 1).split_once('\n').unwrap().1.to_owned();
    assert!(import("maybe-same", [without_start(0), without_start(5)]));
    completes(&server, 5.0).await;
    assert!(!import("other", [vllm_body(0, 2), vllm_body(3, 2)]));
    completes(&server, 8.0).await;
}

#[test]
fn the_demo_refuses_a_folder_with_real_data() {
    let data = TempDir::new().unwrap();
    run_ok(data.path(), &["import", "chat", &recording_path("llamacpp")]);
    let before = run_ok(data.path(), &["export", "chat"]);
    assert!(run_err(data.path(), &["demo", "--listen", "127.0.0.1:0"]).contains("holds real endpoints"));
    assert_eq!(run_ok(data.path(), &["export", "chat"]), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reloaded_interval_applies_to_endpoints_from_the_file_and_from_the_api() {
    let folder = TempDir::new().unwrap();
    let (configured, managed) =
        (MockEngine::start(vllm_body(0, 1)).await, MockEngine::start(vllm_body(0, 2)).await);
    let config = |interval: &str| format!("{interval}\n{}", chat(&[&url_key(&configured)]));
    let file = write_config(folder.path(), &config("interval = '1h'"));
    let server = Server::start(&folder.path().join("data"), &["serve", "--config", &file]);
    let put = server.client.put(format!("{}/api/v1/endpoints/managed", server.url));
    put.json(&json!({"targets": [{"url": managed.url()}]})).send().await.unwrap().error_for_status().unwrap();

    // At an hour, the further scrapes would not come within this test. The second round removes the key.
    for interval in ["interval = '100ms'", ""] {
        reload(&server, &folder, &config("interval = '1h'")).await;
        reload(&server, &folder, &config(interval)).await;
        let before = [configured.hits(), managed.hits()];
        let are_scraped =
            async || (configured.hits() >= before[0] + 3 && managed.hits() >= before[1] + 3).then_some(());
        eventually("three more scrapes of each", are_scraped).await;
    }
}

//! Recordings of real engines, through the binary. The expected times are those of the phases that
//! the recordings were made with.

use jiff::Timestamp;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Server, recording_path, run_ok};

fn assert_near(time: &Value, expected_ms: i64) {
    let found = time.as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond();
    assert!((found - expected_ms).abs() <= 4000, "{time} is {} ms off", found - expected_ms);
}

#[tokio::test]
async fn each_recording_gives_the_incidents_that_were_staged() {
    let data = TempDir::new().unwrap();
    let expected: [(&str, &[&str]); 5] = [
        ("vllm-stall", &["stall"]),
        ("vllm-overload", &["down", "restart"]),
        ("vllm-speculative", &[]),
        ("llamacpp", &["restart"]),
        ("sglang-constructed", &["kv_pressure", "restart"]),
    ];
    for (name, _) in expected {
        run_ok(data.path(), &["import", name, &recording_path(name)]);
    }
    let server = Server::start(data.path(), &["serve"]);
    let list = async |name: &str, query: &str| {
        let reply = server.json(&format!("/api/v1/endpoints/{name}/incidents{query}")).await;
        reply["incidents"].as_array().unwrap().clone()
    };
    for (name, kinds) in expected {
        let found = list(name, "").await;
        assert_eq!(
            found.iter().map(|incident| &incident["kind"]).collect::<Vec<_>>(),
            kinds.to_vec(),
            "{found:#?}"
        );
    }

    let stall = &list("vllm-stall", "").await[0];
    assert_near(&stall["start"], 1_798_225_492_987);
    assert_near(&stall["end"], 1_798_225_552_988);
    assert_eq!(stall["evidence"]["running"], 3.0);
    assert!(
        ["replica", "summary", "remedy"]
            .iter()
            .all(|key| stall[key].as_str().is_some_and(|text| !text.is_empty()))
    );
    let down = &list("vllm-overload", "").await[0];
    assert_near(&down["start"], 1_798_225_300_305);
    assert_near(&down["end"], 1_798_225_338_155);
    assert_eq!(down["evidence"]["failed_scrapes"], 19.0);

    assert_eq!(list("vllm-stall", "?from=1798225500&to=1798225510").await.len(), 1);
    assert!(list("vllm-stall", "?from=1798225560").await.is_empty());
    assert!(list("vllm-stall", "?to=1798225480").await.is_empty());
    assert_eq!(server.get("/api/v1/endpoints/vllm-stall/incidents?from=soon").await.status(), 400);

    let id = stall["id"].as_str().unwrap();
    let acknowledge = format!("{}/api/v1/endpoints/vllm-stall/incidents/{id}/acknowledge", server.url);
    assert_eq!(server.client.post(acknowledge).send().await.unwrap().status(), 200);
    let acknowledged = list("vllm-stall", "").await;
    assert!(acknowledged[0]["acknowledged"].is_string());
    run_ok(data.path(), &["import", "vllm-stall", &recording_path("vllm-stall")]);
    assert_eq!(list("vllm-stall", "").await, acknowledged, "importing again changes nothing");
}

//! Recordings of real engines, through the binary. The expected times are those of the phases that
//! the recordings were made with.

use jiff::Timestamp;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Server, assert_figures_match_the_api, recording_path, repository, run_ok};

pub fn millis(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond()
}

fn assert_near(time: &Value, expected_ms: i64) {
    let found = millis(time);
    assert!((found - expected_ms).abs() <= 4000, "{time} is {} ms off", found - expected_ms);
}

#[tokio::test]
async fn five_short_outages_are_five_spells() {
    let data = TempDir::new().unwrap();
    let case = repository().join("tests/cases/five-short-outages/0.jsonl.gz");
    run_ok(data.path(), &["import", "chat", case.to_str().unwrap()]);
    let reply = Server::start(data.path(), &["serve"]).json("/api/v1/endpoints/chat/incidents").await;
    let [down] = &reply["incidents"].as_array().unwrap()[..] else { panic!("{reply:#}") };
    let lengths = down["spells"]
        .as_array()
        .unwrap()
        .iter()
        .map(|spell| millis(&spell["end"]) - millis(&spell["start"]));
    assert_eq!(lengths.collect::<Vec<_>>(), [50_000; 5], "{down:#}");
    assert!(down["summary"].as_str().unwrap().starts_with("No answer for 50 s"), "{down:#}");
}

#[tokio::test]
async fn too_few_slots_are_named_and_a_restart_ends_their_incident() {
    let data = TempDir::new().unwrap();
    run_ok(data.path(), &["import", "chat", &recording_path("vllm-slots")]);
    let server = Server::start(data.path(), &["serve"]);
    assert!(assert_figures_match_the_api(&server, "chat").await >= 5);
    let reply = server.json("/api/v1/endpoints/chat/incidents").await;
    let [queue, down, restart] = &reply["incidents"].as_array().unwrap()[..] else { panic!("{reply:#}") };
    assert_eq!([&queue["kind"], &down["kind"], &restart["kind"]], ["saturation", "down", "restart"]);
    assert!(queue["summary"].as_str().unwrap().contains("All 2 slots were busy"), "{queue:#}");
    assert!(queue["remedy"].as_str().unwrap().starts_with("Raise `--max-num-seqs`"), "{queue:#}");
    assert_near(&queue["start"], 1_798_520_278_314);
    assert_near(&queue["end"], 1_798_520_537_842);
    // In `requests.csv`, those that ended while the queue stood had their first tokens after 56.2 s on average.
    assert!((queue["evidence"]["wait_s"].as_f64().unwrap() - 56.2).abs() < 1.0, "{queue:#}");
    assert_near(&down["start"], 1_798_520_549_842);
    assert_near(&down["end"], 1_798_520_605_674);
}

/// A real vLLM 0.35 with two data-parallel ranks. Its second phase sent every request to rank 1.
#[tokio::test]
async fn two_ranks_add_up_and_the_one_that_gets_everything_is_named() {
    let (data, scrapes) = (TempDir::new().unwrap(), recording_path("vllm-two-ranks"));
    run_ok(data.path(), &["import", "chat", &scrapes]);
    let server = Server::start(data.path(), &["serve"]);
    let mut sent = csv::Reader::from_path(scrapes.replace("scrapes.jsonl.gz", "requests.csv")).unwrap();
    let sent: Vec<(String, i64, i64, u64, u64)> = sent.deserialize().map(Result::unwrap).collect();

    let summary = server.json(&format!("/api/v1/endpoints/chat/summary?from={}", sent[0].1 - 60_000)).await;
    assert_eq!(summary["requests_completed"], sent.len());
    assert_eq!(summary["prompt_tokens"], sent.iter().map(|request| request.3).sum::<u64>());
    assert_eq!(summary["output_tokens"], sent.iter().map(|request| request.4).sum::<u64>());

    let reply = server.json("/api/v1/endpoints/chat/incidents").await;
    let [imbalance] = &reply["incidents"].as_array().unwrap()[..] else { panic!("{reply:#}") };
    assert!(imbalance["summary"].as_str().unwrap().contains("Data-parallel rank 1 held"), "{imbalance:#}");
    let (_, second_phase_ms, ..) = sent.iter().find(|request| request.0 == "all-to-rank-1").unwrap();
    assert!((millis(&imbalance["start"]) - second_phase_ms).abs() <= 20_000, "{imbalance:#}");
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
        assert_figures_match_the_api(&server, name).await;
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

//! `status`, `incidents` and `usage` in a terminal, and the help that a misspelling gets.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use inferscope::query::{parse_time, parse_zone};
use inferscope::signal::UnixMs;
use serde_json::Value;

use super::fixture::*;
use crate::support::{
    MockEngine, Process, Server, eventually, inferscope, recording_path, run, run_err, run_ok, truth,
    vllm_body,
};

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn status_reads_a_folder_or_a_server_and_fails_when_something_is_down() {
    let (data, engine) = (tempfile::tempdir().unwrap(), MockEngine::start(vllm_body(1, 1)).await);
    let server =
        Server::start(data.path(), &["serve", "--interval", "200ms", &format!("chat={}", engine.url())]);
    let sources = [vec![], vec!["--server", server.url.as_str()]];
    let becomes = async |status: &str, code: i32| {
        for source in &sources {
            let output = eventually(status, async || {
                let output = run(data.path(), &[&["status", "--json"], &source[..]].concat());
                (parse(&String::from_utf8_lossy(&output.stdout))["endpoints"][0]["status"] == status)
                    .then_some(output)
            });
            assert_eq!(output.await.status.code(), Some(code), "{status} from {source:?}");
        }
    };
    becomes("healthy", 0).await;
    let table = run_ok(data.path(), &["status"]);
    assert!(table.starts_with("ENDPOINT  STATUS") && table.contains("chat      Healthy  1/1"), "{table}");
    let one = run_ok(data.path(), &["status", "chat", "--server", &format!("{}/", server.url)]);
    assert!(one.starts_with("chat: Healthy.") && one.contains("No incident is open."), "{one}");

    let mut watching = Process::spawn(
        inferscope().args(["status", "--watch", "--server", &server.url]).stdout(Stdio::piped()),
    );
    let mut lines = BufReader::new(watching.child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("Healthy")));
    let mut usage = Process::spawn(
        inferscope().args(["usage", "--watch", "--server", &server.url]).stdout(Stdio::piped()),
    );
    let usage_lines = BufReader::new(usage.child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(usage_lines.filter(|line| line.starts_with("Total")).nth(1).is_some());
    engine.set(500, "");
    assert!(lines.any(|line| line.contains("Down")));
    becomes("down", 1).await;
    assert!(server.json("/api/v1/status").await["endpoints"][0]["qps"].is_null());
    assert!(run_err(data.path(), &["status", "--server", &engine.url()]).contains("not as inferscope does"));
}

#[tokio::test]
async fn a_server_with_sign_in_takes_a_token_and_answers_as_the_folder_does() {
    let data = tempfile::tempdir().unwrap();
    let frozen = crate::support::repository().join("tests/frozen/0.1.0");
    std::fs::write(data.path().join("inferscope.db"), std::fs::read(frozen.join("inferscope.db")).unwrap())
        .unwrap();
    let manifest = parse(&std::fs::read_to_string(frozen.join("manifest.json")).unwrap());
    let server = Server::start(data.path(), &["serve"]);
    assert!(run_err(data.path(), &["usage", "--server", &server.url]).contains("--token"));

    let remote = ["--server", &server.url, "--token", manifest["token"].as_str().unwrap()];
    let questions: [&[&str]; 2] =
        [&["incidents", "tiers"], &["usage", "--from", "2026-09-01", "--to", "2026-10-01", "--by", "model"]];
    for question in questions {
        let local = run_ok(data.path(), question);
        assert!(local.lines().count() > 2, "{local}");
        assert_eq!(run_ok(data.path(), &[question, &remote[..]].concat()), local);
    }
    let then = parse(&std::fs::read_to_string(frozen.join("tiers-incidents.json")).unwrap());
    let now = parse(&run_ok(data.path(), &["incidents", "tiers", "--json"]));
    let ids = |list: &Value| {
        list["incidents"].as_array().unwrap().iter().map(|one| one["id"].clone()).collect::<Vec<_>>()
    };
    assert_eq!((ids(&now), &now["incidents"][0]["endpoint"]), (ids(&then), &Value::from("tiers")));
}

#[test]
fn export_writes_json_and_check_says_values_in_words() {
    let (data, recording) = (tempfile::tempdir().unwrap(), recording_path("llamacpp"));
    run_ok(data.path(), &["import", "chat", &recording]);
    let series = parse(&run_ok(data.path(), &["export", "chat", "--json"]));
    assert_eq!(
        sum(series["rows"].as_array().unwrap(), "output_tokens"),
        truth("llamacpp")["output_tokens"].as_f64().unwrap()
    );

    let reply = data.path().join("reply.prom");
    std::fs::write(&reply, vllm_body(1200, 1)).unwrap();
    let words = run_ok(data.path(), &["check", reply.to_str().unwrap()]);
    let has = |name: &str, value: &str| {
        words.lines().any(|line| line.trim_start().starts_with(name) && line.ends_with(value))
    };
    assert!(has("Time to first token", "200 ms on average, of 1,200 measured"), "{words}");
    assert!(has("Output tokens", " 12,000") && has("Requests running", " 1"), "{words}");
    let words = run_ok(data.path(), &["check", &recording]);
    assert!(words.contains("It lacks:\n  - Time to first token, time between tokens,"), "{words}");
    assert!(!words.contains("kv_cache"), "{words}");
}

#[test]
fn a_misspelling_gets_the_nearest_name() {
    let data = tempfile::tempdir().unwrap();
    let start = unix_ms("2026-03-02T00:00:00Z");
    import(data.path(), "chat", &[replica("llama", 1, moments(start, start + HOUR, MINUTE), |_| true)]);
    let config = data.path().join("inferscope.toml");
    std::fs::write(&config, "[[objectives]]\nmeasure = 'TTFT'\nwithin = '1s'\ntarget = 0.9\n[[objectives]]\nmeasure = 'sucess'\ntarget = 0.9").unwrap();
    let misspelt: [(&[&str], &str); 5] = [
        (&["export", "chat", "--columns", "ttft_p95"], "did you mean ttft_p95_s?"),
        (&["export", "chat", "--columns", "replica_huors"], "did you mean replica_hours?"),
        (&["incidents", "--kind", "saturaton"], "did you mean saturation?"),
        (&["serve", "--config", config.to_str().unwrap()], "did you mean success?"),
        (&["stauts"], "'status'"),
    ];
    for (arguments, hint) in misspelt {
        let message = run_err(data.path(), arguments);
        assert!(message.contains(hint), "{arguments:?}: {message}");
    }
    assert!(!run_err(data.path(), &["export", "chat", "--columns", "zzzzzz"]).contains("did you mean"));
}

#[test]
fn today_and_yesterday_begin_at_the_zones_midnight() {
    // In Paris it is already the 30th, and the 29th had only 23 hours.
    let (now, paris) = (UnixMs(unix_ms("2026-03-29T22:30:00Z")), parse_zone("Europe/Paris").unwrap());
    let times = [
        ("today", "2026-03-29T22:00:00Z"),
        (" Yesterday ", "2026-03-28T23:00:00Z"),
        ("yesterday 14:30", "2026-03-29T12:30:00Z"),
    ];
    for (typed, expected) in times {
        assert_eq!(parse_time(typed, &paris, now), Ok(UnixMs(unix_ms(expected))), "{typed}");
    }
}

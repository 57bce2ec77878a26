//! `inferscope bench URL`, as a person or a pipeline uses it.

use std::io::Read;
use std::process::Stdio;

use serde_json::Value;

use super::mock::{Behaviour, Fault, Mock, two_slots};
use super::{bench, has_warning, json_of, number, run_against, stderr_of};
use crate::support::{Process, eventually, free_port, inferscope};

const SMALL: &str = "--prompt-tokens 50 --output-tokens 5";

#[tokio::test(flavor = "multi_thread")]
async fn a_search_names_the_slots_and_their_flag_and_needs_no_data_folder() {
    let (mock, folder) = (Mock::start(two_slots()).await, tempfile::tempdir().unwrap());
    let data = folder.path().join("absent");
    let address = mock.url.strip_prefix("http://").unwrap();
    let output = bench(&data, address, &format!("{SMALL} --for 2s --warm-up 200ms --ttft 5s")).await;
    let (report, log) = (String::from_utf8_lossy(&output.stdout).into_owned(), stderr_of(&output));

    assert!(output.status.success() && !data.exists(), "{log}");
    let sentence = report.lines().last().unwrap();
    assert!(
        sentence.starts_with("Holds ") && sentence.contains("95% of first tokens within 5 s"),
        "{report}"
    );
    assert!(sentence.contains("2 slots") && sentence.contains("`--max-num-seqs`"), "{report}");
    for title in ["TTFT p95", "Cached", "Queued", "KV cache", "Preemptions", "planned send"] {
        assert!(report.contains(title), "{title}: {report}");
    }
    let limits = log.find("Limits: at most 16 steps of 2 s, 200,000,000 tokens").expect(&log);
    assert!(limits < log.find("Step 1").unwrap() && log.contains("no inferscope server knows"), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn given_concurrencies_are_kept_and_each_step_has_the_engines_side() {
    let mock = Mock::start(two_slots()).await;
    let run = run_against(&format!("{}/v1/", mock.url), &format!("{SMALL} --concurrency 1,8 --for 2s")).await;
    let [light, heavy] = [&run["steps"][0], &run["steps"][1]];

    assert_eq!(
        (&light["concurrency"], &heavy["concurrency"], mock.account().most_open),
        (&1.into(), &8.into(), 8)
    );
    assert_eq!((&light["queued"], &heavy["preemptions"]), (&0.0.into(), &0.0.into()));
    assert!(number(&heavy["queued"]) > 2.0 && number(&heavy["running"]) <= 2.0, "{heavy}");
    assert!(number(&heavy["completed_per_s"]) <= 10.0);
    assert_eq!(number(&heavy["engine_requests_completed"]), number(&heavy["requests"]));
    assert_eq!((&run["limit"], &run["dialect"]), (&"slots".into(), &"vllm".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_goes_on_below_a_load_that_the_server_turns_away() {
    let mock = Mock::start(Behaviour { slots: 4, max_queue: 4, ..Behaviour::default() }).await;
    let run = run_against(&mock.url, &format!("{SMALL} --for 500ms --ttft 5s")).await;
    assert!(run["steps"].as_array().unwrap().iter().any(|step| number(&step["refused"]) > 0.0), "{run}");
    assert!(run["state"] == "finished" && number(&run["holds_per_s"]) < 80.0, "{run}");
}

#[tokio::test(flavor = "multi_thread")]
async fn require_sets_the_exit_code() {
    let (mock, data) = (Mock::start(Behaviour::default()).await, tempfile::tempdir().unwrap());
    for (flags, code) in
        [("--ttft 1m --require 10", 0), ("--ttft 1m --require 10.5", 1), ("--ttft 5ms --require 1", 1)]
    {
        let output = bench(
            data.path(),
            &mock.url,
            &format!("{SMALL} --json --rate 10 --for 500ms --warm-up 0s {flags}"),
        )
        .await;
        assert_eq!(output.status.code(), Some(code), "{flags}: {}", stderr_of(&output));
        assert_eq!(json_of(&output)["steps"][0]["requests"], 5);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_limit_on_tokens_is_never_passed() {
    let mock = Mock::start(Behaviour::default()).await;
    let run = run_against(&mock.url, &format!("{SMALL} --rate 50,60 --for 1m --max-tokens-total 2000")).await;
    let served: u64 = mock.account().received.iter().map(|one| one.prompt_tokens + one.output_tokens).sum();
    assert!((1800..=2000).contains(&served), "{served}");
    assert_eq!((&run["steps"][0]["ended_early"], &run["holds_per_s"]), (&true.into(), &Value::Null));
    assert_eq!(run["summary"], "The test stopped at its limit of 2,000 tokens.");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_stops_within_a_step_when_the_server_breaks() {
    let mock = Mock::start(Behaviour {
        fault: |number| (number > 8).then_some(Fault::Status(500)),
        ..Behaviour::default()
    })
    .await;
    let run = run_against(&mock.url, &format!("{SMALL} --rate 20,30 --for 30m")).await;
    assert!(run["state"] == "failed" && run["summary"].as_str().unwrap().contains("status 500"), "{run}");
}

fn spawn_bench(url: &str, flags: &str) -> Process {
    Process::spawn(
        inferscope().args(["bench", url, "--json"]).args(flags.split_whitespace()).stdout(Stdio::piped()),
    )
}

async fn finish(mut process: Process) -> Value {
    let read = move || {
        let mut output = String::new();
        process.child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
        serde_json::from_str(&output).unwrap_or_else(|_| panic!("no JSON: {}", process.log()))
    };
    tokio::task::spawn_blocking(read).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn ctrl_c_closes_the_streams_and_keeps_the_finished_steps() {
    let mock = Mock::start(two_slots()).await;
    let process = spawn_bench(&mock.url, &format!("{SMALL} --concurrency 1,500 --for 1s --warm-up 0"));
    eventually("the second step", async || (mock.open_streams() > 100).then_some(())).await;
    process.signal("INT");
    let run = finish(process).await;
    assert_eq!((&run["state"], run["steps"].as_array().unwrap().len()), (&"cancelled".into(), 1), "{run}");
    eventually("closed streams", async || (mock.open_streams() == 0).then_some(())).await;
    assert!(mock.account().completed < 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn time_runs_from_the_planned_send_and_a_lagging_client_is_reported() {
    let mock = Mock::start(Behaviour::default()).await;
    let process = spawn_bench(&mock.url, &format!("{SMALL} --rate 40 --for 3s --warm-up 0"));
    eventually("the step", async || (mock.account().received.len() > 5).then_some(())).await;
    process.signal("STOP");
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    process.signal("CONT");
    let run = finish(process).await;
    let step = &run["steps"][0];
    assert!(number(&step["send_lag_p99_s"]) > 0.7 && number(&step["ttft_p99_s"]) > 0.7, "{step}");
    assert!(step["requests"] == 120 && has_warning(&run, "The client itself lagged"), "{run}");
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_are_named_and_the_key_is_not() {
    let (mock, data) = (
        Mock::start(Behaviour { api_key: Some("sesame-1"), ..Behaviour::default() }).await,
        tempfile::tempdir().unwrap(),
    );
    let (url, closed) = (mock.url.as_str(), format!("127.0.0.1:{}", free_port()));
    let cases = [
        (url, "--api-key sesame-2", "--api-key"),
        (url, "--api-key sesame-1 --model other", "it lists mock-model"),
        (url, "--rate 1 --concurrency 1", "not both"),
        (url, "--rate 0", "out of range"),
        (url, "--rate NaN", "out of range"),
        (url, "--concurrency 1000000", "out of range"),
        (url, "--for 2d", "out of range"),
        (url, "--output-tokens 0", "out of range"),
        (url, "--preset recent", "endpoint's name"),
        (url, "--api-key sesame-1 --max-tokens-total 10", "--max-tokens-total"),
        (&closed, "", "connection refused"),
        ("lama", "", "no endpoint named"),
    ];
    for (target, flags, cause) in cases {
        let output = bench(data.path(), target, flags).await;
        let log = stderr_of(&output) + &String::from_utf8_lossy(&output.stdout);
        assert!(!output.status.success() && log.contains(cause) && !log.contains("sesame"), "{flags}: {log}");
    }
    let run = run_against(url, &format!("{SMALL} --api-key sesame-1 --rate 4 --for 500ms")).await;
    assert_eq!((&run["steps"][0]["requests"], &run["steps"][0]["failed"]), (&2.into(), &0.into()));
}

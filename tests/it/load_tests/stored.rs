//! Load tests of a named endpoint: from the command, the API and the page, beside a running server.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::mock::{Behaviour, Mock, two_slots};
use super::{bench, json_of, number, serve_with_config, stderr_of};
use crate::support::{Server, eventually, recording_path, run_ok, truth};

const RUNS: &str = "/api/v1/endpoints/chat/load-tests";

fn serve(data: &Path, mock: &Mock) -> Server {
    Server::start(data, &["serve", &format!("chat={}", mock.url), "--interval", "200ms"])
}

async fn post(server: &Server, path: &str, body: Value) -> (u16, Value) {
    let response = server.client.post(format!("{}{path}", server.url)).json(&body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

/// Starts a run with small requests, and returns its path.
async fn start(server: &Server, mut options: Value) -> String {
    (options["prompt_tokens"], options["output_tokens"], options["warm_up"]) =
        (50.into(), 5.into(), 0.into());
    let (status, run) = post(server, RUNS, options).await;
    assert_eq!((status, &run["state"]), (201, &"running".into()), "{run}");
    format!("{RUNS}/{}", run["id"])
}

async fn when(server: &Server, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(path, async || Some(server.json(path).await).filter(&holds)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_finds_a_configured_endpoint_and_the_server_shows_its_run() {
    let (mock, data) =
        (Mock::start(Behaviour { api_key: Some("sesame"), ..two_slots() }).await, TempDir::new().unwrap());
    let config = format!("[[endpoint]]\nname = 'chat'\ntargets = ['{}']\napi_key = 'sesame'", mock.url);
    let server = serve_with_config(data.path(), &config);
    let flags =
        "--json --concurrency 1,8 --for 2s --warm-up 0 --ttft 1m --prompt-tokens 50 --output-tokens 5";
    let output = bench(data.path(), "chat", flags).await;
    assert!(
        output.status.success() && !stderr_of(&output).contains("no inferscope server"),
        "{}",
        stderr_of(&output)
    );

    let printed = json_of(&output);
    let path = format!("{RUNS}/{}", printed["id"]);
    let stored = server.json(&path).await;
    assert_eq!((&stored["summary"], &stored["limit"]), (&printed["summary"], &"slots".into()));
    assert_eq!(server.json(RUNS).await["load_tests"], json!([stored]));

    let csv = server.text(&format!("{path}/steps.csv")).await;
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &*rows[1]["concurrency"], &*rows[1]["offered_per_s"]), (2, "8", ""));
    assert_eq!(rows[1]["requests"], stored["steps"][1]["requests"].to_string());

    let records = server.json("/api/v1/endpoints/chat/requests?client=inferscope-bench").await;
    assert_eq!(
        (&records["total"], &records["requests"][0]["source"]),
        (&mock.account().received.len().into(), &"bench".into())
    );

    let headroom = server.json("/api/v1/endpoints/chat/headroom").await;
    assert_eq!(headroom["headroom"]["holds_per_s"], stored["holds_per_s"], "{headroom}");
    let page = server.text("/endpoints/chat/capacity").await;
    assert!(
        page.contains("<code>--max-num-seqs</code>")
            && page.contains("Objective")
            && !page.contains("sesame"),
        "{page}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn one_runs_at_a_time_and_a_cancel_keeps_the_finished_steps() {
    let (mock, data) = (Mock::start(two_slots()).await, TempDir::new().unwrap());
    let server = serve(data.path(), &mock);
    let path = start(&server, json!({"concurrency": [1, 500], "for": "1s"})).await;
    eventually("the second step", async || (mock.open_streams() > 100).then_some(())).await;

    assert_eq!(post(&server, RUNS, json!({})).await.0, 409);
    let refused = bench(data.path(), "chat", "").await;
    assert!(!refused.status.success() && stderr_of(&refused).contains("already running"));
    assert!(server.text("/endpoints/chat/capacity").await.contains(">Cancel<"));

    assert_eq!(post(&server, &format!("{path}/cancel"), json!({})).await.0, 200);
    let run = when(&server, &path, |run| run["state"] != "running").await;
    assert_eq!((&run["state"], run["steps"].as_array().unwrap().len()), (&"cancelled".into(), 1), "{run}");
    eventually("closed streams", async || (mock.open_streams() == 0).then_some(())).await;
    assert_eq!(
        post(&server, &format!("{path}/cancel"), json!({})).await.1,
        run,
        "a second cancel changes nothing"
    );
    assert_eq!(post(&server, &format!("{RUNS}/99/cancel"), json!({})).await.0, 404);
    start(&server, json!({"rate": 1, "for": "200ms"})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_cancels_a_run_of_the_command() {
    let (mock, data) = (Mock::start(two_slots()).await, TempDir::new().unwrap());
    let server = serve(data.path(), &mock);
    let cancel = async {
        let list = when(&server, RUNS, |list| list["load_tests"][0]["state"] == "running").await;
        post(&server, &format!("{RUNS}/{}/cancel", list["load_tests"][0]["id"]), json!({})).await
    };
    let (output, _) =
        tokio::join!(bench(data.path(), "chat", "--json --rate 1 --for 30m --prompt-tokens 50"), cancel);
    assert_eq!(json_of(&output)["state"], "cancelled");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_keeps_the_finished_steps_and_starts_nothing_again() {
    let (mock, data) = (Mock::start(two_slots()).await, TempDir::new().unwrap());
    let server = serve(data.path(), &mock);
    let path = start(&server, json!({"concurrency": "1, 500", "for": "1s"})).await;
    when(&server, &path, |run| run["steps"][0].is_object()).await;
    drop(server);

    let server = serve(data.path(), &mock);
    let run = server.json(&path).await;
    assert_eq!((&run["state"], run["steps"].as_array().unwrap().len()), (&"interrupted".into(), 1), "{run}");
    assert!(run["end"].is_string() && run["progress"].is_null(), "{run}");
    eventually("closed streams", async || (mock.open_streams() == 0).then_some(())).await;
    start(&server, json!({"rate": 1, "for": "200ms"})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn its_overload_opens_nothing_and_counts_in_no_objective_but_an_outage_does() {
    let (mock, data) = (Mock::start(two_slots()).await, TempDir::new().unwrap());
    let config = format!(
        "incidents.down.after = '1s'\nincidents.saturation.after = '2s'\n\
         [[objectives]]\nmeasure = 'ttft'\nwithin = '1s'\ntarget = '99%'\n\
         [[endpoint]]\nname = 'chat'\ntargets = ['{}']",
        mock.url
    );
    let server = serve_with_config(data.path(), &config);
    let kinds = async || {
        let list = server.json("/api/v1/endpoints/chat/incidents").await;
        list["incidents"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["kind"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let path = start(&server, json!({"concurrency": 40, "for": "30m"})).await;
    let run = when(&server, &path, |run| run["progress"]["sent"].as_u64() > Some(140)).await;
    assert_eq!(
        run["objective"],
        json!({"ttft_s": 1.0, "tpot_s": null, "target": 0.99}),
        "the endpoint's own objective"
    );

    mock.behaviour().metrics_status = 500;
    let seen = eventually("the outage", async || Some(kinds().await).filter(|kinds| !kinds.is_empty())).await;
    assert_eq!(seen, ["down"]);
    let summary = server.json("/api/v1/endpoints/chat/summary").await;
    assert!(number(&summary["ttft_count"]) > 50.0 && number(&summary["queued_max"]) > 30.0, "{summary}");
    let objectives = server.json("/api/v1/endpoints/chat/objectives").await;
    assert!(objectives["objectives"][0]["attainment"].is_null(), "{objectives}");
    assert!(server.text("/endpoints/chat").await.contains("Load test"), "its period is marked");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_recent_preset_has_the_lengths_of_the_endpoints_own_traffic() {
    let (mock, data) = (Mock::start(Behaviour::default()).await, TempDir::new().unwrap());
    run_ok(data.path(), &["import", "chat", &recording_path("vllm-overload")]);
    assert!(stderr_of(&bench(data.path(), "chat", "").await).contains("only has history"));
    // The server notes where the endpoint is. It is paused, so its newest data stay those of the recording.
    drop(serve_with_config(
        data.path(),
        &format!("[[endpoint]]\nname = 'chat'\ntargets = ['{}']\npaused = true", mock.url),
    ));

    let run =
        json_of(&bench(data.path(), "chat", "--json --preset recent --rate 5 --for 400ms --warm-up 0").await);
    let totals = truth("vllm-overload");
    for key in ["prompt_tokens", "output_tokens"] {
        let mean = number(&totals[key]) / number(&totals["requests_completed"]);
        assert!((number(&run["workload"][key]) / mean - 1.0).abs() < 0.1, "{key} should be {mean}: {run}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_options_are_refused_and_the_form_keeps_what_was_typed() {
    let (mock, data) = (Mock::start(two_slots()).await, TempDir::new().unwrap());
    let server = serve(data.path(), &mock);
    let bad = [
        json!({"rate": -1}),
        json!({"rate": [1], "concurrency": [1]}),
        json!({"for": "soon"}),
        json!({"speed": 1}),
        json!({"preset": "recent"}),
    ];
    for options in bad {
        assert_eq!(post(&server, RUNS, options.clone()).await.0, 400, "{options}");
    }
    let form = format!("{}/endpoints/chat/capacity/new", server.url);
    let refused = server.client.post(&form).form(&[("rate", "<b>"), ("ttft", "")]).send().await.unwrap();
    assert_eq!(refused.status(), 400);
    assert!(!refused.text().await.unwrap().contains("<b>"));
    assert_eq!(server.json(RUNS).await["load_tests"], json!([]));
    assert_eq!(mock.account().received.len(), 0);

    for concurrency in ["1", " 2, 3"] {
        let fields = [
            ("concurrency", concurrency),
            ("for", "300ms"),
            ("warm_up", "0"),
            ("prompt_tokens", "1,000"),
            ("ttft", ""),
        ];
        assert_eq!(server.client.post(&form).form(&fields).send().await.unwrap().status(), 303);
        when(&server, RUNS, |list| list["load_tests"][0]["state"] == "finished").await;
    }
    let page = server.text("/endpoints/chat/capacity?run=2&run=1").await;
    assert!(page.contains("Run 1 holds") && page.contains("Run 2 holds"), "both runs are drawn: {page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn headroom_stops_using_a_run_when_the_settings_change() {
    let (mock, data) = (Mock::start(two_slots()).await, TempDir::new().unwrap());
    let server = serve(data.path(), &mock);
    let path = start(&server, json!({"rate": 4, "for": "1s", "ttft": "1m"})).await;
    let run = when(&server, &path, |run| run["state"] == "finished").await;
    assert_eq!(run["settings"]["enable_prefix_caching"], "True", "{run}");

    let headroom = "/api/v1/endpoints/chat/headroom";
    let known = when(&server, headroom, |body| body["load_test"] == run["id"]).await;
    assert_eq!(
        (&known["headroom"]["holds_per_s"], &known["headroom"]["current_per_s"]),
        (&4.0.into(), &0.0.into())
    );
    assert!(server.text("/endpoints/chat/headroom").await.contains("held at least 4 requests/s"));
    mock.behaviour().caches_prefixes = "False";
    when(&server, headroom, |body| body["headroom"].is_null()).await;
}

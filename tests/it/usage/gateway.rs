//! LiteLLM as a source of totals by client.

use serde_json::{Value, json};

use super::fixture::*;
use crate::support::{MockEngine, Server, eventually, recording_path, run_ok, scrapes, truth};

fn rows_by(data: &std::path::Path, by: &str) -> Vec<Value> {
    let report: Value = serde_json::from_str(&run_ok(data, &["usage", "--by", by, "--json"])).unwrap();
    report["rows"].as_array().unwrap().clone()
}

/// The recording is of LiteLLM 1.108 with its mock replies. Its truth is what the calling script received.
#[test]
fn a_real_gateways_clients_get_what_they_sent() {
    let (data, truth) = (tempfile::tempdir().unwrap(), truth("litellm"));
    let report: Value =
        serde_json::from_str(&run_ok(data.path(), &["check", &recording_path("litellm"), "--json"])).unwrap();
    assert_eq!(report["dialect"], "litellm");
    for _ in 0..2 {
        run_ok(data.path(), &["import", "gateway", &recording_path("litellm")]);
    }
    let clients = rows_by(data.path(), "client");
    let keys = [
        ("search / web", "sk-search-web"),
        ("search / batch", "sk-search-batch"),
        ("support / key-beaef536", "sk-support"),
    ];
    assert_eq!(clients.len(), keys.len(), "{clients:#?}");
    for (client, key) in keys {
        for column in ["requests", "errors", "prompt_tokens", "output_tokens"] {
            assert_eq!(
                row(&clients, "client", client)[column],
                truth[key][column].as_u64().unwrap_or(0),
                "{client} {column}"
            );
        }
    }
    assert!(rows_by(data.path(), "endpoint")[0]["requests"].is_null());
    let table = run_ok(data.path(), &["usage", "--by", "client"]);
    let words = run_ok(data.path(), &["check", &recording_path("litellm")]);
    for (text, expected) in
        [(&table, ["Total", "31"]), (&words, ["Clients", "3"]), (&words, ["Requests", "31"])]
    {
        assert!(text.lines().any(|line| line.split_whitespace().take(2).eq(expected)), "{text}");
    }
    for file in std::fs::read_dir(data.path()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(
            ["marked.person", "127.0.0.1"]
                .iter()
                .all(|text| memchr::memmem::find(&bytes, text.as_bytes()).is_none())
        );
    }
}

/// In the recording, clients ask for `chat`, and the gateway asks the engine for `test-model`.
#[test]
fn a_model_is_counted_under_the_engine_that_serves_it_by_another_name() {
    let (data, start) = (tempfile::tempdir().unwrap(), scrapes("litellm")[0].t_ms);
    run_ok(data.path(), &["import", "gateway", &recording_path("litellm")]);
    let engine = replica("test-model", 1, moments(start, start + 10 * MINUTE, MINUTE), |_| true);
    import(data.path(), "engine", &[engine]);
    let report = |name: &[&str]| -> Value {
        let question = ["usage", "--by", "client", "--json"];
        serde_json::from_str(&run_ok(data.path(), &[&question[..], name].concat())).unwrap()
    };
    // Two of this key's 17 requests were for a model that only ever failed, and that no engine serves.
    for (name, requests) in [("engine", 15), ("gateway", 17)] {
        let report = report(&[name]);
        let web = row(report["rows"].as_array().unwrap(), "client", "search / web");
        assert_eq!((&web["requests"], &web["output_tokens"]), (&json!(requests), &json!(225)), "{name}");
    }
    let all = report(&[]);
    assert_eq!(sum(all["rows"].as_array().unwrap(), "output_tokens"), 2500.0);
    assert_eq!(all["total"]["output_tokens"], 2500);
    assert!(all["warnings"].to_string().contains("no one endpoint is known to serve"), "{all}");
}

/// Imports a scrape for each body, a minute apart, and gives the rows by client.
fn clients_of(bodies: impl IntoIterator<Item = String>) -> Vec<Value> {
    let (data, start) = (tempfile::tempdir().unwrap(), unix_ms("2026-03-02T12:00:00Z"));
    let recording = (0..).zip(bodies).map(|(minute, body)| answer(start + minute * MINUTE, body));
    import(data.path(), "gateway", &[recording.collect()]);
    rows_by(data.path(), "client")
}

/// The labels are constructed from `integrations/prometheus.py` of LiteLLM 1.115.
#[test]
fn unusual_labels_mean_what_litellm_means_by_them() {
    let requests = "litellm_proxy_total_requests_metric_total";
    let series = [
        (requests, r#"api_key_alias="failing",requested_model="llama",status_code="None""#),
        (requests, r#"api_key_alias="direct",requested_model="",status_code="200""#),
        ("litellm_output_tokens_metric_total", r#"api_key_alias="direct",requested_model="",model="llama""#),
        (requests, r#"api_key_alias="direct",requested_model="",route="/key/info",status_code="403""#),
        (requests, r#"api_key_alias="other",team_alias="other",requested_model="other",status_code="other""#),
        (requests, r#"api_key_alias="None",hashed_api_key="hashed-jwt-0123456789",requested_model="llama""#),
    ];
    let body = |total: u64| series.map(|(name, labels)| format!("{name}{{{labels}}} {total}\n")).concat();
    let clients = clients_of([body(1), body(4)]);
    assert_figures(row(&clients, "client", "failing"), &[("requests", 3.0), ("errors", 3.0)]);
    assert_figures(row(&clients, "client", "direct"), &[("requests", 3.0), ("output_tokens", 3.0)]);
    for client in ["other", "key-01234567"] {
        assert_figures(row(&clients, "client", client), &[("requests", 3.0), ("errors", 0.0)]);
    }
}

#[test]
fn workers_that_answer_in_turn_are_not_counted_again_at_each_turn() {
    let (older, newer) = (Some(1_700_000_000), Some(1_700_009_000));
    let turns = [(1000, newer), (5000, older), (1010, newer), (5007, older), (1011, newer)];
    let clients = clients_of(turns.map(|(total, created)| output_tokens("web", "llama", total, created)));
    assert_eq!(row(&clients, "client", "web")["output_tokens"], 11 + 7);
}

fn output_tokens(key: &str, model: &str, total: u64, created: Option<u64>) -> String {
    let labels =
        format!(r#"{{api_key_alias="{key}",hashed_api_key="0123456789",requested_model="{model}"}}"#);
    let created = created.map(|created| format!("litellm_output_tokens_metric_created{labels} {created}\n"));
    format!(
        "litellm_in_flight_requests 0\nlitellm_output_tokens_metric_total{labels} {total}\n{}",
        created.unwrap_or_default()
    )
}

#[test]
fn each_series_expires_and_returns_by_itself() {
    let series = |key, total, created| output_tokens(key, "llama", total, created);
    let bodies = [
        series("steady", 100, None) + &series("expiring", 50, None) + &series("skipped", 70, Some(1)),
        series("steady", 110, None) + &series("expiring", 55, None) + &series("ann@example.com", 4, None),
        series("steady", 120, None) + &series("skipped", 72, Some(1)),
        series("steady", 130, None) + &series("expiring", 60, None) + &series("skipped", 80, Some(2)),
        series("steady", 3, None),
    ];
    let clients = clients_of(bodies);
    for (client, tokens) in
        [("steady", 30 + 3), ("expiring", 5 + 60), ("skipped", 2 + 80), ("key-01234567", 4)]
    {
        assert_eq!(row(&clients, "client", client)["output_tokens"], tokens, "{client}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_of_its_own_divides_the_cost_of_the_engine_behind_it() {
    let data = tempfile::tempdir().unwrap();
    let (llama, gateway) = (
        MockEngine::start(engine("llama", 1, 0)).await,
        MockEngine::start(output_tokens("web", "llama", 0, None)).await,
    );
    let targets = [format!("chat={}", llama.url()), format!("gateway={}", gateway.url())];
    let server = Server::start(data.path(), &["serve", "--interval", "200ms", &targets[0], &targets[1]]);
    put_ok(&server, "chat", json!({"prices": [{"per_replica_hour": 3600}]})).await;
    llama.scraped().await;
    gateway.scraped().await;
    llama.set(200, engine("llama", 1, 1));
    gateway.set(200, output_tokens("web", "llama", 250, None));
    let report = eventually("the tokens of both", async || {
        let report = server.json("/api/v1/usage?by=client").await;
        (report["total"]["output_tokens"] == 250 && report["rows"][0]["client"] == "web").then_some(report)
    });
    let report = report.await;
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(sum(rows, "output_tokens"), 250.0);
    assert!(rows[0]["cost"].as_f64() > Some(0.0), "{report}");
    assert_figures(&report["total"], &[("cost", sum(rows, "cost"))]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_alone_is_not_said_to_be_serving_requests() {
    let data = tempfile::tempdir().unwrap();
    let gateway = MockEngine::start(output_tokens("web", "llama", 0, None)).await;
    let server = Server::start(data.path(), &["serve", "--interval", "200ms", &gateway.url()]);
    let reason = eventually("a healthy status", async || {
        let all = server.json("/api/v1/endpoints").await;
        let endpoint = &all["endpoints"][0];
        (endpoint["status"] == "healthy").then(|| endpoint["reason"].clone())
    });
    assert_eq!(reason.await, "It answers, but its load is not measured");
}

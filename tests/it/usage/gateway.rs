//! LiteLLM as a source of totals by client.

use serde_json::{Value, json};

use super::fixture::*;
use crate::support::{MockEngine, Server, eventually, recording_path, run_ok, truth};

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
    for file in std::fs::read_dir(data.path()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(
            ["marked.person", "127.0.0.1"]
                .iter()
                .all(|text| memchr::memmem::find(&bytes, text.as_bytes()).is_none())
        );
    }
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
    let (data, start) = (tempfile::tempdir().unwrap(), unix_ms("2026-03-02T12:00:00Z"));
    let series = |key, total, created| output_tokens(key, "llama", total, created);
    let bodies = [
        series("steady", 100, None) + &series("expiring", 50, None) + &series("skipped", 70, Some(1)),
        series("steady", 110, None) + &series("expiring", 55, None) + &series("ann@example.com", 4, None),
        series("steady", 120, None) + &series("skipped", 72, Some(1)),
        series("steady", 130, None) + &series("expiring", 60, None) + &series("skipped", 80, Some(2)),
        series("steady", 3, None),
    ];
    import(
        data.path(),
        "gateway",
        &[(0..).zip(bodies).map(|(minute, body)| answer(start + minute * MINUTE, body)).collect()],
    );
    let clients = rows_by(data.path(), "client");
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

//! A database written by the first release, which every later one must open whole.
//! `tests/frozen/README.md` says what it holds.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{MockEngine, Server, eventually, repository, run_err, run_ok, truth, vllm_body};

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/frozen/0.1.0").join(name)
}

fn manifest() -> Value {
    serde_json::from_slice(&std::fs::read(fixture("manifest.json")).unwrap()).unwrap()
}

fn restored() -> TempDir {
    let data = tempfile::tempdir().unwrap();
    std::fs::write(data.path().join("inferscope.db"), std::fs::read(fixture("inferscope.db")).unwrap())
        .unwrap();
    data
}

fn is_untouched(data: &TempDir) -> bool {
    std::fs::read(data.path().join("inferscope.db")).unwrap()
        == std::fs::read(fixture("inferscope.db")).unwrap()
}

/// A route under `/api/v1/endpoints`, asked with the token that the database holds.
async fn ask(server: &Server, path: &str) -> String {
    let request = server.client.get(format!("{}/api/v1/endpoints{path}", server.url));
    let response = request.bearer_auth(manifest()["token"].as_str().unwrap()).send().await.unwrap();
    assert_eq!(response.status(), 200, "{path}");
    response.text().await.unwrap()
}

fn parse(name: &str, text: &str) -> Value {
    if name.ends_with(".json") {
        return serde_json::from_str(text).unwrap();
    }
    let cell = |text: String| text.parse::<f64>().map_or(Value::String(text), Value::from);
    let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize::<HashMap<String, String>>();
    rows.map(|row| row.unwrap().into_iter().map(|(column, text)| (column, cell(text))).collect::<Value>())
        .collect()
}

/// For the name of an estimated percentile, such as `ttft_p95_s`, the names of its two bounds.
fn bounds_of(column: &str) -> Option<[String; 2]> {
    let (estimate, unit) = column.rsplit_once('_')?;
    let is_estimate = ["_p50", "_p95", "_p99"].iter().any(|ending| estimate.ends_with(ending));
    is_estimate.then(|| ["low", "high"].map(|side| format!("{estimate}_{side}_{unit}")))
}

/// Estimates improve between releases. So an old estimate and today's need only lie within the same
/// bounds, which follow from the stored buckets. Both are then removed, and the rest must be equal.
async fn check_and_remove_estimates(server: &Server, path: &str, now: &mut Value, then: &mut Value) {
    let columns = then[0].as_object().unwrap().keys();
    let estimates: Vec<_> = columns.filter_map(|column| Some((column.clone(), bounds_of(column)?))).collect();
    let names: Vec<&str> = estimates.iter().flat_map(|(_, bounds)| bounds).map(String::as_str).collect();
    let bounds = parse(".csv", &ask(server, &format!("{path}&columns={}", names.join(","))).await);
    for (row, bounds) in bounds.as_array().unwrap().iter().enumerate() {
        for (column, [low, high]) in &estimates {
            let low = bounds[low].as_f64();
            let certain = low.unwrap_or_default() * (1.0 - 1e-9)..=bounds[high].as_f64().unwrap_or(f64::MAX);
            for rows in [&mut *now, &mut *then] {
                let estimate = rows[row][column].take().as_f64();
                assert_eq!(estimate.is_some(), low.is_some(), "{path}: row {row} of {column}");
                assert!(
                    estimate.is_none_or(|value| certain.contains(&value)),
                    "{path}: row {row} of {column}"
                );
            }
        }
    }
}

/// A later release may add keys and columns, and nothing else.
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter().for_each(|(key, then)| assert_holds(&now[key], then, &format!("{place}.{key}")));
        }
        (Value::Array(now), Value::Array(then)) => {
            assert_eq!(now.len(), then.len(), "{place}");
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_holds(now, then, &format!("{place}[{index}]"));
            }
        }
        (Value::Number(now), Value::Number(then)) => {
            let (now, then) = (now.as_f64().unwrap(), then.as_f64().unwrap());
            assert!((now - then).abs() <= then.abs() * 1e-9, "{place}: {now} was {then}");
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[tokio::test]
async fn every_value_reads_as_it_did() {
    let data = restored();
    let server = Server::start(data.path(), &["serve"]);
    for (name, path) in manifest()["replies"].as_object().unwrap() {
        let path = path.as_str().unwrap();
        let mut then = parse(name, &std::fs::read_to_string(fixture(name)).unwrap());
        let mut now = parse(name, &ask(&server, path).await);
        if name.ends_with(".csv") {
            check_and_remove_estimates(&server, path, &mut now, &mut then).await;
        }
        assert_holds(&now, &then, name);
    }

    let list = parse(".json", &ask(&server, "").await);
    let managed = list["endpoints"].as_array().unwrap().iter().find(|entry| entry["name"] == "managed");
    assert_eq!(managed.unwrap()["targets"][0]["name"], "paused-engine");
}

#[test]
fn its_tiers_add_up_to_the_recordings_they_came_from() {
    let data = restored();
    let csv = run_ok(
        data.path(),
        &["export", "tiers", "--from", "2026-01-01", "--to", "2026-10-01", "--step", "1d"],
    );
    let rows = parse(".csv", &csv);
    for column in ["requests_completed", "prompt_tokens", "output_tokens", "ttft_count", "itl_count"] {
        let stored: f64 = rows.as_array().unwrap().iter().filter_map(|row| row[column].as_f64()).sum();
        let recorded = ["vllm-overload", "vllm-stall", "vllm-speculative"]
            .map(|name| truth(name)[column].as_f64().unwrap());
        assert_eq!(stored, recorded.iter().sum::<f64>(), "{column}");
    }
}

#[test]
fn a_backup_of_it_is_not_upgraded() {
    let (data, copy) = (restored(), tempfile::tempdir().unwrap());
    run_ok(data.path(), &["backup", copy.path().join("inferscope.db").to_str().unwrap()]);
    assert!(is_untouched(&data));
    assert!(run_ok(copy.path(), &["user", "list"]).contains("viewer"));
}

#[test]
fn an_export_does_not_upgrade_it_under_its_own_server() {
    let data = restored();
    let lock = std::fs::File::create(data.path().join("server.lock")).unwrap();
    lock.lock().unwrap();
    assert!(run_err(data.path(), &["export", "tiers"]).contains("restart it with this release"));
    assert!(is_untouched(&data));
}

#[tokio::test]
async fn its_users_sign_in() {
    let data = restored();
    let users = run_ok(data.path(), &["user", "list"]);
    let server = Server::start(data.path(), &["serve"]);
    for role in ["admin", "viewer"] {
        assert!(users.contains(&format!("{role}\t{role}\t")), "{users}");
        let form = [("name", role.to_owned()), ("password", format!("frozen {role} password"))];
        let response =
            server.client.post(format!("{}/sign-in", server.url)).form(&form).send().await.unwrap();
        assert!(
            response.status().is_redirection() && response.headers().contains_key("set-cookie"),
            "{role}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn counting_goes_on_from_its_checkpoint() {
    // The engine was last read at 160 requests.
    let (data, engine) = (restored(), MockEngine::start(vllm_body(167, 1)).await);
    let config = data.path().join("inferscope.toml");
    let target = format!(
        "[[endpoint]]\nname = 'live'\n[[endpoint.target]]\nname = 'engine'\nurl = '{}'",
        engine.url()
    );
    std::fs::write(&config, target).unwrap();
    let started_ms = jiff::Timestamp::now().as_millisecond();
    let server = Server::start(data.path(), &["serve", "--config", config.to_str().unwrap()]);
    let completed = eventually("a scrape", async || {
        parse(".json", &ask(&server, &format!("/live/summary?from={started_ms}")).await)["requests_completed"]
            .as_f64()
    });
    assert_eq!(completed.await, 7.0);
}

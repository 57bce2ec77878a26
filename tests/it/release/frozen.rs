//! Databases that releases wrote, which every later release must open whole.
//! `tests/frozen/README.md` says what they hold.

use std::collections::HashMap;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{MockEngine, Server, eventually, repository, run_err, run_ok, truth, vllm_body};

/// The folder of one release.
#[derive(Clone, Copy)]
struct Frozen(&'static str);

const FIRST: Frozen = Frozen("0.1.0");

impl Frozen {
    fn read(self, name: &str) -> Vec<u8> {
        std::fs::read(repository().join("tests/frozen").join(self.0).join(name)).unwrap()
    }

    fn manifest(self) -> Value {
        serde_json::from_slice(&self.read("manifest.json")).unwrap()
    }

    fn restored(self) -> TempDir {
        let data = tempfile::tempdir().unwrap();
        std::fs::write(data.path().join("inferscope.db"), self.read("inferscope.db")).unwrap();
        data
    }

    fn is_untouched(self, data: &TempDir) -> bool {
        std::fs::read(data.path().join("inferscope.db")).unwrap() == self.read("inferscope.db")
    }

    /// Asks with the token that the database holds. A path that does not say otherwise is under `/api/v1/endpoints`.
    async fn ask(self, server: &Server, path: &str) -> String {
        let base = if path.starts_with("/api/") { "" } else { "/api/v1/endpoints" };
        let request = server.client.get(format!("{}{base}{path}", server.url));
        let response = request.bearer_auth(self.manifest()["token"].as_str().unwrap()).send().await.unwrap();
        assert_eq!(response.status(), 200, "{path}");
        response.text().await.unwrap()
    }

    /// Returns the server that gave the replies.
    async fn assert_every_value_reads_as_it_did(self, data: &TempDir) -> Server {
        let server = Server::start(data.path(), &["serve"]);
        for (name, path) in self.manifest()["replies"].as_object().unwrap() {
            let path = path.as_str().unwrap();
            let mut then = parse(name, &String::from_utf8(self.read(name)).unwrap());
            let mut now = parse(name, &self.ask(&server, path).await);
            if path.contains("/export.csv") {
                check_and_remove_estimates(self, &server, path, &mut now, &mut then).await;
            }
            assert_holds(&now, &then, name);
        }
        server
    }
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
async fn check_and_remove_estimates(
    release: Frozen,
    server: &Server,
    path: &str,
    now: &mut Value,
    then: &mut Value,
) {
    let columns = then[0].as_object().unwrap().keys();
    let estimates: Vec<_> = columns.filter_map(|column| Some((column.clone(), bounds_of(column)?))).collect();
    let names: Vec<&str> = estimates.iter().flat_map(|(_, bounds)| bounds).map(String::as_str).collect();
    let bounds = parse(".csv", &release.ask(server, &format!("{path}&columns={}", names.join(","))).await);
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
async fn requests_load_tests_and_prices_of_0_2_0_read_as_they_did() {
    let release = Frozen("0.2.0");
    release.assert_every_value_reads_as_it_did(&release.restored()).await;
}

#[tokio::test]
async fn every_value_reads_as_it_did() {
    let data = FIRST.restored();
    let server = FIRST.assert_every_value_reads_as_it_did(&data).await;
    let list = parse(".json", &FIRST.ask(&server, "").await);
    let managed = list["endpoints"].as_array().unwrap().iter().find(|entry| entry["name"] == "managed");
    assert_eq!(managed.unwrap()["targets"][0]["name"], "paused-engine");
}

#[test]
fn its_tiers_add_up_to_the_recordings_they_came_from() {
    let data = FIRST.restored();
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
    let (data, copy) = (FIRST.restored(), tempfile::tempdir().unwrap());
    run_ok(data.path(), &["backup", copy.path().join("inferscope.db").to_str().unwrap()]);
    assert!(FIRST.is_untouched(&data));
    assert!(run_ok(copy.path(), &["user", "list"]).contains("viewer"));
}

#[test]
fn a_command_does_not_upgrade_it_under_its_own_server() {
    let data = FIRST.restored();
    let lock = std::fs::File::create(data.path().join("server.lock")).unwrap();
    lock.lock().unwrap();
    for command in [["export", "tiers"], ["user", "list"]] {
        assert!(run_err(data.path(), &command).contains("restart it with this release"), "{command:?}");
    }
    assert!(FIRST.is_untouched(&data));
}

#[tokio::test]
async fn its_users_sign_in() {
    let data = FIRST.restored();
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
    let (data, engine) = (FIRST.restored(), MockEngine::start(vllm_body(167, 1)).await);
    let config = data.path().join("inferscope.toml");
    let target = format!(
        "[[endpoint]]\nname = 'live'\n[[endpoint.target]]\nname = 'engine'\nurl = '{}'",
        engine.url()
    );
    std::fs::write(&config, target).unwrap();
    let started_ms = jiff::Timestamp::now().as_millisecond();
    let server = Server::start(data.path(), &["serve", "--config", config.to_str().unwrap()]);
    let completed = eventually("a scrape", async || {
        parse(".json", &FIRST.ask(&server, &format!("/live/summary?from={started_ms}")).await)["requests_completed"]
            .as_f64()
    });
    assert_eq!(completed.await, 7.0);
}

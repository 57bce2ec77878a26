//! Pod discovery and the Helm chart. The pods and their engines are constructed.

mod mock_api;
mod platforms;
mod pods;
mod real_api;
mod serving;

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Server, eventually};

/// The start time of an engine that was running before the test began.
const LONG_AGO_S: u64 = 1_700_000_000;

fn write_kubeconfig(file: &Path, cluster: Value, user: Value) {
    let config = json!({
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    std::fs::write(file, config.to_string()).unwrap();
}

/// The endpoint's entry in `/api/v1/endpoints`, once it passes the test.
async fn endpoint_where(server: &Server, name: &str, test: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("the endpoint {name} to change"), async || {
        let all = server.json("/api/v1/endpoints").await;
        all["endpoints"].as_array()?.iter().find(|entry| entry["name"] == name && test(entry)).cloned()
    })
    .await
}

/// Waits until exactly these targets are listed, and all have answered.
async fn wait_for_targets(server: &Server, endpoint: &str, names: &[&str]) {
    endpoint_where(server, endpoint, |entry| {
        let targets = entry["targets"].as_array().unwrap();
        targets.iter().map(|target| &target["name"]).eq(names)
            && targets.iter().all(|target| target["up"] == true)
    })
    .await;
}

async fn summary(server: &Server, endpoint: &str) -> Value {
    server.json(&format!("/api/v1/endpoints/{endpoint}/summary?from=now-1h")).await
}

async fn wait_for_completed(server: &Server, endpoint: &str, requests: u64) {
    eventually(&format!("{requests} completed requests"), async || {
        let counted = summary(server, endpoint).await["requests_completed"].as_f64()?;
        assert!(counted <= requests as f64, "{counted} requests are counted, of {requests}");
        (counted == requests as f64).then_some(())
    })
    .await;
}

async fn listed(server: &Server, endpoint: &str, what: &str) -> Vec<Value> {
    let reply = server.json(&format!("/api/v1/endpoints/{endpoint}/{what}?from=now-1h")).await;
    reply[what].as_array().unwrap().clone()
}

fn now_s() -> u64 {
    jiff::Timestamp::now().as_second() as u64
}

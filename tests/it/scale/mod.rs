//! The demo, discovery, and Prometheus-compatible stores.

mod collectors;
mod demo;
mod discovery;
mod import;
mod name_server;
mod servers;
mod sizing;
mod spool;
mod suite;

use serde_json::Value;

use crate::support::Server;

/// `None` until the server knows the endpoint, and while its store cannot be read.
async fn summary(server: &Server, endpoint: &str) -> Option<Value> {
    let response = server.get(&format!("/api/v1/endpoints/{endpoint}/summary?from=now-1h")).await;
    response.error_for_status().ok()?.json().await.ok()
}

async fn wait_for_completed(server: &Server, endpoint: &str, requests: u64) {
    crate::support::eventually(&format!("{requests} completed requests"), async || {
        let counted = summary(server, endpoint).await?["requests_completed"].as_f64()?;
        assert!(counted <= requests as f64, "{counted} requests are counted, of {requests}");
        (counted == requests as f64).then_some(())
    })
    .await;
}

/// The endpoint's entry in `/api/v1/endpoints`.
async fn listed(server: &Server, endpoint: &str) -> Option<Value> {
    let all = server.json("/api/v1/endpoints").await;
    all["endpoints"].as_array()?.iter().find(|one| one["name"] == endpoint).cloned()
}

async fn wait_for_targets_up(server: &Server, endpoint: &str, count: usize) -> Value {
    crate::support::eventually(&format!("{count} targets"), async || {
        let entry = listed(server, endpoint).await?;
        let targets = entry["targets"].as_array()?;
        (targets.len() == count && targets.iter().all(|target| target["up"] == true)).then_some(entry)
    })
    .await
}

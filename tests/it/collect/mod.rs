//! Scraping live targets, and the settings that describe them.

mod bad_input;
mod connections;
mod counts;
mod extra_routes;
mod nvml;
mod platforms;
mod reaching;
mod settings;
mod typed;

use std::path::Path;

use serde_json::Value;

use crate::support::{Server, eventually};

fn serve(data: &Path, arguments: &[&str]) -> Server {
    Server::start(data, &[&["serve", "--interval", "100ms"], arguments].concat())
}

/// Writes the config file into the data folder and serves it.
fn serve_config(data: &Path, config: &str) -> Server {
    let path = data.join("inferscope.toml");
    std::fs::write(&path, config).unwrap();
    serve(data, &["--config", path.to_str().unwrap()])
}

async fn summary(server: &Server, endpoint: &str) -> Value {
    server.json(&format!("/api/v1/endpoints/{endpoint}/summary?from=now-1h&to=now%2B1m")).await
}

/// Waits until a column of the last hour's summary has that value, and gives the summary.
async fn reaches(server: &Server, endpoint: &str, column: &str, expected: f64) -> Value {
    eventually(&format!("{column} to be {expected}"), async || {
        Some(summary(server, endpoint).await).filter(|summary| summary[column].as_f64() == Some(expected))
    })
    .await
}

async fn targets(server: &Server, endpoint: &str) -> Vec<Value> {
    let list = server.json("/api/v1/endpoints").await;
    let found = list["endpoints"].as_array().unwrap().iter().find(|entry| entry["name"] == endpoint);
    found.map_or_else(Vec::new, |entry| entry["targets"].as_array().unwrap().clone())
}

async fn error_of(server: &Server, endpoint: &str) -> String {
    eventually("an error", async || {
        Some(targets(server, endpoint).await.first()?["error"].as_str()?.to_owned())
    })
    .await
}

async fn comes_up(server: &Server, endpoint: &str) -> Value {
    eventually(&format!("{endpoint} to be up"), async || {
        targets(server, endpoint).await.into_iter().next().filter(|target| target["up"] == true)
    })
    .await
}

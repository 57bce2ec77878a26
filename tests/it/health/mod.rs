//! inferscope's own failures, its limits, and edits to targets. Every engine here is a loopback mock.

mod alerts;
mod database;
mod edits;
mod limits;
mod sources;

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::Value;

use crate::support::{MockEngine, Server, eventually};

/// A loopback receiver that keeps the bodies that it accepts. A `GET` is kept as `null`.
struct Hook {
    url: String,
    accepted: Arc<Mutex<Vec<Value>>>,
    _server: MockEngine,
}

impl Hook {
    async fn start() -> Self {
        Self::refusing(|_| false).await
    }

    async fn refusing(refuses: fn(&str) -> bool) -> Self {
        let accepted = Arc::<Mutex<Vec<Value>>>::default();
        let kept = accepted.clone();
        let take = async move |body: String| {
            if refuses(&body) {
                return StatusCode::BAD_REQUEST;
            }
            kept.lock().push(serde_json::from_str(&body).unwrap_or_default());
            StatusCode::OK
        };
        let server = MockEngine::start_with(0, "", Router::new().fallback(take)).await;
        Self { url: format!("{}/s3cret-path", server.url()), accepted, _server: server }
    }

    fn as_receiver(&self, kind: &str) -> String {
        format!("[[alerts.receivers]]\nkind = '{kind}'\nurl = '{}'\n", self.url)
    }

    async fn gets(&self, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || self.accepted.lock().iter().find(|body| matches(body)).cloned()).await
    }

    /// Waits for a webhook's alert of that kind and status.
    async fn gets_alert(&self, kind: &str, status: &str) -> Value {
        let matches = |alert: &Value| alert["incident"]["kind"] == kind && alert["status"] == status;
        self.gets(&format!("a {status} alert of the kind {kind}"), matches).await
    }
}

/// Writes the config file into `folder`, and gives its path.
fn write_config(folder: &Path, config: &str) -> String {
    let file = folder.join("inferscope.toml");
    std::fs::write(&file, config).unwrap();
    file.to_str().unwrap().to_owned()
}

/// Serves `folder/data`, with the config file beside it.
fn serve(folder: &Path, config: &str) -> Server {
    let config = write_config(folder, config);
    Server::start(&folder.join("data"), &["serve", "--interval", "200ms", "--config", &config])
}

/// The config of an endpoint `chat`. Each target is given as its keys.
fn chat(targets: &[&str]) -> String {
    let targets: String = targets.iter().map(|keys| format!("[[endpoint.target]]\n{keys}\n")).collect();
    format!("[[endpoint]]\nname = 'chat'\nthis_host = false\n{targets}")
}

fn url_key(engine: &MockEngine) -> String {
    format!("url = '{}'", engine.url())
}

async fn completed(server: &Server) -> Option<f64> {
    server.json("/api/v1/endpoints/chat/summary?from=now-1h&to=now%2B1m").await["requests_completed"].as_f64()
}

/// Waits until at least this many requests are stored, and checks that there are no more.
async fn completes(server: &Server, expected: f64) {
    let probe = async || completed(server).await.filter(|found| *found >= expected);
    assert_eq!(eventually(&format!("{expected} requests"), probe).await, expected);
}

async fn targets(server: &Server) -> Vec<Value> {
    server.json("/api/v1/endpoints").await["endpoints"][0]["targets"].as_array().unwrap().clone()
}

/// Waits until `/healthz` gives that reason, and checks that `/readyz` and `/metrics` agree.
async fn degrades(server: &Server, code: &str) -> Value {
    let has_code = |health: &Value| {
        health["reasons"].as_array().is_some_and(|all| all.iter().any(|reason| reason["code"] == code))
    };
    let health = eventually(code, async || Some(server.json("/healthz").await).filter(has_code)).await;
    assert_eq!(health["status"], "degraded");
    assert_eq!(server.get("/readyz").await.status(), 503);
    assert!(server.text("/metrics").await.contains("\ninferscope_degraded 1\n"));
    health
}

async fn recovers(server: &Server) {
    eventually("readiness", async || (server.get("/readyz").await.status() == 200).then_some(())).await;
}

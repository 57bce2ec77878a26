//! A constructed engine behind a real tap. It has no metrics unless a test gives it some.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::stream;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::support::{MockEngine, Process, Server, client, eventually, inferscope};

/// Sends the next part of a reply. An error breaks the connection, and dropping it ends the reply.
pub type Script = mpsc::Sender<std::io::Result<Bytes>>;

pub struct Tapped {
    pub data: TempDir,
    pub engine: MockEngine,
    pub server: Server,
    /// `http://127.0.0.1:PORT`
    pub tap: String,
    /// The `POST` requests that reached the engine.
    pub received: Arc<Mutex<Vec<(Parts, Bytes)>>>,
    replies: Arc<Mutex<Vec<Response>>>,
}

/// Starts `serve` and reads the address of its one tap.
pub fn serve_with_tap(data: &Path, arguments: &[&str]) -> (Server, String) {
    serve_with_tap_as(inferscope().env("INFERSCOPE_LOG", "debug"), data, arguments)
}

pub fn serve_with_tap_as(command: &mut Command, data: &Path, arguments: &[&str]) -> (Server, String) {
    command.arg("serve").args(arguments).env("INFERSCOPE_DATA", data).env("INFERSCOPE_LISTEN", "127.0.0.1:0");
    let mut process = Process::spawn(command.stdout(Stdio::piped()));
    let lines: Vec<String> =
        BufReader::new(process.child.stdout.as_mut().unwrap()).lines().take(2).flatten().collect();
    let address = |line: usize, start| {
        let found = lines.get(line).and_then(|text: &String| text.strip_prefix(start));
        found.unwrap_or_else(|| panic!("the server printed {lines:?}: {}", process.log())).to_owned()
    };
    let (tap, url) = (address(0, "tap listening on "), address(1, "listening on "));
    (Server { process, url, client: client() }, tap)
}

impl Tapped {
    pub async fn start(metrics: Option<&str>, routes: Router, more_arguments: &[&str]) -> Self {
        let (received, replies) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Vec<Response>>>::default());
        let (log, queued) = (received.clone(), replies.clone());
        let answer = move |request: Request| async move {
            let (parts, body) = request.into_parts();
            if parts.method != "POST" {
                return Response::builder().status(404).body(Body::from("404 page not found")).unwrap();
            }
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            log.lock().push((parts, body));
            let reply = queued.lock().pop();
            match reply {
                Some(reply) => reply,
                None => std::future::pending().await,
            }
        };
        let engine = MockEngine::start_with(0, metrics.unwrap_or_default(), routes.fallback(answer)).await;
        if metrics.is_none() {
            engine.set(404, "404 page not found");
        }
        let (data, target) = (TempDir::new().unwrap(), format!("chat={}", engine.address));
        let arguments = [&[target.as_str(), "--tap", "0", "--interval", "200ms"], more_arguments].concat();
        let (server, tap) = serve_with_tap(data.path(), &arguments);
        Self { data, engine, server, tap, received, replies }
    }

    /// Sets the engine's reply to the next request. Without one, the engine never answers.
    pub fn reply(&self, status: u16, content_type: &str, body: impl Into<Body>) {
        self.reply_with(
            Response::builder()
                .status(status)
                .header("content-type", content_type)
                .body(body.into())
                .unwrap(),
        );
    }

    pub fn reply_with(&self, response: Response) {
        self.replies.lock().push(response);
    }

    /// Makes the next reply a stream of events that the test writes.
    pub fn stream(&self) -> Script {
        let (script, mut parts) = mpsc::channel(1);
        self.reply(
            200,
            "text/event-stream",
            Body::from_stream(stream::poll_fn(move |context| parts.poll_recv(context))),
        );
        script
    }

    pub fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> reqwest::RequestBuilder {
        client().post(format!("{}{path}", self.tap)).header("content-type", "application/json").body(body)
    }

    /// Waits until there are this many records, and gives them oldest first.
    pub async fn records(&self, count: usize) -> Vec<Value> {
        records(&self.server, count).await
    }

    /// The history's totals, once this column has reached this value.
    pub async fn summary_when(&self, column: &str, value: u64) -> Value {
        let reached = async || {
            let summary = self.server.json("/api/v1/endpoints/chat/summary?from=now-10m&to=now%2B1m").await;
            (summary[column].as_u64() >= Some(value)).then_some(summary)
        };
        eventually(column, reached).await
    }
}

pub async fn records(server: &Server, count: usize) -> Vec<Value> {
    let listed = async || {
        let list = server.json("/api/v1/endpoints/chat/requests?sort=time&limit=1000").await;
        list["requests"].as_array().filter(|requests| requests.len() >= count).cloned()
    };
    let records = eventually("the records", listed).await;
    assert_eq!(records.len(), count, "{records:#?}");
    records
}

/// Asserts that a record or a summary has these values.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(key), Some(value), "{key} of {actual:#}");
    }
}

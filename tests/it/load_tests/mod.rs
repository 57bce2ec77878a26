//! Load tests and probes, against constructed servers whose timings and capacity are known.

mod command;
mod mock;
mod probe;
mod search;
mod stored;
mod timing;

use std::path::Path;
use std::process::Output;

use serde_json::Value;

use crate::support::Server;

/// Runs `inferscope bench` without blocking the runtime that serves the mock.
async fn bench(data: &Path, target: &str, flags: &str) -> Output {
    let mut command = crate::support::inferscope();
    command.args(["bench", target]).args(flags.split_whitespace()).env("INFERSCOPE_DATA", data);
    tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap()
}

/// Serves with this config file, and scrapes five times a second.
fn serve_with_config(data: &Path, config: &str) -> Server {
    let file = data.join("inferscope.toml");
    std::fs::write(&file, config).unwrap();
    Server::start(data, &["serve", "--interval", "200ms", "--config", file.to_str().unwrap()])
}

fn json_of(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("no JSON: {}", stderr_of(output)))
}

fn stderr_of(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Runs a test against a URL, with no warm-up, and returns the run.
async fn run_against(url: &str, flags: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    json_of(&bench(folder.path(), url, &format!("--json --warm-up 0 {flags}")).await)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn has_warning(run: &Value, words: &str) -> bool {
    run["warnings"].as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(words))
}

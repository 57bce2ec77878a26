//! The real binary, real sockets and real recordings, for every test.

mod engine;
mod figures;
mod recording;
mod server;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

pub use engine::{MockEngine, vllm_body};
pub use figures::assert_figures_match_the_api;
pub use recording::{Scrape, recording_path, scrapes, scrapes_in, truth, write_recording};
pub use server::{Process, Server};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Third-party captures and suites, which are kept beside the repository.
pub fn shared(path: &str) -> PathBuf {
    repository().join("../shared").join(path)
}

/// The binary, unaffected by the caller's `INFERSCOPE_*` variables.
pub fn inferscope() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inferscope"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("INFERSCOPE_")) {
        command.env_remove(name);
    }
    command
}

pub fn run(data: &Path, arguments: &[&str]) -> Output {
    inferscope().args(arguments).env("INFERSCOPE_DATA", data).output().unwrap()
}

/// Runs a command that must succeed, and gives its standard output.
pub fn run_ok(data: &Path, arguments: &[&str]) -> String {
    let output = run(data, arguments);
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a command that must fail without a panic, and gives its standard error.
pub fn run_err(data: &Path, arguments: &[&str]) -> String {
    let output = run(data, arguments);
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(!output.status.success() && !message.contains("panicked"), "{arguments:?}: {message}");
    message
}

pub fn client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

/// A loopback port that was free a moment ago.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Polls until `probe` gives a value. The deadline only stops a hang; it times nothing.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Runs one file of `tests/browser` under Node's test runner, which starts the binary itself.
pub fn browser_test(file: &str) {
    let output = Command::new("node")
        // This reporter ends with the failures, so the tail of a log says what went wrong.
        .args(["--test", "--test-reporter=spec"])
        .arg(format!("tests/browser/{file}"))
        .env("INFERSCOPE_BINARY", env!("CARGO_BIN_EXE_inferscope"))
        .current_dir(repository())
        .output()
        .expect("node must be on the PATH");
    assert!(
        output.status.success(),
        "{file} failed:\n{}{}",
        String::from_utf8_lossy(&output.stderr),
        String::from_utf8_lossy(&output.stdout)
    );
}

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::Value;
use tempfile::NamedTempFile;

/// A child process that is killed when dropped, with its standard error kept.
pub struct Process {
    pub child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command.stdin(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
        Self { child, log }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Sends `TERM`, `HUP`, `STOP` or another signal by name.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// `serve` or `demo` on a free loopback port. Dropping it is a `kill -9`.
pub struct Server {
    pub process: Process,
    /// `http://127.0.0.1:PORT`
    pub url: String,
    pub client: reqwest::Client,
}

impl Server {
    /// `arguments` begins with the command. Starting blocks the thread, so a test that also runs a
    /// mock should use the multi-threaded runtime.
    pub fn start(data: &Path, arguments: &[&str]) -> Self {
        Self::from_command(super::inferscope().args(arguments).env("INFERSCOPE_DATA", data))
    }

    pub fn from_command(command: &mut Command) -> Self {
        let mut process =
            Process::spawn(command.env("INFERSCOPE_LISTEN", "127.0.0.1:0").stdout(Stdio::piped()));
        let mut line = String::new();
        BufReader::new(process.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let Some(url) = line.trim().strip_prefix("listening on ") else {
            panic!("the server did not start: {line}{}", process.log());
        };
        Self { url: url.to_owned(), process, client: super::client() }
    }

    pub async fn get(&self, path: &str) -> reqwest::Response {
        self.client.get(format!("{}{path}", self.url)).send().await.unwrap()
    }

    /// The body of a reply that must be 200.
    pub async fn text(&self, path: &str) -> String {
        let response = self.get(path).await;
        let status = response.status();
        let body = response.text().await.unwrap();
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub async fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path).await).unwrap()
    }
}

//! Debian's prometheus, victoria-metrics, vmagent and vmauth, on loopback.

use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Process, client, eventually};

/// A free port below those that the system hands out, which another socket could take while the
/// service starts, or is dead.
fn quiet_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| rand::random_range(20_000..32_000));
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Service {
    pub url: String,
    program: &'static str,
    arguments: Vec<String>,
    process: Option<Process>,
    folder: TempDir,
}

impl Service {
    /// `ADDRESS` in an argument is its own. It runs in a folder of its own, which holds `config.yml`.
    async fn start(program: &'static str, arguments: &[&str], config: &str) -> Self {
        let (address, folder) = (format!("127.0.0.1:{}", quiet_port()), TempDir::new().unwrap());
        std::fs::write(folder.path().join("config.yml"), config).unwrap();
        let arguments = arguments.iter().map(|argument| argument.replace("ADDRESS", &address)).collect();
        let mut service =
            Self { url: format!("http://{address}"), program, arguments, process: None, folder };
        service.revive().await;
        service
    }

    pub async fn prometheus(config: &str) -> Self {
        let arguments = [
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=ADDRESS",
            "--web.enable-remote-write-receiver",
        ];
        Self::start("prometheus", &arguments, config).await
    }

    pub async fn victoria_metrics(config: &str) -> Self {
        let arguments = ["-httpListenAddr=ADDRESS", "-storageDataPath=data", "-promscrape.config=config.yml"];
        Self::start("victoria-metrics", &arguments, config).await
    }

    /// Copies every write to each node.
    pub async fn vmagent(nodes: &[&Self]) -> Self {
        let copies: Vec<_> =
            nodes.iter().map(|node| format!("-remoteWrite.url={}/api/v1/write", node.url)).collect();
        let mut arguments = vec!["-httpListenAddr=ADDRESS", "-remoteWrite.tmpDataPath=data"];
        arguments.extend(copies.iter().map(String::as_str));
        Self::start("vmagent", &arguments, "").await
    }

    /// Spreads the reads of whoever holds the token over the nodes.
    pub async fn vmauth(nodes: &[&Self], token: &str) -> Self {
        let urls: Vec<&str> = nodes.iter().map(|node| node.url.as_str()).collect();
        let config = format!("users:\n- bearer_token: {token}\n  url_prefix: {urls:?}\n");
        Self::start("vmauth", &["-httpListenAddr=ADDRESS", "-auth.config=config.yml"], &config).await
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub async fn revive(&mut self) {
        let mut command = Command::new(self.program);
        let process = Process::spawn(
            command.args(&self.arguments).current_dir(self.folder.path()).stdout(Stdio::null()),
        );
        let process = self.process.insert(process);
        let route = if self.program == "prometheus" { "/-/ready" } else { "/health" };
        eventually(self.program, async || {
            assert!(process.child.try_wait().unwrap().is_none(), "{} ended: {}", self.program, process.log());
            client().get(format!("{}{route}", self.url)).send().await.ok()?.error_for_status().ok()
        })
        .await;
    }

    /// The series of an instant query.
    pub async fn query(&self, expression: &str) -> Vec<serde_json::Value> {
        let request = client().get(format!("{}/api/v1/query", self.url));
        let response = request.query(&[("query", expression), ("nocache", "1")]).send().await.unwrap();
        let answer: serde_json::Value = response.json().await.unwrap();
        answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{answer}")).clone()
    }

    pub async fn number(&self, expression: &str) -> Option<f64> {
        self.query(expression).await.first()?["value"][1].as_str()?.parse().ok()
    }
}

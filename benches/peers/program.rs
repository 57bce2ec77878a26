//! The programs under test, and what they cost according to `/proc`.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

/// A server on loopback. Dropping it kills it.
pub struct Program {
    child: Child,
    pub address: SocketAddr,
    client: reqwest::Client,
}

impl Program {
    pub async fn inferscope(data: &Path, arguments: &[String]) -> Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_inferscope"));
        command.env_clear().arg("serve").args(arguments).arg("--data").arg(data);
        Self::start(command, "--listen", "/healthz").await
    }

    pub async fn prometheus(data: &Path, config: &Path) -> Result<Self> {
        let mut command = Command::new("prometheus");
        command.arg("--storage.tsdb.path").arg(data).arg("--config.file").arg(config);
        Self::start(command, "--web.listen-address", "/-/ready").await
    }

    pub async fn victoria_metrics(data: &Path, config: Option<&Path>) -> Result<Self> {
        let mut command = Command::new("victoria-metrics");
        command.arg("-storageDataPath").arg(data).arg("-search.latencyOffset=1ms");
        if let Some(config) = config {
            command.arg("-promscrape.config").arg(config);
        }
        Self::start(command, "-httpListenAddr", "/health").await
    }

    /// nginx in one process, as a streaming proxy that keeps its connections to the engine.
    pub async fn nginx_before(folder: &Path, engine: SocketAddr) -> Result<Self> {
        let (address, file) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?, folder.join("nginx.conf"));
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 2048; }}
             http {{ access_log off; {folders} upstream engine {{ server {engine}; keepalive 256; }}
                 server {{ listen {address}; location / {{ proxy_pass http://engine; proxy_buffering off;
                     proxy_http_version 1.1; proxy_set_header Connection ''; }} }} }}"
        );
        fs::write(&file, config)?;
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-p"]).arg(folder).arg("-c").arg(file);
        Self::start_at(command, address, "/metrics").await
    }

    async fn start(mut command: Command, listen_flag: &str, ready_path: &str) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        command.arg(format!("{listen_flag}={address}"));
        Self::start_at(command, address, ready_path).await
    }

    async fn start_at(mut command: Command, address: SocketAddr, ready_path: &str) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let name = command.get_program().to_owned();
        command.stdout(Stdio::null()).stderr(log.reopen()?);
        let child = command.spawn().with_context(|| format!("{name:?} must be on the PATH"))?;
        let client = reqwest::Client::builder().no_proxy().no_gzip().tls_certs_only([]).build()?;
        let mut program = Self { child, address, client };
        while program.get(ready_path, &[]).await.is_err() {
            if program.child.try_wait()?.is_some() {
                bail!("{name:?} did not start: {}", fs::read_to_string(log.path())?);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(program)
    }

    pub async fn get(&self, path: &str, query: &[(&str, String)]) -> Result<reqwest::Response> {
        checked(self.client.get(format!("http://{}{path}", self.address)).query(query)).await
    }

    pub async fn post(&self, path: &str, body: Vec<u8>) -> Result<reqwest::Response> {
        checked(self.client.post(format!("http://{}{path}", self.address)).body(body)).await
    }

    /// The sum of the samples that begin with this, on its own `/metrics`.
    pub async fn metric(&self, prefix: &str) -> Result<f64> {
        let text = self.get("/metrics", &[]).await?.text().await?;
        let samples = text.lines().filter(|line| line.starts_with(prefix));
        let values = samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|sum, value| sum + value).with_context(|| format!("no {prefix} on /metrics"))
    }

    /// User and system time, of all threads.
    pub fn cpu_seconds(&self) -> Result<f64> {
        const TICKS_PER_SECOND: f64 = 100.0;
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let after_name = stat.rsplit(") ").next().unwrap_or_default();
        let ticks: Result<f64, _> = after_name.split(' ').skip(11).take(2).map(str::parse::<f64>).sum();
        Ok(ticks? / TICKS_PER_SECOND)
    }

    /// The highest resident size since it started.
    pub fn peak_mib(&self) -> Result<f64> {
        memory_mib(self.child.id(), "VmHWM:")
    }

    pub fn resident_mib(&self) -> Result<f64> {
        memory_mib(self.child.id(), "VmRSS:")
    }
}

/// Reads a field of a process's status, such as `VmHWM:`.
pub fn memory_mib(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kib.with_context(|| format!("no {field}"))?.trim().parse::<f64>()? / 1024.0)
}

impl Drop for Program {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

async fn checked(request: reqwest::RequestBuilder) -> Result<reqwest::Response> {
    let response = request.send().await?;
    let status = response.status();
    ensure!(status.is_success(), "{status}: {}", response.text().await?);
    Ok(response)
}

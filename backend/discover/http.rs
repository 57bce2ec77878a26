//! Prometheus's `http_sd`: a URL that answers with the list.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::ACCEPT;

use super::groups::{self, UrlDefaults};
use crate::input::{ServiceUrl, TargetUrl, read_text_file};
use crate::net::client_builder;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    url: ServiceUrl,
    /// Read again at each look-up, since such files rotate.
    token_file: Option<PathBuf>,
    defaults: UrlDefaults,
}

impl Service {
    pub fn new(url: &str, token_file: Option<PathBuf>, defaults: UrlDefaults) -> Result<Self> {
        Ok(Self { url: url.parse().context("`http` is wrong")?, token_file, defaults })
    }

    pub async fn ask(&self) -> Result<Vec<TargetUrl>> {
        self.fetch().await.with_context(|| format!("cannot get the targets from {}", self.url))
    }

    async fn fetch(&self) -> Result<Vec<TargetUrl>> {
        let client = client_builder(self.url.expose()).timeout(TIMEOUT).build()?;
        let mut request = client.get(self.url.expose().clone()).header(ACCEPT, "application/json");
        if let Some(path) = &self.token_file {
            request = request.bearer_auth(read_text_file(path)?.trim());
        }
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        ensure!(status.is_success(), "it answers {status}; check the URL and `http_token_file`");

        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_REPLY_BYTES, "its answer is larger than the limit of 16 MiB");
        }
        groups::from_json(String::from_utf8_lossy(&body).trim_start_matches('\u{feff}'), &self.defaults)
    }
}

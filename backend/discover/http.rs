//! Prometheus's `http_sd`: a URL that answers with the list.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::header::ACCEPT;
use secrecy::ExposeSecret;

use super::groups::{self, UrlDefaults};
use crate::input::{ServiceUrl, TargetUrl, decode_text, read_token_file};
use crate::net::{self, BodyError, client_builder};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSource {
    url: ServiceUrl,
    /// It is read again at each look-up, since such files rotate.
    token_file: Option<PathBuf>,
    defaults: UrlDefaults,
}

impl HttpSource {
    pub fn new(url: &str, token_file: Option<PathBuf>, defaults: UrlDefaults) -> Result<Self> {
        Ok(Self { url: url.parse().context("`http` is wrong")?, token_file, defaults })
    }

    pub async fn look_up(&self) -> Result<Vec<TargetUrl>> {
        self.fetch().await.with_context(|| format!("cannot get the targets from {}", self.url))
    }

    async fn fetch(&self) -> Result<Vec<TargetUrl>> {
        let client = client_builder(self.url.expose()).timeout(TIMEOUT).build()?;
        let mut request = client.get(self.url.expose().clone()).header(ACCEPT, "application/json");
        if let Some(path) = &self.token_file {
            request = request.bearer_auth(read_token_file(path).await?.expose_secret());
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        ensure!(status.is_success(), "it answers {status}; check the URL and `http_token_file`");

        let body = net::read_body(response, MAX_REPLY_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge => anyhow!("its answer is larger than the limit of 16 MiB"),
            BodyError::Broken(cause) => cause.without_url().into(),
        })?;
        let text = std::io::read_to_string(decode_text(&*body)).context("its answer is not text")?;
        groups::from_json(&text, &self.defaults)
    }
}

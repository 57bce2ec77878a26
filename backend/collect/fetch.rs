//! Makes one authenticated GET request, and limits the size of its reply.

use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONNECTION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use url::Url;

use super::http::scrape_client;
use super::kept_connection::{KeptConnection, RetryReason};
use super::oauth::AccessToken;
use super::problem;
use crate::config::{Source, TargetSpec};
use crate::dialect::{MAX_BODY_BYTES, Problem, Response};
use crate::input::{Credential, read_token_file};
use crate::net::{self, BodyError, names_link_local_address};
use crate::signal::UnixMs;

/// A whole reply, of any status.
pub struct Reply {
    pub status: StatusCode,
    pub content_type: String,
    pub body: Bytes,
    /// The route that gave it, where the dialect reads several.
    pub path: Option<String>,
    pub process_start: Option<String>,
    pub retry_after: Option<Duration>,
}

impl Reply {
    pub fn response(&self, at: UnixMs) -> Response<'_> {
        Response {
            at,
            status: self.status.as_u16(),
            content_type: &self.content_type,
            body: &self.body,
            path: self.path.as_deref(),
            process_start: self.process_start.as_deref(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Connection {
    KeepAlive,
    Close,
}

pub struct Fetcher {
    client: Client,
    headers: HeaderMap,
    credential: Option<Credential>,
    access_token: Option<AccessToken>,
    /// It is true for plain HTTP without a proxy, until the target redirects or compresses a reply.
    can_keep_connection: bool,
    kept: Option<KeptConnection>,
}

impl Fetcher {
    pub fn new(target: &TargetSpec, source: Source) -> Result<Self, Problem> {
        if let Some(problem) = target.options.pod.as_ref().and_then(|pod| pod.no_address.clone()) {
            return Err(problem);
        }
        if source != Source::Config && names_link_local_address(target.url.metrics()) {
            return Err(problem::link_local());
        }
        let client = scrape_client(target, source).map_err(|error| problem::setup(error.to_string()))?;
        let accept = if target.url.databricks_endpoint().is_some() {
            "text/plain"
        } else {
            "text/plain;version=0.0.4"
        };
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static(accept));
        // Compressing would take time from the engine's API process, which also serves requests.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if let Some(id) = target.url.workspace_id().and_then(|id| HeaderValue::from_str(id).ok()) {
            headers.insert("x-databricks-workspace-id", id);
        }
        headers.extend(target.options.headers.clone());
        let credential = target.options.credential.as_ref().or(target.url.login()).cloned();
        let can_keep_connection = target.url.metrics().scheme() == "http" && target.options.proxy.is_none();
        Ok(Self { client, headers, credential, access_token: None, can_keep_connection, kept: None })
    }

    /// A GET that carries the target's headers and credential.
    pub async fn request(&mut self, url: &Url) -> Result<RequestBuilder, Problem> {
        let request = self.client.get(url.clone()).headers(self.headers.clone());
        Ok(match &self.credential {
            None => request,
            Some(Credential::Bearer(token)) => request.bearer_auth(token.expose_secret()),
            Some(Credential::Basic { user, password }) => {
                request.basic_auth(user, Some(password.expose_secret()))
            }
            Some(Credential::BearerFile(path)) => {
                let token = read_token_file(path).await.map_err(|error| problem::setup(error.to_string()))?;
                request.bearer_auth(token.expose_secret())
            }
            Some(Credential::OAuth { client_id, client_secret }) => {
                let token = match self.access_token.take().filter(AccessToken::is_fresh) {
                    Some(token) => token,
                    None => AccessToken::request(&self.client, url, client_id, client_secret).await?,
                };
                request.bearer_auth(self.access_token.insert(token).secret.expose_secret())
            }
        })
    }

    pub async fn get(&mut self, url: &Url, connection: Connection) -> Result<Reply, Problem> {
        let had_token = self.access_token.is_some();
        let response = match self.send(url, connection).await? {
            // The server may close an idle connection just as we reuse it: uvicorn does so after
            // five seconds, our default interval.
            Err(error) if error.is_request() && !error.is_connect() => self.send(url, connection).await?,
            Ok(response) if had_token && matches!(response.status().as_u16(), 401 | 403) => {
                self.access_token = None;
                self.send(url, connection).await?
            }
            outcome => outcome,
        };
        let response = response.map_err(problem::from_reqwest_error)?;
        let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        Ok(Reply {
            status: response.status(),
            content_type: header(CONTENT_TYPE.as_str()).unwrap_or_default(),
            path: None,
            process_start: header("process-start-time-unix"),
            retry_after: net::retry_after(&response),
            body: read_body(response).await?,
        })
    }

    async fn send(
        &mut self,
        url: &Url,
        connection: Connection,
    ) -> Result<reqwest::Result<reqwest::Response>, Problem> {
        if let Some(mut kept) = self.kept.take().filter(|_| connection == Connection::KeepAlive) {
            match kept.get(self.request(url).await?.build()?).await {
                Ok(response) => {
                    self.kept = Some(kept);
                    return Ok(Ok(response));
                }
                Err(reason) => self.can_keep_connection = reason != RetryReason::RedirectedOrCompressed,
            }
        }
        let request = self.request(url).await?;
        let request =
            if connection == Connection::Close { request.header(CONNECTION, "close") } else { request };
        let response = request.send().await;
        let reached = response.as_ref().ok().and_then(reqwest::Response::remote_addr);
        self.kept = reached.filter(|_| self.can_keep_connection).map(KeptConnection::to);
        Ok(response)
    }
}

pub async fn read_body(response: reqwest::Response) -> Result<Bytes, Problem> {
    net::read_body(response, MAX_BODY_BYTES).await.map_err(|error| match error {
        BodyError::TooLarge => Problem::too_large(),
        BodyError::Broken(cause) => problem::from_reqwest_error(cause),
    })
}

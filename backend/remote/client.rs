//! The HTTP client for a Prometheus-compatible store.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, de};

use crate::input::{Credential, ServiceUrl, bare_token, read_text_file};
use crate::net::{self, BodyError, client_builder, read_certificates};
use crate::retry::Backoff;
use crate::signal::{Millis, TimeRange, UnixMs};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 256 << 20;
const MAX_QUOTED_CHARACTERS: usize = 300;

/// A load balancer may go on sending some requests to a node that has died.
const MAX_READ_ATTEMPTS: u32 = 16;
const READ_BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(100));

/// VictoriaMetrics', Mimir's and Thanos' routes for remote write.
const WRITE_ROUTES: [&str; 3] = ["/api/v1/write", "/api/v1/push", "/api/v1/receive"];
/// The other routes that people paste, from their browser or a data source's settings.
const READ_ROUTES: [&str; 6] =
    ["/api/v1/query_range", "/api/v1/query", "/api/v1", "/graph", "/query", "/vmui"];

/// Gives the part of a pasted URL that comes before `/api/v1`.
pub fn base_url(pasted: &ServiceUrl) -> ServiceUrl {
    let path = pasted.expose().path().trim_end_matches('/');
    let base = WRITE_ROUTES.iter().chain(&READ_ROUTES).find_map(|route| path.strip_suffix(route));
    pasted.with_path(base.unwrap_or(path))
}

pub fn write_url(pasted: &ServiceUrl) -> ServiceUrl {
    let path = pasted.expose().path().trim_end_matches('/');
    if WRITE_ROUTES.iter().any(|route| path.ends_with(route)) {
        return pasted.with_path(path);
    }
    join(&base_url(pasted), WRITE_ROUTES[0])
}

fn join(base: &ServiceUrl, route: &str) -> ServiceUrl {
    base.with_path(&format!("{}{route}", base.expose().path().trim_end_matches('/')))
}

pub struct Access {
    pub token: Option<SecretString>,
    pub user: Option<String>,
    pub password: Option<SecretString>,
    pub tenant: Option<String>,
    pub tenant_header: Option<String>,
    pub ca_file: Option<PathBuf>,
}

impl Access {
    fn credential(&self) -> Result<Option<Credential>> {
        let given =
            |secret: &Option<SecretString>| secret.clone().filter(|text| !text.expose_secret().is_empty());
        match (given(&self.token), self.user.clone().filter(|user| !user.is_empty()), given(&self.password)) {
            (Some(_), Some(_), _) => bail!("give the store a token or a user, not both"),
            (_, None, Some(_)) => bail!("the store's password needs a user beside it"),
            (Some(token), None, None) => Ok(Some(Credential::Bearer(bare_token(&token)?))),
            (None, user, password) => {
                Ok(user.map(|user| Credential::Basic { user, password: password.unwrap_or_default() }))
            }
        }
    }

    fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        if let Some(tenant) = self.tenant.as_deref().map(str::trim).filter(|tenant| !tenant.is_empty()) {
            let name = self.tenant_header.as_deref().unwrap_or("X-Scope-OrgID").trim();
            let name: HeaderName =
                name.parse().with_context(|| format!("{name:?} is not a header's name"))?;
            headers.insert(name, tenant.parse().context("the tenant is not one line of text")?);
        }
        Ok(headers)
    }
}

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Deserialize)]
pub struct Series {
    pub metric: Labels,
    /// It is set in the answer to a query for one moment.
    value: Option<Point>,
    #[serde(default)]
    values: Vec<Point>,
}

impl Series {
    /// Gives an empty string where the series has no such label, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }

    /// Gives the points, without stale markers and other values that are not finite.
    pub fn points(&self) -> impl Iterator<Item = Point> {
        self.value.iter().chain(&self.values).copied().filter(|point| point.value.is_finite())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub at: UnixMs,
    pub value: f64,
}

impl<'de> Deserialize<'de> for Point {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (seconds, text): (f64, &str) = Deserialize::deserialize(deserializer)?;
        let at = UnixMs(Millis::from_seconds_f64(seconds).0);
        Ok(Self { at, value: text.parse().map_err(de::Error::custom)? })
    }
}

#[derive(Deserialize)]
struct Answer<T> {
    data: T,
    /// A VictoriaMetrics cluster answers without the data of a node that is down.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Matches {
    result: Vec<Series>,
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    credential: Option<Credential>,
    pub url: ServiceUrl,
}

impl Api {
    pub fn new(url: ServiceUrl, access: &Access) -> Result<Self> {
        let mut builder = client_builder(url.expose()).timeout(TIMEOUT).default_headers(access.headers()?);
        if let (Some(path), "https") = (&access.ca_file, url.expose().scheme()) {
            builder = builder.tls_certs_merge(read_certificates(&read_text_file(path)?)?);
        }
        let client = builder.build().context("TLS cannot be set up for the store")?;
        Ok(Self { client, credential: access.credential()?, url })
    }

    pub fn post(&self) -> RequestBuilder {
        self.request(Method::POST, self.url.expose().clone())
    }

    fn request(&self, method: Method, url: url::Url) -> RequestBuilder {
        let request = self.client.request(method, url);
        match &self.credential {
            Some(Credential::Bearer(token)) => request.bearer_auth(token.expose_secret()),
            Some(Credential::Basic { user, password }) => {
                request.basic_auth(user, Some(password.expose_secret()))
            }
            _ => request,
        }
    }

    pub async fn query(&self, expression: &str, at: UnixMs) -> Result<Vec<Series>> {
        self.evaluate("/api/v1/query", expression, &[("time", seconds(at))]).await
    }

    /// Evaluates the expression at `first`, and then every `step` up to `last`.
    pub async fn query_range(
        &self,
        expression: &str,
        first: UnixMs,
        last: UnixMs,
        step: Millis,
    ) -> Result<Vec<Series>> {
        let times = [("start", seconds(first)), ("end", seconds(last)), ("step", seconds(UnixMs(step.0)))];
        self.evaluate("/api/v1/query_range", expression, &times).await
    }

    async fn evaluate(&self, route: &str, expression: &str, times: &[(&str, String)]) -> Result<Vec<Series>> {
        // Without `nocache`, VictoriaMetrics moves the times and misses what was written late.
        // Without `partial_response`, Thanos leaves out a store that is down.
        let fixed = [("query", expression), ("nocache", "1"), ("partial_response", "false")];
        let form = [&fixed.map(|(key, value)| (key, value.to_owned())), times].concat();
        let url = self.route(route);
        Ok(self.read::<Matches>(|| self.request(Method::POST, url.clone()).form(&form)).await?.result)
    }

    pub async fn series(&self, selector: &str, range: TimeRange) -> Result<Vec<Labels>> {
        self.list("/api/v1/series", selector, range).await
    }

    pub async fn label_values(&self, label: &str, selector: &str, range: TimeRange) -> Result<Vec<String>> {
        self.list(&format!("/api/v1/label/{label}/values"), selector, range).await
    }

    async fn list<T: DeserializeOwned>(
        &self,
        route: &str,
        selector: &str,
        range: TimeRange,
    ) -> Result<Vec<T>> {
        let query =
            [("match[]", selector.to_owned()), ("start", seconds(range.from)), ("end", seconds(range.to))];
        let url = self.route(route);
        Ok(self
            .read::<Option<Vec<T>>>(|| self.request(Method::GET, url.clone()).query(&query))
            .await?
            .unwrap_or_default())
    }

    fn route(&self, route: &str) -> url::Url {
        join(&self.url, route).expose().clone()
    }

    async fn read<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> Result<T> {
        let (mut attempts, mut backoff) = (1, READ_BACKOFF);
        loop {
            match read_once(request()).await {
                Err(failed) if failed.may_be_a_dead_node && attempts < MAX_READ_ATTEMPTS => attempts += 1,
                outcome => return outcome.map_err(|failed| failed.error),
            }
            backoff.wait().await;
        }
    }
}

struct FailedRead {
    error: anyhow::Error,
    may_be_a_dead_node: bool,
}

impl From<BodyError> for FailedRead {
    fn from(error: BodyError) -> Self {
        let may_be_a_dead_node = matches!(&error, BodyError::Broken(cause) if !cause.is_timeout());
        Self { error: unread(error), may_be_a_dead_node }
    }
}

/// A node can die before its reply or in the middle of it, and a proxy may pass half a reply on as whole.
async fn read_once<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, FailedRead> {
    let response = request.send().await.map_err(BodyError::Broken)?;
    let status = response.status();
    let body = net::read_body(response, MAX_REPLY_BYTES).await?;
    if !status.is_success() {
        let error = anyhow!(refusal(status, &body));
        return Err(FailedRead { error, may_be_a_dead_node: status == StatusCode::BAD_GATEWAY });
    }
    let answer: Answer<T> = serde_json::from_slice(&body).map_err(|cause| FailedRead {
        error: anyhow!("the store does not answer as Prometheus's query API does; check its URL"),
        may_be_a_dead_node: cause.is_eof(),
    })?;
    if answer.is_partial {
        let error = anyhow!("the store could give only part of the data; check that all its nodes run");
        return Err(FailedRead { error, may_be_a_dead_node: false });
    }
    Ok(answer.data)
}

pub async fn read_body(response: Response) -> Result<Bytes> {
    net::read_body(response, MAX_REPLY_BYTES).await.map_err(unread)
}

fn unread(error: BodyError) -> anyhow::Error {
    match error {
        BodyError::TooLarge => anyhow!("the store's answer passes the limit of 256 MiB; ask for less"),
        BodyError::Broken(cause) => unreachable(cause),
    }
}

/// Describes a failed request. It names no address, since a page may show it to anyone.
pub fn unreachable(error: reqwest::Error) -> anyhow::Error {
    let error = anyhow::Error::from(error.without_url());
    anyhow!("the store does not answer ({}); check that it runs, and its URL", error.root_cause())
}

/// Explains a reply whose status is not a success.
pub fn refusal(status: StatusCode, body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Refusal {
        error: String,
    }
    match status.as_u16() {
        401 | 403 => {
            format!("the store answers {status}; check its token or its user and password, and the tenant")
        }
        300..=399 | 404 | 405 => format!(
            "the store answers {status}; check its URL. Prometheus takes writes only with --web.enable-remote-write-receiver"
        ),
        _ => {
            let said = serde_json::from_slice::<Refusal>(body)
                .map_or_else(|_| String::from_utf8_lossy(body).into_owned(), |refusal| refusal.error);
            // VictoriaMetrics repeats the whole request before its reason.
            let reason = said.split_once("requestURI: ").and_then(|(_, rest)| rest.split_once("; "));
            let reason = reason.map_or(said.as_str(), |(_, reason)| reason);
            let said: String = reason.trim().chars().take(MAX_QUOTED_CHARACTERS).collect();
            format!("the store answers {status}: {said:?}")
        }
    }
}

/// Writes a time so that it is exact to the millisecond even in a parser
/// that truncates a float, as VictoriaMetrics' does.
fn seconds(moment: UnixMs) -> String {
    format!("{}.{:03}1", moment.0.max(0) / 1000, moment.0.max(0) % 1000)
}

/// Writes a PromQL string, whose escapes include JSON's.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Writes a PromQL string holding a pattern that matches exactly these texts.
pub fn quote_any<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let escape =
        |letter: char| if r"\.+*?()|[]{}^$".contains(letter) { format!("\\{letter}") } else { letter.into() };
    let patterns: Vec<String> = texts.into_iter().map(|text| text.chars().map(escape).collect()).collect();
    quote(&patterns.join("|"))
}

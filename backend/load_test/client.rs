//! Sends one streamed chat request, and times its reply.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Method, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::sample::{Failure, Sample};
use crate::config::{Source, TargetOptions, TargetSpec};
use crate::dialect::Problem;
use crate::input::{Credential, bare_token, read_secret_file};
use crate::net::{self, GuardedResolver};
use crate::requests::{self, Ending, Outcome, ReplyReader, RequestRecord, short_name};
use crate::signal::{Label, Millis, UnixMs};

/// The client that a load test's requests are recorded under.
pub const CLIENT_NAME: &str = "inferscope-bench";

const CHAT_ROUTE: &str = "/v1/chat/completions";
/// uvicorn closes a connection that has been idle for five seconds. A request sent just then would
/// fail through no fault of the server, so we close ours sooner.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for the end of the body after a stream's last event, to use its connection again.
const END_OF_BODY_TIMEOUT: Duration = Duration::from_millis(100);
const JSON_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_JSON_BYTES: usize = 1 << 20;
const MAX_REFUSAL_CHARACTERS: usize = 300;

/// Where inference requests go, and how they get in.
#[derive(Clone)]
pub struct InferenceServer {
    /// The URL that `/v1/…` is appended to.
    base: Url,
    /// The credential, headers, CA and proxy to use. The rest is ignored.
    access: TargetOptions,
    source: Source,
    /// The replica's name, where the URL is one replica's own.
    replica: Option<Label>,
}

impl InferenceServer {
    /// `replica` is the one that serves the requests, if that is known. Its own credential and headers
    /// are used only if `base` is its own address.
    pub fn new(
        base: Url,
        replica: Option<&TargetSpec>,
        api_key: Option<SecretString>,
        source: Source,
    ) -> Self {
        let at_base = replica.filter(|replica| replica.url.metrics().origin() == base.origin());
        let mut access = at_base.map(|replica| replica.options.clone()).unwrap_or_default();
        let pasted_login = at_base.and_then(|replica| replica.url.login().cloned());
        access.credential = api_key.map(Credential::Bearer).or(access.credential).or(pasted_login);
        Self {
            base,
            access,
            source,
            replica: replica.and_then(|replica| short_name(&replica.display_name())),
        }
    }
}

/// What all requests of a run have in common.
#[derive(Clone, Debug)]
pub struct ChatRequest {
    pub model: String,
    /// Makes every answer as long as was asked. Some servers refuse a request that has it.
    pub ignore_eos: bool,
}

impl ChatRequest {
    /// The prompt must need no escapes. It is inserted as it is, since escaping a long prompt would
    /// delay the replies that are being timed.
    pub fn body(&self, prompt: &str, output_tokens: u32) -> String {
        let ignore_eos = if self.ignore_eos { r#""ignore_eos":true,"# } else { "" };
        format!(
            r#"{{"model":{},"stream":true,"stream_options":{{"include_usage":true}},"temperature":0,"max_tokens":{output_tokens},{ignore_eos}"messages":[{{"role":"user","content":"{prompt}"}}]}}"#,
            json!(self.model)
        )
    }
}

pub struct Reply {
    /// Its `planned_s` is left for the caller to set.
    pub sample: Sample,
    /// The server's own words, where it refused the request's content.
    pub refusal: Option<String>,
}

/// Takes the record of each request as it ends. It must not block.
pub type RecordSink = Arc<dyn Fn(RequestRecord) + Send + Sync>;

pub struct Client {
    http: reqwest::Client,
    server: InferenceServer,
    /// The credential, with a token's file already read.
    credential: Option<Credential>,
    records: Option<RecordSink>,
}

impl Client {
    pub fn new(server: InferenceServer, records: Option<RecordSink>) -> Result<Self> {
        let InferenceServer { base, access, source, .. } = &server;
        let mut headers = HeaderMap::new();
        headers.insert("x-client", CLIENT_NAME.parse()?);
        headers.extend(access.headers.clone());
        // Compression would make a proxy hold chunks back.
        let mut builder = net::client_builder(base).no_gzip().no_proxy().default_headers(headers);
        builder = builder.pool_idle_timeout(IDLE_CONNECTION_TIMEOUT);
        if let Some(proxy) = &access.proxy {
            builder = builder.proxy(reqwest::Proxy::all(proxy.clone()).map_err(reqwest::Error::without_url)?);
        }
        if let (Some(pem), "https") = (&access.ca_pem, base.scheme()) {
            builder = builder.tls_certs_merge(net::read_certificates(pem)?);
        }
        if *source == Source::Managed {
            ensure!(
                !net::names_link_local_address(base),
                "the address is link-local, which only the config file may name"
            );
            builder = builder.dns_resolver(Arc::new(GuardedResolver));
        }
        let http = builder.build().context("TLS cannot be set up; install the system's CA certificates")?;
        let credential = match &access.credential {
            Some(Credential::BearerFile(path)) => {
                Some(Credential::Bearer(bare_token(&read_secret_file(path)?)?))
            }
            other => other.clone(),
        };
        Ok(Self { http, server, credential, records })
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let mut url = self.server.base.clone();
        url.set_path(&format!("{}{route}", self.server.base.path().trim_end_matches('/')));
        let request = self.http.request(method, url);
        match &self.credential {
            Some(Credential::Bearer(token)) => request.bearer_auth(token.expose_secret()),
            Some(Credential::Basic { user, password }) => {
                request.basic_auth(user, Some(password.expose_secret()))
            }
            _ => request,
        }
    }

    /// A body that is not JSON gives `null`.
    pub async fn get_json(&self, route: &str) -> Result<Value, Failure> {
        let response =
            self.request(Method::GET, route).timeout(JSON_TIMEOUT).send().await.map_err(no_reply)?;
        if !response.status().is_success() {
            return Err(Failure::Status(response.status().as_u16()));
        }
        Ok(read_json(response).await)
    }

    /// Every duration runs from `planned`. Cancelling `hang_up` closes the stream.
    pub async fn chat(
        &self,
        model: &str,
        body: String,
        planned: Instant,
        hang_up: &CancellationToken,
    ) -> Reply {
        let send_lag = planned.elapsed();
        let time = UnixMs::now() - Millis::from(send_lag);
        let request =
            self.request(Method::POST, CHAT_ROUTE).header(CONTENT_TYPE, "application/json").body(body);
        let unanswered = |outcome| RequestRecord {
            e2e_s: Some(planned.elapsed().as_secs_f64()),
            ..RequestRecord::new(time, requests::Source::Bench, outcome)
        };
        let mut refusal = None;
        let (record, failure) = match hang_up.run_until_cancelled(request.send()).await {
            None => (unanswered(Outcome::Cancelled), Some(Failure::TimedOut)),
            Some(Err(error)) => (unanswered(Outcome::Error), Some(no_reply(error))),
            Some(Ok(response)) if response.status().is_success() => {
                read_stream(response, planned, time, hang_up).await
            }
            Some(Ok(response)) => {
                let status = response.status().as_u16();
                let record = RequestRecord { status: Some(status), ..unanswered(Outcome::of_status(status)) };
                let body = hang_up.run_until_cancelled(read_json(response)).await.unwrap_or_default();
                refusal = self.refusal_in(&body).filter(|_| matches!(status, 400 | 422));
                (record, Some(Failure::Status(status)))
            }
        };
        let sample = Sample {
            planned_s: 0.0,
            send_lag_s: send_lag.as_secs_f64(),
            ttft_s: record.ttft_s,
            e2e_s: record.e2e_s.unwrap_or_default(),
            prompt_tokens: record.prompt_tokens,
            cached_tokens: record.cached_tokens,
            output_tokens: record.output_tokens,
            failure,
        };
        if let Some(records) = &self.records {
            records(RequestRecord {
                client: Some(CLIENT_NAME.into()),
                model: record.model.clone().or_else(|| short_name(model)),
                replica: self.server.replica.clone(),
                route: Some(CHAT_ROUTE.into()),
                ..record
            });
        }
        Reply { sample, refusal }
    }

    /// The start of an error's message, unless it repeats our key.
    fn refusal_in(&self, body: &Value) -> Option<String> {
        let message = [&body["error"]["message"], &body["error"], &body["message"], &body["detail"]];
        let message = message.into_iter().find_map(Value::as_str)?;
        let repeats = |secret: &SecretString| message.contains(secret.expose_secret());
        if matches!(&self.credential, Some(Credential::Bearer(secret) | Credential::Basic { password: secret, .. }) if repeats(secret))
        {
            return None;
        }
        Some(message.chars().filter(|letter| !letter.is_control()).take(MAX_REFUSAL_CHARACTERS).collect())
    }
}

fn no_reply(error: reqwest::Error) -> Failure {
    if error.is_timeout() && !error.is_connect() {
        return Failure::TimedOut;
    }
    Failure::Connection(Problem::from(error).message)
}

async fn read_json(response: Response) -> Value {
    let body = net::read_body(response, MAX_JSON_BYTES).await.ok().unwrap_or_default();
    serde_json::from_slice(&body).unwrap_or_default()
}

async fn read_stream(
    mut response: Response,
    planned: Instant,
    time: UnixMs,
    hang_up: &CancellationToken,
) -> (RequestRecord, Option<Failure>) {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let mut reader = ReplyReader::new(response.status().as_u16(), content_type.unwrap_or_default());
    let read_all = async {
        while !reader.is_complete() {
            match response.chunk().await {
                Ok(Some(bytes)) => reader.read(&bytes, planned.elapsed()),
                Ok(None) => return Ending::Complete,
                Err(_) => return Ending::Broken,
            }
        }
        tokio::time::timeout(END_OF_BODY_TIMEOUT, response.chunk()).await.ok();
        Ending::Complete
    };
    let ending = hang_up.run_until_cancelled(read_all).await.unwrap_or(Ending::HungUp);
    let has_tokens = reader.outputs() > 0;
    let record = reader.finish(ending, planned.elapsed(), time, requests::Source::Bench).record;
    match record.outcome {
        Outcome::Ok if has_tokens => (record, None),
        Outcome::Ok => (RequestRecord { outcome: Outcome::Error, ..record }, Some(Failure::NoTokens)),
        Outcome::Cancelled => (record, Some(Failure::TimedOut)),
        Outcome::Error | Outcome::Rejected => (record, Some(Failure::BrokenStream)),
    }
}

//! Sends one probe to one replica, and says what its answer proves.

use reqwest::header::{ACCEPT, CONNECTION, CONTENT_TYPE, HeaderValue};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};

use crate::collect::fetch::Fetcher;
use crate::config::{Source, TargetSpec};
use crate::requests::{self, Ending, Outcome, ReplyReader, RequestRecord};
use crate::signal::{Label, Millis, UnixMs};

/// The client that probes are recorded under.
const CLIENT_NAME: &str = "inferscope-probe";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Chat,
    Completions,
}

impl Route {
    pub fn other(self) -> Self {
        if self == Self::Chat { Self::Completions } else { Self::Chat }
    }

    fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Completions => "/v1/completions",
        }
    }
}

pub enum Verdict {
    Answered,
    /// It timed out, or the server answered with an error of its own.
    Failed,
    /// A 4xx status, which is a fault of the request and not of the engine.
    Refused(u16),
    /// It was not sent, or no connection was made. The scrapes show whether the replica is down.
    Unknown,
}

pub struct Answer {
    pub verdict: Verdict,
    pub ended: Instant,
    /// `None` if no request was sent.
    pub record: Option<RequestRecord>,
}

pub struct Probe {
    pub target: TargetSpec,
    pub source: Source,
    pub route: Route,
    pub model: Option<Label>,
    pub timeout: Millis,
}

impl Probe {
    pub async fn send(self) -> Answer {
        let Some(request) = timeout(self.timeout.to_duration(), self.prepare()).await.ok().flatten() else {
            return Answer { verdict: Verdict::Unknown, ended: Instant::now(), record: None };
        };
        let (time, started) = (UnixMs::now(), Instant::now());
        let deadline = started + self.timeout.to_duration();
        let unanswered = || RequestRecord {
            e2e_s: Some(started.elapsed().as_secs_f64()),
            ..RequestRecord::new(time, requests::Source::Probe, Outcome::Error)
        };
        let (record, verdict) = match timeout_at(deadline, request.send()).await {
            Err(_) => (unanswered(), Verdict::Failed),
            Ok(Err(_)) => (unanswered(), Verdict::Unknown),
            Ok(Ok(mut response)) => {
                let status = response.status().as_u16();
                let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
                let mut reader = ReplyReader::new(status, content_type.unwrap_or_default());
                let ending = loop {
                    match timeout_at(deadline, response.chunk()).await {
                        Ok(Ok(Some(bytes))) if Instant::now() < deadline => {
                            reader.read(&bytes, started.elapsed())
                        }
                        Ok(Ok(None)) => break Ending::Complete,
                        _ => break Ending::Broken,
                    }
                };
                let record = reader.finish(ending, started.elapsed(), time, requests::Source::Probe).record;
                let verdict = match (record.outcome, status) {
                    (Outcome::Ok, _) => Verdict::Answered,
                    // Status 501 says that the server does not generate text at all.
                    (_, 300..=499 | 501) => Verdict::Refused(status),
                    _ => Verdict::Failed,
                };
                (record, verdict)
            }
        };
        let record = RequestRecord {
            client: Some(CLIENT_NAME.into()),
            model: record.model.clone().or(self.model),
            route: Some(self.route.path().into()),
            ..record
        };
        Answer { verdict, ended: Instant::now(), record: Some(record) }
    }

    /// Returns `None` if the request cannot be made.
    async fn prepare(&self) -> Option<RequestBuilder> {
        let target = &self.target;
        let mut fetcher = Fetcher::new(target, self.source).ok()?;

        let mut body = json!({"max_tokens": 1, "temperature": 0, "stream": true, "stream_options": {"include_usage": true}});
        match self.route {
            Route::Chat => body["messages"] = json!([{"role": "user", "content": "Hi"}]),
            Route::Completions => body["prompt"] = json!("Hi"),
        }
        // A model is never taken from a list of models, since asking for one that is not loaded may load it.
        let url = target.url.route(self.route.path());
        let in_url = url.query_pairs().find(|(key, _)| key == "model").map(|(_, model)| model.into_owned());
        if let Some(model) = in_url.or_else(|| self.model.as_deref().map(str::to_owned)) {
            body["model"] = json!(model);
        }
        let request = fetcher.request(&url).await.ok()?.json(&body).header("x-client", CLIENT_NAME);
        // The next scrape must not be handed a connection that a hung request has spoiled.
        let (client, request) = request.header(CONNECTION, "close").build_split();
        let mut request = request.ok()?;
        *request.method_mut() = Method::POST;
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("*/*"));
        Some(RequestBuilder::from_parts(client, request))
    }
}

//! Makes one scrape of one target. It decides which routes to read, and when to leave the target alone.

mod extra_routes;
mod without_metrics;

use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use tokio::time::Instant;
use url::Url;

use self::extra_routes::ExtraRoutes;
use super::fetch::{Connection, Fetcher, Reply};
use super::problem;
use crate::config::{Source, TargetSpec};
use crate::dialect::{self, OLLAMA_GREETING, Problem, ReadOptions, Routes};
use crate::input::TargetUrl;
use crate::retry::Backoff;
use crate::signal::{Millis, UnixMs};

pub const DEFAULT_INTERVAL: Millis = Millis::seconds(5);
/// It is long because llama.cpp answers only between batches.
pub const DEFAULT_TIMEOUT: Millis = Millis::seconds(10);

/// Where trtllm-serve, NIM and SGLang's gateway keep the engine's metrics when `/metrics` has none.
const OTHER_METRICS_PATHS: [&str; 3] = ["/prometheus/metrics", "/v1/metrics", "/engine_metrics"];
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// Behind a load balancer, a kept connection always reaches the same replica and hides the others.
/// So the first few scrapes, and a few after each restart, each open their own; later, one in so many.
const FRESH_CONNECTIONS: u32 = 6;
const SCRAPES_PER_CONNECTION: u32 = 30;

/// How long a target that answers 429 is left alone.
const RATE_LIMIT_BACKOFF: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(600));

pub struct Scraper {
    fetcher: Result<Fetcher, Problem>,
    url: TargetUrl,
    metrics: Url,
    timeout: Millis,
    read: ReadOptions,
    /// It is `None` until the dialect is recognised, and again whenever it may have changed.
    routes: Option<Routes>,
    extra: ExtraRoutes,
    searched_at: Option<Instant>,
    is_ollama: bool,
    lacks_metrics_since: Option<Instant>,
    scrapes_since_doubt: u32,
    backoff: Backoff,
    resume_at: Option<Instant>,
}

impl Scraper {
    pub fn new(target: &TargetSpec, source: Source) -> Self {
        Self {
            fetcher: Fetcher::new(target, source),
            url: target.url.clone(),
            metrics: target.url.metrics().clone(),
            timeout: target.options.timeout.unwrap_or(DEFAULT_TIMEOUT),
            read: target.options.read.clone(),
            routes: None,
            extra: ExtraRoutes::default(),
            searched_at: None,
            is_ollama: false,
            lacks_metrics_since: None,
            scrapes_since_doubt: 0,
            backoff: RATE_LIMIT_BACKOFF,
            resume_at: None,
        }
    }

    pub fn routes(&self) -> Routes {
        self.routes.unwrap_or_default()
    }

    /// The longest that the latest scrape could have taken, given the extra routes that it requested.
    pub fn timeout(&self) -> Millis {
        self.timeout + self.extra.time_spent
    }

    /// Says whether the target answered 429 and the wait is not over.
    pub fn is_backing_off(&self) -> bool {
        self.resume_at.is_some_and(|moment| Instant::now() < moment)
    }

    /// Says that what answers may have changed, as after a restart.
    pub fn doubt_identity(&mut self) {
        self.scrapes_since_doubt = 0;
        (self.routes, self.lacks_metrics_since) = (None, None);
        self.extra.expire_settings();
    }

    /// The request for the dialect's event stream, if it has one.
    pub async fn stream_request(&mut self) -> Option<RequestBuilder> {
        let url = self.url.route(self.routes().stream?);
        let query = self.routes().stream_query;
        Some(self.fetcher.as_mut().ok()?.request(&url).await.ok()?.query(query))
    }

    /// Gives the replies of one scrape, in the order that a `Tracker` should see them.
    pub async fn scrape(&mut self) -> Result<Vec<Reply>, Problem> {
        self.scrapes_since_doubt = self.scrapes_since_doubt.wrapping_add(1);
        self.extra.time_spent = Millis::ZERO;
        let state = self.ask_state().await;
        let needs_metrics = state.as_ref().is_none_or(|state| !state.replaces_metrics);
        let mut replies: Vec<Reply> = state.into_iter().map(|state| state.reply).collect();
        if needs_metrics {
            let Ok(metrics) = tokio::time::timeout(self.timeout.to_duration(), self.read_routes()).await
            else {
                replies.push(self.ask_liveness().await.ok_or_else(|| problem::timed_out(self.timeout))?);
                return Ok(replies);
            };
            replies.extend(metrics?);
            if let Some(routes) = self.routes {
                self.extra.declare(routes.extra);
            }
        }
        if replies.iter().all(|reply| reply.status == StatusCode::OK) {
            replies.extend(self.ask_settings_if_due().await);
        }
        match replies.iter().find(|reply| reply.status == StatusCode::TOO_MANY_REQUESTS) {
            Some(refusal) => {
                self.resume_at = Some(Instant::now() + self.backoff.next_delay(refusal.retry_after));
            }
            None => self.backoff.reset(),
        }
        Ok(replies)
    }

    async fn read_routes(&mut self) -> Result<Vec<Reply>, Problem> {
        if self.is_known_to_lack_metrics()
            && let Some(answer) = self.ask_whether_up().await?
        {
            return Ok(vec![answer]);
        }
        let mut metrics = self.get(self.metrics.clone()).await?;
        if metrics.status != StatusCode::OK {
            self.routes = None;
        }
        if self.routes.is_none() {
            self.routes = self.recognise(&metrics);
        }
        if self.routes.is_none() {
            return self.search(metrics).await.map(|reply| vec![reply]);
        }
        let Some(second_path) = self.routes().second else { return Ok(vec![metrics]) };
        let mut second = self.get(self.url.route(second_path)).await?;
        second.path = Some(second_path.to_owned());
        metrics.path = Some("/metrics".to_owned());
        Ok(vec![second, metrics])
    }

    fn recognise(&self, reply: &Reply) -> Option<Routes> {
        Some(dialect::detect(&reply.response(UnixMs::now()), &self.read).ok()??.routes)
    }

    /// Looks at the same server's other usual routes, when `/metrics` gave nothing we know.
    async fn search(&mut self, unknown: Reply) -> Result<Reply, Problem> {
        let is_absent = matches!(unknown.status, StatusCode::OK | StatusCode::NOT_FOUND);
        let worth_it = is_absent && self.url.metrics().path() == "/metrics";
        let is_due = is_absent && self.searched_at.is_none_or(|moment| moment.elapsed() > SEARCH_AGAIN_AFTER);
        if is_due {
            self.searched_at = Some(Instant::now());
        }
        if worth_it && is_due {
            for path in OTHER_METRICS_PATHS.into_iter().chain(["/metrics"]) {
                let url = self.url.route(path);
                if url == self.metrics {
                    continue;
                }
                let Ok(reply) = self.get(url.clone()).await else { continue };
                if let Some(routes) = self.recognise(&reply) {
                    (self.metrics, self.routes) = (url, Some(routes));
                    return Ok(reply);
                }
            }
            let root = self.get(self.url.route("/")).await;
            self.is_ollama = root.is_ok_and(|root| root.body.starts_with(OLLAMA_GREETING.as_bytes()));
        }
        if is_due && let Some(state) = self.find_engine_without_metrics().await {
            return Ok(state);
        }
        // llama.cpp answers 501 if its metrics are off.
        if (is_absent || unknown.status == StatusCode::NOT_IMPLEMENTED)
            && !self.is_ollama
            && let Some(answer) = self.ask_whether_up().await?
        {
            return Ok(answer);
        }
        if worth_it && self.is_ollama {
            return Err(problem::setup(
                "this is Ollama, which exports no metrics, and its /api/ps did not answer; check any proxy in front of it",
            ));
        }
        Ok(unknown)
    }

    async fn get(&mut self, url: Url) -> Result<Reply, Problem> {
        let renew = self.scrapes_since_doubt <= FRESH_CONNECTIONS
            || self.scrapes_since_doubt.is_multiple_of(SCRAPES_PER_CONNECTION);
        let connection = if renew { Connection::Close } else { Connection::KeepAlive };
        self.fetcher.as_mut().map_err(|problem| problem.clone())?.get(&url, connection).await
    }
}

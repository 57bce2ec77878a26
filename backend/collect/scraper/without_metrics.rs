//! Servers that have no metrics: Ollama, and behind a tap any other OpenAI-compatible server.

use bytes::Bytes;
use reqwest::StatusCode;
use tokio::time::Instant;

use super::{SEARCH_AGAIN_AFTER, Scraper};
use crate::collect::fetch::Reply;
use crate::dialect::{self, ANSWERED_WITHOUT_METRICS, Problem};

impl Scraper {
    /// Asks for the state of an engine that is known to have no metrics, once `/metrics` has given none.
    pub(super) async fn find_engine_without_metrics(&mut self) -> Option<Reply> {
        let candidates = dialect::routes_without_metrics().collect();
        self.find_state(candidates).await.map(|state| state.reply)
    }

    /// Whether `/metrics` can be left alone. It is tried again now and then, in case metrics were turned on.
    pub(super) fn is_known_to_lack_metrics(&self) -> bool {
        self.lacks_metrics_since.is_some_and(|since| since.elapsed() < SEARCH_AGAIN_AFTER)
    }

    /// Asks `/v1/models` whether the server is up. A demand for an API key shows that too. It is `None` if
    /// there is no tap, or if the server has no such route.
    pub(super) async fn ask_whether_up(&mut self) -> Result<Option<Reply>, Problem> {
        if !self.read.is_tapped {
            return Ok(None);
        }
        let reply = self.get(self.url.route("/v1/models")).await?;
        let is_up = match reply.status {
            StatusCode::OK => reply.body.trim_ascii_start().starts_with(b"{"),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => true,
            status if status.is_server_error() => return Ok(Some(reply)),
            _ => false,
        };
        if !is_up {
            return Ok(None);
        }
        if !self.is_known_to_lack_metrics() {
            self.lacks_metrics_since = Some(Instant::now());
        }
        let path = Some(ANSWERED_WITHOUT_METRICS.to_owned());
        Ok(Some(Reply { status: StatusCode::OK, body: Bytes::from_static(b"{}"), path, ..reply }))
    }
}

//! Asks for the routes that a dialect declares besides its metrics, each at its own time.

use std::time::Duration;

use reqwest::StatusCode;
use tokio::time::Instant;

use super::Scraper;
use crate::collect::fetch::Reply;
use crate::dialect::{self, ExtraRoute, Purpose};
use crate::signal::{Millis, UnixMs};

/// The longest wait for each of a scrape's extra steps. A shorter timeout of the target also applies.
const MAX_WAIT: Millis = Millis::seconds(2);

/// Settings are read again this often, in case a restart went unnoticed.
const SETTINGS_EVERY: Duration = Duration::from_secs(300);
/// A target that seems to restart at every scrape is not asked more often than this in that time.
const MAX_SETTINGS_READS: u32 = 10;

#[derive(Default)]
pub struct ExtraRoutes {
    /// The routes of the dialect that was recognised last. `None` before the first scrape.
    declared: Option<&'static [ExtraRoute]>,
    settings_are_current: bool,
    period_started: Option<Instant>,
    reads_in_period: u32,
    /// How long the latest scrape waited for extra routes, not counting any time past their deadlines.
    pub time_spent: Millis,
}

impl ExtraRoutes {
    pub fn declare(&mut self, routes: &'static [ExtraRoute]) {
        self.declared = Some(routes);
    }

    /// Says that the engine may have restarted.
    pub fn expire_settings(&mut self) {
        self.settings_are_current = false;
    }

    /// Whether to read the settings now. If so, they count as read.
    fn take_settings_turn(&mut self) -> bool {
        if self.period_started.is_none_or(|started| started.elapsed() >= SETTINGS_EVERY) {
            (self.period_started, self.reads_in_period) = (Some(Instant::now()), 0);
            self.expire_settings();
        }
        let is_due = !self.settings_are_current && self.reads_in_period < MAX_SETTINGS_READS;
        self.settings_are_current |= is_due;
        self.reads_in_period += u32::from(is_due);
        is_due
    }

    fn with_purpose(
        &self,
        is_wanted: fn(&Purpose) -> bool,
    ) -> impl Iterator<Item = &'static ExtraRoute> + use<> {
        self.declared.unwrap_or_default().iter().filter(move |route| is_wanted(&route.purpose))
    }
}

/// The reply of a dialect's state route.
pub struct StateReply {
    pub reply: Reply,
    pub replaces_metrics: bool,
}

impl Scraper {
    /// At the first scrape the engine is unknown, and asking for its metrics could wake it. So the
    /// state routes of all dialects are tried once, where the URL is an engine's usual one.
    pub(super) async fn ask_state(&mut self) -> Option<StateReply> {
        let candidates: Vec<_> = match self.extra.declared {
            Some(declared) => vec![declared],
            None if self.url.metrics().path().ends_with("/metrics")
                && self.url.databricks_endpoint().is_none() =>
            {
                dialect::routes_with_state().collect()
            }
            None => Vec::new(),
        };
        self.extra.declared.get_or_insert_default();
        self.find_state(candidates).await
    }

    /// Asks each dialect's state route, and adopts the routes of the first that understands the reply.
    pub(super) async fn find_state(&mut self, candidates: Vec<&'static [ExtraRoute]>) -> Option<StateReply> {
        let deadline = self.extra_deadline();
        for routes in candidates {
            for route in routes.iter().filter(|route| matches!(route.purpose, Purpose::State { .. })) {
                let Some(reply) = self.ask(route, deadline).await else { continue };
                if let Some(state) = route.state(&reply.response(UnixMs::default())) {
                    self.extra.declare(routes);
                    return Some(StateReply { reply, replaces_metrics: state.replaces_metrics });
                }
            }
        }
        None
    }

    pub(super) async fn ask_liveness(&mut self) -> Option<Reply> {
        let route = self.extra.with_purpose(|purpose| matches!(purpose, Purpose::Liveness)).next()?;
        self.ask(route, self.extra_deadline()).await
    }

    pub(super) async fn ask_settings_if_due(&mut self) -> Vec<Reply> {
        let mut replies = Vec::new();
        if self.extra.take_settings_turn() {
            let deadline = self.extra_deadline();
            for route in self.extra.with_purpose(|purpose| matches!(purpose, Purpose::Settings)) {
                replies.extend(self.ask(route, deadline).await);
            }
            // An engine that was too busy to answer in time is asked again at the next scrape.
            self.extra.settings_are_current = Instant::now() < deadline;
        }
        replies
    }

    fn extra_deadline(&self) -> Instant {
        Instant::now() + self.timeout.min(MAX_WAIT).to_duration()
    }

    /// The first good JSON reply from any of the route's paths.
    async fn ask(&mut self, route: &ExtraRoute, deadline: Instant) -> Option<Reply> {
        for path in route.paths {
            let started = Instant::now();
            let reply = tokio::time::timeout_at(deadline, self.get(self.url.route(path))).await;
            self.extra.time_spent +=
                Millis::from(Instant::now().min(deadline).saturating_duration_since(started));
            let reply = reply.ok()?.ok()?;
            if reply.status == StatusCode::OK && reply.body.trim_ascii_start().starts_with(b"{") {
                return Some(Reply { path: Some((*path).to_owned()), ..reply });
            }
        }
        None
    }
}

//! What the collector, diagnosis and import need to know about a dialect, besides how to read its replies.

use super::{ExtraRoute, InfoSeries, known};
use crate::signal::{Millis, Role, SettingValues};

/// How one kind of target behaves. Each dialect's file states what differs from `Profile::GENERIC`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Profile {
    pub remedies: Remedies,
    /// Whether output tokens are counted while they are generated, and not only when a request ends.
    /// An engine that has a counter of steps gives `Signal::Progress` instead.
    pub counts_tokens_live: bool,
    /// Whether a stream ends with its token counts even if the request does not ask for usage.
    pub streams_counts_unasked: bool,
    /// How long the gauges can keep their last values after the engine has become idle.
    pub gauge_lag: Millis,
    /// How long after the fact a platform publishes its figures. `None` if a scrape shows the present.
    pub publication_delay: Option<Millis>,
    /// Whether samples carry their own timestamps, which Prometheus stores instead of the scrape's time.
    pub has_own_timestamps: bool,
    /// The time between scrapes, unless the user sets one.
    pub scrape_interval: Option<Millis>,
    /// A route that is polled before the metrics at each scrape, and is read like them. A 404 there is no failure.
    pub second_route: Option<&'static str>,
    /// A route of server-sent events that is followed between scrapes.
    pub event_stream: Option<&'static str>,
    pub event_stream_query: &'static [(&'static str, &'static str)],
    /// Routes that are requested besides the metrics, with the keys to keep of each reply.
    pub extra_routes: &'static [ExtraRoute],
    /// Series whose labels hold the engine's settings.
    pub info_series: &'static [InfoSeries],
    /// The setting that says how many requests run at once.
    pub slots_setting: Option<&'static str>,
}

/// What to change when something is wrong, in the engine's own flags. Each field is one or more
/// whole sentences, or is empty if the engine has nothing to add to the rule's general advice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remedies {
    /// Requests queue because the limit on concurrent requests is reached.
    pub slots_full: &'static str,
    /// How to refuse requests instead of letting the queue grow.
    pub shed_load: &'static str,
    /// Requests are refused because the queue has reached its limit.
    pub queue_full: &'static str,
    /// The engine counts something else among its server errors.
    pub false_errors: &'static str,
    pub kv_cache_full: &'static str,
    pub out_of_memory: &'static str,
    /// How to shorten the slow period after a restart.
    pub slow_start: &'static str,
    /// The engine holds requests but does no work.
    pub stalled: &'static str,
    /// The metrics route answers with a 5xx status.
    pub metrics_fail: &'static str,
    pub prefix_cache_misses: &'static str,
    /// Too few draft tokens are accepted.
    pub poor_speculation: &'static str,
    /// The same work has become slower.
    pub slow_tokens: &'static str,
    /// Load is spread unevenly over data-parallel ranks.
    pub uneven_ranks: &'static str,
}

impl Profile {
    pub const GENERIC: Self = Self {
        remedies: Remedies::GENERIC,
        counts_tokens_live: false,
        streams_counts_unasked: false,
        gauge_lag: Millis::ZERO,
        publication_delay: None,
        has_own_timestamps: false,
        scrape_interval: None,
        second_route: None,
        event_stream: None,
        event_stream_query: &[],
        extra_routes: &[],
        info_series: &[],
        slots_setting: None,
    };

    /// The profile of the dialect with this name. An unknown name, or none, gives the generic one.
    pub fn of(dialect: Option<&str>) -> &'static Self {
        dialect.and_then(known::named).map_or(&Self::GENERIC, |dialect| &dialect.profile)
    }

    /// How many requests the engine runs at once, where these settings of it say so.
    pub fn slots(&self, settings: &SettingValues) -> Option<u32> {
        settings.get(self.slots_setting?)?.parse().ok().filter(|slots| *slots > 0)
    }
}

impl Remedies {
    pub const GENERIC: Self = Self {
        slots_full: "Raise the limit on concurrent requests, or add replicas.",
        shed_load: "",
        false_errors: "",
        queue_full: "Add replicas, or raise the limit on queued requests if longer waits are acceptable.",
        kv_cache_full: "Give the KV cache more memory, admit fewer requests at once, or add replicas.",
        out_of_memory: "",
        slow_start: "",
        stalled: "",
        metrics_fail: "Read the log of the engine, and of any proxy in front of it.",
        prefix_cache_misses: "",
        poor_speculation: "Shorten the draft, or turn speculation off.",
        slow_tokens: "",
        uneven_ranks: "",
    };
}

/// Whether the dialect with this name is that of a GPU or host exporter, and not of an engine.
pub fn is_exporter(dialect: &str) -> bool {
    known::named(dialect).is_some_and(|dialect| dialect.role != Role::Replica)
}

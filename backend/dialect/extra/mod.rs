//! What a dialect reads besides metrics: further routes of the engine, and the settings it shows.
//!
//! Such replies can hold API keys and prompt templates. So a dialect lists the keys that it wants,
//! and everything else is discarded before the reply is read or recorded.

mod allowed;
mod loaded_models;
mod reader;

use serde_json::Value as Json;

pub use self::loaded_models::LoadedModel;
pub(super) use self::reader::{ExtraReader, ExtraReply};
use super::table::Dialect;
use super::{MAX_JSON_BYTES, Response, known};
use crate::signal::{SeriesKey, SettingValues};

pub const SLOW_METRICS: &str = "metrics are slow: the server is up, but its metrics did not come in time, as \
    happens while it works on a long batch; raise the target's timeout to fill the gaps";

/// A route of the engine that answers in JSON. A failure there is never a failed scrape.
#[derive(Debug)]
pub struct ExtraRoute {
    /// Relative to the server's root. The first that answers is used, so older spellings go last.
    pub paths: &'static [&'static str],
    pub purpose: Purpose,
    /// Top-level keys that are kept as settings under their own names.
    pub settings: &'static [&'static str],
    /// Settings that lie deeper in the reply, or whose keys would make poor names.
    pub renamed_settings: &'static [RenamedSetting],
}

#[derive(Debug)]
pub struct RenamedSetting {
    pub name: &'static str,
    /// A JSON pointer, such as `/data/0/id`.
    pub pointer: &'static str,
}

/// Why a route is asked, which also decides when.
#[derive(Debug)]
pub enum Purpose {
    /// It is asked after the first good scrape, after each restart, and every few minutes.
    Settings,
    /// It is asked at every scrape, before the metrics.
    State {
        /// JSON pointers to what `read` needs besides the settings. `*` matches every element of a list.
        needs: &'static [&'static str],
        /// Returns `None` for a reply that is not this engine's.
        read: fn(&Json) -> Option<EngineState>,
    },
    /// It is asked only when the metrics have timed out. If it answers, the target counts as up.
    Liveness,
}

/// What a route with `Purpose::State` says of the engine just now.
#[derive(Debug, Default)]
pub struct EngineState {
    /// The metrics must not be requested, so this reply is the whole scrape.
    pub replaces_metrics: bool,
    /// If there is exactly one, the series that name no model are stored under it.
    pub models: Vec<String>,
    pub gauges: Vec<(SeriesKey, f64)>,
    /// This is for an engine that loads and evicts models on demand.
    pub loaded_models: Option<Vec<LoadedModel>>,
}

/// A series whose labels hold settings. One of the dialect's rules must read it too, because labels
/// are parsed again only when the series that the rules read have changed.
#[derive(Debug, PartialEq)]
pub struct InfoSeries {
    /// Without the dialect's prefix.
    pub name: &'static str,
    pub settings: &'static [&'static str],
}

impl PartialEq for ExtraRoute {
    fn eq(&self, other: &Self) -> bool {
        self.paths == other.paths
    }
}

impl ExtraRoute {
    pub const SETTINGS: Self =
        Self { paths: &[], purpose: Purpose::Settings, settings: &[], renamed_settings: &[] };

    /// What the reply says of the engine's state, if this route has that purpose.
    pub fn state(&self, response: &Response<'_>) -> Option<EngineState> {
        let Purpose::State { read, .. } = self.purpose else { return None };
        read(&allowed::keep(&parse(response)?, self.pointers())?)
    }

    /// Each setting's name, with the pointer to its value.
    fn setting_pointers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let top_level = self.settings.iter().map(|key| (*key, format!("/{key}")));
        top_level
            .chain(self.renamed_settings.iter().map(|setting| (setting.name, setting.pointer.to_owned())))
    }

    fn pointers(&self) -> impl Iterator<Item = String> {
        let needs = if let Purpose::State { needs, .. } = self.purpose { needs } else { &[] };
        let needs = needs.iter().map(|pointer| (*pointer).to_owned());
        self.setting_pointers().map(|(_, pointer)| pointer).chain(needs)
    }

    fn shows(&self, setting: &str) -> bool {
        self.settings.contains(&setting)
            || self.renamed_settings.iter().any(|renamed| renamed.name == setting)
    }

    fn settings_in(&self, reply: &Json) -> SettingValues {
        let value = |pointer: &str| allowed::text_of(reply.pointer(pointer)?);
        self.setting_pointers()
            .filter_map(|(name, pointer)| Some((name.to_owned(), value(&pointer)?)))
            .collect()
    }
}

/// The routes of every dialect that can be recognised by its state route, for a target not yet known.
pub fn routes_with_state() -> impl Iterator<Item = &'static [ExtraRoute]> {
    let has_state = |route: &ExtraRoute| matches!(route.purpose, Purpose::State { .. });
    let with_metrics = known::ALL.iter().filter(|dialect| !dialect.prefixes.is_empty());
    with_metrics
        .map(|dialect| dialect.profile.extra_routes)
        .filter(move |routes| routes.iter().any(has_state))
}

/// The routes that can recognise an engine with no metrics at all. They are asked once `/metrics` has given none.
pub fn routes_without_metrics() -> impl Iterator<Item = &'static [ExtraRoute]> {
    let routes = known::ALL
        .iter()
        .filter(|dialect| dialect.prefixes.is_empty())
        .map(|dialect| dialect.profile.extra_routes);
    routes.filter(|routes| routes.iter().all(|route| route.paths != [known::ANSWERED_WITHOUT_METRICS]))
}

/// Whether the response is from a route that some dialect declares.
pub(super) fn is_extra(response: &Response<'_>) -> bool {
    routes_answering(response).next().is_some()
}

/// The body with only the keys that some dialect allows on that route.
pub(super) fn redact(response: &Response<'_>) -> String {
    let pointers = routes_answering(response).flat_map(|(_, route)| route.pointers());
    let kept = parse(response).and_then(|reply| allowed::keep(&reply, pointers));
    kept.map_or_else(|| "{}".to_owned(), |kept| kept.to_string())
}

fn routes_answering(
    response: &Response<'_>,
) -> impl Iterator<Item = (&'static Dialect, &'static ExtraRoute)> {
    let path = response.path.or_else(|| known::route_of_saved_reply(response.trimmed_body()));
    path.into_iter().flat_map(|path| {
        let routes = known::ALL
            .iter()
            .flat_map(|dialect| dialect.profile.extra_routes.iter().map(move |route| (*dialect, route)));
        routes.filter(move |(_, route)| route.paths.contains(&path))
    })
}

fn parse(response: &Response<'_>) -> Option<Json> {
    let is_usable = response.is_success() && response.body.len() <= MAX_JSON_BYTES;
    is_usable.then(|| serde_json::from_slice(response.trimmed_body()).ok())?
}

//! Tells a target's dialect from one reply, without counting anything.

use super::document::Document;
use super::extra::{self, ExtraReader};
use super::{ExtraRoute, Problem, Profile, ReadOptions, Response};
use crate::signal::{Facts, Millis, Role};

/// How a dialect wants to be scraped. Paths are relative to the server's root, and `Profile` explains each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Routes {
    pub second: Option<&'static str>,
    pub stream: Option<&'static str>,
    pub stream_query: &'static [(&'static str, &'static str)],
    pub default_interval: Option<Millis>,
    pub extra: &'static [ExtraRoute],
}

impl Routes {
    pub(super) fn of(dialect: Option<&str>) -> Self {
        let profile = Profile::of(dialect);
        Self {
            second: profile.second_route,
            stream: profile.event_stream,
            stream_query: profile.event_stream_query,
            default_interval: profile.scrape_interval,
            extra: profile.extra_routes,
        }
    }
}

pub struct Detected {
    pub role: Role,
    pub routes: Routes,
}

/// Returns the problem if the reply would be a failed scrape. Returns `None` for a reply that is no
/// failure but does not show a dialect, such as that of a route of settings.
pub fn detect(response: &Response<'_>, options: &ReadOptions) -> Result<Option<Detected>, Problem> {
    let detected = |name: &str, role| Detected { role, routes: Routes::of(Some(name)) };
    if extra::is_extra(response) {
        let mut facts = Facts::default();
        ExtraReader::default().read(response, &mut facts, false);
        return Ok(facts.dialect.as_deref().map(|name| detected(name, facts.role)));
    }
    let mut plan = None;
    let documents = Document::parse(response, options, None, &mut plan)?;
    Ok(documents.first().map(Document::dialect).map(|dialect| detected(dialect.name, dialect.role)))
}

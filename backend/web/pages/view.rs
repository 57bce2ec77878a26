//! A page's whole state, which lives in its query string.

use std::fmt;

use url::form_urlencoded;

use crate::query::format_time;
use crate::signal::TimeRange;

/// In the order that they are written. Any other key is dropped.
const KEYS: [&str; 15] = [
    "from", "to", "step", "tz", "replica", "model", "by", "compare", "panel", "series", "scale", "as",
    "sort", "q", "hide",
];
/// The one key that may repeat: `hide=ttft:p99&hide=tokens:Prefill`.
const HIDE: &str = "hide";

/// Equal states are equal values, however their addresses were written. Shown, it is the query
/// string with its question mark, or nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    pairs: Vec<(&'static str, String)>,
}

impl View {
    pub fn parse(query: Option<&str>) -> Self {
        let mut view = Self::default();
        for (key, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            if let Some(key) = KEYS.into_iter().find(|known| *known == key) {
                view.pairs.retain(|(earlier, _)| *earlier != key || key == HIDE);
                view.pairs.extend((!value.trim().is_empty()).then(|| (key, value.into_owned())));
            }
        }
        view.in_order()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs.iter().find(|(held, _)| *held == key).map(|(_, value)| value.as_str())
    }

    pub fn hides(&self, panel: &str, line: &str) -> bool {
        self.pairs.iter().any(|(key, value)| *key == HIDE && value.split_once(':') == Some((panel, line)))
    }

    pub fn pairs(&self) -> &[(&'static str, String)] {
        &self.pairs
    }

    /// An empty value takes the key away.
    pub fn with(&self, key: &'static str, value: &str) -> Self {
        let mut view = self.without(&[key]);
        view.pairs.extend((!value.is_empty()).then(|| (key, value.to_owned())));
        view.in_order()
    }

    pub fn without(&self, keys: &[&str]) -> Self {
        Self { pairs: self.pairs.iter().filter(|(key, _)| !keys.contains(key)).cloned().collect() }
    }

    pub fn only(&self, keys: &[&str]) -> Self {
        Self { pairs: self.pairs.iter().filter(|(key, _)| keys.contains(key)).cloned().collect() }
    }

    /// Fixed on this range, in whatever step suits it.
    pub fn during(&self, range: TimeRange) -> Self {
        let [from, to] = [range.from, range.to].map(|moment| format_time(moment, &jiff::tz::TimeZone::UTC));
        self.without(&["step"]).with("from", &from).with("to", &to)
    }

    /// From a time such as `now-6h` on.
    pub fn since(&self, from: &str) -> Self {
        self.without(&["step", "to"]).with("from", from)
    }

    /// Without the question mark.
    pub fn query(&self) -> String {
        let written = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish();
        // Both are allowed in a query, and times and zones are easier to read with them.
        written.replace("%3A", ":").replace("%2F", "/")
    }

    fn in_order(mut self) -> Self {
        self.pairs.sort_by_key(|(key, _)| KEYS.iter().position(|known| known == key));
        self
    }
}

impl fmt::Display for View {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.pairs.is_empty() { Ok(()) } else { write!(out, "?{}", self.query()) }
    }
}

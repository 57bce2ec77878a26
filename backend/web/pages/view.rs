//! A page's whole state, which is kept in its query string.

use std::fmt;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use url::form_urlencoded;

use super::requests::RequestsView;
use crate::chart::Scale;
use crate::query::{Params, format_time};
use crate::signal::{Millis, TimeRange};
use crate::web::{WebError, WebResult};

/// The query string of a page. A link to another state of the page is a copy with some fields changed.
/// Equal states are equal values, however their addresses were written. `Display` writes the query
/// string with its question mark, or nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    // These seven are kept as they were typed, because `now-1h` must stay relative in a link.
    // `params` hands them to the reader, which checks them.
    pub from: Option<String>,
    pub to: Option<String>,
    pub step: Option<String>,
    pub tz: Option<String>,
    pub replica: Option<String>,
    pub model: Option<String>,
    pub by: Option<String>,
    pub compare: Option<EarlierPeriod>,
    /// The panel that is opened large.
    pub panel: Option<String>,
    /// Which of the large panel's series is split by replica or model.
    pub series: Option<String>,
    /// The large panel's scale. Without one, it is chosen to suit the values.
    pub scale: Option<Scale>,
    /// Whether the large panel is drawn as a heatmap instead of lines.
    pub heatmap: bool,
    /// The column that a table is sorted by, with a `-` in front for descending order.
    pub sort: Option<String>,
    pub search: Option<String>,
    // These four filter the incidents of all endpoints.
    pub endpoint: Option<String>,
    pub kind: Option<String>,
    pub severity: Option<String>,
    pub state: Option<String>,
    /// How many rows of a paged table come before the first one shown.
    pub offset: usize,
    /// The lines that are hidden, each as `panel:line`.
    pub hidden: Vec<String>,
    pub requests: RequestsView,
}

/// The period that a view is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EarlierPeriod {
    Previous,
    Yesterday,
    LastWeek,
}

impl EarlierPeriod {
    pub const ALL: [Self; 3] = [Self::Previous, Self::Yesterday, Self::LastWeek];

    pub fn label(self) -> &'static str {
        match self {
            Self::Previous => "Previous period",
            Self::Yesterday => "Yesterday",
            Self::LastWeek => "Last week",
        }
    }

    /// Returns how far before `range` the period lies. It is a whole number of steps, so that the steps
    /// of the two periods line up.
    pub fn shift(self, range: TimeRange, step: Millis) -> Millis {
        let shift = match self {
            Self::Previous => range.length(),
            Self::Yesterday => Millis::DAY,
            Self::LastWeek => Millis::days(7),
        };
        step * ((shift + step - Millis(1)).0 / step.0)
    }

    fn key(self) -> &'static str {
        match self {
            Self::Previous => "previous",
            Self::Yesterday => "yesterday",
            Self::LastWeek => "week",
        }
    }

    fn parse(typed: &str) -> WebResult<Self> {
        Self::ALL.into_iter().find(|period| period.key().eq_ignore_ascii_case(typed.trim())).ok_or_else(
            || {
                WebError::bad_request(format_args!(
                    "there is no period {typed:?}; set compare to previous, yesterday or week"
                ))
            },
        )
    }
}

impl View {
    /// A blank value counts as absent, and an unknown key is dropped. Of a repeated key the last counts,
    /// except for `hide`.
    pub fn parse(query: &str) -> WebResult<Self> {
        let mut view = Self::default();
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            let value = Some(value.into_owned()).filter(|value| !value.trim().is_empty());
            match &*key {
                "from" => view.from = value,
                "to" => view.to = value,
                "step" => view.step = value,
                "tz" => view.tz = value,
                "replica" => view.replica = value,
                "model" => view.model = value,
                "by" => view.by = value,
                "compare" => view.compare = value.as_deref().map(EarlierPeriod::parse).transpose()?,
                "panel" => view.panel = value,
                "series" => view.series = value,
                "scale" if is_second_choice("scale", value.as_deref(), "linear", "log")? => {
                    view.scale = Some(Scale::Log)
                }
                "scale" => view.scale = value.map(|_| Scale::Linear),
                "as" => view.heatmap = is_second_choice("as", value.as_deref(), "lines", "heatmap")?,
                "sort" => view.sort = value,
                "q" => view.search = value,
                "endpoint" => view.endpoint = value,
                "kind" => view.kind = value,
                "severity" => view.severity = value,
                "state" => view.state = value,
                "offset" => {
                    let offset = value.map_or(Ok(0), |rows| rows.trim().parse());
                    view.offset =
                        offset.map_err(|_| WebError::bad_request("offset must be a number of rows"))?;
                }
                "hide" => view.hidden.extend(value),
                key => view.requests.set(key, value),
            }
        }
        Ok(view)
    }

    /// Returns the keys and values of the query string, in the order in which they are written.
    pub fn pairs(&self) -> Vec<(String, String)> {
        let single = [
            ("from", self.from.clone()),
            ("to", self.to.clone()),
            ("step", self.step.clone()),
            ("tz", self.tz.clone()),
            ("replica", self.replica.clone()),
            ("model", self.model.clone()),
            ("by", self.by.clone()),
            ("compare", self.compare.map(|period| period.key().to_owned())),
            ("panel", self.panel.clone()),
            ("series", self.series.clone()),
            ("scale", self.scale.map(|scale| if scale == Scale::Log { "log" } else { "linear" }.to_owned())),
            ("as", self.heatmap.then(|| "heatmap".to_owned())),
            ("sort", self.sort.clone()),
            ("q", self.search.clone()),
            ("endpoint", self.endpoint.clone()),
            ("kind", self.kind.clone()),
            ("severity", self.severity.clone()),
            ("state", self.state.clone()),
            ("offset", (self.offset > 0).then(|| self.offset.to_string())),
        ];
        let given = single.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        given
            .chain(self.requests.pairs())
            .chain(self.hidden.iter().map(|line| ("hide".to_owned(), line.clone())))
            .collect()
    }

    /// Returns the part of the view that says which data to read, with times in `zone`.
    pub fn params(&self, zone: &str) -> Params {
        let Self { from, to, step, by, replica, model, .. } = self.clone();
        Params { from, to, step, by, replica, model, columns: None, tz: Some(zone.to_owned()) }
    }

    pub fn hides(&self, panel: &str, line: &str) -> bool {
        self.hidden.iter().any(|hidden| hidden.split_once(':') == Some((panel, line)))
    }

    /// Returns this view fixed on a range, with the step left to be chosen.
    pub fn during(&self, range: TimeRange) -> Self {
        let [from, to] =
            [range.from, range.to].map(|moment| Some(format_time(moment, &jiff::tz::TimeZone::UTC)));
        Self { from, to, step: None, ..self.clone() }
    }

    /// Returns this view from a time such as `now-6h` until now.
    pub fn since(&self, from: &str) -> Self {
        Self { from: Some(from.to_owned()), ..self.with_default_range() }
    }

    pub fn with_default_range(&self) -> Self {
        Self { from: None, to: None, step: None, ..self.clone() }
    }

    pub fn in_zone(&self, zone: &str) -> Self {
        Self { tz: Some(zone.to_owned()), ..self.clone() }
    }

    /// Returns this view with its table sorted by `sort`, from the first row.
    pub fn sorted_by(&self, sort: &str) -> Self {
        Self { sort: Some(sort.to_owned()), offset: 0, ..self.clone() }
    }

    /// Returns a view with only this one's range and filters, which is what an export needs.
    pub fn range_and_filters(&self) -> Self {
        let Self { from, to, replica, model, .. } = self.clone();
        Self { from, to, replica, model, ..Self::default() }
    }

    /// Returns this view with no panel opened large.
    pub fn without_panel(&self) -> Self {
        Self { panel: None, series: None, scale: None, heatmap: false, ..self.clone() }
    }
}

/// Reads a parameter that has two choices, of which the first is the default.
fn is_second_choice(key: &str, value: Option<&str>, first: &str, second: &str) -> WebResult<bool> {
    match value.map(|value| value.trim().to_lowercase()) {
        Some(value) if value == second => Ok(true),
        Some(value) if value != first => Err(WebError::bad_request(format_args!(
            "{key} cannot be {value:?}; set it to {first} or {second}"
        ))),
        _ => Ok(false),
    }
}

impl fmt::Display for View {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(self.pairs()).finish();
        if query.is_empty() {
            return Ok(());
        }
        // Colons and slashes are allowed in a query, and make times and zones easier to read.
        write!(out, "?{}", query.replace("%3A", ":").replace("%2F", "/"))
    }
}

impl<S: Sync> FromRequestParts<S> for View {
    type Rejection = WebError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> WebResult<Self> {
        Self::parse(parts.uri.query().unwrap_or_default())
    }
}

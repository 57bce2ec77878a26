//! A query's parameters as they were typed, before they are checked.

use serde::{Deserialize, Serialize};

/// The parameters that the data routes, the pages and `export` share. A blank one counts as absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Params {
    /// The start of the range: RFC 3339, a date, a date and time in `tz`, Unix seconds, `now` or
    /// `now-6h`. Default: an hour before `to`.
    pub from: Option<String>,
    /// The end of the range, which it does not include. Default: now, or the end of the stored data
    /// for an endpoint with no live target.
    pub to: Option<String>,
    /// Such as `10s`, `1m`, `1h` or `1d`. Default: a round step that gives at most 360 steps.
    pub step: Option<String>,
    /// `replica`, `model` or `gpu`: a row for each step and key.
    pub by: Option<String>,
    /// Only the target of this name.
    pub replica: Option<String>,
    /// Only the model of this name.
    pub model: Option<String>,
    /// Column names, separated by commas, in the order wanted.
    pub columns: Option<String>,
    /// An IANA time zone, which sets the offset of `time` and where days begin. Default: UTC.
    pub tz: Option<String>,
}

impl Params {
    /// Reads a query string. Other keys are left to the page that uses them. `columns` may repeat, as
    /// a form's checkboxes make it; of any other repeated key, the last counts.
    pub fn from_query(query: &str) -> Self {
        let mut params = Self::default();
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let value = value.into_owned();
            match &*key {
                "from" => params.from = Some(value),
                "to" => params.to = Some(value),
                "step" => params.step = Some(value),
                "by" => params.by = Some(value),
                "replica" => params.replica = Some(value),
                "model" => params.model = Some(value),
                "tz" => params.tz = Some(value),
                "columns" => params.columns.get_or_insert_default().extend([&value, ","]),
                _ => {}
            }
        }
        params
    }
}

/// Returns a parameter's text, or `None` if it is absent or blank.
pub(super) fn given(parameter: &Option<String>) -> Option<&str> {
    parameter.as_deref().filter(|text| !text.trim().is_empty())
}

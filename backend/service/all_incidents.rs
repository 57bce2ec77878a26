//! The incidents of all endpoints in one list.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::tables::{unbounded_range, zone_of};
use super::{Service, ServiceError, ServiceResult};
use crate::diagnose::{IncidentKind, Severity};
use crate::input::given;
use crate::query::Params;
use crate::store::diagnosis::IncidentFilter;
pub use crate::store::diagnosis::{FoundIncident, FoundIncidents};
use crate::text::suggestion;

const MAX_LIMIT: usize = 10_000;
const SEVERITIES: [Severity; 3] = [Severity::Info, Severity::Warning, Severity::Critical];

/// A blank parameter counts as absent.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct IncidentParams {
    /// Only those that last past this time. Default: all.
    pub from: Option<String>,
    /// Only those that start before this time. Default: all.
    pub to: Option<String>,
    /// An IANA time zone. Default: UTC.
    pub tz: Option<String>,
    /// Only those of the endpoint of this name.
    pub endpoint: Option<String>,
    /// Only this kind, such as `down` or `saturation`.
    pub kind: Option<String>,
    /// Only this severity or a worse one: `info`, `warning` or `critical`.
    pub severity: Option<String>,
    /// `open` or `closed`.
    pub state: Option<String>,
    /// How many to give. Open ones are taken first, and then the newest. Default and maximum: 10,000.
    pub limit: Option<usize>,
    /// How many to pass over, in that same order.
    pub offset: Option<usize>,
}

impl Service {
    /// Open incidents come first, and then the newest.
    pub async fn all_incidents(&self, params: &IncidentParams) -> ServiceResult<FoundIncidents> {
        let range = unbounded_range(&params.times())?;
        let endpoint = match given(&params.endpoint) {
            Some(name) => Some(self.reader(name).await?.id),
            None => None,
        };
        let least =
            choice("severity", &params.severity, SEVERITIES.map(|severity| (severity.name(), severity)))?;
        let filter = IncidentFilter {
            range,
            endpoint,
            kind: choice("kind", &params.kind, IncidentKind::ALL.iter().map(|kind| (kind.name(), *kind)))?,
            severities: SEVERITIES.into_iter().filter(|severity| Some(*severity) >= least).collect(),
            is_open: choice("state", &params.state, [("open", true), ("closed", false)])?,
            offset: params.offset.unwrap_or(0),
            limit: params.limit.unwrap_or(MAX_LIMIT).min(MAX_LIMIT),
        };
        Ok(self.app.store.find_incidents(&filter).await?)
    }

    /// As the API gives them: oldest first, like one endpoint's, and each with its `endpoint`.
    pub async fn all_incidents_json(&self, params: &IncidentParams) -> ServiceResult<Json> {
        let (zone, mut found) = (zone_of(&params.times())?, self.all_incidents(params).await?);
        found.incidents.sort_by_key(|found| found.incident.start);
        let with_endpoint = |found: &FoundIncident| {
            let mut json = json!(found.incident.to_json(&zone));
            json["endpoint"] = json!(found.endpoint);
            json
        };
        Ok(
            json!({"incidents": found.incidents.iter().map(with_endpoint).collect::<Vec<_>>(), "total": found.total}),
        )
    }
}

impl IncidentParams {
    fn times(&self) -> Params {
        Params { from: self.from.clone(), to: self.to.clone(), tz: self.tz.clone(), ..Params::default() }
    }
}

/// Reads a parameter that must be one of a few names.
fn choice<T: Copy>(
    parameter: &str,
    typed: &Option<String>,
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> ServiceResult<Option<T>> {
    let Some(typed) = given(typed) else { return Ok(None) };
    let (names, values): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
    let place = names.iter().position(|name| name.eq_ignore_ascii_case(&typed.replace([' ', '-'], "_")));
    place.map(|place| Some(values[place])).ok_or_else(|| {
        let advice = suggestion(typed, names.iter().copied(), &format!("use one of {}", names.join(", ")));
        ServiceError::Invalid(format!("there is no {parameter} {typed:?}{advice}"))
    })
}

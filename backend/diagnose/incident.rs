//! What the rules report.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::Evidence;
use crate::query::format_time;
use crate::signal::{Millis, TimeRange, UnixMs};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    Down,
    Restart,
    Stall,
    Saturation,
    KvPressure,
    CacheCollapse,
    Speculation,
    Errors,
    Imbalance,
    Gpu,
    Regression,
    MixedReplicas,
    SloBurn,
    /// A rule that the user wrote.
    Threshold,
}

impl IncidentKind {
    /// As in the API and in alerts.
    pub const fn name(self) -> &'static str {
        self.words().0
    }

    pub const fn title(self) -> &'static str {
        self.words().1
    }

    const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Down => ("down", "Down"),
            Self::Restart => ("restart", "Restart"),
            Self::Stall => ("stall", "Stall"),
            Self::Saturation => ("saturation", "Saturation"),
            Self::KvPressure => ("kv_pressure", "KV cache pressure"),
            Self::CacheCollapse => ("cache_collapse", "Prefix cache collapse"),
            Self::Speculation => ("speculation", "Speculation not paying"),
            Self::Errors => ("errors", "Error burst"),
            Self::Imbalance => ("imbalance", "Replica imbalance"),
            Self::Gpu => ("gpu", "GPU fault"),
            Self::Regression => ("regression", "Latency regression"),
            Self::MixedReplicas => ("mixed_replicas", "Mixed replicas"),
            Self::SloBurn => ("slo_burn", "Objective at risk"),
            Self::Threshold => ("threshold", "Threshold rule"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// An event or a piece of advice. It sends no alert and leaves the endpoint's status alone.
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

/// Only `replicas` holds addresses, so everything else may be shown through a share link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// Follows from what happened and when, so diagnosing the same data again gives the same id.
    pub id: String,
    pub kind: IncidentKind,
    pub severity: Severity,
    pub start: UnixMs,
    /// `None` while it is open.
    pub end: Option<UnixMs>,
    /// The names of the targets affected. Empty where it concerns the endpoint as a whole.
    pub replicas: Vec<String>,
    pub summary: String,
    pub evidence: Evidence,
    /// Flags and commands stand between backticks.
    pub remedy: String,
    /// Conditions that this one explains, and that were therefore not reported by themselves.
    pub symptoms: Vec<Symptom>,
    /// How often it has opened: a repeat soon after its end reopens it.
    pub openings: u32,
    /// No measurement can clear it, so it ends when it is acknowledged.
    pub ends_when_acknowledged: bool,
    pub acknowledged: Option<Acknowledgement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Symptom {
    pub kind: IncidentKind,
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub at: UnixMs,
    /// `None` on a server without sign-in.
    pub by: Option<String>,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
#[schema(as = Incident)]
pub struct IncidentJson {
    pub id: String,
    pub kind: IncidentKind,
    pub severity: Severity,
    /// RFC 3339.
    pub start: String,
    /// Null while it is open.
    pub end: Option<String>,
    /// The replica affected, if there is exactly one.
    pub replica: Option<String>,
    pub replicas: Vec<String>,
    pub summary: String,
    /// Figures by name. As with columns, numbers are in base units and a name ends in its unit.
    #[schema(value_type = Object)]
    pub evidence: serde_json::Map<String, serde_json::Value>,
    pub remedy: String,
    pub symptoms: Vec<Symptom>,
    /// When it was acknowledged.
    pub acknowledged: Option<String>,
}

impl Incident {
    pub fn is_open(&self) -> bool {
        self.end.is_none()
    }

    /// The replica affected, if there is exactly one.
    pub fn replica(&self) -> Option<&str> {
        match self.replicas.as_slice() {
            [only] => Some(only),
            _ => None,
        }
    }

    /// As the API and webhooks give it.
    pub fn to_json(&self, zone: &TimeZone) -> IncidentJson {
        let time = |moment| format_time(moment, zone);
        IncidentJson {
            id: self.id.clone(),
            kind: self.kind,
            severity: self.severity,
            start: time(self.start),
            end: self.end.map(time),
            replica: self.replica().map(str::to_owned),
            replicas: self.replicas.clone(),
            summary: self.summary.clone(),
            evidence: self.evidence.to_json(),
            remedy: self.remedy.clone(),
            symptoms: self.symptoms.clone(),
            acknowledged: self.acknowledged.as_ref().map(|acknowledged| time(acknowledged.at)),
        }
    }

    /// The time it covers. An open incident lasts until `now`.
    pub fn span(&self, now: UnixMs) -> TimeRange {
        TimeRange::new(self.start, self.end.unwrap_or(now).max(self.start))
    }

    /// A range that shows it with its lead-up and its aftermath.
    pub fn surroundings(&self, now: UnixMs) -> TimeRange {
        let span = self.span(now);
        let margin = Millis(span.length().0 / 2).max(Millis::minutes(2));
        TimeRange::new((span.from - margin).floor(Millis::MINUTE), (span.to + margin).ceil(Millis::MINUTE))
    }
}

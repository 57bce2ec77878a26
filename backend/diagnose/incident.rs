//! An incident, as it is stored and as the API gives it.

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
    CpuOffload,
}

impl IncidentKind {
    pub const ALL: &[Self] = &[
        Self::Down,
        Self::Restart,
        Self::Stall,
        Self::Saturation,
        Self::KvPressure,
        Self::CacheCollapse,
        Self::Speculation,
        Self::Errors,
        Self::Imbalance,
        Self::Gpu,
        Self::Regression,
        Self::MixedReplicas,
        Self::CpuOffload,
        Self::SloBurn,
        Self::Threshold,
    ];

    /// Returns the name that the API and alerts use.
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
            Self::CpuOffload => ("cpu_offload", "Model on the CPU"),
            Self::Threshold => ("threshold", "Threshold rule"),
        }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// An event or a piece of advice. It sends no alert and leaves the endpoint's status alone.
    #[default]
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

/// Why an incident ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    /// The condition stopped holding.
    Recovered,
    /// The process that had the condition was replaced.
    Restarted,
    /// The endpoint has no requests to judge.
    Idle,
    /// Scraping was paused.
    Paused,
    /// The endpoint, the target or the rule was removed, or the kind is now ignored.
    Removed,
    /// Another incident took its place.
    Superseded,
    /// No measurement could clear it, and somebody acknowledged it.
    Acknowledged,
}

impl Resolution {
    /// Returns the words that an alert or a page uses for it.
    pub const fn words(self) -> &'static str {
        match self {
            Self::Recovered => "recovered",
            Self::Restarted => "the engine restarted",
            Self::Idle => "the endpoint went idle",
            Self::Paused => "scraping was paused",
            Self::Removed => "the target or rule was removed",
            Self::Superseded => "another incident took its place",
            Self::Acknowledged => "acknowledged",
        }
    }
}

/// One unbroken time in which an incident's condition held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spell {
    pub start: UnixMs,
    /// This is `None` while the condition holds.
    pub end: Option<UnixMs>,
    pub summary: String,
}

/// Only `replicas` holds addresses, so everything else may be shown through a share link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// The id follows from what happened and when, so diagnosing the same data again gives the same id.
    pub id: String,
    pub kind: IncidentKind,
    pub severity: Severity,
    pub start: UnixMs,
    /// This is `None` while it is open.
    pub end: Option<UnixMs>,
    /// The oldest spell comes first. The summary, the evidence and the remedy are those of the last one.
    #[serde(default)]
    pub spells: Vec<Spell>,
    /// It is open, but its last spell is over.
    #[serde(default)]
    pub recovering: bool,
    #[serde(default)]
    pub resolution: Option<Resolution>,
    /// The names of the targets affected. It is empty where it concerns the endpoint as a whole.
    pub replicas: Vec<String>,
    pub summary: String,
    pub evidence: Evidence,
    /// Flags and commands are written between backticks.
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
    /// This is `None` on a server without sign-in.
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
    /// The times in which its condition held, oldest first. The summary describes the last one.
    pub spells: Vec<SpellJson>,
    /// It is open, but its condition has stopped holding.
    pub recovering: bool,
    /// Why it ended. Null while it is open, and for incidents that release 0.1.0 ended.
    pub resolution: Option<Resolution>,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
#[schema(as = Spell)]
pub struct SpellJson {
    /// RFC 3339.
    pub start: String,
    /// Null while the condition holds.
    pub end: Option<String>,
    pub summary: String,
}

impl Incident {
    pub fn is_open(&self) -> bool {
        self.end.is_none()
    }

    /// Returns its heading. A `down` that is only a warning is a server whose metrics cannot be read.
    pub fn title(&self) -> &'static str {
        match (self.kind, self.severity) {
            (IncidentKind::Down, Severity::Warning)
                if self.evidence.has_text("pod_state", "Unschedulable") =>
            {
                "Pod cannot be scheduled"
            }
            (IncidentKind::Down, Severity::Warning) => "Metrics cannot be read",
            (IncidentKind::Restart, Severity::Critical) => "Crash loop",
            (kind, _) => kind.title(),
        }
    }

    /// Makes the spells agree with `start` and `end`. Release 0.1.0 stored no spells, and the store can
    /// end an incident by itself.
    pub fn align_spells(&mut self) {
        if self.spells.is_empty() {
            self.spells.push(Spell { start: self.start, end: self.end, summary: self.summary.clone() });
        }
        if let Some((last, end)) = self.spells.last_mut().zip(self.end) {
            last.end.get_or_insert(end.max(last.start));
            self.recovering = false;
        }
    }

    /// Returns the replica affected, if there is exactly one.
    pub fn replica(&self) -> Option<&str> {
        match self.replicas.as_slice() {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Converts it to the form that the API and webhooks give.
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
            spells: (self.spells.iter())
                .map(|spell| SpellJson {
                    start: time(spell.start),
                    end: spell.end.map(time),
                    summary: spell.summary.clone(),
                })
                .collect(),
            recovering: self.recovering,
            resolution: self.resolution,
        }
    }

    /// Returns the time of each spell. Only these times are shaded, counted or left out of baselines.
    pub fn spans(&self, now: UnixMs) -> impl DoubleEndedIterator<Item = TimeRange> + Clone + '_ {
        self.spells
            .iter()
            .map(move |spell| TimeRange::new(spell.start, spell.end.unwrap_or(now).max(spell.start)))
    }

    /// Returns how long its condition held, over all of its spells.
    pub fn duration(&self, now: UnixMs) -> Millis {
        self.spans(now).fold(Millis::ZERO, |total, span| total + span.length())
    }

    /// Returns the time from its first spell to its last, with the time between them. An open incident
    /// lasts until `now`.
    pub fn span(&self, now: UnixMs) -> TimeRange {
        TimeRange::new(self.start, self.end.unwrap_or(now).max(self.start))
    }

    /// Returns a range that shows it with some time before and after.
    pub fn surroundings(&self, now: UnixMs) -> TimeRange {
        let span = self.span(now);
        let margin = Millis(span.length().0 / 2).max(Millis::minutes(2));
        TimeRange::new((span.from - margin).floor(Millis::MINUTE), (span.to + margin).ceil(Millis::MINUTE))
    }
}

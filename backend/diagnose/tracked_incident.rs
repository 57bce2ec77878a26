//! One incident while it can still change: who is affected, its spells, and which finding describes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lifecycle::Condition;
use super::rules::Finding;
use super::summary::Summary;
use super::{Evidence, Incident, IncidentKind, Resolution, Severity, Spell};
use crate::signal::{Millis, TimeRange, UnixMs};

/// A repeat this soon after an incident cleared reopens it.
pub const REOPEN_WITHIN: Millis = Millis::minutes(10);
/// An incident with this many spells is not reopened, and a repeat becomes a new incident.
const MAX_SPELLS: usize = 100;
/// A fleet's incident names no more replicas than this.
const MAX_REPLICAS: usize = 50;

/// A replica, a GPU or a rule that keeps an incident open.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    /// The replicas that the condition is true of.
    pub replicas: Vec<String>,
    /// The target whose scrapes show the condition.
    pub target: Option<String>,
    /// The condition has stopped holding, but not for long enough to clear.
    is_recovering: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrackedIncident {
    pub incident: Incident,
    pub members: BTreeMap<String, Member>,
    /// The latest finding of the member that is hit hardest now, with that member's key.
    #[serde(default)]
    latest: Option<(String, Finding)>,
    /// The heaviest finding of the current spell, which describes the spell once it is over.
    #[serde(default)]
    worst: Option<Finding>,
    /// The end of the step that gave `worst`.
    #[serde(default)]
    worst_until: UnixMs,
    /// The latest time at which the condition stopped holding for a member.
    over_since: UnixMs,
    /// When the last member cleared, which can be minutes after the incident's end.
    pub cleared: UnixMs,
}

impl TrackedIncident {
    pub fn new(identity: &str, kind: IncidentKind, start: UnixMs) -> Self {
        let incident = Incident {
            id: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(identity.as_bytes())),
            kind,
            severity: Severity::Info,
            start,
            end: None,
            spells: Vec::new(),
            recovering: false,
            resolution: None,
            replicas: Vec::new(),
            summary: String::new(),
            evidence: Evidence::default(),
            remedy: String::new(),
            symptoms: Vec::new(),
            openings: 0,
            ends_when_acknowledged: false,
            acknowledged: None,
        };
        Self {
            incident,
            members: BTreeMap::new(),
            latest: None,
            worst: None,
            worst_until: start,
            over_since: start,
            cleared: start,
        }
    }

    /// Completes an incident that release 0.1.0 stored, which has no spells and no findings.
    pub fn upgrade(&mut self) {
        self.incident.align_spells();
        let Incident { start, severity, summary, evidence, remedy, .. } = self.incident.clone();
        let summary = Summary::of_event(summary);
        self.worst = Some(Finding { since: start, severity, weight: f64::MIN, summary, evidence, remedy });
    }

    /// Says whether the finding belongs to this incident. A milder repeat does not, because its words
    /// would replace those of the more severe spell.
    pub fn is_continued_by(&self, finding: &Finding) -> bool {
        !self.members.is_empty()
            || (!self.incident.ends_when_acknowledged
                && finding.since - self.cleared <= REOPEN_WITHIN
                && finding.severity >= self.incident.severity
                && self.incident.spells.len() < MAX_SPELLS)
    }

    /// Records that the condition holds. Returns whether the incident opened or became more severe.
    pub fn fire(&mut self, condition: &Condition<'_>, finding: Finding, now: UnixMs) -> bool {
        let (opens, severity_before) = (self.members.is_empty(), self.incident.severity);
        if !self.holds() {
            self.begin_spell(finding.since);
        }
        self.incident.openings += u32::from(opens);
        self.add_member(condition);

        let is_as_bad =
            |other: &Finding| (finding.severity, finding.weight) >= (other.severity, other.weight);
        if self.worst.as_ref().is_none_or(is_as_bad) {
            (self.worst, self.worst_until) = (Some(finding.clone()), now);
        }
        if self.latest.as_ref().is_none_or(|(member, other)| member == condition.member || is_as_bad(other)) {
            self.latest = Some((condition.member.to_owned(), finding));
        }
        self.describe();
        opens || self.incident.severity > severity_before
    }

    /// Records that the condition has not held for the member since then. Returns whether that is news.
    pub fn recover(&mut self, key: &str, since: UnixMs) -> bool {
        let Some(member) = self.members.get_mut(key).filter(|member| !member.is_recovering) else {
            return false;
        };
        member.is_recovering = true;
        self.over_since = self.over_since.max(since);
        self.latest.take_if(|(member, _)| member == key);
        self.describe();
        true
    }

    /// Takes the member out of the incident. Returns whether that ended the incident.
    pub fn clear(&mut self, key: &str, since: UnixMs, now: UnixMs, resolution: Resolution) -> bool {
        let had_recovered = !self.recover(key, since);
        if self.members.remove(key).is_none() || !self.members.is_empty() {
            return false;
        }
        self.cleared = now;
        if self.incident.ends_when_acknowledged {
            return false;
        }
        self.incident.end = Some(self.over_since);
        self.incident.resolution = Some(if had_recovered { Resolution::Recovered } else { resolution });
        self.describe();
        true
    }

    fn holds(&self) -> bool {
        self.members.values().any(|member| !member.is_recovering)
    }

    /// Adds a spell, or continues the earlier spells that reach up to `since`.
    fn begin_spell(&mut self, since: UnixMs) {
        let spells = &mut self.incident.spells;
        let kept =
            spells.partition_point(|spell| spell.end.is_some_and(|end| end < since)).min(MAX_SPELLS - 1);
        let continued = spells.get(kept).map(|spell| spell.start);
        if continued.is_none() {
            self.worst = None;
        }
        spells.truncate(kept);
        spells.push(Spell { start: continued.unwrap_or(since), end: None, summary: String::new() });
        (self.incident.end, self.incident.resolution) = (None, None);
    }

    fn add_member(&mut self, condition: &Condition<'_>) {
        if let Some(member) = self.members.get_mut(condition.member) {
            member.is_recovering = false;
            return;
        }
        let replicas = condition.replicas.unwrap_or_default().to_vec();
        let member = Member { replicas, target: condition.target.map(str::to_owned), is_recovering: false };
        self.members.insert(condition.member.to_owned(), member);
        let named = &mut self.incident.replicas;
        let is_new = |target: &&str| named.len() < MAX_REPLICAS && named.iter().all(|known| known != target);
        if let Some(target) = condition.target.filter(is_new) {
            named.push(target.to_owned());
        }
    }

    /// Writes the incident's words: the latest state while the condition holds, and afterwards the
    /// account of the whole spell.
    fn describe(&mut self) {
        let holds = self.holds() || self.incident.ends_when_acknowledged;
        let Some(worst) = &self.worst else { return };
        // Of several events, such as XID codes, the worst matters more than the latest.
        let latest =
            self.latest.as_ref().map(|(_, latest)| latest).filter(|latest| !latest.summary.is_of_event());
        let (shown, text) = match latest {
            Some(latest) if holds => (latest, &latest.summary.present),
            _ => (worst, &worst.summary.past),
        };
        let incident = &mut self.incident;
        incident.recovering = !holds && !self.members.is_empty();
        let whose = if incident.replicas.len() > 1 {
            "These figures are from the replica that was hit hardest."
        } else {
            ""
        };
        let text = format!("{text} {whose}").trim_end().to_owned();
        let state = if incident.recovering { "Recovering. " } else { "" };
        incident.summary = format!("{state}{text}");
        incident.severity = incident.severity.max(worst.severity);
        incident.evidence.clone_from(&shown.evidence);
        // In a fleet, the replica that was hit hardest may have been affected for only a part of the spell.
        if !holds
            && incident.replicas.len() > 1
            && worst.since < self.worst_until
            && !worst.evidence.has_period()
        {
            incident.evidence = worst.evidence.clone().period(TimeRange::new(worst.since, self.worst_until));
        }
        incident.remedy.clone_from(&shown.remedy);
        if let Some(spell) = incident.spells.last_mut() {
            spell.end = (!holds).then_some(self.over_since.max(spell.start));
            spell.summary = text;
        }
    }
}

//! Turns the rules' verdicts into incidents. A cause gets one incident, its symptoms get none, and a
//! condition that comes and goes stays one incident.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rules::{Finding, Verdict};
use super::tracked_incident::{Member, REOPEN_WITHIN, TrackedIncident};
use super::{Incident, IncidentKind, Resolution, Severity, Symptom};
use crate::signal::{Millis, TimeRange, UnixMs};

/// Returns the kinds that explain this one, where both are true of one replica.
fn causes(kind: IncidentKind) -> &'static [IncidentKind] {
    use IncidentKind::*;
    match kind {
        Down | Restart | CpuOffload => &[MixedReplicas],
        Stall | Gpu | Errors => &[MixedReplicas, Down, Stall],
        Imbalance | KvPressure => &[MixedReplicas, Down, Stall, Gpu],
        CacheCollapse => &[MixedReplicas, KvPressure],
        Saturation => &[MixedReplicas, Down, Stall, Gpu, Imbalance, KvPressure],
        Regression => &[
            MixedReplicas,
            Down,
            Stall,
            Gpu,
            CpuOffload,
            Imbalance,
            KvPressure,
            Saturation,
            CacheCollapse,
            Speculation,
        ],
        // Somebody asked to be alerted about objectives and thresholds, so nothing hides them.
        MixedReplicas | Speculation | SloBurn | Threshold => &[],
    }
}

/// What a verdict is about.
#[derive(Clone, Copy)]
pub struct Condition<'a> {
    pub kind: IncidentKind,
    /// Verdicts of the same kind and group make one incident, so a fleet that saturates makes one.
    pub group: &'a str,
    /// The replica, GPU or rule within the group. The incident is open while it has any member.
    pub member: &'a str,
    /// The target to name in the incident.
    pub target: Option<&'a str>,
    /// The replicas that it is true of, or `None` for all of them.
    pub replicas: Option<&'a [String]>,
}

/// What the store has to be told.
#[derive(Debug, Default)]
pub struct Changes {
    pub incidents: BTreeMap<String, Incident>,
    /// The ids of restarts that turned out to be several replicas behind one URL.
    pub withdrawn: Vec<String>,
    /// An incident opened, closed or became more severe. New figures alone do not set this.
    pub state_changed: bool,
}

/// An endpoint's open incidents, and the closed ones that can still be reopened.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct IncidentTracker {
    /// This makes the ids of different endpoints differ.
    salt: String,
    /// The inner key is the `Condition::group`.
    tracked: BTreeMap<IncidentKind, BTreeMap<String, TrackedIncident>>,
    #[serde(skip)]
    changes: Changes,
}

impl IncidentTracker {
    pub fn new(salt: String) -> Self {
        Self { salt, ..Self::default() }
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Completes the incidents of a state that release 0.1.0 stored.
    pub fn upgrade(&mut self) {
        self.tracked.values_mut().flat_map(BTreeMap::values_mut).for_each(TrackedIncident::upgrade);
    }

    pub fn is_open(&self, condition: &Condition<'_>) -> bool {
        let tracked = self.tracked.get(&condition.kind).and_then(|groups| groups.get(condition.group));
        tracked.is_some_and(|tracked| tracked.members.contains_key(condition.member))
    }

    pub fn is_explained(&self, condition: &Condition<'_>) -> bool {
        self.cause(condition).is_some()
    }

    /// `suspects` are the kinds that are true of the same replica but have not lasted long enough yet.
    /// A condition that one of them would explain waits for it.
    pub fn record(
        &mut self,
        condition: &Condition<'_>,
        verdict: Verdict,
        suspects: &[IncidentKind],
        step: TimeRange,
    ) {
        let (finding, is_event) = match verdict {
            Verdict::Quiet | Verdict::Suspect => return,
            Verdict::Recovering(since) => return self.recover(condition, since),
            Verdict::Clears(since) => return self.clear(condition, since, step.from, Resolution::Recovered),
            Verdict::Fires(finding) => (finding, false),
            Verdict::Happened(finding) => (finding, true),
        };
        let must_be_seen = condition.kind == IncidentKind::Gpu && finding.severity == Severity::Critical;
        let may_be_a_symptom = causes(condition.kind).iter().any(|cause| suspects.contains(cause));
        if let Some((kind, group)) = self.cause(condition).filter(|_| !must_be_seen) {
            self.attach(kind, &group, Symptom { kind: condition.kind, summary: finding.summary.past });
            self.clear(condition, step.from, step.from, Resolution::Superseded);
        } else if self.is_open(condition) || !may_be_a_symptom {
            self.fire(condition, finding, must_be_seen, step.to);
            if is_event {
                self.clear(condition, step.to, step.from, Resolution::Recovered);
            }
        }
    }

    /// Takes one member out of its incident. The condition held until `since`, and `now` is when that
    /// became certain.
    pub fn clear(&mut self, condition: &Condition<'_>, since: UnixMs, now: UnixMs, resolution: Resolution) {
        let tracked =
            self.tracked.get_mut(&condition.kind).and_then(|groups| groups.get_mut(condition.group));
        if let Some(tracked) = tracked.filter(|tracked| tracked.members.contains_key(condition.member)) {
            let ended = tracked.clear(condition.member, since, now, resolution);
            self.changes.note(&tracked.incident, ended);
        }
    }

    /// Takes every member that passes the test out of its incident. The test is given its kind and key.
    pub fn clear_where(
        &mut self,
        test: impl Fn(IncidentKind, &str, &Member) -> bool,
        since: UnixMs,
        resolution: Resolution,
    ) {
        for tracked in self.tracked.values_mut().flat_map(BTreeMap::values_mut) {
            let members =
                tracked.members.iter().filter(|(key, member)| test(tracked.incident.kind, key, member));
            for key in members.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                let ended = tracked.clear(&key, since, since, resolution);
                self.changes.note(&tracked.incident, ended);
            }
        }
    }

    /// Forgets incidents that can no longer be reopened. A rule can date a finding up to an hour back.
    pub fn forget_closed(&mut self, now: UnixMs) {
        for groups in self.tracked.values_mut() {
            groups.retain(|_, tracked| !tracked.members.is_empty() || tracked.cleared > now - Millis::HOUR);
        }
    }

    /// Returns the kind and group of an open incident that explains the condition.
    fn cause(&self, condition: &Condition<'_>) -> Option<(IncidentKind, String)> {
        let concerns = |member: &Member| {
            condition.replicas.is_none_or(|ours| member.replicas.iter().any(|replica| ours.contains(replica)))
        };
        causes(condition.kind).iter().filter(|kind| **kind != condition.kind).find_map(|kind| {
            let mut groups = self.tracked.get(kind)?.iter();
            let (group, _) = groups.find(|(_, tracked)| tracked.members.values().any(concerns))?;
            Some((*kind, group.clone()))
        })
    }

    fn attach(&mut self, kind: IncidentKind, group: &str, symptom: Symptom) {
        let Some(tracked) = self.tracked.get_mut(&kind).and_then(|groups| groups.get_mut(group)) else {
            return;
        };
        let symptoms = &mut tracked.incident.symptoms;
        match symptoms.iter_mut().find(|known| known.kind == symptom.kind) {
            Some(known) => *known = symptom,
            None => symptoms.push(symptom),
        }
        self.changes.note(&tracked.incident, false);
    }

    fn fire(
        &mut self,
        condition: &Condition<'_>,
        finding: Finding,
        ends_when_acknowledged: bool,
        now: UnixMs,
    ) {
        if condition.kind == IncidentKind::MixedReplicas {
            self.withdraw_restart(condition.group, finding.since);
        }
        let groups = self.tracked.entry(condition.kind).or_default();
        if !groups.get(condition.group).is_some_and(|tracked| tracked.is_continued_by(&finding)) {
            // The id is made from an ordinal and not from the replica's name, because ids are shown to
            // people who may not see addresses.
            let ordinal = groups.values().filter(|tracked| tracked.incident.start == finding.since).count();
            let identity = format!("{} {} {} {ordinal}", self.salt, condition.kind.name(), finding.since.0);
            let new = TrackedIncident::new(&identity, condition.kind, finding.since);
            groups.insert(condition.group.to_owned(), new);
        }
        let Some(tracked) = groups.get_mut(condition.group) else { return };
        tracked.incident.ends_when_acknowledged |= ends_when_acknowledged;
        let state_changed = tracked.fire(condition, finding, now);
        self.changes.note(&tracked.incident, state_changed);
    }

    fn recover(&mut self, condition: &Condition<'_>, since: UnixMs) {
        if let Some(tracked) =
            self.tracked.get_mut(&condition.kind).and_then(|groups| groups.get_mut(condition.group))
            && tracked.recover(condition.member, since)
        {
            self.changes.note(&tracked.incident, false);
        }
    }

    /// The first change of identity at a load balancer's URL looks just like a restart.
    fn withdraw_restart(&mut self, replica: &str, mixed_since: UnixMs) {
        let Some(restarts) = self.tracked.get_mut(&IncidentKind::Restart) else { return };
        let was_misread = |tracked: &TrackedIncident| {
            tracked.incident.severity == Severity::Info && mixed_since - tracked.cleared <= REOPEN_WITHIN
        };
        if restarts.get(replica).is_some_and(was_misread)
            && let Some(tracked) = restarts.remove(replica)
        {
            self.changes.incidents.remove(&tracked.incident.id);
            self.changes.withdrawn.push(tracked.incident.id);
        }
    }
}

impl Changes {
    pub fn merge(&mut self, later: Self) {
        self.incidents.retain(|id, _| !later.withdrawn.contains(id));
        self.incidents.extend(later.incidents);
        self.withdrawn.extend(later.withdrawn);
        self.state_changed |= later.state_changed;
    }

    fn note(&mut self, incident: &Incident, state_changed: bool) {
        self.incidents.insert(incident.id.clone(), incident.clone());
        self.state_changed |= state_changed;
    }
}

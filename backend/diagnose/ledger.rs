//! Turns verdicts into incidents: one for a cause, none for its symptoms, and no flapping.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rules::{Finding, Verdict};
use super::{Incident, IncidentKind, Severity, Symptom};
use crate::signal::{Millis, TimeRange, UnixMs};

/// A repeat this soon after an incident cleared reopens it.
const REOPEN_WITHIN: Millis = Millis::minutes(10);
/// A fleet's incident names no more replicas than this.
const MAX_REPLICAS: usize = 50;

/// The kinds that explain this one, where both are true of one replica.
fn causes(kind: IncidentKind) -> &'static [IncidentKind] {
    use IncidentKind::*;
    match kind {
        Down | Restart => &[MixedReplicas],
        Stall | Gpu | Errors => &[MixedReplicas, Down, Stall],
        Imbalance | KvPressure => &[MixedReplicas, Down, Stall, Gpu],
        CacheCollapse => &[MixedReplicas, KvPressure],
        Saturation => &[MixedReplicas, Down, Stall, Gpu, Imbalance, KvPressure],
        Regression => {
            &[MixedReplicas, Down, Stall, Gpu, Imbalance, KvPressure, Saturation, CacheCollapse, Speculation]
        }
        // Objectives and thresholds are alerts that somebody asked for.
        MixedReplicas | Speculation | SloBurn | Threshold => &[],
    }
}

/// What a verdict is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub kind: IncidentKind,
    /// Verdicts of one kind and case make one incident, so a fleet that saturates makes one.
    pub case: &'a str,
    /// Within the case. The incident is open while any member is.
    pub member: &'a str,
    /// The target to name in the incident.
    pub target: Option<&'a str>,
    /// The replicas that it is true of; `None` for all of them.
    pub replicas: Option<&'a [String]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Case {
    incident: Incident,
    /// Each with the replicas that it is true of.
    members: BTreeMap<String, Vec<String>>,
    weight: f64,
    over_since: UnixMs,
    /// When its last member cleared, which can be minutes after the incident's end.
    cleared: UnixMs,
}

/// What the store has to be told.
#[derive(Debug, Default)]
pub struct Changes {
    pub incidents: BTreeMap<String, Incident>,
    /// The ids of restarts that turned out to be one URL's several replicas.
    pub withdrawn: Vec<String>,
    /// Something opened, closed or got worse, and did not merely get new figures.
    pub turned: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ledger {
    /// Keeps the ids of different endpoints apart.
    salt: String,
    cases: BTreeMap<IncidentKind, BTreeMap<String, Case>>,
    #[serde(skip)]
    changes: Changes,
}

impl Ledger {
    pub fn new(salt: String) -> Self {
        Self { salt, cases: BTreeMap::new(), changes: Changes::default() }
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    pub fn is_open(&self, subject: &Subject<'_>) -> bool {
        let case = self.cases.get(&subject.kind).and_then(|cases| cases.get(subject.case));
        case.is_some_and(|case| case.members.contains_key(subject.member))
    }

    pub fn is_explained(&self, subject: &Subject<'_>) -> bool {
        self.cause(subject).is_some()
    }

    /// `suspects` are the kinds that are true of the subject but have not yet lasted.
    pub fn enter(
        &mut self,
        subject: &Subject<'_>,
        verdict: Verdict,
        suspects: &[IncidentKind],
        step: TimeRange,
    ) {
        let (finding, is_event) = match verdict {
            Verdict::Quiet | Verdict::Suspect => return,
            Verdict::Clears(since) => return self.clear(subject, since, step.from),
            Verdict::Fires(finding) => (finding, false),
            Verdict::Happened(finding) => (finding, true),
        };
        let must_be_seen = subject.kind == IncidentKind::Gpu && finding.severity == Severity::Critical;
        if let Some((kind, case)) = self.cause(subject).filter(|_| !must_be_seen) {
            self.attach(kind, &case, Symptom { kind: subject.kind, summary: finding.summary });
            self.clear(subject, step.from, step.from);
        } else if self.is_open(subject) || !causes(subject.kind).iter().any(|cause| suspects.contains(cause))
        {
            self.fire(subject, finding, must_be_seen);
            if is_event {
                self.clear(subject, step.to, step.from);
            }
        }
    }

    /// Clears the members that pass the test: a replica that has left, a rule that was removed.
    pub fn dismiss(&mut self, test: impl Fn(IncidentKind, &str) -> bool, since: UnixMs) {
        for (kind, cases) in &mut self.cases {
            for case in cases.values_mut() {
                if case.members.extract_if(.., |member, _| test(*kind, member)).count() > 0 {
                    case.member_cleared(since, since, &mut self.changes);
                }
            }
        }
    }

    /// Forgets incidents that can no longer be reopened. Rules date a finding up to an hour back.
    pub fn tidy(&mut self, now: UnixMs) {
        for cases in self.cases.values_mut() {
            cases.retain(|_, case| !case.members.is_empty() || now - case.cleared < Millis::HOUR);
        }
    }

    fn cause(&self, subject: &Subject<'_>) -> Option<(IncidentKind, String)> {
        let concerns = |replicas: &Vec<String>| {
            subject.replicas.is_none_or(|ours| replicas.iter().any(|replica| ours.contains(replica)))
        };
        causes(subject.kind).iter().filter(|kind| **kind != subject.kind).find_map(|kind| {
            let (key, _) =
                self.cases.get(kind)?.iter().find(|(_, case)| case.members.values().any(concerns))?;
            Some((*kind, key.clone()))
        })
    }

    fn attach(&mut self, kind: IncidentKind, key: &str, symptom: Symptom) {
        let Some(case) = self.cases.get_mut(&kind).and_then(|cases| cases.get_mut(key)) else { return };
        if case.incident.symptoms.iter().all(|known| known.kind != symptom.kind) {
            case.incident.symptoms.push(symptom);
            self.changes.note(&case.incident, false);
        }
    }

    fn fire(&mut self, subject: &Subject<'_>, finding: Finding, ends_when_acknowledged: bool) {
        if subject.kind == IncidentKind::MixedReplicas {
            self.withdraw_restart(subject.case, finding.since);
        }
        let cases = self.cases.entry(subject.kind).or_default();
        let continues =
            |case: &Case| !case.members.is_empty() || finding.since - case.cleared <= REOPEN_WITHIN;
        if !cases.get(subject.case).is_some_and(continues) {
            // An ordinal, and not the replica's name: ids are shown to people who may not see addresses.
            let twins = cases.values().filter(|case| case.incident.start == finding.since).count();
            let identity = format!("{} {} {} {twins}", self.salt, subject.kind.name(), finding.since.0);
            cases.insert(subject.case.to_owned(), Case::new(&identity, subject.kind, finding.since));
        }
        let Some(case) = cases.get_mut(subject.case) else { return };
        case.incident.ends_when_acknowledged |= ends_when_acknowledged;
        let (opened, described) = (case.admit(subject), case.describe(finding));
        if opened.is_some() || described.is_some() {
            self.changes.note(&case.incident, opened == Some(true) || described == Some(true));
        }
    }

    fn clear(&mut self, subject: &Subject<'_>, since: UnixMs, now: UnixMs) {
        let case = self.cases.get_mut(&subject.kind).and_then(|cases| cases.get_mut(subject.case));
        if let Some(case) = case
            && case.members.remove(subject.member).is_some()
        {
            case.member_cleared(since, now, &mut self.changes);
        }
    }

    /// The first change of identity at a load balancer's URL looks just like a restart.
    fn withdraw_restart(&mut self, replica: &str, mixed_since: UnixMs) {
        let Some(restarts) = self.cases.get_mut(&IncidentKind::Restart) else { return };
        let misread = |case: &Case| {
            case.incident.severity == Severity::Info && mixed_since - case.cleared <= REOPEN_WITHIN
        };
        if restarts.get(replica).is_some_and(misread)
            && let Some(case) = restarts.remove(replica)
        {
            self.changes.incidents.remove(&case.incident.id);
            self.changes.withdrawn.push(case.incident.id);
        }
    }
}

impl Case {
    fn new(identity: &str, kind: IncidentKind, start: UnixMs) -> Self {
        let incident = Incident {
            id: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(identity.as_bytes())),
            kind,
            severity: Severity::Info,
            start,
            end: None,
            replicas: Vec::new(),
            summary: String::new(),
            evidence: super::Evidence::default(),
            remedy: String::new(),
            symptoms: Vec::new(),
            openings: 0,
            ends_when_acknowledged: false,
            acknowledged: None,
        };
        Self { incident, members: BTreeMap::new(), weight: f64::MIN, over_since: start, cleared: start }
    }

    /// `Some` if the member is new, with whether it opened the incident.
    fn admit(&mut self, subject: &Subject<'_>) -> Option<bool> {
        if self.members.contains_key(subject.member) {
            return None;
        }
        let opens = self.members.is_empty();
        self.members.insert(subject.member.to_owned(), subject.replicas.unwrap_or_default().to_vec());
        let Incident { end, openings, replicas, .. } = &mut self.incident;
        *end = None;
        *openings += u32::from(opens);
        let is_new =
            |target: &&str| replicas.len() < MAX_REPLICAS && replicas.iter().all(|known| known != target);
        if let Some(target) = subject.target.filter(is_new) {
            replicas.push(target.to_owned());
        }
        Some(opens)
    }

    /// `Some` if the finding is the worst so far, with whether it is more severe.
    fn describe(&mut self, finding: Finding) -> Option<bool> {
        let incident = &mut self.incident;
        let is_more_severe = finding.severity > incident.severity;
        if !is_more_severe && (finding.severity < incident.severity || finding.weight < self.weight) {
            return None;
        }
        self.weight = finding.weight;
        incident.severity = finding.severity;
        incident.summary = finding.summary;
        incident.evidence = finding.evidence;
        incident.remedy = finding.remedy;
        Some(is_more_severe)
    }

    fn member_cleared(&mut self, since: UnixMs, now: UnixMs, changes: &mut Changes) {
        self.over_since = self.over_since.max(since);
        if !self.members.is_empty() {
            return;
        }
        if self.incident.ends_when_acknowledged {
            // Only the store knows when it ends, so it is never reopened.
            self.cleared = UnixMs(i64::MIN);
        } else {
            self.cleared = now;
            self.incident.end = Some(self.over_since);
            changes.note(&self.incident, true);
        }
    }
}

impl Changes {
    pub fn absorb(&mut self, later: Self) {
        self.incidents.retain(|id, _| !later.withdrawn.contains(id));
        self.incidents.extend(later.incidents);
        self.withdrawn.extend(later.withdrawn);
        self.turned |= later.turned;
    }

    fn note(&mut self, incident: &Incident, turned: bool) {
        let mut incident = incident.clone();
        if incident.replicas.len() > 1 {
            incident.summary.insert_str(0, "On the replica hit hardest: ");
        }
        self.incidents.insert(incident.id.clone(), incident);
        self.turned |= turned;
    }
}

//! All of one endpoint's rules. It finds the same incidents however its input is cut into tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::attainment::Tally;
use super::ledger::{Changes, Ledger, Subject};
use super::minute::Minute;
use super::reading::Reading;
use super::replica::{self, ReplicaRules};
use super::rolling::{Moment, Pace, median_of_others};
use super::rules::gpu::{Gpu, GpuFault, GpuReading, GpuScene};
use super::rules::imbalance::{Imbalance, Peers, Share};
use super::rules::regression::Regression;
use super::rules::slo_burn::SloBurn;
use super::rules::threshold::Breach;
use super::{IncidentKind, Objective, Roster, ThresholdRule, Thresholds};
use crate::query::{Group, Table};
use crate::signal::{Millis, Signal, TimeRange, UnixMs};

/// A replica or GPU that goes unread for this long, while the rest are read, has been taken away.
const GONE_AFTER_MINUTES: u32 = 5;
const GONE_AFTER: Millis = Millis::minutes(GONE_AFTER_MINUTES as i64);

/// What an endpoint is judged by.
pub struct Criteria<'a> {
    pub thresholds: &'a Thresholds,
    pub is_batch: bool,
    pub scrape_interval: Millis,
    pub objectives: &'a [Objective],
    pub rules: &'a [ThresholdRule],
}

impl Criteria<'_> {
    pub(super) fn reports(&self, kind: IncidentKind) -> bool {
        !self.thresholds.ignore.contains(&kind)
    }

    /// The signals that `Tables::minutes` needs.
    pub fn minute_signals(&self) -> Vec<Signal> {
        let mut signals = [Minute::SIGNALS, Tally::SIGNALS].concat();
        signals.extend(self.objectives.iter().filter_map(|objective| objective.measure.latency()));
        signals.extend(self.rules.iter().flat_map(|rule| rule.column.signals()));
        signals.sort_unstable();
        signals.dedup();
        signals
    }
}

/// One stretch of an endpoint's history.
pub struct Tables {
    /// By replica, in steps that divide a minute.
    pub replicas: Table,
    /// By GPU, in the same steps.
    pub gpus: Option<Table>,
    /// The whole endpoint, for each minute that ends in the stretch.
    pub minutes: Option<Table>,
}

impl Tables {
    pub const REPLICA_SIGNALS: &[Signal] = Reading::SIGNALS;
    pub const GPU_SIGNALS: &[Signal] = &GpuReading::SIGNALS;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Detector {
    ledger: Ledger,
    replicas: BTreeMap<String, ReplicaRules>,
    gpus: BTreeMap<String, Gpu>,
    minutes: Pace,
    /// Minutes with data since the last gap.
    minutes_watched: u32,
    regression: Regression,
    /// By the objective's or rule's own text.
    burns: BTreeMap<String, SloBurn>,
    breaches: BTreeMap<String, Breach>,
}

impl Detector {
    /// `salt` keeps its incidents' ids apart from any other detector's.
    pub fn new(salt: String) -> Self {
        Self {
            ledger: Ledger::new(salt),
            replicas: BTreeMap::new(),
            gpus: BTreeMap::new(),
            minutes: Pace::default(),
            minutes_watched: 0,
            regression: Regression::default(),
            burns: BTreeMap::new(),
            breaches: BTreeMap::new(),
        }
    }

    pub fn take_changes(&mut self) -> Changes {
        self.ledger.take_changes()
    }

    /// Ends every open incident, for an endpoint of which nothing is scraped any more.
    pub fn dismiss_all(&mut self, at: UnixMs) {
        self.ledger.dismiss(|_, _| true, at);
        self.replicas.clear();
    }

    /// Judges the stretch that follows the last one.
    pub fn advance(&mut self, tables: &Tables, roster: &Roster, criteria: &Criteria<'_>) {
        self.drop_unwanted(criteria, tables.replicas.range().from);
        let replicas: Vec<_> = (tables.replicas.groups.iter())
            .filter_map(|group| Some((roster.replicas.get_key_value(&group.key)?, Reading::reader(group))))
            .collect();
        let gpus: Vec<_> = (tables.gpus.iter().flat_map(|table| &table.groups))
            .filter_map(|group| Some((roster.gpus.get_key_value(&group.key)?, GpuReading::reader(group))))
            .collect();
        let whole = tables.minutes.as_ref().and_then(|table| table.groups.first());
        let rule_values: Vec<_> = whole
            .iter()
            .flat_map(|group| criteria.rules.iter().map(|rule| group.values(&rule.column)))
            .collect();
        let mut minutes = tables.minutes.iter().flat_map(Table::steps).enumerate().peekable();

        for (index, step) in tables.replicas.steps().enumerate() {
            let readings: Vec<_> = gpus.iter().filter_map(|(gpu, read)| Some((*gpu, read(index)?))).collect();
            self.judge_gpus(step, &readings, criteria);
            for (replica, read) in &replicas {
                if let Some(reading) = read(index) {
                    let rules = entry(&mut self.replicas, replica.0);
                    rules.observe(*replica, step, &reading, criteria, &mut self.ledger);
                }
            }
            if let Some(((index, minute), whole)) =
                minutes.next_if(|(_, minute)| minute.to <= step.to).zip(whole)
                && let Some(scrapes) = Minute::scrapes(whole, index)
            {
                let moment = self.minutes.moment(minute, scrapes);
                self.judge_imbalance(&moment, roster, criteria);
                self.judge_endpoint(&moment, (whole, index), &rule_values, roster, criteria);
                self.drop_departed(&moment);
            }
        }
    }

    fn judge_gpus(
        &mut self,
        step: TimeRange,
        readings: &[((&String, &super::roster::Gpu), GpuReading)],
        criteria: &Criteria<'_>,
    ) {
        let mut clocks: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
        for ((_, gpu), reading) in readings {
            if let Some((peers, clock)) = gpu.peer_group.as_deref().zip(reading.busy_clock_mhz()) {
                clocks.entry(peers).or_default().push(clock);
            }
        }
        clocks.values_mut().for_each(|clocks| clocks.sort_by(f64::total_cmp));
        for ((uuid, gpu), reading) in readings.iter().filter(|_| criteria.reports(IncidentKind::Gpu)) {
            let peers = gpu.peer_group.as_deref().and_then(|peers| clocks.get(peers));
            let peers_clock_mhz =
                peers.zip(reading.busy_clock_mhz()).and_then(|(all, own)| median_of_others(all, own));
            let scene = GpuScene {
                reading,
                label: &gpu.label,
                uuid,
                peers_clock_mhz,
                thresholds: criteria.thresholds,
            };
            for (fault, verdict) in entry(&mut self.gpus, uuid).observe(step, &scene) {
                let subject = Subject {
                    kind: IncidentKind::Gpu,
                    // A hot machine is one incident, but each XID needs action of its own.
                    case: if fault == GpuFault::Xid { uuid } else { &gpu.target },
                    member: &[uuid, " ", fault.name()].concat(),
                    target: Some(&gpu.target),
                    replicas: Some(&gpu.replicas),
                };
                self.ledger.enter(&subject, verdict, &[], step);
            }
        }
    }

    fn judge_imbalance(&mut self, minute: &Moment, roster: &Roster, criteria: &Criteria<'_>) {
        let mut seen = Vec::new();
        let mut alike: BTreeMap<_, Vec<Share>> = BTreeMap::new();
        for (name, rules) in &mut self.replicas {
            let Some((share, replica)) = rules.imbalance.take_minute().zip(roster.replicas.get(name)) else {
                continue;
            };
            let likeness = Imbalance::is_in_rotation(&share).then(|| (&replica.models, share.likeness()));
            likeness.into_iter().for_each(|likeness| alike.entry(likeness).or_default().push(share));
            seen.push((name, rules, replica.engine, share, likeness));
        }
        let peers: BTreeMap<_, _> =
            alike.into_iter().map(|(like, shares)| (like, Peers::of(&shares))).collect();
        for (name, rules, engine, share, likeness) in seen {
            let own = likeness.and_then(|likeness| Some((share, peers.get(&likeness)?)));
            let verdict = rules.imbalance.judge(minute, own, engine, criteria.thresholds);
            if criteria.reports(IncidentKind::Imbalance) {
                self.ledger.enter(
                    &replica::subject(IncidentKind::Imbalance, name),
                    verdict,
                    &[],
                    minute.step(),
                );
            }
        }
    }

    fn judge_endpoint(
        &mut self,
        moment: &Moment,
        (whole, index): (&Group, usize),
        rule_values: &[Vec<Option<f64>>],
        roster: &Roster,
        criteria: &Criteria<'_>,
    ) {
        let (step, thresholds) = (moment.step(), criteria.thresholds);
        if let Some(minute) =
            Minute::read(whole, index, step).filter(|_| criteria.reports(IncidentKind::Regression))
        {
            let subject = endpoint_subject(IncidentKind::Regression, "");
            let disturbed = self.ledger.is_explained(&subject);
            let verdict = self.regression.observe(&minute, disturbed, roster.engine(), thresholds);
            self.ledger.enter(&subject, verdict, &[], step);
        }
        for objective in criteria.objectives.iter().filter(|_| criteria.reports(IncidentKind::SloBurn)) {
            let (Some(tally), name) = (Tally::of(objective, whole, index), objective.to_string()) else {
                continue;
            };
            let verdict = entry(&mut self.burns, &name).observe(step, objective, tally, thresholds);
            self.ledger.enter(&endpoint_subject(IncidentKind::SloBurn, &name), verdict, &[], step);
        }
        let is_whole = Minute::is_whole(whole, index, criteria.scrape_interval);
        for (rule, values) in criteria.rules.iter().zip(rule_values) {
            // A total over more or less than a minute misleads, and a few seconds are no minute's streak.
            if (rule.column.is_total() && is_whole == Some(false))
                || (moment.after_gap && is_whole != Some(true))
            {
                continue;
            }
            let (Some(&Some(value)), name) = (values.get(index), rule.to_string()) else { continue };
            let verdict = entry(&mut self.breaches, &name).observe(step, rule, value);
            self.ledger.enter(&endpoint_subject(IncidentKind::Threshold, &name), verdict, &[], step);
        }
    }

    /// Missing data close no incident, but a replica that has scaled away must not hold one open.
    fn drop_departed(&mut self, minute: &Moment) {
        self.minutes_watched = if minute.after_gap { 0 } else { self.minutes_watched.saturating_add(1) };
        self.ledger.tidy(minute.at);
        if self.minutes_watched < GONE_AFTER_MINUTES {
            return;
        }
        let last_seen = |pace: &Pace| pace.last().filter(|_| pace.is_overdue(minute.at, GONE_AFTER));
        let ledger = &mut self.ledger;
        self.replicas.retain(|name, rules| {
            let gone = last_seen(&rules.pace);
            gone.inspect(|last| ledger.dismiss(|_, member| member == name, *last)).is_none()
        });
        self.gpus.retain(|uuid, gpu| {
            let is_ours = |_, member: &str| member.rsplit_once(' ').is_some_and(|(gpu, _)| gpu == uuid);
            last_seen(&gpu.pace).inspect(|last| ledger.dismiss(is_ours, *last)).is_none()
        });
    }

    /// Ends the incidents of kinds now ignored, and of objectives and rules that were removed.
    fn drop_unwanted(&mut self, criteria: &Criteria<'_>, now: UnixMs) {
        self.burns
            .retain(|name, _| criteria.objectives.iter().any(|objective| objective.to_string() == *name));
        self.breaches.retain(|name, _| criteria.rules.iter().any(|rule| rule.to_string() == *name));
        let is_unwanted = |kind, member: &str| match kind {
            _ if !criteria.reports(kind) => true,
            IncidentKind::SloBurn => !self.burns.contains_key(member),
            IncidentKind::Threshold => !self.breaches.contains_key(member),
            _ => false,
        };
        self.ledger.dismiss(is_unwanted, now);
    }
}

fn endpoint_subject(kind: IncidentKind, name: &str) -> Subject<'_> {
    Subject { kind, case: name, member: name, target: None, replicas: None }
}

/// `BTreeMap::entry`, without copying a key that is already there.
fn entry<'a, T: Default>(map: &'a mut BTreeMap<String, T>, key: &str) -> &'a mut T {
    if map.contains_key(key) {
        return map.get_mut(key).expect("it was just found");
    }
    map.entry(key.to_owned()).or_default()
}

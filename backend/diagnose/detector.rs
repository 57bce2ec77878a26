//! Runs all of one endpoint's rules. It finds the same incidents however its input is cut into tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attainment::Tally;
use super::lifecycle::{Changes, Condition, IncidentTracker};
use super::minute::Minute;
use super::reading::Reading;
use super::replica::{self, ReplicaRules, ReplicaStep};
use super::rolling::{LastRead, Streak, Tick, median_of_others};
use super::rollouts::Rollouts;
use super::rules::gpu::{Gpu, GpuFault, GpuInput, GpuReading};
use super::rules::imbalance::PeerGroups;
use super::rules::regression::Regression;
use super::rules::slo_burn::SloBurn;
use super::rules::threshold::Breach;
use super::series::Series;
use super::{IncidentKind, Objective, Resolution, ThresholdRule, Thresholds, Topology, topology};
use crate::query::{Group, Table};
use crate::signal::{Millis, PodStatus, Signal, TimeRange, UnixMs};

/// Incidents that are judged on requests end when the endpoint has had none for this long.
const IDLE_AFTER: Millis = Millis::minutes(5);

/// The present state of each of an endpoint's pods, by its name.
pub type Pods = BTreeMap<String, Arc<PodStatus>>;

/// What an endpoint is judged by.
pub struct Criteria<'a> {
    pub thresholds: &'a Thresholds,
    pub is_batch: bool,
    pub scrape_interval: Millis,
    pub objectives: &'a [Objective],
    pub rules: &'a [ThresholdRule],
    /// In these periods, only outages, restarts, stalls and GPU faults are looked for.
    pub load_tests: &'a [TimeRange],
    pub pods: &'a Pods,
}

impl Criteria<'_> {
    pub(super) fn reports(&self, kind: IncidentKind) -> bool {
        !self.thresholds.ignore.contains(&kind)
    }

    /// A test's last requests are counted by the first scrape after it, so that scrape belongs to it.
    pub(super) fn is_load_tested(&self, step: TimeRange) -> bool {
        self.load_tests.iter().any(|test| test.from < step.to && step.from - self.scrape_interval < test.to)
    }

    /// Returns the signals that `Tables::minutes` needs.
    pub fn minute_signals(&self) -> Vec<Signal> {
        let mut signals = [Minute::SIGNALS, Tally::SIGNALS, &[Signal::Running]].concat();
        signals.extend(self.objectives.iter().filter_map(|objective| objective.measure.latency()));
        signals.extend(self.rules.iter().flat_map(|rule| rule.column.signals()));
        signals.sort_unstable();
        signals.dedup();
        signals
    }
}

/// One stretch of an endpoint's history.
pub struct Tables {
    /// Each replica, in steps that divide a minute.
    pub replicas: Table,
    /// Each GPU, in the same steps.
    pub gpus: Option<Table>,
    /// The whole endpoint, for each minute that ends in the stretch.
    pub minutes: Option<Table>,
}

impl Tables {
    pub const REPLICA_SIGNALS: &[Signal] = Reading::SIGNALS;
    pub const GPU_SIGNALS: &[Signal] = &GpuReading::SIGNALS;
}

/// One GPU in one step.
struct GpuStep<'a> {
    uuid: &'a str,
    gpu: &'a topology::Gpu,
    reading: GpuReading,
}

/// The whole endpoint in one minute.
struct EndpointMinute<'a> {
    tick: Tick,
    whole: &'a Group,
    /// The minute's place among the steps of `whole`.
    index: usize,
}

impl EndpointMinute<'_> {
    /// Says whether the endpoint was measured, and had no work.
    fn is_idle(&self) -> bool {
        let series = |signal| Series::of(self.whole, signal);
        let counts = [Signal::RequestsArrived, Signal::RequestsCompleted, Signal::OutputTokens];
        let counts = counts.map(|signal| series(signal).increase(self.index));
        let levels = [Signal::Running, Signal::Queued].map(|signal| series(signal).mean(self.index));
        counts.into_iter().chain(levels).flatten().reduce(f64::max) == Some(0.0)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detector {
    pub(super) incidents: IncidentTracker,
    pub(super) replicas: BTreeMap<String, ReplicaRules>,
    pub(super) gpus: BTreeMap<String, Gpu>,
    /// The targets that were being scraped when `sync_targets` was last called.
    pub(super) listed: BTreeMap<String, super::ListedTarget>,
    minutes: LastRead,
    /// The number of minutes with data since the last gap.
    pub(super) minutes_watched: u32,
    idle: Streak,
    pub(super) regression: Regression,
    /// The key is the objective's text.
    pub(super) burns: BTreeMap<String, SloBurn>,
    /// The key is the rule's text.
    pub(super) breaches: BTreeMap<String, Breach>,
    pub rollouts: Rollouts,
}

impl Detector {
    /// `salt` makes its incidents' ids differ from any other detector's.
    pub fn new(salt: String) -> Self {
        Self { incidents: IncidentTracker::new(salt), ..Self::default() }
    }

    pub fn take_changes(&mut self) -> Changes {
        self.incidents.take_changes()
    }

    /// Judges the stretch that follows the last one.
    pub fn advance(&mut self, tables: &Tables, topology: &Topology, criteria: &Criteria<'_>) {
        self.drop_unwanted(criteria, tables.replicas.range().from);
        let replicas: Vec<_> = (tables.replicas.groups.iter())
            .filter_map(|group| Some((topology.replicas.get_key_value(&group.key)?, Reading::reader(group))))
            .collect();
        let gpus: Vec<_> = (tables.gpus.iter().flat_map(|table| &table.groups))
            .filter_map(|group| Some((topology.gpus.get_key_value(&group.key)?, GpuReading::reader(group))))
            .collect();
        let whole = tables.minutes.as_ref().and_then(|table| table.groups.first());
        let rule_values: Vec<_> = whole
            .iter()
            .flat_map(|group| criteria.rules.iter().map(|rule| group.values(&rule.column)))
            .collect();
        let mut minutes = tables.minutes.iter().flat_map(Table::steps).enumerate().peekable();

        for (index, step) in tables.replicas.steps().enumerate() {
            let gpus: Vec<_> = (gpus.iter())
                .filter_map(|((uuid, gpu), read)| Some(GpuStep { uuid, gpu, reading: read(index)? }))
                .collect();
            self.judge_gpus(step, &gpus, criteria);
            let without_queue = self.replicas.values().filter_map(ReplicaRules::in_flight_without_queue);
            let least_in_flight = without_queue.reduce(f64::min).filter(|_| self.replicas.len() > 1);
            for ((name, replica), read) in &replicas {
                if let Some(reading) = &read(index) {
                    let seen = ReplicaStep { name, replica, step, reading, least_in_flight };
                    entry(&mut self.replicas, name).observe(&seen, criteria, &mut self.incidents);
                }
            }
            if let Some(((index, minute), whole)) =
                minutes.next_if(|(_, minute)| minute.to <= step.to).zip(whole)
                && let Some(scrapes) = Minute::scrapes(whole, index)
            {
                let period = whole.period(Signal::Up).unwrap_or_default();
                let minute =
                    EndpointMinute { tick: self.minutes.tick(minute, scrapes, period), whole, index };
                self.judge_imbalance(&minute.tick, topology, criteria);
                if !criteria.is_load_tested(minute.tick.step()) {
                    self.notice_idleness(&minute);
                    self.judge_regression(&minute, topology, criteria);
                    self.judge_objectives(&minute, criteria);
                    self.judge_threshold_rules(&minute, &rule_values, criteria);
                }
                self.drop_departed(&minute.tick);
            }
        }
    }

    fn judge_gpus(&mut self, step: TimeRange, gpus: &[GpuStep<'_>], criteria: &Criteria<'_>) {
        let mut clocks: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
        for GpuStep { gpu, reading, .. } in gpus {
            if let Some((peers, clock)) = gpu.peer_group.as_deref().zip(reading.busy_clock_mhz()) {
                clocks.entry(peers).or_default().push(clock);
            }
        }
        clocks.values_mut().for_each(|clocks| clocks.sort_by(f64::total_cmp));
        for GpuStep { uuid, gpu, reading } in gpus.iter().filter(|_| criteria.reports(IncidentKind::Gpu)) {
            let peers = gpu.peer_group.as_deref().and_then(|peers| clocks.get(peers));
            let peers_clock_mhz =
                peers.zip(reading.busy_clock_mhz()).and_then(|(all, own)| median_of_others(all, own));
            let input = GpuInput {
                reading,
                label: &gpu.label,
                uuid,
                peers_clock_mhz,
                thresholds: criteria.thresholds,
            };
            for (fault, verdict) in entry(&mut self.gpus, uuid).observe(step, &input) {
                let condition = Condition {
                    kind: IncidentKind::Gpu,
                    // A hot machine is one incident, but each GPU's own fault needs action of its own.
                    group: if matches!(fault, GpuFault::Xid | GpuFault::Unhealthy) {
                        uuid
                    } else {
                        &gpu.target
                    },
                    member: &[uuid, " ", fault.name()].concat(),
                    target: Some(&gpu.target),
                    replicas: Some(&gpu.replicas),
                };
                self.incidents.record(&condition, verdict, &[], step);
            }
        }
    }

    fn judge_imbalance(&mut self, minute: &Tick, topology: &Topology, criteria: &Criteria<'_>) {
        let seen: Vec<_> = (self.replicas.iter_mut())
            .filter_map(|(name, rules)| {
                let load = rules.imbalance.take_minute()?;
                Some((name, rules, topology.replicas.get(name)?, load))
            })
            .collect();
        let groups = PeerGroups::of(seen.iter().map(|(_, _, replica, load)| (*replica, load)));
        for (name, rules, replica, load) in seen {
            let peers = groups.peers_of(replica, &load);
            let verdict = rules.imbalance.judge(minute, &load, peers, replica.engine, criteria.thresholds);
            if criteria.reports(IncidentKind::Imbalance) {
                self.incidents.record(
                    &replica::condition(IncidentKind::Imbalance, name),
                    verdict,
                    &[],
                    minute.step(),
                );
            }
        }
    }

    /// Without requests, the rules that judge requests could never clear their incidents.
    fn notice_idleness(&mut self, minute: &EndpointMinute<'_>) {
        use IncidentKind as Kind;
        self.idle.track(&minute.tick, minute.is_idle());
        let Some(since) = self.idle_since(minute, IDLE_AFTER) else { return };
        let needs_requests =
            |kind| matches!(kind, Kind::CacheCollapse | Kind::Speculation | Kind::Regression);
        self.incidents.clear_where(|kind, _, _| needs_requests(kind), since, Resolution::Idle);
        self.replicas.values_mut().for_each(ReplicaRules::forget_dips);
        self.regression.interrupt();
    }

    fn idle_since(&self, minute: &EndpointMinute<'_>, at_least: Millis) -> Option<UnixMs> {
        self.idle.since().filter(|since| minute.tick.end - *since >= at_least)
    }

    fn judge_regression(
        &mut self,
        minute: &EndpointMinute<'_>,
        topology: &Topology,
        criteria: &Criteria<'_>,
    ) {
        let (step, condition) = (minute.tick.step(), endpoint_condition(IncidentKind::Regression, ""));
        let minute = Minute::read(minute.whole, minute.index, step);
        let Some(minute) = minute.filter(|_| criteria.reports(IncidentKind::Regression)) else { return };
        if minute.restarts > 0.0 && minute.restarts >= topology.replicas.len() as f64 {
            self.incidents.clear(&condition, step.from, step.from, Resolution::Restarted);
            self.regression.interrupt();
        }
        let is_explained = self.incidents.is_explained(&condition);
        let verdict = self.regression.observe(&minute, is_explained, topology.engine(), criteria.thresholds);
        self.incidents.record(&condition, verdict, &[], step);
    }

    fn judge_objectives(&mut self, minute: &EndpointMinute<'_>, criteria: &Criteria<'_>) {
        let step = minute.tick.step();
        for objective in criteria.objectives.iter().filter(|_| criteria.reports(IncidentKind::SloBurn)) {
            let Some(tally) = Tally::of(objective, minute.whole, minute.index) else { continue };
            let name = objective.to_string();
            let verdict =
                entry(&mut self.burns, &name).observe(&minute.tick, objective, tally, criteria.thresholds);
            self.incidents.record(&endpoint_condition(IncidentKind::SloBurn, &name), verdict, &[], step);
        }
    }

    /// `values` holds each rule's column, with a value for each minute of the stretch.
    fn judge_threshold_rules(
        &mut self,
        minute: &EndpointMinute<'_>,
        values: &[Vec<Option<f64>>],
        criteria: &Criteria<'_>,
    ) {
        let step = minute.tick.step();
        let is_whole = Minute::is_whole(minute.whole, minute.index, criteria.scrape_interval);
        for (rule, values) in
            criteria.rules.iter().zip(values).filter(|_| criteria.reports(IncidentKind::Threshold))
        {
            // A total over more or less than a minute would mislead. So would the few seconds of a
            // minute that follow a gap.
            if (rule.column.is_total() && is_whole == Some(false))
                || (minute.tick.after_gap && is_whole != Some(true))
            {
                continue;
            }
            let name = rule.to_string();
            let condition = endpoint_condition(IncidentKind::Threshold, &name);
            if let Some(&Some(value)) = values.get(minute.index) {
                let verdict = entry(&mut self.breaches, &name).observe(&minute.tick, rule, value);
                self.incidents.record(&condition, verdict, &[], step);
            } else if let Some(since) = self.idle_since(minute, rule.time_to_clear())
                && self.incidents.is_open(&condition)
            {
                self.incidents.clear(&condition, since, step.from, Resolution::Idle);
                self.breaches.remove(&name);
            }
        }
    }
}

fn endpoint_condition(kind: IncidentKind, name: &str) -> Condition<'_> {
    Condition { kind, group: name, member: name, target: None, replicas: None }
}

/// Works like `BTreeMap::entry`, but does not copy a key that is already there.
fn entry<'a, T: Default>(map: &'a mut BTreeMap<String, T>, key: &str) -> &'a mut T {
    if map.contains_key(key) {
        return map.get_mut(key).expect("it was just found");
    }
    map.entry(key.to_owned()).or_default()
}

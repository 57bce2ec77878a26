//! Runs one replica's rules, in the order in which they explain each other.

use std::slice;

use serde::{Deserialize, Serialize};

use super::lifecycle::{Condition, IncidentTracker};
use super::reading::Reading;
use super::rolling::{LastRead, Tick};
use super::rules::cache_collapse::CacheCollapse;
use super::rules::cpu_offload::CpuOffload;
use super::rules::down::Down;
use super::rules::errors::Errors;
use super::rules::imbalance::Imbalance;
use super::rules::kv_pressure::KvPressure;
use super::rules::mixed_replicas::MixedReplicas;
use super::rules::restart::Restart;
use super::rules::saturation::Saturation;
use super::rules::speculation::Speculation;
use super::rules::stall::Stall;
use super::rules::{RuleInput, Verdict, pod};
use super::{Criteria, IncidentKind, Resolution, Thresholds, topology};
use crate::signal::{GaugeStats, TimeRange, UnixMs};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicaRules {
    /// This follows all scrapes, whether or not they were answered.
    pub last_read: LastRead,
    /// This follows only the scrapes that gave numbers.
    answers: LastRead,
    was_load_tested: bool,
    pub imbalance: Imbalance,
    down: Down,
    mixed: MixedReplicas,
    restart: Restart,
    stall: Stall,
    kv_pressure: KvPressure,
    saturation: Saturation,
    errors: Errors,
    cache_collapse: CacheCollapse,
    speculation: Speculation,
    cpu_offload: CpuOffload,
}

pub fn condition(kind: IncidentKind, replica: &String) -> Condition<'_> {
    use IncidentKind::*;
    // These kinds happen to one process. The others come from traffic or flags, which a fleet shares.
    let group =
        if matches!(kind, Down | Restart | Stall | MixedReplicas | CpuOffload) { replica } else { "" };
    Condition {
        kind,
        group,
        member: replica,
        target: Some(replica),
        replicas: Some(slice::from_ref(replica)),
    }
}

/// One replica in one step.
pub struct ReplicaStep<'a> {
    pub name: &'a String,
    pub replica: &'a topology::Replica,
    pub step: TimeRange,
    pub reading: &'a Reading<'a>,
    /// The fewest requests in flight on a replica that had no queue when it was last read.
    pub least_in_flight: Option<f64>,
}

impl ReplicaStep<'_> {
    /// Says whether another replica or rank has so much room that a queue here may be an imbalance.
    fn may_be_uneven(&self, thresholds: &Thresholds) -> bool {
        let loads = self.reading.in_flight(GaugeStats::mean).zip(self.least_in_flight);
        loads.is_some_and(|(own, least)| own >= thresholds.imbalance.times * least)
            || self.reading.ranks.iter().any(|rank| rank.queued <= 0.0)
    }
}

/// Passes one replica's verdicts of one step to the incident tracker.
struct VerdictRecorder<'a> {
    replica: &'a String,
    step: TimeRange,
    criteria: &'a Criteria<'a>,
    incidents: &'a mut IncidentTracker,
    suspects: Vec<IncidentKind>,
}

impl VerdictRecorder<'_> {
    fn is_open(&self, kind: IncidentKind) -> bool {
        self.incidents.is_open(&condition(kind, self.replica))
    }

    /// Returns whether the verdict says that the condition is true just now.
    fn record(&mut self, kind: IncidentKind, verdict: Verdict) -> bool {
        let holds = matches!(verdict, Verdict::Suspect | Verdict::Fires(_));
        if self.criteria.reports(kind) {
            self.incidents.record(&condition(kind, self.replica), verdict, &self.suspects, self.step);
            self.suspects.extend(holds.then_some(kind));
        }
        holds
    }

    fn clear(&mut self, kind: IncidentKind, since: UnixMs, resolution: Resolution) {
        self.incidents.clear(&condition(kind, self.replica), since, self.step.from, resolution);
    }
}

impl ReplicaRules {
    /// The kinds that describe how a running process serves its requests.
    const SERVING_KINDS: [IncidentKind; 6] = {
        use IncidentKind::*;
        [Imbalance, KvPressure, Saturation, Errors, CacheCollapse, Speculation]
    };

    pub fn observe(
        &mut self,
        seen: &ReplicaStep<'_>,
        criteria: &Criteria<'_>,
        incidents: &mut IncidentTracker,
    ) {
        use IncidentKind as Kind;
        let (step, reading, thresholds) = (seen.step, seen.reading, criteria.thresholds);
        let recorder =
            &mut VerdictRecorder { replica: seen.name, step, criteria, incidents, suspects: Vec::new() };
        let pod = criteria.pods.get(seen.name).map(|pod| &**pod);
        let (engine, slots) = (seen.replica.engine, seen.replica.slots_at(step.from));
        let input = |tick| RuleInput { tick, reading, engine, slots, pod, cold: false, thresholds };
        let previous_answer = self.answers.at();
        let with_pod = |verdict| pod::explain(verdict, pod, previous_answer);
        if reading.scrapes > 0 {
            let input = input(self.last_read.tick(step, reading.scrapes, reading.period));
            let verdict = with_pod(self.down.observe(&input, recorder.is_open(Kind::Down)));
            if let Some(since) = verdict.critical_since().filter(|_| criteria.reports(Kind::Down)) {
                recorder.clear(Kind::Stall, since, Resolution::Superseded);
                self.end_serving_incidents(recorder, since, Resolution::Superseded);
            }
            recorder.record(Kind::Down, verdict);
        }
        if !reading.has_numbers() {
            return;
        }

        let mut input = input(self.answers.tick(step, reading.answered.max(1), reading.period));
        recorder.record(Kind::MixedReplicas, self.mixed.observe(&input));
        let verdict = self.restart.observe(&input, recorder.is_open(Kind::Restart));
        recorder.record(Kind::Restart, with_pod(verdict));
        if reading.mixed {
            return;
        }
        if reading.restarts > 0.0 {
            let since = previous_answer.map_or(step.from, |previous| step.from.min(previous + step.length()));
            recorder.clear(Kind::Stall, since, Resolution::Restarted);
            self.end_serving_incidents(recorder, since, Resolution::Restarted);
            // The new process may run another model, so the old one's speed is no evidence about it.
            self.saturation = Saturation::default();
        }
        input.cold = self.restart.is_cold(step.from, thresholds);
        recorder.record(Kind::CpuOffload, self.cpu_offload.observe(&input, seen.replica.has_gpu));
        let verdict = self.stall.observe(&input, seen.replica.steps_show, recorder.is_open(Kind::Stall));
        if let Some(since) = verdict.critical_since().filter(|_| recorder.is_open(Kind::Saturation)) {
            recorder.clear(Kind::Saturation, since, Resolution::Superseded);
            self.saturation.interrupt();
        }
        let is_stalled = recorder.record(Kind::Stall, with_pod(verdict));

        // The rules below see a load test as a gap, so it neither fires them nor enters their baselines.
        let is_load_tested = criteria.is_load_tested(step);
        let after_load_test = std::mem::replace(&mut self.was_load_tested, is_load_tested);
        if !is_load_tested {
            input.tick = Tick { after_gap: input.tick.after_gap || after_load_test, ..input.tick };
            self.observe_serving(&input, recorder, is_stalled, seen.may_be_uneven(thresholds));
        }
    }

    fn observe_serving(
        &mut self,
        input: &RuleInput<'_>,
        recorder: &mut VerdictRecorder<'_>,
        is_stalled: bool,
        may_be_uneven: bool,
    ) {
        use IncidentKind as Kind;
        let saturation = match input.reading.asleep || recorder.criteria.is_batch {
            true => {
                self.saturation.interrupt();
                Verdict::Clears(input.tick.at)
            }
            false => self.saturation.observe(input, is_stalled, recorder.is_open(Kind::Saturation)),
        };
        // A queue that is worth an incident does not wait for its cause to last. It brings the cause forward.
        let is_saturated = matches!(saturation, Verdict::Fires(_));
        let is_starting = self.restart.is_starting(input.tick.at, input.thresholds);
        self.imbalance.observe(input, is_starting, is_saturated && self.saturation.has_long_waits());
        // Imbalance is judged once a minute, so it may not have seen a young queue yet.
        let may_be_uneven = may_be_uneven && self.saturation.is_early(input.thresholds);
        if (self.imbalance.is_suspected() || may_be_uneven) && recorder.criteria.reports(Kind::Imbalance) {
            recorder.suspects.push(Kind::Imbalance);
        }
        let verdict = self.kv_pressure.observe(input, is_saturated, recorder.is_open(Kind::KvPressure));
        recorder.record(Kind::KvPressure, verdict);
        recorder.record(Kind::Saturation, saturation);
        let verdict = self.errors.observe(input, recorder.is_open(Kind::Errors));
        recorder.record(Kind::Errors, verdict);
        recorder.record(Kind::CacheCollapse, self.cache_collapse.observe(input));
        recorder.record(Kind::Speculation, self.speculation.observe(input));
    }

    /// Ends what was open on a process that has stopped. The baselines are kept for the next process.
    fn end_serving_incidents(&mut self, recorder: &mut VerdictRecorder<'_>, since: UnixMs, why: Resolution) {
        Self::SERVING_KINDS.into_iter().for_each(|kind| recorder.clear(kind, since, why));
        self.forget_serving_conditions();
    }

    fn forget_serving_conditions(&mut self) {
        (self.imbalance, self.kv_pressure, self.errors) = Default::default();
        self.saturation.interrupt();
        self.cache_collapse.0.interrupt();
        self.speculation.0.interrupt();
    }

    /// Makes the rules that judge a ratio start again if their incidents were ended for them.
    pub fn forget_dips(&mut self) {
        for dip in [&mut self.cache_collapse.0, &mut self.speculation.0] {
            if dip.has_fired() {
                dip.interrupt();
            }
        }
    }

    /// Makes every rule start again when scraping resumes, because their incidents were ended for them.
    pub fn forget_conditions(&mut self) {
        self.forget_serving_conditions();
        self.down.interrupt();
        self.stall.interrupt();
        self.cpu_offload.interrupt();
        self.mixed = MixedReplicas::default();
    }

    pub fn in_flight_without_queue(&self) -> Option<f64> {
        self.saturation.in_flight_without_queue()
    }
}

//! One replica's rules, run in the order in which they explain each other.

use std::slice;

use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, Subject};
use super::reading::Reading;
use super::rolling::Pace;
use super::rules::cache_collapse::CacheCollapse;
use super::rules::down::Down;
use super::rules::errors::Errors;
use super::rules::imbalance::Imbalance;
use super::rules::kv_pressure::KvPressure;
use super::rules::mixed_replicas::MixedReplicas;
use super::rules::restart::Restart;
use super::rules::saturation::Saturation;
use super::rules::speculation::Speculation;
use super::rules::stall::Stall;
use super::rules::{Scene, Verdict};
use super::{Criteria, IncidentKind, roster};
use crate::signal::TimeRange;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReplicaRules {
    /// Of all scrapes, answered or not.
    pub pace: Pace,
    pub imbalance: Imbalance,
    answers: Pace,
    down: Down,
    mixed: MixedReplicas,
    restart: Restart,
    stall: Stall,
    kv_pressure: KvPressure,
    saturation: Saturation,
    errors: Errors,
    cache_collapse: CacheCollapse,
    speculation: Speculation,
}

pub fn subject(kind: IncidentKind, replica: &String) -> Subject<'_> {
    use IncidentKind::*;
    // These befall one process. The others come from traffic or flags, which a fleet shares.
    let case = if matches!(kind, Down | Restart | Stall | MixedReplicas) { replica } else { "" };
    Subject { kind, case, member: replica, target: Some(replica), replicas: Some(slice::from_ref(replica)) }
}

/// Enters one replica's verdicts of one step.
struct Clerk<'a> {
    replica: &'a String,
    step: TimeRange,
    criteria: &'a Criteria<'a>,
    ledger: &'a mut Ledger,
    suspects: Vec<IncidentKind>,
}

impl Clerk<'_> {
    /// The rule is told whether its incident is open. Gives whether its condition is true just now.
    fn judge(&mut self, kind: IncidentKind, rule: impl FnOnce(bool) -> Verdict) -> bool {
        let subject = subject(kind, self.replica);
        let verdict = rule(self.ledger.is_open(&subject));
        let holds = matches!(verdict, Verdict::Suspect | Verdict::Fires(_));
        if self.criteria.reports(kind) {
            self.ledger.enter(&subject, verdict, &self.suspects, self.step);
            self.suspects.extend(holds.then_some(kind));
        }
        holds
    }
}

impl ReplicaRules {
    pub fn observe(
        &mut self,
        (name, replica): (&String, &roster::Replica),
        step: TimeRange,
        reading: &Reading<'_>,
        criteria: &Criteria<'_>,
        ledger: &mut Ledger,
    ) {
        let thresholds = criteria.thresholds;
        let mut clerk = Clerk { replica: name, step, criteria, ledger, suspects: Vec::new() };
        let scene = |moment, cold| Scene { moment, reading, engine: replica.engine, cold, thresholds };
        if reading.scrapes > 0 {
            let scene = scene(self.pace.moment(step, reading.scrapes), false);
            clerk.judge(IncidentKind::Down, |_| self.down.observe(&scene));
        }
        if !reading.has_numbers() {
            return;
        }

        let mut scene = scene(self.answers.moment(step, reading.answered.max(1)), false);
        clerk.judge(IncidentKind::MixedReplicas, |_| self.mixed.observe(&scene));
        clerk.judge(IncidentKind::Restart, |open| self.restart.observe(&scene, open));
        if reading.mixed {
            return;
        }
        scene.cold = self.restart.is_cold(step.from, thresholds);
        let stalled =
            clerk.judge(IncidentKind::Stall, |open| self.stall.observe(&scene, replica.steps_show, open));
        self.imbalance.observe(&scene);
        if self.imbalance.is_suspected() && criteria.reports(IncidentKind::Imbalance) {
            clerk.suspects.push(IncidentKind::Imbalance);
        }
        clerk.judge(IncidentKind::KvPressure, |_| self.kv_pressure.observe(&scene));
        let excused = stalled || reading.asleep || criteria.is_batch;
        clerk.judge(IncidentKind::Saturation, |_| self.saturation.observe(&scene, excused));
        clerk.judge(IncidentKind::Errors, |open| self.errors.observe(&scene, open));
        clerk.judge(IncidentKind::CacheCollapse, |_| self.cache_collapse.observe(&scene));
        clerk.judge(IncidentKind::Speculation, |_| self.speculation.observe(&scene));
    }
}

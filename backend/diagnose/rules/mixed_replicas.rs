//! One URL answers from several replicas in turn. The tracker notices, and says so until it has
//! met only one for half an hour; this reports it.

use serde::{Deserialize, Serialize};

use super::{Finding, Scene, Verdict};
use crate::diagnose::rolling::Streak;
use crate::diagnose::{Evidence, Severity};
use crate::signal::Millis;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MixedReplicas {
    mixed: Streak,
    single: Streak,
}

impl MixedReplicas {
    pub fn observe(&mut self, scene: &Scene<'_>) -> Verdict {
        self.mixed.track(&scene.moment, scene.reading.mixed);
        self.single.track(&scene.moment, !scene.reading.mixed);
        let Some(since) = self.mixed.since() else {
            return Verdict::clears_if(self.single.lasted(Millis::ZERO));
        };
        let scrapes = self.mixed.scrapes() as f64;
        Verdict::Fires(Finding {
            since,
            severity: Severity::Warning,
            weight: scrapes,
            summary: "This URL answers from several replicas in turn, so its counters jump back and forth. \
                      Its rates and totals are withheld, because they would be wrong."
                .to_owned(),
            evidence: Evidence::default().number("scrapes_withheld", scrapes),
            remedy: "Replace the load balancer's address with each replica's own, or discover the replicas \
                     through DNS, such as a headless Service."
                .to_owned(),
        })
    }
}

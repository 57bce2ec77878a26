//! One URL answers from several replicas in turn. The dialect's tracker notices this, and sets a signal
//! until it has met only one replica for half an hour. This rule reports that signal.

use serde::{Deserialize, Serialize};

use super::{Finding, RuleInput, Verdict};
use crate::diagnose::rolling::Streak;
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity};
use crate::signal::Millis;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MixedReplicas {
    mixed: Streak,
    single: Streak,
}

impl MixedReplicas {
    pub fn observe(&mut self, input: &RuleInput<'_>) -> Verdict {
        self.mixed.track(&input.tick, input.reading.mixed);
        self.single.track(&input.tick, !input.reading.mixed);
        let Some(since) = self.mixed.since() else {
            return Verdict::clears_if(self.single.lasted(Millis::ZERO));
        };
        let scrapes = self.mixed.scrapes() as f64;
        Verdict::Fires(Finding {
            since,
            severity: Severity::Warning,
            weight: scrapes,
            summary: Summary {
                present:
                    "This URL answers from several replicas in turn, so its counters jump back and forth. \
                          Its rates and totals are withheld, because they would be wrong."
                        .to_owned(),
                past:
                    "This URL answered from several replicas in turn, so its counters jumped back and forth. \
                       Its rates and totals for that time are withheld, because they would be wrong."
                        .to_owned(),
            },
            evidence: Evidence::default().number("scrapes_withheld", scrapes),
            remedy: "Replace the load balancer's address with each replica's own, or discover the replicas \
                     through DNS, such as a headless Service."
                .to_owned(),
        })
    }
}

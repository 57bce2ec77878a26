//! The conditions that open incidents. Each rule keeps a little state, is shown one step at a time,
//! and gives a verdict.

pub mod cache_collapse;
pub mod cpu_offload;
mod dip;
pub mod down;
pub mod errors;
pub mod gpu;
pub mod imbalance;
pub mod kv_pressure;
pub mod mixed_replicas;
pub mod pod;
mod rank_imbalance;
pub mod regression;
pub mod restart;
pub mod saturation;
pub mod slo_burn;
pub mod speculation;
pub mod stall;
pub mod threshold;
pub mod xid;

use serde::{Deserialize, Serialize};

use super::reading::Reading;
use super::rolling::{Streak, Tick};
use super::summary::Summary;
use super::{Evidence, Severity, Thresholds};
use crate::dialect::Profile;
use crate::signal::{Millis, PodStatus, UnixMs};

/// A condition that comes and goes is recovering only once it has been absent for this long.
const RECOVERING_AFTER: Millis = Millis::MINUTE;

#[derive(Debug)]
pub enum Verdict {
    /// The condition is false or unknown, and an incident neither opens nor changes.
    Quiet,
    /// The condition is true, but has not lasted long enough yet. Its symptoms are held back meanwhile.
    Suspect,
    Fires(Finding),
    /// The condition has been false since then, but not for long enough to close its incident.
    Recovering(UnixMs),
    /// The condition has been false since then, and its incident closes.
    Clears(UnixMs),
    /// An event happened, which is over as soon as it is seen.
    Happened(Finding),
}

impl Verdict {
    fn clears_if(over_since: Option<UnixMs>) -> Self {
        over_since.map_or(Self::Quiet, Self::Clears)
    }

    /// Gives the verdict on a condition that does not fire, from the streak of its absence.
    fn of_absence(absent: &Streak, clear_after: Millis) -> Self {
        let recovering = || absent.lasted(RECOVERING_AFTER).map_or(Self::Quiet, Self::Recovering);
        absent.lasted(clear_after).map_or_else(recovering, Self::Clears)
    }

    /// Returns the start of the condition, if it fires as critical.
    pub fn critical_since(&self) -> Option<UnixMs> {
        match self {
            Self::Fires(Finding { since, severity: Severity::Critical, .. }) => Some(*since),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    /// The start of the present spell.
    pub since: UnixMs,
    pub severity: Severity,
    /// Among findings of one severity, the heaviest describes a spell that is over. A rule whose figures
    /// cover the whole spell gives a weight that only grows, so that its last finding is the one kept.
    pub weight: f64,
    pub summary: Summary,
    pub evidence: Evidence,
    pub remedy: String,
}

/// What a replica's rule is shown in one step.
pub struct RuleInput<'a> {
    pub tick: Tick,
    pub reading: &'a Reading<'a>,
    pub engine: &'static Profile,
    /// The number of slots that the engine shows in its settings, if it does.
    pub slots: Option<u32>,
    /// The present state of its pod, if it is one.
    pub pod: Option<&'a PodStatus>,
    /// The replica is warming up after a restart.
    pub cold: bool,
    pub thresholds: &'a Thresholds,
}

/// Joins the sentences that are not empty.
fn sentences<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

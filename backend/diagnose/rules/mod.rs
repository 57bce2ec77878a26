//! The conditions. Each rule keeps a little state, is shown one step at a time, and gives a verdict.

pub mod cache_collapse;
mod dip;
pub mod down;
pub mod errors;
pub mod gpu;
pub mod imbalance;
pub mod kv_pressure;
pub mod mixed_replicas;
pub mod regression;
pub mod restart;
pub mod saturation;
pub mod slo_burn;
pub mod speculation;
pub mod stall;
pub mod threshold;
pub mod xid;

use super::reading::Reading;
use super::rolling::Moment;
use super::{Evidence, Severity, Thresholds};
use crate::dialect::Profile;
use crate::signal::UnixMs;

#[derive(Debug)]
pub enum Verdict {
    /// False, or unknown: an incident neither opens nor closes.
    Quiet,
    /// True, but not yet for long enough. Its symptoms are held back meanwhile.
    Suspect,
    Fires(Finding),
    /// It has been over since then.
    Clears(UnixMs),
    /// An event, over as soon as it is seen.
    Happened(Finding),
}

impl Verdict {
    fn clears_if(over_since: Option<UnixMs>) -> Self {
        over_since.map_or(Self::Quiet, Self::Clears)
    }
}

#[derive(Debug)]
pub struct Finding {
    pub since: UnixMs,
    pub severity: Severity,
    /// Among findings of one severity, an incident is described by the heaviest.
    pub weight: f64,
    pub summary: String,
    pub evidence: Evidence,
    pub remedy: String,
}

/// What a replica's rule is shown.
pub struct Scene<'a> {
    pub moment: Moment,
    pub reading: &'a Reading<'a>,
    pub engine: &'static Profile,
    /// It has restarted and is not yet warm.
    pub cold: bool,
    pub thresholds: &'a Thresholds,
}

/// Joins the sentences that there are.
fn sentences<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

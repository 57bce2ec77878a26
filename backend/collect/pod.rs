//! How a pod's state changes the meaning of a failed scrape.

use super::discovered::MAX_START_UP;
use super::health::NotServing;
use crate::discover::kubernetes::PodKind;
use crate::signal::{Failure, PodStatus, UnixMs};

/// Says why a failed scrape of this pod is no outage, or `None` if it is one.
pub fn not_serving(
    pod: &PodStatus,
    kind: PodKind,
    has_answered: bool,
    failure: Failure,
    now: UnixMs,
) -> Option<NotServing> {
    match kind {
        _ if pod.is_terminating => Some(NotServing::Terminating),
        _ if has_answered => None,
        PodKind::PossibleEngine if pod.is_ready || failure == Failure::Setup => Some(NotServing::NoEngine),
        _ => (pod.is_starting() && now - pod.created < MAX_START_UP).then_some(NotServing::Starting),
    }
}

//! The restarts and notes at which an endpoint may have changed.

use super::comparison::{Cause, Comparison, REFERENCE, SIDE};
use super::minute::Minute;
use super::{Incident, IncidentKind};
use crate::signal::{Millis, TimeRange, UnixMs};

/// A deploy's note and its rolling restart are one change.
const SAME_CHANGE_WITHIN: Millis = Millis::minutes(10);
/// Looking for the last change of the server goes back no further than this many.
const MAX_COMPARED: usize = 8;

#[derive(Clone, Debug)]
pub struct Change {
    pub during: TimeRange,
    pub notes: Vec<String>,
    pub restarts: u32,
}

/// Oldest first.
pub struct Timeline(pub Vec<Change>);

impl Timeline {
    pub fn new(notes: impl IntoIterator<Item = (UnixMs, String)>, incidents: &[Incident]) -> Self {
        let restarts = incidents.iter().filter(|incident| incident.kind == IncidentKind::Restart);
        let restarts = restarts.map(|restart| Change {
            during: restart.span(restart.start),
            notes: Vec::new(),
            restarts: 1,
        });
        let notes = notes.into_iter().map(|(at, text)| Change {
            during: TimeRange::new(at, at),
            notes: vec![text],
            restarts: 0,
        });
        let mut all: Vec<Change> = restarts.chain(notes).collect();
        all.sort_by_key(|change| change.during.from);
        all.dedup_by(|later, earlier| {
            let is_same = later.during.from - earlier.during.to <= SAME_CHANGE_WITHIN;
            if is_same {
                earlier.during.to = earlier.during.to.max(later.during.to);
                earlier.notes.append(&mut later.notes);
                earlier.restarts += later.restarts;
            }
            is_same
        });
        Self(all)
    }

    /// The change at about that moment, or the bare moment if there is none.
    pub fn at(&self, moment: UnixMs) -> Change {
        let is_near = |change: &&Change| {
            change.during.from - Millis::MINUTE <= moment && moment <= change.during.to + Millis::MINUTE
        };
        let bare = || Change { during: TimeRange::new(moment, moment), notes: Vec::new(), restarts: 0 };
        self.0.iter().find(is_near).cloned().unwrap_or_else(bare)
    }

    /// What a comparison at this change looks at. It stops short of the changes on either side.
    pub fn reach(&self, change: TimeRange) -> TimeRange {
        let others = self.0.iter().map(|other| other.during);
        let previous = others.clone().map(|other| other.to).filter(|end| *end < change.from);
        let next = others.map(|other| other.from).filter(|start| *start > change.to);
        TimeRange::new(
            previous.fold(change.from - REFERENCE, UnixMs::max),
            next.fold(change.to + SIDE, UnixMs::min),
        )
    }

    /// The minutes since the server last changed its speed. Earlier ones are of another server.
    pub fn since_server_changed<'a, 'b>(&self, minutes: &'a [Minute<'b>]) -> &'a [Minute<'b>] {
        let from = |moment| minutes.partition_point(|minute| minute.step.from < moment);
        let changed_server = |change: &&Change| {
            let reach = self.reach(change.during);
            Comparison::of(&minutes[from(reach.from)..from(reach.to)], change.during).verdict == Cause::Server
        };
        let latest = self.0.iter().rev().take(MAX_COMPARED).find(changed_server);
        &minutes[latest.map_or(0, |change| from(change.during.to))..]
    }
}

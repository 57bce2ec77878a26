//! The restarts and notes at which an endpoint may have changed.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;

use super::comparison::{ChangedSetting, Comparison, SettingsHistory, Side, Sides};
use super::minute::Minute;
use super::{Incident, IncidentKind, Severity};
use crate::query::Table;
use crate::signal::{Millis, TimeRange, UnixMs};

/// Each side of a change is at most this long.
const MAX_SIDE: Millis = Millis::HOUR;
/// The old server's latency at each load is looked up this far back, since a day holds every usual load.
const MAX_REFERENCE: Millis = Millis::DAY;
/// A restart belongs to the deploy before it if it comes within this long.
const RESTART_JOINS_WITHIN: Millis = Millis::minutes(10);
/// A note belongs to the restarts before it if it comes within this long, as when a pipeline marks its end.
const NOTE_JOINS_WITHIN: Millis = Millis::minutes(2);
/// The search for the server's last change looks at no more than this many changes.
const MAX_COMPARED: usize = 8;

/// One deploy: a note, a restart, or a note with the rolling restart that it describes.
#[derive(Clone, Debug)]
pub struct Change {
    pub during: TimeRange,
    pub notes: Vec<String>,
    pub restarts: u32,
    restarted_replicas: BTreeSet<String>,
}

impl Change {
    fn at(during: TimeRange) -> Self {
        Self { during, notes: Vec::new(), restarts: 0, restarted_replicas: BTreeSet::new() }
    }

    /// A second note, or a second restart of the same replica, is a new change: it is often the rollback.
    fn is_continued_by(&self, later: &Self) -> bool {
        let pause = later.during.from - self.during.to;
        if later.restarts > 0 {
            let replicas = self.restarted_replicas.union(&later.restarted_replicas).count();
            pause <= RESTART_JOINS_WITHIN && (self.restarts as usize) < replicas.max(1)
        } else if self.notes.is_empty() {
            pause <= NOTE_JOINS_WITHIN
        } else {
            later.during.from - self.during.from < Millis::MINUTE
        }
    }
}

/// The ranges that a comparison looks at.
#[derive(Clone, Copy, Debug)]
pub struct ComparedRanges {
    /// Where minutes to match the later ones are looked up. It ends with `before`, and may begin earlier.
    pub reference: TimeRange,
    pub before: TimeRange,
    /// The time that the change took. It ends where `after` begins.
    pub between: TimeRange,
    pub after: TimeRange,
}

impl ComparedRanges {
    pub fn chosen(before: TimeRange, after: TimeRange) -> Self {
        Self { reference: before, before, between: TimeRange::new(after.from, after.from), after }
    }
}

/// An endpoint's changes, oldest first.
pub struct Timeline(pub Vec<Change>);

impl Timeline {
    pub fn new(notes: impl IntoIterator<Item = (UnixMs, String)>, incidents: &[Incident]) -> Self {
        let restarts = incidents.iter().filter(|incident| incident.kind == IncidentKind::Restart);
        let restarts = restarts.flat_map(|restart| {
            let restarted_replicas: BTreeSet<String> = restart.replicas.iter().cloned().collect();
            // One restart is a moment, so the scrape that shows it belongs to the later side. A crash loop lasts.
            let is_loop = restart.severity > Severity::Info;
            let spans = restart
                .spans(restart.start)
                .map(move |span| if is_loop { span } else { TimeRange::new(span.from, span.from) });
            spans.map(move |span| Change {
                restarts: 1,
                restarted_replicas: restarted_replicas.clone(),
                ..Change::at(span)
            })
        });
        let notes = notes
            .into_iter()
            .map(|(at, text)| Change { notes: vec![text], ..Change::at(TimeRange::new(at, at)) });
        let mut all: Vec<Change> = restarts.chain(notes).collect();
        all.sort_by_key(|change| change.during.from);
        all.dedup_by(|later, earlier| {
            let is_same = earlier.is_continued_by(later);
            if is_same {
                earlier.during.to = earlier.during.to.max(later.during.to);
                earlier.notes.append(&mut later.notes);
                earlier.restarts += later.restarts;
                earlier.restarted_replicas.append(&mut later.restarted_replicas);
            }
            is_same
        });
        Self(all)
    }

    /// The change nearest to that moment, or the bare moment if there is none within a minute.
    pub fn at(&self, moment: UnixMs) -> Change {
        let distance = |change: &&Change| (change.during.from - moment).max(moment - change.during.to);
        let nearest = self.0.iter().filter(|change| distance(change) <= Millis::MINUTE).min_by_key(distance);
        nearest.cloned().unwrap_or_else(|| Change::at(TimeRange::new(moment, moment)))
    }

    /// Where to compare for an incident: at the restart that it followed, or else the note, or else its own start.
    pub fn moment_to_compare(&self, incident: &Incident) -> UnixMs {
        let followed = |change: &&Change| {
            change.during.from <= incident.start && incident.start - change.during.to <= MAX_SIDE
        };
        let mut recent = self.0.iter().filter(followed);
        recent
            .clone()
            .rfind(|change| change.restarts > 0)
            .or(recent.next_back())
            .map_or(incident.start, |change| change.during.from)
    }

    /// The sides of a change. They stop short of the changes on either side, and stay within `data`.
    pub fn ranges_around(&self, change: TimeRange, data: TimeRange) -> ComparedRanges {
        let others = self.0.iter().map(|other| other.during).filter(|other| *other != change);
        let previous = others.clone().map(|other| other.to).filter(|end| *end <= change.from);
        let next = others.map(|other| other.from).filter(|start| *start >= change.to);
        let earliest =
            previous.fold(data.from.max(change.from - MAX_REFERENCE), UnixMs::max).min(change.from);
        let latest = next.fold(data.to.min(change.to + MAX_SIDE), UnixMs::min).max(change.to);
        ComparedRanges {
            reference: TimeRange::new(earliest, change.from),
            before: TimeRange::new(earliest.max(change.from - MAX_SIDE), change.from),
            between: change,
            after: TimeRange::new(change.to, latest),
        }
    }

    /// When the server's settings or speed last changed. Earlier minutes describe a different server.
    /// `table` is in minutes, and `settled` holds its settled ones.
    pub fn server_changed_at(
        &self,
        table: &Table,
        settled: &[Minute<'_>],
        settings: &SettingsHistory,
    ) -> Option<UnixMs> {
        let side = |range: TimeRange| {
            let minutes = table.steps_starting_in(range);
            Side::of(range, &TimeZone::UTC, &minutes, &minutes)
        };
        let settled_in = |range: TimeRange| {
            let first = |moment| settled.partition_point(|minute| minute.step.from < moment);
            &settled[first(range.from)..first(range.to)]
        };
        let changed_server = |change: &&Change| {
            let ranges = self.ranges_around(change.during, table.range());
            let changes = settings.changes(ranges.before, ranges.after);
            changes.iter().any(ChangedSetting::is_deliberate)
                || Comparison::of(Sides {
                    before: side(ranges.before),
                    after: side(ranges.after),
                    between: None,
                    changes,
                    earlier_minutes: settled_in(ranges.reference),
                    later_minutes: settled_in(ranges.after),
                    overlaps_load_test: false,
                })
                .server_speed_changed
        };
        self.0.iter().rev().take(MAX_COMPARED).find(changed_server).map(|change| change.during.to)
    }
}

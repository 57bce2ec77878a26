//! Draws incidents, restarts, notes and load tests along one time axis.
//!
//! Each period is a bar on the track. Above the track stands a marker for each entry, or one marker
//! for several entries that lie too close together to be told apart.

use askama::Template;
use jiff::tz::TimeZone;

use super::Tone;
use super::axis::Axis;
use super::model::{printable, shortened};
use super::plot::percent;
use crate::signal::{Millis, TimeRange, UnixMs};

/// Entries that start within this percentage of the width share a marker.
const GROUP_WIDTH: f64 = 3.5;
/// The width of a letter, as a percentage of the narrowest timeline that shows its labels.
const LETTER_WIDTH: f64 = 0.62;
/// The marker itself takes the room of this many letters.
const MARKER_LETTERS: usize = 4;
const MAX_LABEL_LETTERS: usize = 48;
/// A marker's description lists this many entries, and says how many more there are.
const MAX_LISTED: usize = 6;
/// A short period is drawn at least this wide, as a percentage, so that it can be seen.
const MIN_BAR_WIDTH: f64 = 0.3;

#[derive(Clone, Debug)]
pub struct TimelineEntry {
    pub at: UnixMs,
    /// The periods in which it was going on. A note or a restart has none.
    pub periods: Vec<TimeRange>,
    pub tone: Tone,
    /// What kind of thing happened, such as `Restart`.
    pub kind: &'static str,
    /// The words beside its marker.
    pub label: String,
    pub time: String,
    pub text: String,
    /// Where its marker leads.
    pub href: String,
}

#[derive(Template)]
#[template(path = "chart/timeline.html")]
pub struct Timeline<'a> {
    axis: Axis,
    bars: Vec<Bar>,
    markers: Vec<Marker<'a>>,
}

/// Places and widths are percentages of the timeline's width.
#[derive(PartialEq)]
struct Bar {
    left: f64,
    width: f64,
    tone: Tone,
}

struct Marker<'a> {
    left: f64,
    /// The room for its label, up to the next marker.
    width: f64,
    /// The most severe entry comes first.
    entries: Vec<&'a TimelineEntry>,
    href: String,
}

impl<'a> Timeline<'a> {
    /// A marker for several entries leads to the address that `zoom` gives for the time around them.
    pub fn new(
        range: TimeRange,
        zone: &TimeZone,
        entries: impl IntoIterator<Item = &'a TimelineEntry>,
        zoom: impl Fn(TimeRange) -> String,
    ) -> Self {
        let axis = Axis::time(range, zone, 12);
        let place = |moment: UnixMs| percent(axis.share(moment.0 as f64));
        let mut entries: Vec<&TimelineEntry> = entries.into_iter().collect();
        entries.sort_by_key(|entry| entry.at);

        let mut bars = Vec::new();
        let mut markers: Vec<Marker<'_>> = Vec::new();
        for entry in entries {
            for period in
                entry.periods.iter().filter(|period| period.from < range.to && period.to > range.from)
            {
                let left = place(period.from).min(100.0 - MIN_BAR_WIDTH);
                let width = percent((place(period.to) - left) / 100.0).max(MIN_BAR_WIDTH);
                bars.push(Bar { left, width, tone: entry.tone });
            }
            let left = place(entry.at);
            match markers.last_mut() {
                Some(last) if left - last.left < GROUP_WIDTH => last.entries.push(entry),
                last => {
                    if let Some(last) = last {
                        last.width = percent((left - last.left) / 100.0);
                    }
                    markers.push(Marker {
                        left,
                        width: percent(1.0 - left / 100.0),
                        entries: vec![entry],
                        href: entry.href.clone(),
                    });
                }
            }
        }
        // The most severe bars are painted last, so that they lie on top.
        bars.sort_by_key(|bar| bar.tone);
        bars.dedup();
        for marker in &mut markers {
            if let [first, .., last] = marker.entries[..] {
                let margin = Millis((last.at - first.at).0 / 4).max(Millis::MINUTE);
                marker.href = zoom(TimeRange::new(first.at - margin, last.at + margin));
            }
            marker.entries.sort_by_key(|entry| std::cmp::Reverse(entry.tone));
        }
        Self { axis, bars, markers }
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, &str)> {
        let ticks =
            self.axis.ticks.iter().map(|tick| (percent(self.axis.share(tick.value)), tick.label.as_str()));
        ticks.filter(|(place, _)| (2.0..98.0).contains(place))
    }
}

impl Marker<'_> {
    fn tone(&self) -> Tone {
        self.entries[0].tone
    }

    /// Gives as much of the label as fits before the next marker, or nothing if that is too little.
    fn label(&self) -> Option<String> {
        let (first, count) = (self.entries[0], self.entries.len());
        let label = match count {
            1 => first.label.clone(),
            _ if self.entries.iter().all(|entry| entry.kind == first.kind) => {
                format!("{} ({count})", first.kind)
            }
            _ => format!("{} and {} more", first.label, count - 1),
        };
        let room =
            ((self.width / LETTER_WIDTH) as usize).saturating_sub(MARKER_LETTERS).min(MAX_LABEL_LETTERS);
        (room >= label.chars().count().min(6)).then(|| shortened(&printable(&label), room))
    }

    fn description(&self) -> String {
        let line =
            |entry: &&TimelineEntry| printable(&format!("{}, {}: {}", entry.kind, entry.time, entry.text));
        let unlisted = self.entries.len().saturating_sub(MAX_LISTED);
        let rest = (unlisted > 0).then(|| format!("Zoom in to see {unlisted} more."));
        self.entries.iter().take(MAX_LISTED).map(line).chain(rest).collect::<Vec<_>>().join("\n")
    }
}

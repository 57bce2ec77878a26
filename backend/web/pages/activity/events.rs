//! Gathers what happened in the range: incidents, restarts, load tests and notes. The timeline and the list name
//! them, and every chart shades and marks them. The charts also get the objectives' limits from here.

use askama::Template;

use crate::chart::{Chart, Mark, Panel, Span, Target, Timeline, TimelineEntry, Tone};
use crate::diagnose::{Incident, IncidentKind, Objective, Severity, Thresholds};
use crate::query::Table;
use crate::service::notes::Note;
use crate::signal::{Millis, TimeRange};
use crate::text::Unit;
use crate::web::WebResult;
use crate::web::pages::Tab;
use crate::web::pages::banners::{incident_href, tone_of};
use crate::web::pages::scope::Scope;

/// Every chart repeats the marks, so marks closer than this share of the range are merged into one.
const MIN_MARK_DISTANCE: f64 = 0.02;
/// Only the newest periods are shaded, since every chart repeats them too. The timeline shows them all.
const MAX_SHADED: usize = 60;
const MAX_LISTED: usize = 50;
const MAX_LABEL_CHARACTERS: usize = 160;

pub struct Events {
    marks: Vec<Mark>,
    spans: Vec<Span>,
    objectives: Vec<Objective>,
    /// The newest comes first.
    pub entries: Vec<Event>,
}

pub struct Event {
    pub entry: TimelineEntry,
    pub details: Option<String>,
    /// Where to send a DELETE, for a note that the viewer may remove.
    pub removal: Option<String>,
}

impl Events {
    pub async fn load(scope: &Scope<'_>, whole: &Table) -> WebResult<Self> {
        let (endpoint, range) = (scope.endpoint, scope.range());
        let (mut incidents, notes, objectives) =
            tokio::try_join!(endpoint.incidents(range), endpoint.notes(range), endpoint.objectives())?;
        if let Some(replica) = &scope.view.replica {
            incidents.retain(|incident| incident.replicas.is_empty() || incident.replicas.contains(replica));
        }
        let mut entries: Vec<Event> =
            incidents.iter().map(|incident| Event::of_incident(scope, incident)).collect();
        entries.extend(notes.iter().map(|note| Event::of_note(scope, note)));
        let load_tests = endpoint.load_test_periods(range).await?;
        entries.extend(load_tests.into_iter().map(|period| Event::of_load_test(scope, period)));
        entries.sort_by_key(|event| std::cmp::Reverse(event.entry.at));

        let (restarts, warm_ups) = restarts(whole, &endpoint.thresholds());
        let shade = |entry: &TimelineEntry, period: &TimeRange| {
            Span::new(period.from.0 as f64, period.to.0 as f64, entry.tone, entry.kind)
        };
        let periods = entries
            .iter()
            .flat_map(|Event { entry, .. }| entry.periods.iter().map(move |period| shade(entry, period)));
        let mut marks = merged(notes.iter().map(note_mark), range);
        marks.extend(merged(restarts, range));
        Ok(Self { marks, spans: periods.take(MAX_SHADED).chain(warm_ups).collect(), objectives, entries })
    }

    /// Renders the timeline, or nothing if there are no events.
    pub fn timeline(&self, scope: &Scope<'_>) -> askama::Result<String> {
        if self.entries.is_empty() {
            return Ok(String::new());
        }
        let entries = self.entries.iter().map(|event| &event.entry);
        Timeline::new(scope.range(), &scope.layout.zone, entries, |range| zoom_href(scope, range)).render()
    }

    pub fn listed(&self) -> &[Event] {
        &self.entries[..self.entries.len().min(MAX_LISTED)]
    }

    pub fn unlisted(&self) -> usize {
        self.entries.len().saturating_sub(MAX_LISTED)
    }

    pub fn annotate(&self, chart: &mut Chart, panel: &Panel) {
        chart.marks.clone_from(&self.marks);
        chart.spans.clone_from(&self.spans);
        let is_ours = |objective: &&Objective| {
            objective.measure.latency().is_some_and(|signal| signal.name() == panel.id)
        };
        let target = |objective: &Objective| {
            let limit = objective.within?.as_seconds();
            let share = (objective.target * 1e8).round() / 1e6;
            Some(Target::new(limit, &format!("Objective: {share}% within {}", Unit::Seconds.format(limit))))
        };
        chart.targets = self.objectives.iter().filter(is_ours).filter_map(target).collect();
    }
}

impl Event {
    fn of_incident(scope: &Scope<'_>, incident: &Incident) -> Self {
        let replica = incident.replica().filter(|_| scope.snapshot.targets.len() > 1);
        let replica = replica.map(|name| format!("{name}: ")).unwrap_or_default();
        let now = scope.context.limit.map_or(scope.context.now, |limit| limit.to.min(scope.context.now));
        let is_period = incident.severity > Severity::Info && incident.kind != IncidentKind::Restart;
        // An open one runs to the end of the range, so that it is drawn the same in every update.
        let periods = incident.spans(scope.range().to).filter(|_| is_period).collect();
        let entry = TimelineEntry {
            at: incident.start,
            periods,
            tone: tone_of(incident),
            kind: incident.title(),
            label: incident.title().to_owned(),
            time: scope.layout.time(incident.start),
            text: format!("{replica}{}", incident.summary),
            href: zoom_href(scope, incident.surroundings(now)),
        };
        Self { entry, details: Some(incident_href(scope, incident)), removal: None }
    }

    fn of_load_test(scope: &Scope<'_>, period: TimeRange) -> Self {
        let margin = Millis(period.length().0 / 4).max(Millis::MINUTE);
        let entry = TimelineEntry {
            at: period.from,
            periods: vec![period],
            tone: Tone::Info,
            kind: "Load test",
            label: "Load test".to_owned(),
            time: scope.layout.time(period.from),
            text: "This traffic was sent by inferscope. It counts in no objective or baseline.".to_owned(),
            href: zoom_href(scope, TimeRange::new(period.from - margin, period.to + margin)),
        };
        let details = scope.layout.link(&format!("{}{}", scope.endpoint.path(), Tab::Capacity.path()));
        Self { entry, details: Some(details), removal: None }
    }

    fn of_note(scope: &Scope<'_>, note: &Note) -> Self {
        let around = Millis::minutes(30).min(Millis(scope.range().length().0 / 4)).max(Millis::MINUTE);
        let removal = || scope.api_href(&format!("/notes/{}", note.id), &Default::default());
        let entry = TimelineEntry {
            at: note.time,
            periods: Vec::new(),
            tone: Tone::Info,
            kind: "Note",
            label: note.text.clone(),
            time: scope.layout.time(note.time),
            text: note.text.clone(),
            href: zoom_href(scope, TimeRange::new(note.time - around, note.time + around)),
        };
        Self { entry, details: None, removal: scope.layout.viewer.is_admin().then(removal) }
    }
}

fn zoom_href(scope: &Scope<'_>, range: TimeRange) -> String {
    scope.href(&scope.view.during(scope.endpoint.clamp(range)))
}

fn note_mark(note: &Note) -> Mark {
    let label: String = note.text.chars().take(MAX_LABEL_CHARACTERS).collect();
    Mark { tone: Tone::Info, ..Mark::new(note.time.0 as f64, &label) }
}

/// Merges marks that lie close together. They must be in the order of their times.
fn merged(marks: impl IntoIterator<Item = Mark>, range: TimeRange) -> Vec<Mark> {
    let min_distance = range.length().0 as f64 * MIN_MARK_DISTANCE;
    let mut groups: Vec<(Mark, usize)> = Vec::new();
    for mark in marks {
        match groups.last_mut() {
            Some((first, others)) if mark.x - first.x < min_distance => *others += 1,
            _ => groups.push((mark, 0)),
        }
    }
    let labelled = |(first, others): (Mark, usize)| match others {
        0 => first,
        _ => Mark { label: format!("{} and {others} more", first.label), ..first },
    };
    groups.into_iter().map(labelled).collect()
}

/// Returns a mark for each step with a restart, and a span for the warm-up after it.
fn restarts(whole: &Table, thresholds: &Thresholds) -> (Vec<Mark>, Vec<Span>) {
    let (mut marks, mut spans) = (Vec::new(), Vec::<Span>::new());
    for warm_up in thresholds.restart.warm_ups(whole) {
        let (during, restarts) = (warm_up.during, warm_up.restarts);
        let (from, to) = (during.from.0 as f64, during.to.0 as f64);
        let label = if restarts > 1.0 { format!("{restarts} restarts") } else { "Restart".to_owned() };
        marks.push(Mark::new(from, &label));
        match spans.last_mut().filter(|earlier| earlier.to >= from) {
            Some(earlier) => earlier.to = to,
            None => spans.push(Span::new(from, to, Tone::Plain, "Warm-up: a cold start skews the numbers")),
        }
    }
    (marks, spans)
}

//! What happened in the range besides numbers: incidents, restarts and notes. And the objectives.

use crate::chart::{Chart, Mark, Panel, Span, Target, Tone, column};
use crate::diagnose::{Incident, IncidentKind, Objective, Severity};
use crate::query::Table;
use crate::service::notes::Note;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text::Unit;
use crate::web::WebResult;
use crate::web::pages::banners::{incident_href, tone_of};
use crate::web::pages::scope::Scope;

/// An engine is cold until both have passed, though a quiet one is not shaded for ever.
const WARM_UP: Millis = Millis::minutes(2);
const WARM_UP_REQUESTS: f64 = 20.0;
const MAX_WARM_UP: Millis = Millis::minutes(15);

/// Of each kind, the newest. Every chart of the page repeats them.
const MAX_ON_CHARTS: usize = 30;
const MAX_LISTED: usize = 20;
const MAX_LABEL_CHARACTERS: usize = 160;

pub struct Events {
    marks: Vec<Mark>,
    spans: Vec<Span>,
    objectives: Vec<Objective>,
    /// Newest first.
    pub listed: Vec<Event>,
    pub unlisted: usize,
}

pub struct Event {
    at: UnixMs,
    pub time: String,
    pub tone: Tone,
    pub kind: &'static str,
    pub text: String,
    /// The view around it.
    pub zoom: String,
    pub details: Option<String>,
    /// Where to send a DELETE, for a note that the viewer may remove.
    pub removal: Option<String>,
}

impl Events {
    pub async fn load(scope: &Scope<'_>, whole: &Table) -> WebResult<Self> {
        let (endpoint, range) = (scope.endpoint, scope.range());
        let (mut incidents, mut notes, objectives) =
            tokio::try_join!(endpoint.incidents(range), endpoint.notes(range), endpoint.objectives())?;
        if let Some(replica) = &scope.query.replica {
            incidents.retain(|incident| incident.replicas.is_empty() || incident.replicas.contains(replica));
        }
        let all = incidents.len() + notes.len();
        let (incidents, notes) = (newest(&mut incidents), newest(&mut notes));

        let (restarts, warm_ups) = restarts(whole);
        let shaded = incidents
            .iter()
            .filter(|incident| incident.severity > Severity::Info && incident.kind != IncidentKind::Restart);
        let mut listed: Vec<Event> =
            incidents.iter().map(|incident| Event::of_incident(scope, incident)).collect();
        listed.extend(notes.iter().map(|note| Event::of_note(scope, note)));
        listed.sort_by_key(|event| std::cmp::Reverse(event.at));
        listed.truncate(MAX_LISTED);
        Ok(Self {
            marks: notes.iter().map(note_mark).chain(restarts).collect(),
            spans: shaded
                .map(|incident| incident_span(incident, scope.context.now))
                .chain(warm_ups)
                .collect(),
            objectives,
            unlisted: all - listed.len(),
            listed,
        })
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
        Self {
            at: incident.start,
            time: scope.shell.time(incident.start),
            tone: tone_of(incident),
            kind: incident.kind.title(),
            text: format!("{replica}{}", incident.summary),
            zoom: scope.href(&scope.view.during(
                incident.surroundings(scope.context.limit.map_or(scope.context.now, |limit| limit.to)),
            )),
            details: Some(incident_href(scope, incident)),
            removal: None,
        }
    }

    fn of_note(scope: &Scope<'_>, note: &Note) -> Self {
        let around = Millis::minutes(30).min(Millis(scope.range().length().0 / 4)).max(Millis::MINUTE);
        let removal = || scope.api_href(&format!("/notes/{}", note.id), &Default::default());
        Self {
            at: note.time,
            time: scope.shell.time(note.time),
            tone: Tone::Info,
            kind: "Note",
            text: note.text.clone(),
            zoom: scope.href(&scope.view.during(TimeRange::new(note.time - around, note.time + around))),
            details: None,
            removal: scope.shell.viewer.is_admin().then(removal),
        }
    }
}

fn newest<T>(oldest_first: &mut Vec<T>) -> Vec<T> {
    oldest_first.split_off(oldest_first.len().saturating_sub(MAX_ON_CHARTS))
}

fn note_mark(note: &Note) -> Mark {
    let label: String = note.text.chars().take(MAX_LABEL_CHARACTERS).collect();
    Mark { tone: Tone::Info, ..Mark::new(note.time.0 as f64, &label) }
}

fn incident_span(incident: &Incident, now: UnixMs) -> Span {
    // An open one runs off the chart's end, so that it is the same from one update to the next.
    let to = incident.end.unwrap_or(now + Millis::days(36_500));
    Span::new(incident.start.0 as f64, to.0 as f64, tone_of(incident), incident.kind.title())
}

/// A mark for each step with a restart, and the cold start after it.
fn restarts(whole: &Table) -> (Vec<Mark>, Vec<Span>) {
    let group = &whole.groups[0];
    let completed = group.values(&column("requests_completed"));
    let counts_requests = completed.iter().any(Option::is_some);
    let steps: Vec<TimeRange> = whole.steps().collect();
    let restarts = group.values(&column("restarts")).into_iter().enumerate();
    let mut restarts: Vec<(usize, f64)> =
        restarts.filter_map(|(step, count)| Some((step, count.filter(|&count| count > 0.0)?))).collect();

    let (mut marks, mut spans) = (Vec::new(), Vec::<Span>::new());
    for (step, count) in newest(&mut restarts) {
        let start = steps[step].from;
        let mut served = 0.0;
        let is_warm = |(later, completed): &(&TimeRange, &Option<f64>)| {
            served += completed.unwrap_or(if counts_requests { 0.0 } else { WARM_UP_REQUESTS });
            later.to - start >= if served >= WARM_UP_REQUESTS { WARM_UP } else { MAX_WARM_UP }
        };
        let warm = steps
            .iter()
            .zip(&completed)
            .skip(step)
            .find(is_warm)
            .map_or(whole.range().to, |(later, _)| later.to);
        let label = if count > 1.0 { format!("{count} restarts") } else { "Restart".to_owned() };
        marks.push(Mark::new(start.0 as f64, &label));
        match spans.last_mut().filter(|earlier| earlier.to >= start.0 as f64) {
            Some(earlier) => earlier.to = warm.0 as f64,
            None => spans.push(Span::new(
                start.0 as f64,
                warm.0 as f64,
                Tone::Plain,
                "Warm-up: a cold start skews the numbers",
            )),
        }
    }
    (marks, spans)
}

//! One incident on the Incidents page, or several restarts that belong to one rolling restart.

use askama::Template;

use crate::chart::{TimelineEntry, Tone};
use crate::diagnose::change::Timeline;
use crate::diagnose::{Incident, IncidentKind, Severity};
use crate::service::analyses::settings::Reconfiguration;
use crate::signal::{Millis, SettingChange, TimeRange, UnixMs};
use crate::text::{self, counted};
use crate::web::pages::{EvidenceChart, Layout, slowest_href, tone_of};

/// A restart of another replica within this long of the previous one belongs to the same rolling restart.
const MAX_ROLLING_GAP: Millis = Millis::minutes(10);
const MAX_SETTING_CHANGES: usize = 10;

/// What all the cards of a page share.
pub struct CardContext<'a> {
    pub layout: &'a Layout,
    /// The address of the Activity page, which the other addresses of the endpoint begin with.
    pub base: &'a str,
    /// The page's own query string, to which an acknowledgement returns.
    pub query: &'a str,
    /// The latest moment at which an open incident is known to be open.
    pub known_until: UnixMs,
    pub is_live: bool,
    pub timeline: &'a Timeline,
    pub reconfigurations: &'a [Reconfiguration],
}

#[derive(Template)]
#[template(path = "incidents/incident.html")]
pub struct Card<'a> {
    pub context: &'a CardContext<'a>,
    pub incident: &'a Incident,
    /// The later restarts of a rolling restart that begins with `incident`.
    pub later_restarts: &'a [Incident],
    pub chart: Option<EvidenceChart>,
}

/// Splits incidents, which are in the order of their starts, into the groups that each get one card.
/// The restarts of one rolling restart form a group, and every other incident stands alone.
pub fn group_rolling_restarts(incidents: Vec<Incident>) -> Vec<Vec<Incident>> {
    let is_restart =
        |incident: &Incident| incident.kind == IncidentKind::Restart && incident.severity == Severity::Info;
    let mut groups: Vec<Vec<Incident>> = Vec::new();
    for incident in incidents {
        let continues = |group: &&mut Vec<Incident>| {
            is_restart(&incident)
                && group.last().is_some_and(|last| incident.start - last.start <= MAX_ROLLING_GAP)
                && group.iter().all(|earlier| earlier.replicas != incident.replicas)
        };
        match groups.iter_mut().rfind(|group| is_restart(&group[0])).filter(continues) {
            Some(group) => group.push(incident),
            None => groups.push(vec![incident]),
        }
    }
    groups
}

pub fn title_and_summary(incident: &Incident, later_restarts: &[Incident]) -> (&'static str, String) {
    let Some(last) = later_restarts.last() else { return (incident.title(), incident.summary.clone()) };
    let replicas = counted(later_restarts.len() as u64 + 1, "replica");
    let length = text::span((last.start - incident.start).max(Millis::SECOND));
    ("Rolling restart", format!("{replicas} restarted within {length}."))
}

impl Card<'_> {
    pub fn timeline_entry(&self) -> TimelineEntry {
        let incident = self.incident;
        let (title, summary) = title_and_summary(incident, self.later_restarts);
        TimelineEntry {
            at: incident.start,
            periods: incident.spans(self.context.known_until).collect(),
            tone: self.tone(),
            kind: title,
            label: title.to_owned(),
            time: self.context.layout.time(incident.start),
            text: summary,
            href: format!("#incident-{}", incident.id),
        }
    }

    /// Returns the settings that a restart changed. The replicas of a rolling restart usually change alike.
    fn setting_changes(&self) -> Vec<&SettingChange> {
        let (incident, context) = (self.incident, self.context);
        let at_restart = context.reconfigurations.iter().rev().filter(|change| {
            incident.kind == IncidentKind::Restart
                && incident.replicas.contains(&change.replica)
                && incident.spans(context.known_until).any(|restart| change.is_at(restart))
        });
        at_restart.flat_map(|change| &change.changes).take(MAX_SETTING_CHANGES).collect()
    }

    fn tone(&self) -> Tone {
        tone_of(self.incident)
    }

    fn severity(&self) -> &'static str {
        match (self.incident.severity, self.incident.kind) {
            (Severity::Info, IncidentKind::Speculation) => "Advice",
            (Severity::Info, _) => "Event",
            (Severity::Warning, _) => "Warning",
            (Severity::Critical, _) => "Critical",
        }
    }

    fn when(&self) -> String {
        let (incident, context) = (self.incident, self.context);
        let start = context.layout.time(incident.start);
        let length = text::span(incident.duration(context.known_until));
        let length = match incident.spells.len() {
            0 | 1 => length,
            spells => format!("{length} in {spells} spells"),
        };
        match incident.end {
            None if incident.recovering => format!("Since {start} · {length} so far · recovering"),
            None if context.is_live => format!("Since {start} · {length} so far"),
            None => format!("Since {start} · still open when the data end, {length} later"),
            Some(_) if incident.kind == IncidentKind::Restart && incident.severity == Severity::Info => start,
            Some(_) => match incident.resolution {
                Some(resolution) => format!("{start} · lasted {length} · {}", resolution.words()),
                None => format!("{start} · lasted {length}"),
            },
        }
    }

    fn replicas(&self) -> String {
        let incidents = [self.incident].into_iter().chain(self.later_restarts);
        let names: Vec<&str> =
            incidents.flat_map(|incident| &incident.replicas).map(String::as_str).collect();
        match names.split_at_checked(3) {
            Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", first.join(", "), rest.len()),
            _ => names.join(", "),
        }
    }

    /// Gives the time and the summary of each spell.
    fn spells(&self) -> impl Iterator<Item = (String, &str)> {
        let times = self.incident.spans(self.context.known_until).map(|span| self.context.layout.range(span));
        times.zip(self.incident.spells.iter().map(|spell| spell.summary.as_str()))
    }

    fn figures(&self) -> Vec<(String, String)> {
        self.incident.evidence.readable(|time| self.context.layout.time(time))
    }

    /// Splits the remedy into pieces, and says of each whether it is a flag or a command.
    fn remedy(&self) -> impl Iterator<Item = (&str, bool)> {
        self.incident.remedy.split('`').zip([false, true].into_iter().cycle())
    }

    /// The requests of the incident and of the minute before it, since a slow request arrives before it is noticed.
    fn slowest_href(&self) -> Option<String> {
        let mut spans = self.incident.spans(self.context.known_until);
        let first = spans.next().filter(|_| self.incident.severity != Severity::Info)?;
        let range =
            TimeRange::new(first.from - Millis::MINUTE, spans.last().unwrap_or(first).to + Millis::SECOND);
        Some(slowest_href(self.context.base, range))
    }

    fn charts_href(&self) -> String {
        let CardContext { base, known_until, is_live, .. } = *self.context;
        let from = self.incident.surroundings(known_until).from;
        let last = self.later_restarts.last().unwrap_or(self.incident);
        match last.is_open() && is_live {
            true => format!("{base}?from={from}&to=now"),
            false => format!("{base}?from={from}&to={}", last.surroundings(known_until).to),
        }
    }
}

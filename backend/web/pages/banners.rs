//! What a reader must know before trusting the charts: open incidents, failing targets, withheld counts.

use super::Tab;
use super::scope::Scope;
use super::view::View;
use crate::chart::{Tone, column};
use crate::diagnose::{Incident, IncidentKind, Severity};
use crate::dialect::MIXED_REPLICAS;
use crate::query::Table;
use crate::service::status::awaits_first_answer;
use crate::service::{EndpointHealth, TargetHealth};
use crate::signal::Signal;
use crate::text::counted;
use crate::text::sentence;

/// Of each kind. A fleet in trouble must not push its charts off the screen.
const MAX_BANNERS: usize = 3;

/// What `banners` looks for in its table.
pub const SIGNALS: [Signal; 2] = [Signal::MixedReplicas, Signal::UntimedRequests];

pub struct Banner {
    pub tone: Tone,
    pub title: String,
    pub text: String,
    /// Its words and its address.
    pub link: Option<(&'static str, String)>,
    /// The address of the slowest requests of the time that the banner is about.
    pub slowest: Option<String>,
}

impl Banner {
    pub fn new(tone: Tone, title: impl Into<String>, text: impl Into<String>) -> Self {
        Self { tone, title: title.into(), text: sentence(&text.into()), link: None, slowest: None }
    }

    pub fn icon(&self) -> &'static str {
        if matches!(self.tone, Tone::Warn | Tone::Bad) { "degraded" } else { "info" }
    }
}

pub fn banners(scope: &Scope<'_>, table: &Table) -> Vec<Banner> {
    // The incident's banner has the remedy, so it speaks for the target and the table too.
    let is_mixed = scope.snapshot.open_incidents.iter().any(|open| open.kind == IncidentKind::MixedReplicas);
    let mut banners =
        scope.snapshot.health.as_ref().map(|health| of_targets(health, is_mixed)).unwrap_or_default();
    let is_failing = !banners.is_empty();
    // A failing target's own banner already says that it is down, and why.
    let is_news = |incident: &&Incident| {
        incident.severity > Severity::Info && !(is_failing && incident.kind == IncidentKind::Down)
    };
    let incidents = scope.snapshot.open_incidents.iter().filter(is_news).take(MAX_BANNERS);
    banners.extend(incidents.map(|incident| of_incident(scope, incident)));
    banners.extend(of_table(table, is_mixed));
    banners
}

pub fn tone_of(incident: &Incident) -> Tone {
    match incident.severity {
        Severity::Critical => Tone::Bad,
        Severity::Warning => Tone::Warn,
        Severity::Info => Tone::Plain,
    }
}

pub fn incident_href(scope: &Scope<'_>, incident: &Incident) -> String {
    format!("{}#incident-{}", scope.href_in(Tab::Incidents, &View::default()), incident.id)
}

fn of_incident(scope: &Scope<'_>, incident: &Incident) -> Banner {
    let tone = if incident.acknowledged.is_some() { Tone::Plain } else { tone_of(incident) };
    let replica = incident.replica().map(|name| format!(" on {name}")).unwrap_or_default();
    // The present spell may have begun long after the incident's first one.
    let since = incident.spells.last().map_or(incident.start, |spell| spell.start);
    let title =
        format!("{}{replica} since {}.", incident.title(), scope.layout.format(since, "%b %-d, %H:%M %Z"));
    let link = Some(("What to do", incident_href(scope, incident)));
    Banner { link, ..Banner::new(tone, title, format!("{} {}", incident.summary, first_step(incident))) }
}

/// Returns the first sentence of the remedy, which is the step to try first.
fn first_step(incident: &Incident) -> String {
    incident.remedy.split_inclusive(". ").next().unwrap_or_default().replace('`', "")
}

fn of_targets(health: &EndpointHealth, mixing_is_told: bool) -> Vec<Banner> {
    let mut alike: Vec<(&str, Vec<&TargetHealth>)> = Vec::new();
    for target in health.targets.iter().filter(|target| !target.paused) {
        let Some(message) = target.problem.as_ref().map(|problem| problem.message.as_str()) else { continue };
        if mixing_is_told && message == MIXED_REPLICAS {
            continue;
        }
        match alike.iter_mut().find(|(seen, _)| *seen == message) {
            Some((_, targets)) => targets.push(target),
            None => alike.push((message, vec![target])),
        }
    }
    let banner = |(message, targets): (&str, Vec<&TargetHealth>)| {
        let who = match targets.len() {
            1 => targets[0].name.clone(),
            many => format!("{} and {}", targets[0].name, counted(many as u64 - 1, "other target")),
        };
        match targets[0].up {
            Some(true) => Banner::new(Tone::Warn, format!("{who}:"), message),
            _ if targets.iter().all(|target| awaits_first_answer(target)) => {
                Banner::new(Tone::Warn, format!("{who}: waiting for its first answer."), message)
            }
            _ => Banner::new(Tone::Bad, format!("No data from {who}."), message),
        }
    };
    let mut banners: Vec<Banner> = alike.into_iter().take(MAX_BANNERS).map(banner).collect();
    let discovery = health.discovery_error.as_deref();
    banners.extend(discovery.map(|error| Banner::new(Tone::Warn, "Discovery keeps its last list.", error)));
    if health.paused {
        banners.push(Banner::new(
            Tone::Plain,
            "Scraping is paused.",
            "An admin can resume it under Settings",
        ));
    } else if health.scaled_to_zero {
        banners.push(Banner::new(
            Tone::Plain,
            "Scaled to zero.",
            "Discovery finds no replica, which is no outage",
        ));
    }
    banners
}

fn of_table(table: &Table, mixing_is_told: bool) -> Vec<Banner> {
    let total = |name| table.groups.iter().filter_map(|group| group.overall(&column(name))).sum::<f64>();
    let mut banners: Vec<Banner> = table
        .warnings
        .iter()
        .take(MAX_BANNERS)
        .map(|warning| Banner::new(Tone::Plain, "", warning))
        .collect();
    if !mixing_is_told && total("mixed_replicas") > 0.0 {
        let text = "Counts from different replicas cannot be subtracted, so they are withheld for that time. \
                    Give inferscope each replica's own address instead of the load balancer's";
        banners.push(Banner::new(Tone::Warn, "One URL answered from several replicas.", text));
    }
    let untimed = total("untimed_requests");
    if untimed > 0.0 {
        let text = format!(
            "{} left the engine's list of recent ones before they could be read, so their timings are missing. \
             A shorter scrape interval catches more",
            counted(untimed as u64, "request")
        );
        banners.push(Banner::new(Tone::Plain, "Percentiles are sampled.", text));
    }
    banners
}

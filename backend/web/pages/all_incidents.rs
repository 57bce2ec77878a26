//! The Incidents page for all endpoints.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use askama::Template;

use super::fleet_range::RangeChoice;
use super::live_page::Content;
use super::pager::Pager;
use super::{Layout, View};
use crate::chart::Tone;
use crate::diagnose::change::Timeline;
use crate::diagnose::{Incident, IncidentKind, Severity};
use crate::service::all_incidents::{FoundIncident, IncidentParams};
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;
use crate::web::incidents::card::{Card, CardContext, group_rolling_restarts, title_and_summary};
use crate::web::{WebResult, endpoint_path};

const PATH: &str = "/incidents";
const INCIDENTS_PER_PAGE: usize = 50;
const PRESETS: [(&str, &str); 4] = [("24h", "now-1d"), ("7d", "now-7d"), ("30d", "now-30d"), ("All", "")];

#[derive(Template)]
#[template(path = "fleet/incidents.html")]
struct AllIncidents<'a> {
    layout: &'a Layout,
    view: &'a View,
    socket: String,
    /// This changes at every update, which tells the page that its socket is alive.
    now: UnixMs,
    range_choice: RangeChoice,
    /// What the form of filters must carry along.
    carried: View,
    filters: Vec<Filter>,
    /// Such as "3 incidents".
    count: String,
    open: Vec<FoundIncident>,
    earlier: Vec<EarlierIncident>,
    pager: Pager,
}

/// An incident that is over, or the first restart of a rolling restart.
struct EarlierIncident {
    found: FoundIncident,
    later_restarts: Vec<Incident>,
}

impl EarlierIncident {
    /// Gives each endpoint's rolling restart one entry. The newest entry comes first.
    fn group(all: Vec<FoundIncident>) -> Vec<Self> {
        let mut by_endpoint: BTreeMap<_, Vec<Incident>> = BTreeMap::new();
        for FoundIncident { endpoint, incident, imported_until } in all {
            by_endpoint.entry((endpoint, imported_until)).or_default().push(incident);
        }
        let mut entries = Vec::new();
        for ((endpoint, imported_until), mut incidents) in by_endpoint {
            incidents.sort_by_key(|incident| incident.start);
            for mut group in group_rolling_restarts(incidents) {
                let found =
                    FoundIncident { endpoint: endpoint.clone(), incident: group.remove(0), imported_until };
                entries.push(Self { found, later_restarts: group });
            }
        }
        entries.sort_by_key(|entry| Reverse(entry.found.incident.start));
        entries
    }
}

struct Filter {
    name: &'static str,
    label: &'static str,
    choices: Vec<Choice>,
}

struct Choice {
    value: String,
    label: String,
    is_chosen: bool,
}

impl Filter {
    /// The first choice is to filter nothing, and is called `any`.
    fn new<'a>(
        name: &'static str,
        label: &'static str,
        chosen: &Option<String>,
        any: &'a str,
        choices: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let chosen = chosen.as_deref().unwrap_or_default().trim();
        let choice = |(value, label): (&str, &str)| Choice {
            value: value.to_owned(),
            label: label.to_owned(),
            is_chosen: value.eq_ignore_ascii_case(chosen),
        };
        Self { name, label, choices: [("", any)].into_iter().chain(choices).map(choice).collect() }
    }
}

pub async fn render(layout: &Layout, view: &View) -> WebResult<Content> {
    let (service, now) = (&layout.viewer.site().service, UnixMs::now());
    let View { from, to, endpoint, kind, severity, state, .. } = view.clone();
    let (tz, limit, offset) =
        (Some(layout.zone_name().to_owned()), Some(INCIDENTS_PER_PAGE), Some(view.offset));
    let found = service
        .all_incidents(&IncidentParams { from, to, tz, endpoint, kind, severity, state, limit, offset })
        .await?;
    let is_open_now = |found: &FoundIncident| found.incident.is_open() && found.imported_until.is_none();
    let (open, earlier): (Vec<_>, _) = found.incidents.into_iter().partition(is_open_now);

    let endpoints = service.readers().await?;
    let names = endpoints.iter().map(|endpoint| (endpoint.name.as_str(), endpoint.name.as_str()));
    let kinds = IncidentKind::ALL.iter().map(|kind| (kind.name(), kind.title()));
    let severities = [("warning", "Warning or critical"), ("critical", "Critical")];
    let typed = |time: &Option<String>| crate::query::parse_time(time.as_deref()?, &layout.zone, now).ok();
    let to = typed(&view.to).unwrap_or(now.ceil(Millis::MINUTE));
    let range =
        TimeRange::new(typed(&view.from).map_or(to - Millis::days(7), |from| from.floor(Millis::MINUTE)), to);
    let page = AllIncidents {
        layout,
        view,
        socket: layout.link(&format!("{PATH}/live{view}")),
        now,
        range_choice: RangeChoice::new(layout, PATH, view, &PRESETS, range),
        carried: View {
            from: view.from.clone(),
            to: view.to.clone(),
            tz: view.tz.clone(),
            ..View::default()
        },
        filters: vec![
            Filter::new("endpoint", "Endpoint", &view.endpoint, "All endpoints", names),
            Filter::new("kind", "Kind", &view.kind, "All kinds", kinds),
            Filter::new("severity", "Severity", &view.severity, "Any severity", severities),
            Filter::new(
                "state",
                "State",
                &view.state,
                "Open or closed",
                [("open", "Open"), ("closed", "Closed")],
            ),
        ],
        count: crate::text::counted(found.total as u64, "incident"),
        open,
        earlier: EarlierIncident::group(earlier),
        pager: Pager::new(found.total, INCIDENTS_PER_PAGE, view, |view| {
            layout.link(&format!("{PATH}{view}"))
        }),
    };
    Ok(Content { html: page.render()?, newest: None })
}

impl AllIncidents<'_> {
    fn is_filtered(&self) -> bool {
        View { tz: None, ..self.view.clone() } != View::default()
    }

    /// An open incident has the same card as on its endpoint's page, without the chart.
    fn card(&self, found: &FoundIncident) -> askama::Result<String> {
        let base = self.layout.link(&endpoint_path(&found.endpoint));
        let context = CardContext {
            layout: self.layout,
            base: &base,
            query: "",
            known_until: self.now,
            is_live: true,
            timeline: &Timeline(Vec::new()),
            reconfigurations: &[],
        };
        Card { context: &context, incident: &found.incident, later_restarts: &[], chart: None }.render()
    }

    fn badge(&self, found: &FoundIncident) -> (Tone, &'static str) {
        match found.incident.severity {
            Severity::Info => (Tone::Plain, "Event"),
            Severity::Warning => (Tone::Warn, "Warning"),
            Severity::Critical => (Tone::Bad, "Critical"),
        }
    }

    fn length(&self, found: &FoundIncident) -> String {
        let length = found.incident.duration(found.imported_until.unwrap_or(self.now));
        match found.incident.end {
            None => format!("{}, until the data end", text::span(length)),
            Some(_) if length > Millis::ZERO => text::span(length),
            Some(_) => String::new(),
        }
    }

    /// Its card on its endpoint's page, which has the evidence and the remedy.
    fn href(&self, found: &FoundIncident) -> String {
        let around =
            View::default().during(found.incident.surroundings(found.imported_until.unwrap_or(self.now)));
        let around = if found.incident.is_open() { View::default() } else { around };
        self.layout.link(&format!(
            "{}/incidents{around}#incident-{}",
            endpoint_path(&found.endpoint),
            found.incident.id
        ))
    }
}

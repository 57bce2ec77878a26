//! The tab's part of the query string, and the links that change it.

use crate::requests::{Field, Outcome, Overview, Source};
use crate::service::requests::{Bound, ClientNames, RequestChoices, RequestFilter};
use crate::text::Unit;
use crate::web::pages::controls::Menu;
use crate::web::pages::scope::Scope;
use crate::web::pages::{Link, View};
use crate::web::{WebError, WebResult};

const MAX_MENU_CHOICES: usize = 30;
const MEASURES: [Field; 3] = [Field::Ttft, Field::Tpot, Field::E2e];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RequestsView {
    pub filter: RequestFilter,
    /// The duration that the dots show.
    pub measure: Option<String>,
    /// The request that is opened, as `detail::key` writes it.
    pub request: Option<String>,
    /// Where the table's page starts.
    pub after: Option<String>,
}

impl RequestsView {
    pub fn set(&mut self, key: &str, value: Option<String>) {
        match key {
            "measure" => self.measure = value,
            "request" => self.request = value,
            "after" => self.after = value,
            _ => self.filter.set(key, value),
        }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        let own = [("measure", &self.measure), ("request", &self.request), ("after", &self.after)];
        self.filter
            .pairs()
            .chain(own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?))))
    }

    pub(super) fn only_filter(&self) -> Self {
        Self { filter: self.filter.clone(), ..Self::default() }
    }

    pub(super) fn measure(&self) -> WebResult<Option<Field>> {
        let known = |typed: &str| Field::named(typed.trim()).filter(|field| MEASURES.contains(field));
        let refusal = || WebError::bad_request("measure must be ttft_s, tpot_s or e2e_s");
        self.measure.as_deref().map(|typed| known(typed).ok_or_else(refusal)).transpose()
    }
}

/// A bound that is in force, with a link that removes it, or one that is offered.
pub struct Chip {
    pub label: String,
    pub href: String,
    pub is_active: bool,
}

pub fn field_label(field: Field) -> &'static str {
    match field {
        Field::Time => "Arrived",
        Field::Source => "Source",
        Field::Client => "Client",
        Field::Model => "Model",
        Field::Replica => "Replica",
        Field::Route => "Route",
        Field::Status => "Status",
        Field::Outcome => "Outcome",
        Field::FinishReason => "Finish reason",
        Field::Ttft => "First token",
        Field::Tpot => "Per token",
        Field::E2e => "End to end",
        Field::QueueTime => "Queue",
        Field::LoadTime => "Loading",
        Field::PrefillTime => "Prefill",
        Field::DecodeTime => "Decode",
        Field::PromptTokens => "Prompt tokens",
        Field::CachedTokens => "Cached tokens",
        Field::OutputTokens => "Output tokens",
    }
}

pub fn outcome_label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ok => "Completed",
        Outcome::Error => "Failed",
        Outcome::Rejected => "Rejected",
        Outcome::Cancelled => "Cancelled",
    }
}

pub fn source_label(source: Source) -> &'static str {
    match source {
        Source::Tap => "The tap",
        Source::Trace => "Traces",
        Source::Engine => "The engine's list",
        Source::Bench => "Load tests",
        Source::Probe => "Probes",
    }
}

/// The view with one key changed, from the table's first page.
pub fn changed(view: &View, key: &str, value: Option<&str>) -> View {
    let mut view = view.clone();
    view.requests.after = None;
    match key {
        "model" => view.model = value.map(str::to_owned),
        _ => view.requests.set(key, value.map(str::to_owned)),
    }
    view
}

pub fn menus(scope: &Scope<'_>, choices: &RequestChoices, names: &ClientNames) -> Vec<Menu> {
    let (view, filter) = (scope.view, &scope.view.requests.filter);
    let menu = |title, all: &str, key, chosen: &Option<String>, mut offered: Vec<(&str, &str)>| {
        offered.truncate(if offered.len() > 1 { MAX_MENU_CHOICES } else { 0 });
        let chosen = chosen.as_deref();
        let unlisted = chosen.filter(|chosen| offered.iter().all(|(value, _)| value != chosen));
        let named = unlisted
            .map(|value| (value, names.get(value).filter(|_| key == "client").map_or(value, String::as_str)));
        let link = |value: Option<&str>, label: &str| {
            Link::new(label, scope.href(&changed(view, key, value)), value == chosen)
        };
        let others = offered.into_iter().chain(named).map(|(value, label)| link(Some(value), label));
        Menu { title, choices: [link(None, all)].into_iter().chain(others).collect() }
    };
    let clients = choices.clients.iter().map(|id| (id.as_str(), names.get(id).unwrap_or(id).as_str()));
    let models = choices.models.iter().map(|model| (model.as_str(), model.as_str()));
    let outcomes = Outcome::ALL.map(|outcome| (outcome.name(), outcome_label(outcome)));
    let sources = choices.sources.keys().map(|source| (source.name(), source_label(*source)));
    let menus = [
        menu("Client", "All clients", "client", &filter.client, clients.collect()),
        menu("Model", "All models", "model", &view.model, models.collect()),
        menu("Outcome", "All outcomes", "outcome", &filter.outcome, outcomes.into()),
        menu("Source", "Default", "source", &filter.source, sources.collect()),
    ];
    menus.into_iter().filter(|menu| menu.choices.len() > 1).collect()
}

pub fn measures(scope: &Scope<'_>, shown: Field) -> Vec<Link> {
    let link = |field: Field| {
        Link::new(
            field_label(field),
            scope.href(&changed(scope.view, "measure", Some(field.name()))),
            field == shown,
        )
    };
    MEASURES.map(link).into()
}

pub fn chips(scope: &Scope<'_>, measure: Field, overview: &Overview) -> WebResult<Vec<Chip>> {
    let view = scope.view;
    let bounds = &view.requests.filter.bounds;
    let active = |(key, Bound { field, is_lower, value }): (&String, Bound)| {
        let unit = if field.name().ends_with("_s") { Unit::Seconds } else { Unit::Count };
        let label =
            format!("{} {} {}", field_label(field), if is_lower { '≥' } else { '≤' }, unit.format(value));
        Chip { label, href: scope.href(&changed(view, key, None)), is_active: true }
    };
    let mut chips: Vec<Chip> =
        bounds.keys().zip(view.requests.filter.checked_bounds()?).map(active).collect();
    if view.replica.is_some() {
        let label = format!("Replica {}", view.replica.as_deref().unwrap_or_default());
        chips.push(Chip {
            label,
            href: scope.href(&View { replica: None, ..view.clone() }),
            is_active: true,
        });
    }
    let key = format!("min_{}", measure.name());
    if let Some(percentiles) = overview.percentiles(measure).filter(|_| !bounds.contains_key(&key)) {
        for (label, needs, value) in
            [("Slowest 5%", 20, percentiles.p95), ("Slowest 1%", 100, percentiles.p99)]
        {
            let slowest =
                changed(view, &key, Some(&value.to_string())).sorted_by(&format!("-{}", measure.name()));
            let chip = Chip { label: label.to_owned(), href: scope.href(&slowest), is_active: false };
            chips.extend((percentiles.count >= needs).then_some(chip));
        }
    }
    Ok(chips)
}

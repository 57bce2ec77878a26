//! A usage report: each endpoint's figures, added up by endpoint, model or client, and written as rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Map, Value as Json, json};

use super::findings::PeakLoad;
use super::{By, Currency, Figures, OUTPUT_WEIGHT, Slot, UsageQuery};
use crate::query::{csv_writer, escape_formulas, format_time, json_number};
use crate::signal::{Label, UnixMs};

/// What a row is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum RowKey {
    /// An endpoint, a model or a client.
    Named(Label),
    /// Use that an engine counted, but that no known client or model accounts for.
    Unattributed,
    Idle,
}

/// One endpoint's part of a report.
#[derive(Clone, Debug, Default)]
pub struct EndpointUsage {
    /// What its engines counted. A gateway's counts are never part of this.
    pub whole: BTreeMap<Slot, Figures>,
    /// Empty in a report by endpoint.
    pub parts: BTreeMap<(RowKey, Slot), Figures>,
    pub warnings: Vec<String>,
    /// It is looked for only where it was asked for, and only for a few endpoints.
    pub peak: Option<PeakLoad>,
}

pub struct UsageReport {
    pub query: UsageQuery,
    pub currency: Currency,
    /// When the oldest of its figures was read.
    pub as_of: UnixMs,
    /// Each with its name, in the order of the names.
    pub endpoints: Vec<(Label, Arc<EndpointUsage>)>,
    /// The names that admins have given to clients, by their ids.
    pub client_names: BTreeMap<String, String>,
}

/// The figures of the whole range, beside those of the period before it.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeyTotal {
    pub current: Figures,
    pub previous: Figures,
}

impl KeyTotal {
    pub fn add(&mut self, slot: Slot, figures: Figures) {
        match slot {
            Slot::PreviousPeriod => self.previous += figures,
            Slot::Step(_) => self.current += figures,
        }
    }
}

impl EndpointUsage {
    pub fn total(&self) -> KeyTotal {
        let mut total = KeyTotal::default();
        self.whole.iter().for_each(|(slot, figures)| total.add(*slot, *figures));
        total
    }
}

type Column = (&'static str, fn(&Figures) -> Option<f64>);

/// Scripts rely on these names, so none may change.
const COLUMNS: [Column; 16] = [
    ("requests", |figures| figures.requests),
    ("requests_completed", |figures| figures.requests_completed),
    ("errors", |figures| figures.errors),
    ("prompt_tokens", |figures| figures.prompt_tokens),
    ("cached_tokens", |figures| figures.cached_tokens),
    ("output_tokens", |figures| figures.output_tokens),
    ("replica_hours", |figures| figures.replica_hours),
    ("gpu_hours", |figures| figures.gpu_hours),
    ("energy_kwh", |figures| figures.energy_kwh),
    ("cost", |figures| figures.cost),
    ("idle_cost", |figures| figures.idle_cost),
    ("cost_per_million_tokens", Figures::cost_per_million_tokens),
    ("cost_per_million_output_tokens", Figures::cost_per_million_output_tokens),
    ("idle_hours", |figures| figures.idle_hours),
    ("unwatched_hours", |figures| figures.unwatched_hours),
    ("api_cost", |figures| figures.api_cost),
];

/// This makes sense only for one endpoint, so it is a column only of a report by endpoint.
const BREAK_EVEN: Column = ("break_even_per_s", Figures::break_even_per_s);

impl UsageReport {
    /// What the engines of all endpoints counted. Where no engine measured anything, it is the sum of the
    /// rows, which can then only be a gateway's clients.
    pub fn total(&self) -> KeyTotal {
        let mut total = KeyTotal::default();
        let all = self.endpoints.iter().flat_map(|(_, usage)| &usage.whole);
        all.for_each(|(slot, figures)| total.add(*slot, *figures));
        if total.current == Figures::default() && total.previous == Figures::default() {
            self.for_each_part(|_, slot, figures| total.add(slot, *figures));
        }
        total
    }

    /// A total for each key that has figures in the range. Every endpoint has one.
    pub fn totals_by_key(&self) -> BTreeMap<RowKey, KeyTotal> {
        if self.query.by == By::Endpoint {
            return self
                .endpoints
                .iter()
                .map(|(name, usage)| (RowKey::Named(name.clone()), usage.total()))
                .collect();
        }
        let mut totals: BTreeMap<RowKey, KeyTotal> = BTreeMap::new();
        self.for_each_part(|key, slot, figures| totals.entry(key.clone()).or_default().add(slot, *figures));
        totals.retain(|_, total| total.current != Figures::default());
        totals
    }

    /// Visits each endpoint's figures for each key and slot. A model or a client is visited once for each
    /// endpoint that it used.
    pub fn for_each_part(&self, mut visit: impl FnMut(&RowKey, Slot, &Figures)) {
        for (name, usage) in &self.endpoints {
            if self.query.by == By::Endpoint {
                let key = RowKey::Named(name.clone());
                usage.whole.iter().for_each(|(slot, figures)| visit(&key, *slot, figures));
            }
            usage.parts.iter().for_each(|((key, slot), figures)| visit(key, *slot, figures));
        }
    }

    /// The name that people know a row by.
    pub fn label<'a>(&'a self, key: &'a RowKey) -> &'a str {
        match key {
            RowKey::Named(id) if self.query.by.is_of_clients() => {
                self.client_names.get(&**id).map_or(id, String::as_str)
            }
            RowKey::Named(name) => name,
            RowKey::Unattributed => "unattributed",
            RowKey::Idle => "idle",
        }
    }

    /// Returns each warning once, with the names of the endpoints that it applies to.
    pub fn warnings(&self) -> Vec<String> {
        const MAX_NAMED: usize = 3;
        let mut endpoints: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (name, usage) in &self.endpoints {
            for warning in &usage.warnings {
                endpoints.entry(warning).or_default().insert(name);
            }
        }
        let sentence = |(warning, names): (&str, BTreeSet<&str>)| {
            let named = names.iter().copied().take(MAX_NAMED).collect::<Vec<_>>().join(", ");
            match names.len().saturating_sub(MAX_NAMED) {
                0 => format!("{named}: {warning}"),
                more => format!("{named} and {more} more: {warning}"),
            }
        };
        endpoints.into_iter().map(sentence).collect()
    }

    pub fn to_json(&self) -> Json {
        let (names, time) = (self.column_names(), |moment| format_time(moment, &self.query.calendar.0));
        let object =
            |cells: Vec<Json>| Map::from_iter(names.iter().map(|name| (*name).to_owned()).zip(cells));
        let KeyTotal { current, previous } = self.total();
        let figures = |figures: Figures| {
            Map::from_iter(COLUMNS.map(|(name, of)| (name.to_owned(), json_number(of(&figures)))))
        };
        json!({
            "from": time(self.query.range.from),
            "to": time(self.query.range.to),
            "as_of": time(self.as_of),
            "currency": self.currency,
            "output_token_weight": json_number(Some(OUTPUT_WEIGHT)),
            "rows": self.rows().map(object).collect::<Vec<_>>(),
            "total": figures(current),
            "previous": {
                "from": time(self.query.previous.from),
                "to": time(self.query.previous.to),
                "total": figures(previous),
            },
            "warnings": self.warnings(),
        })
    }

    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        let mut writer = csv_writer(&mut text);
        writer.write_record(self.column_names())?;
        for cells in self.rows() {
            writer.write_record(cells.iter().map(|cell| match cell {
                Json::Null => String::new(),
                Json::String(text) => escape_formulas(text),
                number => number.to_string(),
            }))?;
        }
        drop(writer);
        Ok(text)
    }

    fn column_names(&self) -> Vec<&'static str> {
        let mut names = Vec::from_iter(self.query.step.map(|_| "time"));
        names.push(self.query.by.name());
        names.extend(self.columns().map(|(name, _)| name));
        if self.query.by.is_of_clients() {
            names.extend(["kind", "client_id"]);
        }
        names
    }

    fn columns(&self) -> impl Iterator<Item = Column> {
        COLUMNS.into_iter().chain((self.query.by == By::Endpoint).then_some(BREAK_EVEN))
    }

    /// In order of time and then of key, with the cells in the order of `column_names`.
    fn rows(&self) -> impl Iterator<Item = Vec<Json>> {
        let mut rows: BTreeMap<(usize, RowKey), Figures> = BTreeMap::new();
        self.for_each_part(|key, slot, figures| {
            if let Slot::Step(step) = slot {
                *rows.entry((step, key.clone())).or_default() += *figures;
            }
        });
        rows.into_iter().map(|((step, key), figures)| {
            let time =
                self.query.step.map(|_| format_time(self.query.step_start(step), &self.query.calendar.0));
            let mut cells = Vec::from_iter(time.map(Json::from));
            cells.push(self.label(&key).into());
            cells.extend(self.columns().map(|(_, of)| json_number(of(&figures))));
            match key {
                _ if !self.query.by.is_of_clients() => {}
                RowKey::Named(id) => cells.extend([json!("client"), json!(id)]),
                other => cells.extend([json!(self.label(&other)), Json::Null]),
            }
            cells
        })
    }
}

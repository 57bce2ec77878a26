//! The Replicas tab: each replica's figures for the range, with the ones that stand out marked.

mod settings;

use std::collections::HashMap;

use askama::Template;

use self::settings::ReplicaSettings;
use super::activity::{Card, CardBuilder, Events, Nothing, Tables, find_panel, render_large};
use super::frame::framed;
use super::live_page::Content;
use super::pager::Pager;
use super::scope::Scope;
use super::sorting::{Heading, Sorting, natural_order};
use super::view::View;
use super::{Layout, Tab};
use crate::chart::{AvailableSignals, column, has_column, overall_text};
use crate::diagnose::median_of_others;
use crate::query::{Group, Query, signals_of};
use crate::service::TargetHealth;
use crate::service::status::State;
use crate::signal::{Signal, Split};
use crate::web::{Endpoint, WebResult};

const STEPS: u64 = 122;
const PANELS: [&str; 6] = ["ttft", "itl", "e2e", "requests", "load", "kv_cache"];
const ROWS_PER_PAGE: usize = 100;

/// A figure is an outlier if it is this many times larger or smaller than the other replicas' median.
const OUTLIER_FACTOR: f64 = 1.5;

struct Measure {
    label: &'static str,
    column: &'static str,
    /// A difference smaller than this is of no consequence, however many times the median it is.
    min_difference: f64,
    stands_out: StandsOut,
}

/// On which side of the other replicas a figure is worth marking.
#[derive(Clone, Copy, PartialEq)]
enum StandsOut {
    Above,
    Below,
    Either,
}

#[rustfmt::skip]
const MEASURES: [Measure; 11] = {
    const fn measure(label: &'static str, column: &'static str, min_difference: f64, stands_out: StandsOut) -> Measure {
        Measure { label, column, min_difference, stands_out }
    }
    use StandsOut::*;
    [
        measure("Requests/s", "qps", 0.1, Either),
        measure("Tokens/s", "output_tokens_per_s", 10.0, Either),
        measure("First token p95", "ttft_p95_s", 0.1, Above),
        measure("Inter-token p95", "itl_p95_s", 0.005, Above),
        measure("End to end p95", "e2e_p95_s", 0.5, Above),
        measure("Running", "running", 2.0, Above),
        measure("Queued", "queued", 0.5, Above),
        measure("KV cache", "kv_cache_usage", 0.15, Above),
        measure("Cache hits", "cache_hit_ratio", 0.1, Below),
        measure("Errors", "requests_5xx", 5.0, Above),
        measure("Restarts", "restarts", 1.0, Above),
    ]
};

#[derive(Template)]
#[template(path = "replicas.html")]
struct Replicas {
    headings: Vec<Heading>,
    rows: Vec<Row>,
    /// The number of replicas on all pages of the table.
    total: usize,
    pager: Pager,
    cards: Vec<Card>,
}

struct Row {
    name: String,
    href: String,
    /// The node of its pod.
    node: Option<String>,
    state: State,
    status: String,
    cells: Vec<Cell>,
}

struct Cell {
    label: &'static str,
    value: Option<f64>,
    text: String,
    /// If the figure is an outlier, the arrow that marks it and a sentence that explains the arrow.
    outlier: Option<(char, String)>,
}

pub async fn render(layout: &Layout, endpoint: &Endpoint, view: &View) -> WebResult<Content> {
    let view = &View { replica: None, ..view.clone() };
    if let Some(panel) = &view.panel {
        return render_large(layout, endpoint, view, Tab::Replicas, panel).await;
    }
    let scope = Scope::load(layout, endpoint, view, Tab::Replicas, STEPS).await?;
    let available = scope.available();
    let panels = PANELS.iter().map(|id| find_panel(id, &[])).collect::<WebResult<Vec<_>>>()?;
    let signals = signals_of(&MEASURES.each_ref().map(|measure| column(measure.column)));
    let mut tables = Tables::read(&scope, &available, &panels, &signals).await?;
    // The charts of a large fleet have only a few of its replicas, so the table needs a read of its own.
    let (by_replica, mut totals) = (Query { by: Some(Split::Replica), ..scope.query.clone() }, None);
    if endpoint.may_have_too_many_groups(&by_replica).await? {
        let table =
            totals.insert(endpoint.totals(&by_replica, &[&signals[..], &[Signal::Up]].concat()).await?);
        table.groups.sort_by_cached_key(|group| natural_order(&group.key));
    } else if let Some(split) = &mut tables.split {
        endpoint.refine_percentiles(split, &by_replica, &scope.context).await?;
    }
    let groups = totals.as_ref().or(tables.split.as_ref()).map_or(&[][..], |table| &table.groups);
    if groups.is_empty() {
        return framed(&scope, &tables.whole, &Nothing::new(&scope).render()?);
    }
    let events = Events::load(&scope, &tables.whole).await?;
    let builder = CardBuilder::new(&scope, &available, &tables, &events);
    let cards = panels.into_iter().filter(|panel| builder.shows(panel)).map(|panel| builder.card(panel));
    let page = Replicas::new(&scope, &available, groups, cards.collect::<WebResult<_>>()?);
    framed(&scope, &tables.whole, &(page.render()? + &ReplicaSettings::new(&scope).render()?))
}

impl Replicas {
    fn new(scope: &Scope<'_>, available: &AvailableSignals, groups: &[Group], cards: Vec<Card>) -> Self {
        let measures: Vec<&Measure> =
            MEASURES.iter().filter(|measure| has_column(available, &column(measure.column))).collect();
        let live: HashMap<&str, &TargetHealth> = scope
            .snapshot
            .live_replicas()
            .into_iter()
            .map(|replica| (replica.name.as_str(), replica))
            .collect();
        let mut rows: Vec<Row> = groups
            .iter()
            .map(|group| Row::new(scope, group, live.get(group.key.as_str()).copied()))
            .collect();
        for measure in &measures {
            rows.iter_mut().zip(measure.cells(groups)).for_each(|(row, cell)| row.cells.push(cell));
        }
        let sorting = Sorting::of(scope.view);
        sort(&mut rows, sorting, &measures);
        let total = rows.len();
        let pager = Pager::keep_page(&mut rows, ROWS_PER_PAGE, scope.view, |view| scope.href(view));

        let href = |sort: &str| scope.href(&scope.view.sorted_by(sort));
        let named = [("Replica", "name"), ("Status", "status")]
            .map(|(label, key)| sorting.heading(label, key, false, href));
        let numeric =
            measures.iter().map(|measure| sorting.heading(measure.label, measure.column, true, href));
        Self { headings: named.into_iter().chain(numeric).collect(), rows, total, pager, cards }
    }
}

/// Sorts rows that are given in the order of their names.
fn sort(rows: &mut [Row], sorting: Sorting<'_>, measures: &[&Measure]) {
    let trouble = |row: &Row| {
        let outliers = row.cells.iter().filter(|cell| cell.outlier.is_some()).count();
        (row.state.min(State::Healthy), std::cmp::Reverse(outliers))
    };
    match measures.iter().position(|measure| measure.column == sorting.key) {
        Some(index) => {
            rows.sort_by(|one, other| sorting.numbers(one.cells[index].value, other.cells[index].value))
        }
        None if sorting.key != "name" => {
            rows.sort_by(|one, other| sorting.directed(trouble(one).cmp(&trouble(other))))
        }
        None if sorting.is_descending() => rows.reverse(),
        None => {}
    }
}

impl Row {
    fn new(scope: &Scope<'_>, group: &Group, live: Option<&TargetHealth>) -> Self {
        let share_up = group.overall(&column("up"));
        let (state, status) = match (live.and_then(|live| live.up).filter(|_| scope.follows), share_up) {
            (Some(false), _) | (_, Some(0.0)) => (State::Down, "Down".to_owned()),
            // The share is rounded down, so that a brief outage never reads as 100%.
            (_, Some(share)) if share < 1.0 => {
                (State::Degraded, format!("Up {}%", (share * 1000.0).floor() / 10.0))
            }
            (None, _) if scope.follows && live.is_none() => (State::Idle, "Gone".to_owned()),
            _ => (State::Healthy, "Up".to_owned()),
        };
        let replica = Some(group.key.clone());
        let view = View { replica, sort: None, offset: 0, hidden: Vec::new(), ..scope.view.clone() };
        let href = scope.href_in(Tab::Activity, &view);
        let node = live.and_then(|live| live.pod.as_ref()?.node.clone());
        Self { name: group.key.clone(), href, node, state, status, cells: Vec::new() }
    }
}

impl Measure {
    fn cells(&self, groups: &[Group]) -> Vec<Cell> {
        let column = column(self.column);
        let values: Vec<Option<f64>> = groups.iter().map(|group| group.overall(&column)).collect();
        let mut sorted: Vec<f64> = values.iter().flatten().copied().collect();
        sorted.sort_unstable_by(f64::total_cmp);
        let cell = |(group, value): (&Group, Option<f64>)| Cell {
            label: self.label,
            value,
            text: overall_text(group, &column),
            outlier: value.and_then(|value| self.outlier(value, median_of_others(&sorted, value)?)),
        };
        groups.iter().zip(values).map(cell).collect()
    }

    fn outlier(&self, value: f64, others: f64) -> Option<(char, String)> {
        let is_above =
            |high: f64, low: f64| high >= low * OUTLIER_FACTOR && high - low >= self.min_difference;
        let (arrow, side) = match self.stands_out {
            StandsOut::Above | StandsOut::Either if is_above(value, others) => ('↑', "above"),
            StandsOut::Below | StandsOut::Either if is_above(others, value) => ('↓', "below"),
            _ => return None,
        };
        Some((
            arrow,
            format!(
                "Well {side} the other replicas' median of {}",
                column(self.column).unit().format(others)
            ),
        ))
    }
}

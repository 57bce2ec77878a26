//! The Replicas tab: each replica's figures for the range, with the ones that stand out marked.

use std::collections::HashMap;

use askama::Template;

use super::activity::{Card, CardBuilder, Events, Nothing, Tables, find_panel, render_large};
use super::frame::framed;
use super::scope::Scope;
use super::screen::Content;
use super::sorting::{Heading, Sorting};
use super::view::View;
use super::{Shell, Tab};
use crate::chart::{AvailableSignals, column, has_column};
use crate::diagnose::median_of_others;
use crate::query::{Group, signals_of};
use crate::service::TargetHealth;
use crate::service::status::State;
use crate::text::Unit;
use crate::web::{Endpoint, WebResult};

const STEPS: u64 = 122;
const PANELS: [&str; 6] = ["ttft", "itl", "e2e", "requests", "load", "kv_cache"];
const MAX_ROWS: usize = 250;

/// An outlier is this many times the median of the other replicas, or that much of a fraction of it.
const OUTLIER_FACTOR: f64 = 1.5;

struct Measure {
    label: &'static str,
    column: &'static str,
    unit: Unit,
    /// A difference smaller than this is of no consequence, however many times the median it is.
    least_difference: f64,
    /// Whether it stands out above the others, and below them.
    stands_out: [bool; 2],
}

#[rustfmt::skip]
const MEASURES: [Measure; 11] = {
    const fn measure(label: &'static str, column: &'static str, unit: Unit, least_difference: f64, stands_out: [bool; 2]) -> Measure {
        Measure { label, column, unit, least_difference, stands_out }
    }
    const HIGH: [bool; 2] = [true, false];
    const LOW: [bool; 2] = [false, true];
    const EITHER: [bool; 2] = [true, true];
    [
        measure("Requests/s", "qps", Unit::Number, 0.1, EITHER),
        measure("Tokens/s", "output_tokens_per_s", Unit::Number, 10.0, EITHER),
        measure("TTFT p95", "ttft_p95_s", Unit::Seconds, 0.1, HIGH),
        measure("ITL p95", "itl_p95_s", Unit::Seconds, 0.005, HIGH),
        measure("E2E p95", "e2e_p95_s", Unit::Seconds, 0.5, HIGH),
        measure("Running", "running", Unit::Number, 2.0, HIGH),
        measure("Queued", "queued", Unit::Number, 0.5, HIGH),
        measure("KV cache", "kv_cache_usage", Unit::Ratio, 0.15, HIGH),
        measure("Cache hits", "cache_hit_ratio", Unit::Ratio, 0.1, LOW),
        measure("5xx", "requests_5xx", Unit::Count, 5.0, HIGH),
        measure("Restarts", "restarts", Unit::Count, 1.0, HIGH),
    ]
};

#[derive(Template)]
#[template(path = "replicas.html")]
struct Replicas {
    headings: Vec<Heading>,
    rows: Vec<Row>,
    unlisted: usize,
    cards: Vec<Card>,
}

struct Row {
    name: String,
    href: String,
    state: State,
    status: String,
    cells: Vec<Cell>,
}

struct Cell {
    label: &'static str,
    value: Option<f64>,
    text: String,
    /// An arrow, and the words for it.
    outlier: Option<(char, String)>,
}

pub async fn render(shell: &Shell, endpoint: &Endpoint, view: &View) -> WebResult<Content> {
    let view = &View { replica: None, by: None, compare: None, panel: None, ..view.clone() };
    if let Some(panel) = &view.panel {
        return render_large(shell, endpoint, view, Tab::Replicas, panel).await;
    }
    let scope = Scope::load(shell, endpoint, view, Tab::Replicas, STEPS).await?;
    let available = scope.available();
    let panels = PANELS.iter().map(|id| find_panel(id, &[])).collect::<WebResult<Vec<_>>>()?;
    let signals = signals_of(&MEASURES.each_ref().map(|measure| column(measure.column)));
    let tables = Tables::read(&scope, &available, &panels, &signals).await?;
    let groups = tables.split.as_ref().map_or(&[][..], |table| &table.groups);
    if groups.is_empty() {
        return framed(&scope, &tables.whole, &Nothing::new(&scope).render()?);
    }
    let events = Events::load(&scope, &tables.whole).await?;
    let builder = CardBuilder::new(&scope, &available, &tables, &events);
    let cards = panels.into_iter().filter(|panel| builder.shows(panel)).map(|panel| builder.card(panel));
    let page = Replicas::new(&scope, &available, groups, cards.collect::<WebResult<_>>()?);
    framed(&scope, &tables.whole, &page.render()?)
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
        let unlisted = rows.len().saturating_sub(MAX_ROWS);
        rows.truncate(MAX_ROWS);

        let href = |sort: &str| scope.href(&scope.view.sorted_by(sort));
        let named = [("Replica", "name"), ("Status", "status")]
            .map(|(label, key)| sorting.heading(label, key, false, href));
        let numeric =
            measures.iter().map(|measure| sorting.heading(measure.label, measure.column, true, href));
        Self { headings: named.into_iter().chain(numeric).collect(), rows, unlisted, cards }
    }
}

/// The rows come in the order of their names.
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
            // Rounded down, so that a brief outage never reads as 100%.
            (_, Some(share)) if share < 1.0 => {
                (State::Degraded, format!("Up {}%", (share * 1000.0).floor() / 10.0))
            }
            (None, _) if scope.follows && live.is_none() => (State::Idle, "Gone".to_owned()),
            _ => (State::Healthy, "Up".to_owned()),
        };
        let replica = Some(group.key.clone());
        let view = View { replica, sort: None, offset: 0, hidden: Vec::new(), ..scope.view.clone() };
        let href = scope.href_in(Tab::Activity, &view);
        Self { name: group.key.clone(), href, state, status, cells: Vec::new() }
    }
}

impl Measure {
    fn cells(&self, groups: &[Group]) -> Vec<Cell> {
        let column = column(self.column);
        let values: Vec<Option<f64>> = groups.iter().map(|group| group.overall(&column)).collect();
        let mut sorted: Vec<f64> = values.iter().flatten().copied().collect();
        sorted.sort_unstable_by(f64::total_cmp);
        let cell = |value: Option<f64>| Cell {
            label: self.label,
            value,
            text: self.unit.format_or_dash(value),
            outlier: value.and_then(|value| self.outlier(value, median_of_others(&sorted, value)?)),
        };
        values.into_iter().map(cell).collect()
    }

    fn outlier(&self, value: f64, others: f64) -> Option<(char, String)> {
        let is_above =
            |high: f64, low: f64| high >= low * OUTLIER_FACTOR && high - low >= self.least_difference;
        let (arrow, side) = match self.stands_out {
            [true, _] if is_above(value, others) => ('↑', "above"),
            [_, true] if is_above(others, value) => ('↓', "below"),
            _ => return None,
        };
        Some((arrow, format!("Well {side} the other replicas' median of {}", self.unit.format(others))))
    }
}

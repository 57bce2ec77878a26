//! The Endpoints tab: a row for each, trouble first.

use askama::Template;

use super::Shell;
use super::screen::Content;
use super::sorting::{Heading, Sorting, natural_order};
use super::view::View;
use crate::chart::{column, observations_needed, sparkline};
use crate::service::recent_activity::{self, STATUS_SIGNALS};
use crate::service::snapshot::EndpointSnapshot;
use crate::service::status::{State, Status};
use crate::signal::{Signal, UnixMs};
use crate::text::Unit;
use crate::web::{WebResult, endpoint_path};

/// A quarter of an hour.
const SPARKLINE_STEPS: usize = 30;

/// Each with its heading and its unit.
const MEASURES: [(&str, &str, Unit); 4] = [
    ("qps", "Requests/s", Unit::Number),
    ("output_tokens_per_s", "Tokens/s", Unit::Number),
    ("ttft_p95_s", "TTFT p95", Unit::Seconds),
    ("queued", "Queued", Unit::Count),
];

#[derive(Template)]
#[template(path = "endpoints.html")]
struct Endpoints<'a> {
    shell: &'a Shell,
    view: &'a View,
    /// Changes at every update, which tells the page that its socket is alive.
    now: UnixMs,
    /// How many endpoints are in each state that has any, whatever is searched for.
    tally: Vec<(State, usize)>,
    headings: Vec<Heading>,
    rows: Vec<Row>,
}

struct Row {
    /// Lets a row keep its focus when the order changes.
    key: u32,
    name: String,
    href: String,
    engine_and_model: String,
    status: Status,
    replicas_up: Option<f64>,
    replicas: String,
    cells: Vec<Cell>,
}

struct Cell {
    label: &'static str,
    value: Option<f64>,
    text: String,
    is_thin: bool,
    sparkline: String,
}

pub async fn render(shell: &Shell, view: &View) -> WebResult<Content> {
    let now = UnixMs::now();
    let signals = [&STATUS_SIGNALS[..], &[Signal::Ttft, Signal::ReportedOutputTokensPerS]].concat();
    let mut snapshots = shell.viewer.site().service.snapshots(now, SPARKLINE_STEPS, &signals).await?;
    snapshots.sort_by_cached_key(|snapshot| natural_order(&snapshot.name));
    let mut rows =
        snapshots.iter().map(|snapshot| Row::new(shell, snapshot)).collect::<WebResult<Vec<Row>>>()?;

    let count = |state| (state, rows.iter().filter(|row| row.status.state == state).count());
    let tally = State::ALL.into_iter().map(count).filter(|(_, count)| *count > 0).collect();
    let wanted = view.search.as_deref().unwrap_or_default().to_lowercase();
    rows.retain(|row| row.matches(&wanted));
    let sorting = Sorting::of(view);
    sort(&mut rows, sorting);

    let href = |sort: &str| shell.link(&format!("/{}", view.sorted_by(sort)));
    let named = [("Endpoint", "name", false), ("Status", "status", false), ("Replicas up", "replicas", true)];
    let columns = named.into_iter().chain(MEASURES.map(|(key, label, _)| (label, key, true)));
    let headings =
        columns.map(|(label, key, is_numeric)| sorting.heading(label, key, is_numeric, href)).collect();
    Ok(Content { html: Endpoints { shell, view, now, tally, headings, rows }.render()?, newest: None })
}

/// The rows come in the order of their names.
fn sort(rows: &mut [Row], sorting: Sorting<'_>) {
    match (sorting.key, MEASURES.iter().position(|(key, ..)| *key == sorting.key)) {
        (_, Some(index)) => {
            rows.sort_by(|one, other| sorting.numbers(one.cells[index].value, other.cells[index].value))
        }
        ("replicas", _) => rows.sort_by(|one, other| sorting.numbers(one.replicas_up, other.replicas_up)),
        ("name", _) if sorting.is_descending() => rows.reverse(),
        ("name", _) => {}
        _ => rows.sort_by(|one, other| sorting.directed(one.status.state.cmp(&other.status.state))),
    }
}

impl Row {
    fn new(shell: &Shell, snapshot: &EndpointSnapshot) -> WebResult<Self> {
        let name = &snapshot.name;
        let live = snapshot.live_replicas();
        let up = live.iter().filter(|replica| replica.up == Some(true)).count();
        let replicas_up = snapshot.is_scraped().then_some(up as f64);
        let replicas = replicas_up.map_or("–".to_owned(), |up| format!("{up} / {}", live.len()));
        let lately = snapshot.recent.last_five_minutes();
        let timed = lately.overall(&column("ttft_count")).unwrap_or(0.0) as u64;
        let cell = |(name, label, unit): (&str, &'static str, Unit)| {
            let column = column(name);
            let value = lately.overall(&column);
            let sparkline = sparkline(&snapshot.recent.group, &column, recent_activity::STEP, unit)?;
            let is_thin = unit == Unit::Seconds && value.is_some() && timed < observations_needed(0.95);
            Ok(Cell { label, value, text: unit.format_or_dash(value), is_thin, sparkline })
        };
        Ok(Self {
            key: crc32fast::hash(name.as_bytes()),
            name: name.to_owned(),
            href: shell.link(&endpoint_path(name)),
            engine_and_model: snapshot.engine_and_model(),
            status: snapshot.status(),
            replicas_up,
            replicas,
            cells: MEASURES.into_iter().map(cell).collect::<WebResult<_>>()?,
        })
    }

    /// Whether each of the lower-case words is in its name, engine, model or status.
    fn matches(&self, words: &str) -> bool {
        let text = format!("{} {} {}", self.name, self.engine_and_model, self.status.label).to_lowercase();
        words.split_whitespace().all(|word| text.contains(word))
    }
}

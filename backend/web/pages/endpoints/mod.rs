//! The front page: totals for a range, and a row for each endpoint with those in trouble first.

mod row;
mod strip;

use std::collections::BTreeMap;

use askama::Template;

use super::fleet_range::RangeChoice;
use super::live_page::Content;
use super::pager::Pager;
use super::sorting::{Heading, Sorting, natural_order};
use super::{Layout, View};
use crate::service::overview::{DEFAULT_RANGE, EndpointOverview, Overview};
use crate::service::status::State;
use crate::signal::{Millis, UnixMs};
use crate::text::{self, Unit};
use crate::web::WebResult;
use row::{MEASURES, Row};

const ROWS_PER_PAGE: usize = 100;
const PRESETS: [(&str, &str); 5] =
    [("1h", "now-1h"), ("6h", "now-6h"), ("24h", ""), ("7d", "now-7d"), ("30d", "now-30d")];
/// Figures that were read longer ago than this say when.
const MAX_UNSTATED_AGE: Millis = Millis::seconds(30);

#[derive(Template)]
#[template(path = "endpoints.html")]
struct Endpoints<'a> {
    layout: &'a Layout,
    view: &'a View,
    /// This changes at every update, which tells the page that its socket is alive.
    now: UnixMs,
    /// How many endpoints have each status, whatever is searched for. The key is a state and its word.
    tally: BTreeMap<(State, String), usize>,
    /// What the search form must carry along.
    carried: View,
    range_choice: RangeChoice,
    range_label: String,
    totals: Vec<Total>,
    headings: Vec<Heading>,
    rows: Vec<Row<'a>>,
    pager: Pager,
    read_at: Option<UnixMs>,
}

struct Total {
    label: &'static str,
    value: String,
    note: String,
    href: String,
}

pub async fn render(layout: &Layout, view: &View) -> WebResult<Content> {
    let overview = layout.viewer.site().service.overview(&view.params(layout.zone_name()), None).await?;
    let mut tally = BTreeMap::new();
    for EndpointOverview { status, .. } in &overview.endpoints {
        // An endpoint that is paused, or has only history, is not known to be idle.
        let word = if status.state == State::Idle { status.label } else { status.state.label() };
        *tally.entry((status.state, word.to_lowercase())).or_default() += 1;
    }
    let words = view.search.as_deref().unwrap_or_default().to_lowercase();
    let mut shown: Vec<&EndpointOverview> =
        overview.endpoints.iter().filter(|endpoint| matches(endpoint, &words)).collect();
    let sorting = Sorting::of(view);
    sort(&overview, &mut shown, sorting);
    let pager = Pager::keep_page(&mut shown, ROWS_PER_PAGE, view, |view| layout.link(&format!("/{view}")));

    let range = View { from: view.from.clone(), to: view.to.clone(), tz: view.tz.clone(), ..View::default() };
    let href = |sort: &str| layout.link(&format!("/{}", view.sorted_by(sort)));
    let named = [("Endpoint", "name", false), ("Status", "status", false)];
    let columns = named.into_iter().chain(MEASURES.iter().map(|measure| (measure.label, measure.key, true)));
    let is_until_now = view.to.is_none() && overview.range.to > overview.as_of;
    let is_relative = is_until_now && view.from.as_deref().is_none_or(|from| from.starts_with("now"));
    let page = Endpoints {
        layout,
        view,
        now: overview.now,
        tally,
        carried: View { sort: view.sort.clone(), ..range.clone() },
        range_choice: RangeChoice::new(layout, "/", view, &PRESETS, overview.range),
        range_label: if is_relative {
            format!("Last {}", text::span(overview.range.length()))
        } else {
            layout.range(overview.range)
        },
        totals: match is_relative {
            true => totals(
                layout,
                &overview,
                &range.since(view.from.as_deref().unwrap_or(&format!("now-{DEFAULT_RANGE}"))),
            ),
            false => totals(layout, &overview, &range.during(overview.range)),
        },
        headings: columns
            .map(|(label, key, is_numeric)| sorting.heading(label, key, is_numeric, href))
            .collect(),
        rows: shown
            .iter()
            .map(|endpoint| Row::new(layout, &range, &overview, endpoint))
            .collect::<WebResult<_>>()?,
        pager,
        read_at: (overview.now - overview.as_of > MAX_UNSTATED_AGE).then_some(overview.as_of),
    };
    Ok(Content { html: page.render()?, newest: None })
}

/// Each leads to the page that explains it, on the same `range`.
fn totals(layout: &Layout, overview: &Overview, range: &View) -> Vec<Total> {
    let (figures, currency) = (overview.total(), &overview.currency);
    let incidents =
        overview.endpoints.iter().map(|endpoint| endpoint.incidents(overview.range).count() as u64);
    let incidents: Vec<u64> = incidents.filter(|count| *count > 0).collect();
    let total = |label, value: String, note: Option<String>, path: &str| Total {
        label,
        value,
        note: note.unwrap_or_default(),
        href: layout.link(&format!("{path}{range}")),
    };
    let brief = |value: Option<f64>| Unit::Number.format_or_dash(value);
    let affected =
        (!incidents.is_empty()).then(|| format!("on {}", text::counted(incidents.len() as u64, "endpoint")));
    let only_some = if figures.prices_only_some_tokens() { ", where both are known" } else { "" };
    let per_million = figures
        .cost_per_million_tokens()
        .map(|cost| format!("{} a million tokens{only_some}", currency.format(cost)));
    let unpriced = figures.cost.is_none().then(|| "Set a price in Settings".to_owned());
    vec![
        total("Incidents", text::thousands(incidents.iter().sum()), affected, "/incidents"),
        total("Requests", brief(figures.requests), None, "/usage"),
        total(
            "Errors",
            figures.error_share().map_or("–".to_owned(), text::percent),
            figures.errors.map(|errors| format!("{} failed", text::count(errors, "request"))),
            "/usage",
        ),
        total(
            "Tokens",
            brief(figures.tokens()),
            figures.output_tokens.map(|output| format!("{} of them output", brief(Some(output)))),
            "/usage",
        ),
        total(
            "Cost",
            figures.cost.map_or("–".to_owned(), |cost| currency.rounded(cost)),
            per_million.or(unpriced),
            "/usage",
        ),
    ]
}

fn sort(overview: &Overview, endpoints: &mut [&EndpointOverview], sorting: Sorting<'_>) {
    endpoints.sort_by_cached_key(|endpoint| natural_order(&endpoint.snapshot.name));
    match (sorting.key, MEASURES.iter().find(|measure| measure.key == sorting.key)) {
        (_, Some(measure)) => endpoints.sort_by(|one, other| {
            sorting.numbers((measure.value)(overview, one), (measure.value)(overview, other))
        }),
        ("name", _) if sorting.is_descending() => endpoints.reverse(),
        ("name", _) => {}
        _ => endpoints.sort_by(|one, other| sorting.directed(one.status.state.cmp(&other.status.state))),
    }
}

/// Whether each of the lower-case words is in the endpoint's name, engine, model or status.
fn matches(endpoint: &EndpointOverview, words: &str) -> bool {
    let EndpointOverview { snapshot, status, muted_until, .. } = endpoint;
    let muted = if muted_until.is_some() { "muted" } else { "" };
    words.trim().is_empty() || {
        let text = format!("{} {} {} {muted}", snapshot.name, snapshot.engine_and_model(), status.label)
            .to_lowercase();
        words.split_whitespace().all(|word| text.contains(word))
    }
}

//! The page of an endpoint's load tests: one run in full, others laid over it, and the list of all.

use std::collections::BTreeSet;

use askama::Template;
use axum::extract::RawQuery;
use axum::response::Html;

use super::curves::{self, FIRST_TOKEN, FURTHER_TOKENS, colour_of, title_of};
use crate::chart::Scale;
use crate::load_test::{FORMULAS, Run, State, TextTable, rate_text};
use crate::signal::UnixMs;
use crate::text::{self, Unit};
use crate::web::incidents::{Section, SectionLinks};
use crate::web::pages::{EndpointHeader, Layout, Link, Tab};
use crate::web::{Endpoint, WebResult, render};

const MAX_OVERLAID_RUNS: usize = 6;

#[derive(Template)]
#[template(path = "capacity/runs.html")]
struct RunsPage<'a> {
    layout: Layout,
    header: EndpointHeader,
    place: SectionLinks,
    /// The address of this page, and that of the API's load tests.
    href: String,
    api_href: String,
    shows_present: bool,
    all: &'a [Run],
    /// The first is shown in full.
    shown: Vec<&'a Run>,
    plots: Vec<Plot>,
}

struct Plot {
    title: String,
    is_log: bool,
    html: String,
}

/// One row of the table that sets runs side by side.
struct Fact {
    name: String,
    values: Vec<String>,
}

impl Fact {
    fn differs(&self) -> bool {
        self.values.iter().any(|value| *value != self.values[0])
    }
}

/// Each `run` in the query string names a run to show. With none, the newest is shown.
pub async fn page(layout: Layout, endpoint: Endpoint, RawQuery(query): RawQuery) -> WebResult<Html<String>> {
    let (all, query) = (endpoint.load_tests().await?, query.unwrap_or_default());
    let mut shown: Vec<&Run> = Vec::new();
    for (_, id) in url::form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == "run") {
        let run = all.iter().find(|run| run.id == id.trim().parse().ok());
        shown.extend(run.filter(|run| shown.len() < MAX_OVERLAID_RUNS && !shown.contains(run)));
    }
    if shown.is_empty() {
        shown.extend(all.first());
    }
    let (header, place) = SectionLinks::load(&layout, &endpoint, Section::LoadTests).await?;
    render(&RunsPage {
        href: format!("{}{}", place.base, Tab::Capacity.path()),
        api_href: layout.link(&format!("{}/load-tests", endpoint.api_path())),
        shows_present: endpoint.may_see(UnixMs::now()),
        all: &all,
        plots: plots(&shown)?,
        shown,
        layout,
        header,
        place,
    })
}

fn plots(runs: &[&Run]) -> WebResult<Vec<Plot>> {
    let target = runs.first().and_then(|run| run.objective).map_or(0.95, |objective| objective.target);
    let titles = [
        format!("Time to first token, p{}", (target * 1e4).round() / 100.0),
        "Time per output token, p95".to_owned(),
    ];
    let mut plots = Vec::new();
    for (title, latency) in titles.into_iter().zip([FIRST_TOKEN, FURTHER_TOKENS]) {
        let chart = curves::chart(runs, &latency);
        if !chart.is_empty() {
            let html = chart.to_html(&format!("{title}, against throughput. {}", chart.describe()))?;
            plots.push(Plot { title, is_log: chart.scale == Scale::Log, html });
        }
    }
    Ok(plots)
}

impl RunsPage<'_> {
    fn running(&self) -> Option<&Run> {
        self.all.iter().find(|run| run.is_running())
    }

    fn started(&self, run: &Run) -> String {
        self.layout.format(run.start.into(), "%b %-d, %H:%M %Z")
    }

    fn tone(&self, run: &Run) -> &'static str {
        match run.state {
            State::Running => "info",
            State::Finished => "good",
            State::Cancelled | State::Interrupted => "plain",
            State::Failed => "bad",
        }
    }

    /// The run's colour in the charts, if it is shown.
    fn colour(&self, run: &Run) -> Option<&'static str> {
        self.shown.iter().position(|shown| shown.id == run.id).map(|index| colour_of(index).class())
    }

    fn href_of(&self, runs: Vec<i64>) -> String {
        let pairs: Vec<String> = runs.iter().map(|id| format!("run={id}")).collect();
        format!("{}?{}", self.href, pairs.join("&"))
    }

    fn alone_href(&self, run: &Run) -> String {
        self.href_of(run.id.into_iter().collect())
    }

    /// The link that lays the run over the others, or takes it away again. The first run has none.
    fn overlay_link(&self, run: &Run) -> Option<Link> {
        let others = self.shown.iter().filter(|shown| shown.id != run.id).filter_map(|shown| shown.id);
        match self.shown.iter().position(|shown| shown.id == run.id) {
            Some(0) => None,
            Some(_) => Some(Link::new("Remove", self.href_of(others.collect()), true)),
            None if run.steps.is_empty() || self.shown.len() >= MAX_OVERLAID_RUNS => None,
            None => Some(Link::new("Compare", self.href_of(others.chain(run.id).collect()), false)),
        }
    }

    fn holds(&self, run: &Run) -> String {
        run.holds_per_s.map_or_else(|| "–".to_owned(), rate_text)
    }

    fn workload(&self, run: &Run) -> String {
        run.workload.map_or_else(|| "–".to_owned(), |workload| workload.to_string())
    }

    fn limit(&self, run: &Run) -> String {
        run.limit.as_deref().map_or_else(|| "–".to_owned(), text::capitalised)
    }

    /// The pieces of a sentence, each with whether it stood between backticks.
    fn pieces<'a>(&self, sentence: &'a str) -> Vec<(&'a str, bool)> {
        sentence.split('`').zip([false, true].into_iter().cycle()).collect()
    }

    fn tables(&self, run: &Run) -> Vec<(&'static str, TextTable)> {
        let tables =
            [("Steps", TextTable::client_side(run)), ("The engine's side", TextTable::engine_side(run))];
        tables.into_iter().filter(|(_, table)| !table.titles.is_empty()).collect()
    }

    /// What each run found and how it was made, and then the engine's settings at its time. Where several
    /// runs are shown, only the settings that differ are listed.
    fn facts(&self) -> Vec<Fact> {
        let fact = |name: &str, value: &dyn Fn(&Run) -> Option<String>| Fact {
            name: name.to_owned(),
            values: self.shown.iter().map(|run| value(run).unwrap_or_else(|| "–".to_owned())).collect(),
        };
        let is_alone = self.shown.len() == 1;
        let results = [
            fact("Holds", &|run| run.holds_per_s.map(rate_text)),
            fact("Limit", &|run| Some(self.limit(run))),
        ];
        let conditions = [
            fact("Model", &|run| run.model.clone()),
            fact("Requests", &|run| Some(self.workload(run))),
            fact("Objective", &|run| run.objective.map(|objective| objective.to_string())),
            fact("Replicas", &|run| run.engine.dialect.as_ref().map(|_| run.engine.replicas.to_string())),
        ];
        let names: BTreeSet<&String> = self.shown.iter().flat_map(|run| run.engine.settings.keys()).collect();
        let settings =
            names.into_iter().map(|name| fact(name, &|run| run.engine.settings.get(name).cloned()));
        let results = results.into_iter().filter(|_| !is_alone);
        results.chain(conditions).chain(settings.filter(|setting| is_alone || setting.differs())).collect()
    }

    /// What the first run holds beside each other one, where they were made alike and both found a limit.
    fn gains(&self) -> Vec<String> {
        let Some((first, others)) = self.shown.split_first() else { return Vec::new() };
        let gain = |other: &&Run| {
            let ratio = first.holds_per_s? / other.holds_per_s.filter(|rate| *rate > 0.0)?;
            let (ours, theirs) = (title_of(first), title_of(other).to_lowercase());
            Some(match first.is_comparable_with(other) {
                true if first.fails_per_s.and(other.fails_per_s).is_none() => return None,
                true => format!("{ours} holds {} times the load of {theirs}.", text::significant(ratio, 3)),
                false => format!(
                    "{ours} and {theirs} differ in their requests or objective, so their rates do not compare."
                ),
            })
        };
        others.iter().filter_map(gain).collect()
    }
}

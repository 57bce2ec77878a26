//! The Activity view.

mod cards;
mod events;
pub mod file;
mod headline;
mod missing;
mod recent;
mod slowest;
mod tables;

use askama::Template;

pub use cards::{Card, CardBuilder, find_panel};
pub use events::Events;
pub use tables::Tables;

use self::cards::Large;
use self::headline::{Headline, headlines};
use self::recent::{Request, recent_requests};
use super::banners::Banner;
use super::frame::framed;
use super::scope::{LARGE_STEPS, PANEL_STEPS, Scope};
use super::screen::Content;
use super::view::View;
use super::{Shell, Tab};
use crate::chart::{Area, Panel, SECTIONS};
use crate::web::{Endpoint, WebResult};

#[derive(Template)]
#[template(path = "activity/overview.html")]
struct Overview<'a> {
    headlines: Vec<Headline>,
    slowest: Option<Banner>,
    inference: Vec<Row>,
    server: Vec<Row>,
    recent: Vec<Request>,
    events: &'a Events,
}

/// One section's panels.
struct Row {
    title: &'static str,
    cards: Vec<Card>,
    /// The section's other panels, and why they are not there.
    missing: Vec<(String, String)>,
}

/// In place of charts that would all be empty.
#[derive(Template)]
#[template(path = "activity/nothing.html")]
pub struct Nothing {
    title: &'static str,
    text: String,
    newest: Option<String>,
}

pub async fn render(shell: &Shell, endpoint: &Endpoint, view: &View) -> WebResult<Content> {
    let steps = if view.panel.is_some() { LARGE_STEPS } else { PANEL_STEPS };
    let scope = Scope::load(shell, endpoint, view, Tab::Activity, steps).await?;
    let given = scope.given();
    let custom = cards::custom_panels(&scope);
    let large = view.panel.as_deref().map(|id| find_panel(id, &custom)).transpose()?;
    let panels: Vec<&Panel> = match large {
        Some(panel) => vec![panel],
        None => SECTIONS.iter().flat_map(|section| &section.panels).chain(&custom).collect(),
    };
    let also = if large.is_some() { &[][..] } else { &*headline::SIGNALS };
    let tables = Tables::read(&scope, &given, &panels, also).await?;
    let events = Events::load(&scope, &tables.whole).await?;
    let builder = CardBuilder::new(&scope, &given, &tables, &events);

    let body = match large {
        Some(panel) => Large::new(&builder, panel)?.render()?,
        None if !builder.has_measurements() => Nothing::new(&scope).render()?,
        None => Overview {
            headlines: headlines(&scope, &given, &tables),
            slowest: slowest::explain(&scope, &tables.whole),
            inference: rows(&builder, Area::Inference, &custom)?,
            server: rows(&builder, Area::Server, &[])?,
            recent: recent_requests(&scope).await?,
            events: &events,
        }
        .render()?,
    };
    framed(&scope, &tables.whole, &body)
}

fn rows(builder: &CardBuilder<'_>, area: Area, custom: &[Panel]) -> WebResult<Vec<Row>> {
    let sections = SECTIONS.iter().filter(|section| section.area == area);
    let sections =
        sections.map(|section| (section.title, section.panels.as_slice())).chain([("Custom series", custom)]);
    let mut rows = Vec::new();
    for (title, panels) in sections {
        let shown = panels.iter().filter(|panel| builder.shows(panel));
        let cards = shown.map(|panel| builder.card(panel)).collect::<WebResult<Vec<Card>>>()?;
        let missing = missing::explain(builder.scope, builder.given, panels);
        if !cards.is_empty() || !missing.is_empty() {
            rows.push(Row { title, cards, missing });
        }
    }
    Ok(rows)
}

impl Nothing {
    pub fn new(scope: &Scope<'_>) -> Self {
        let has_answered = scope.snapshot.targets.iter().any(|target| target.facts.dialect.is_some());
        let (title, text) = match scope.newest() {
            Some(newest) if has_answered => {
                let text = format!(
                    "Nothing was measured then. The newest scrape is from {}.",
                    scope.shell.time(newest)
                );
                let latest = View { replica: None, model: None, ..scope.view.with_default_range() };
                let newest = (latest != *scope.view).then(|| scope.href(&latest));
                return Self { title: "No data in this range", text, newest };
            }
            _ if scope.context.limit.is_some() => ("No data in this range", "Nothing was measured then."),
            _ if scope.snapshot.is_scraped() => (
                "Waiting for data",
                "Charts appear here by themselves as soon as a target answers with its metrics.",
            ),
            _ => (
                "No data yet",
                "Nothing is being scraped for this endpoint. Give it a target, or import a recording.",
            ),
        };
        Self { title, text: text.to_owned(), newest: None }
    }
}

//! The Activity view.

mod cards;
mod events;
mod evidence;
pub mod file;
mod headline;
mod missing;
pub mod pins;
mod sections;
mod slowest;
mod tables;

use askama::Template;

pub use cards::{Card, CardBuilder, find_panel};
pub use events::Events;
pub use evidence::EvidenceChart;
pub use tables::Tables;

use self::cards::Large;
use self::headline::{Headline, headlines};
use self::sections::Sections;
use super::banners::Banner;
use super::frame::{framed, framed_with_sections};
use super::live_page::Content;
use super::scope::{LARGE_STEPS, PANEL_STEPS, Scope};
use super::view::View;
use super::{Layout, Link, Tab};
use crate::chart::{Panel, SECTIONS};
use crate::query::Query;
use crate::web::{Endpoint, WebResult};

#[derive(Template)]
#[template(path = "activity/overview.html")]
struct Overview<'a> {
    headlines: Vec<Headline>,
    slowest: Option<Banner>,
    /// It is empty if nothing happened in the range.
    timeline: String,
    sections: Sections,
    events: &'a Events,
}

/// The message that stands in for charts that would all be empty.
#[derive(Template)]
#[template(path = "activity/nothing.html")]
pub struct Nothing {
    title: &'static str,
    text: String,
    newest: Option<String>,
}

pub async fn render(layout: &Layout, endpoint: &Endpoint, view: &View) -> WebResult<Content> {
    if let Some(panel) = &view.panel {
        return render_large(layout, endpoint, view, Tab::Activity, panel).await;
    }
    let scope = Scope::load(layout, endpoint, view, Tab::Activity, PANEL_STEPS).await?;
    let (available, custom) = (scope.available(), cards::custom_panels(scope.targets()));
    let panels: Vec<&Panel> = SECTIONS.iter().flat_map(|section| &section.panels).chain(&custom).collect();
    let also = [&headline::SIGNALS, crate::diagnose::slowest::SIGNALS].concat();
    let mut tables = Tables::read(&scope, &available, &panels, &also).await?;
    let unsplit = Query { by: None, ..scope.query.clone() };
    endpoint.refine_percentiles(&mut tables.whole, &unsplit, &scope.context).await?;
    if let Some((_, earlier)) = &mut tables.earlier {
        endpoint.refine_percentiles(earlier, &unsplit, &scope.context).await?;
    }
    let events = Events::load(&scope, &tables.whole).await?;
    let builder = CardBuilder::new(&scope, &available, &tables, &events);
    if !builder.has_measurements() {
        return framed(&scope, &tables.whole, &Nothing::new(&scope).render()?);
    }
    let overview = Overview {
        headlines: headlines(&scope, &available, &tables).await?,
        slowest: slowest::explain(&scope, &tables.whole).await?,
        timeline: events.timeline(&scope)?,
        sections: Sections::new(&builder, &custom, &endpoint.pinned_panels().await?)?,
        events: &events,
    };
    framed_with_sections(&scope, &tables.whole, &overview.render()?, &overview.section_links())
}

/// Renders one panel alone, on the tab from which it was opened.
pub async fn render_large(
    layout: &Layout,
    endpoint: &Endpoint,
    view: &View,
    tab: Tab,
    panel: &str,
) -> WebResult<Content> {
    let scope = Scope::load(layout, endpoint, view, tab, LARGE_STEPS).await?;
    let (available, custom) = (scope.available(), cards::custom_panels(scope.targets()));
    let panel = find_panel(panel, &custom)?;
    let tables = Tables::read(&scope, &available, &[panel], &[]).await?;
    let events = Events::load(&scope, &tables.whole).await?;
    let builder = CardBuilder::new(&scope, &available, &tables, &events);
    framed(&scope, &tables.whole, &Large::new(&builder, panel)?.render()?)
}

impl Overview<'_> {
    fn section_links(&self) -> Vec<Link> {
        let link = |title: &str, id: &str| Link::new(title, format!("#{id}"), false);
        let drawn = self.sections.folding.iter().filter(|section| !section.cards.is_empty());
        let sections = drawn.map(|section| link(section.title, &format!("section-{}", section.id)));
        let events = (!self.events.entries.is_empty()).then(|| link("Events", "events"));
        [link("Overview", "headlines")].into_iter().chain(sections).chain(events).collect()
    }
}

impl Nothing {
    pub fn new(scope: &Scope<'_>) -> Self {
        let has_answered = scope.snapshot.targets.iter().any(|target| target.facts.dialect.is_some());
        let (title, text) = match scope.newest() {
            Some(newest) if has_answered => {
                let text = format!(
                    "Nothing was measured then. The newest scrape is from {}.",
                    scope.layout.time(newest)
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

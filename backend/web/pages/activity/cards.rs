//! A panel on the page: among the others, or large and alone.

use std::collections::BTreeMap;

use askama::Template;

use super::events::Events;
use super::missing;
use super::tables::Tables;
use crate::chart::{Choices, Drawing, Form, Given, Material, Panel, SECTIONS, Scale, Shape, custom_panel};
use crate::service::TargetInfo;
use crate::signal::{Role, Signal, TimeRange};
use crate::text::counted;
use crate::web::pages::scope::Scope;
use crate::web::pages::{Link, Tab, View};
use crate::web::{WebError, WebResult, path_segment};

const MAX_CUSTOM_PANELS: usize = 60;

/// Makes the cards of one page.
pub struct CardBuilder<'a> {
    pub scope: &'a Scope<'a>,
    pub given: &'a Given,
    tables: &'a Tables,
    events: &'a Events,
    /// The signals that only inferscope's own machine gives.
    from_this_host: Given,
}

#[derive(Template)]
#[template(path = "activity/card.html")]
pub struct Card {
    id: String,
    title: String,
    help: &'static str,
    remarks: String,
    message: Option<String>,
    chart: String,
    /// `None` once it is large.
    open: Option<String>,
    download: String,
    heading_level: u8,
}

#[derive(Template)]
#[template(path = "activity/large.html")]
pub struct Large {
    card: Card,
    back: String,
    /// Each with its name.
    switches: Vec<(&'static str, Vec<Link>)>,
    columns: Vec<String>,
    /// The time and the values of each step that has any, newest first.
    rows: Vec<(String, Vec<String>)>,
}

impl<'a> CardBuilder<'a> {
    pub fn new(scope: &'a Scope<'a>, given: &'a Given, tables: &'a Tables, events: &'a Events) -> Self {
        let targets = scope.targets();
        let (hosts, others): (Vec<&TargetInfo>, Vec<&TargetInfo>) =
            targets.into_iter().partition(|target| target.facts.role == Role::ThisHost);
        let is_only_here =
            |signal: &&Signal| !others.iter().any(|other| other.facts.signals.contains(signal));
        let from_this_host =
            hosts.iter().flat_map(|host| &host.facts.signals).filter(is_only_here).copied().collect();
        Self { scope, given, tables, events, from_this_host }
    }

    /// Whether any target has answered in the range. Our own machine always does, and proves nothing.
    pub fn has_measurements(&self) -> bool {
        let whole = &self.tables.whole.groups[0];
        let is_ours = |signal: &Signal| {
            matches!(signal, Signal::Up | Signal::Replicas | Signal::Restarts)
                || self.from_this_host.contains(signal)
        };
        let has_answered = self.given.iter().any(|signal| {
            !is_ours(signal) && *signal != Signal::FailedScrapes && *signal != Signal::ExporterUp
        });
        // An outage that fills the whole range is still worth its charts.
        has_answered && self.given.iter().any(|&signal| whole.has(signal))
    }

    pub fn shows(&self, panel: &Panel) -> bool {
        panel.is_given(self.given) && panel.is_wanted(&self.tables.whole.groups[0])
    }

    pub fn card(&self, panel: &Panel) -> WebResult<Card> {
        self.card_of(panel, &self.drawing(panel, false)?)
    }

    /// The panel as the view's state wants it, with the endpoint's events on it.
    pub fn drawing(&self, panel: &Panel, large: bool) -> WebResult<Drawing> {
        let (view, tables) = (self.scope.view, self.tables);
        let material = Material {
            given: self.given,
            whole: &tables.whole,
            earlier: tables.earlier.as_ref().map(|(_, table)| table),
            split: if panel.form == Form::PerGpu { tables.gpus.as_ref() } else { tables.split.as_ref() },
            zone: &self.scope.shell.zone,
        };
        let choices =
            Choices { series: view.series.as_deref().filter(|_| large), heatmap: large && view.heatmap };
        let mut drawing = panel.draw(&material, choices);
        let chart = &mut drawing.chart;
        chart.scale = if large { view.scale } else { Scale::Linear };
        (chart.large, chart.can_hide) = (large, true);
        chart.lines.iter_mut().for_each(|line| line.hidden = view.hides(&panel.id, &line.label));
        self.events.annotate(chart, panel);
        drawing.remarks.splice(0..0, self.provenance(panel));
        Ok(drawing)
    }

    /// Why a panel is empty, if it is.
    pub fn message(&self, panel: &Panel, drawing: &Drawing) -> Option<String> {
        match panel.is_given(self.given) {
            true => drawing.message.map(str::to_owned),
            false => Some(missing::explain_panel(self.scope, self.given, panel)),
        }
    }

    /// Whose figures these are, where that is not what a reader would assume.
    fn provenance(&self, panel: &Panel) -> Option<String> {
        let subject = panel.subject()?;
        let gpus = self.tables.gpu_count;
        if self.from_this_host.contains(&subject) {
            Some("this host, all processes".to_owned())
        } else if matches!(subject, Signal::CpuCores | Signal::MemoryBytes) && !self.given.contains(&subject)
        {
            Some("the engine's process".to_owned())
        } else if subject == Signal::Itl && !self.given.contains(&subject) {
            Some("per token".to_owned())
        } else {
            let is_merged = panel.form == Form::PerGpu && self.tables.gpus.is_none() && gpus > 1;
            is_merged.then(|| format!("{} together; open it for each", counted(gpus as u64, "GPU")))
        }
    }

    fn card_of(&self, panel: &Panel, drawing: &Drawing) -> WebResult<Card> {
        let scope = self.scope;
        let large = drawing.chart.large;
        let by = if scope.tab == Tab::Replicas { Some("replica".to_owned()) } else { scope.view.by.clone() };
        let opened = View {
            by: by.clone(),
            panel: Some(panel.id.clone()),
            sort: None,
            offset: 0,
            ..scope.view.clone()
        };
        let file = View { by, panel: None, sort: None, offset: 0, ..scope.frozen() }
            .in_zone(scope.shell.zone_name());
        let message = self.message(panel, drawing);
        let description = message.clone().unwrap_or_else(|| drawing.chart.describe());
        Ok(Card {
            id: panel.id.clone(),
            title: panel.title.clone(),
            help: panel.help,
            remarks: drawing.remarks.join(" · "),
            chart: drawing.chart.to_html(&format!("{}. {description}", panel.title))?,
            message,
            open: (!large).then(|| scope.href_in(Tab::Activity, &opened)),
            download: scope.api_href(&format!("/charts/{}.svg", path_segment(&panel.id)), &file),
            heading_level: match scope.tab {
                _ if large => 2,
                Tab::Activity => 4,
                _ => 3,
            },
        })
    }
}

impl Large {
    pub fn new(builder: &CardBuilder<'_>, panel: &Panel) -> WebResult<Self> {
        let (scope, drawing) = (builder.scope, builder.drawing(panel, true)?);
        let chart = &drawing.chart;
        let row = |(step, range): (usize, TimeRange)| {
            let values: Vec<Option<f64>> = chart.lines.iter().map(|line| *line.values.get(step)?).collect();
            let cells = values.iter().map(|&value| chart.unit.format_or_dash(value));
            values.iter().any(Option::is_some).then(|| (scope.shell.time(range.from), cells.collect()))
        };
        Ok(Self {
            card: builder.card_of(panel, &drawing)?,
            back: format!("{}#panel-{}", scope.href(&scope.view.without_panel()), path_segment(&panel.id)),
            switches: switches(scope, panel, &drawing),
            columns: chart.lines.iter().map(|line| line.label.clone()).collect(),
            rows: builder.tables.whole.steps().enumerate().rev().filter_map(row).collect(),
        })
    }
}

fn switches(scope: &Scope<'_>, panel: &Panel, drawing: &Drawing) -> Vec<(&'static str, Vec<Link>)> {
    let view = scope.view;
    let choice = |label: &str, changed: View| Link::new(label, scope.href(&changed), changed == *view);
    let mut switches = Vec::new();
    if let Some(shown) = drawing.split_series.as_ref().filter(|_| drawing.series.len() > 1) {
        let link = |label: &String| {
            Link::new(
                label,
                scope.href(&View { series: Some(label.clone()), ..view.clone() }),
                label == shown,
            )
        };
        switches.push(("Series", drawing.series.iter().map(link).collect()));
    }
    if panel.form == Form::Percentiles {
        let drawn = |label, heatmap| choice(label, View { heatmap, ..view.clone() });
        switches.push(("Drawn as", vec![drawn("Lines", false), drawn("Heatmap", true)]));
    }
    if !matches!(drawing.chart.shape, Shape::Heatmap(_)) {
        let scaled = |label, scale| choice(label, View { scale, ..view.clone() });
        switches.push(("Scale", vec![scaled("Linear", Scale::Linear), scaled("Log", Scale::Log)]));
    }
    switches
}

/// A panel for each series that the config file asks for.
pub fn custom_panels(scope: &Scope<'_>) -> Vec<Panel> {
    let targets = scope.targets();
    let units: BTreeMap<&String, &String> =
        targets.iter().flat_map(|target| &target.facts.custom_units).collect();
    units.into_iter().filter_map(|(name, unit)| custom_panel(name, unit)).take(MAX_CUSTOM_PANELS).collect()
}

/// By its own name or, failing that, by a column or signal that it shows.
pub fn find_panel<'a>(name: &str, custom: &'a [Panel]) -> WebResult<&'a Panel> {
    let all = || SECTIONS.iter().flat_map(|section| &section.panels).chain(custom);
    let shows = |panel: &&Panel| {
        panel.traces.iter().any(|trace| trace.column.name() == name)
            || panel.signals().iter().any(|signal| signal.name() == name)
    };
    all().find(|panel| panel.id.eq_ignore_ascii_case(name.trim())).or_else(|| all().find(shows)).ok_or_else(
        || {
            let names: Vec<&str> = all().map(|panel| panel.id.as_str()).collect();
            WebError::not_found(format_args!("there is no panel {name:?}; use one of {}", names.join(", ")))
        },
    )
}

//! A panel on the page: among the others, or large and alone.

use std::collections::BTreeMap;

use askama::Template;

use super::events::Events;
use super::missing;
use super::tables::{MAX_GPUS_IN_LARGE_PANEL, Tables};
use crate::chart::{
    AvailableSignals, Choices, Drawing, Form, Panel, PanelData, SECTIONS, Scale, Shape, custom_panel,
};
use crate::service::TargetInfo;
use crate::signal::{Role, Signal, TimeRange};
use crate::text::counted;
use crate::web::pages::scope::Scope;
use crate::web::pages::{Link, Menu, Tab, View};
use crate::web::{WebError, WebResult, path_segment};

const MAX_CUSTOM_PANELS: usize = 60;

/// Makes the cards of one page.
pub struct CardBuilder<'a> {
    pub scope: &'a Scope<'a>,
    pub available: &'a AvailableSignals,
    tables: &'a Tables,
    events: &'a Events,
    /// The signals that only inferscope's own machine gives.
    from_this_host: AvailableSignals,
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
    /// The address of the large view, or `None` if this is the large view.
    open: Option<String>,
    download: String,
    /// The name under which the downloaded chart is saved.
    file_name: String,
    /// Set for a viewer who may pin the panel.
    pub pin: Option<PinButton>,
    heading_level: u8,
}

pub struct PinButton {
    pub href: String,
    pub is_pinned: bool,
}

impl Card {
    pub fn is_empty(&self) -> bool {
        self.message.is_some() && self.open.is_some()
    }
}

#[derive(Template)]
#[template(path = "activity/large.html")]
pub struct Large {
    card: Card,
    back: String,
    switches: Vec<Menu>,
    columns: Vec<String>,
    /// The time and the values of each step that has any, newest first.
    rows: Vec<(String, Vec<String>)>,
}

impl<'a> CardBuilder<'a> {
    pub fn new(
        scope: &'a Scope<'a>,
        available: &'a AvailableSignals,
        tables: &'a Tables,
        events: &'a Events,
    ) -> Self {
        let targets = scope.targets();
        let (hosts, others): (Vec<&TargetInfo>, Vec<&TargetInfo>) =
            targets.into_iter().partition(|target| target.facts.role == Role::ThisHost);
        let is_only_here =
            |signal: &&Signal| !others.iter().any(|other| other.facts.signals.contains(signal));
        let from_this_host =
            hosts.iter().flat_map(|host| &host.facts.signals).filter(is_only_here).copied().collect();
        Self { scope, available, tables, events, from_this_host }
    }

    /// Whether any target has answered in the range. The machine that inferscope runs on does not count.
    pub fn has_measurements(&self) -> bool {
        let whole = &self.tables.whole.groups[0];
        let is_ours = |signal: &Signal| {
            matches!(signal, Signal::Up | Signal::Replicas | Signal::Restarts)
                || self.from_this_host.contains(signal)
        };
        let has_answered = self.available.iter().any(|signal| {
            !is_ours(signal) && *signal != Signal::FailedScrapes && *signal != Signal::ExporterUp
        });
        // An outage that fills the whole range is still worth its charts.
        has_answered && self.available.iter().any(|&signal| whole.has(signal))
    }

    pub fn shows(&self, panel: &Panel) -> bool {
        panel.is_available(self.available) && panel.is_wanted(&self.tables.whole.groups[0])
    }

    pub fn card(&self, panel: &Panel) -> WebResult<Card> {
        self.card_of(panel, &self.drawing(panel, false)?)
    }

    /// Draws the panel as the view asks for it, with the endpoint's events on it.
    pub fn drawing(&self, panel: &Panel, large: bool) -> WebResult<Drawing> {
        let (view, tables) = (self.scope.view, self.tables);
        let data = PanelData {
            available: self.available,
            whole: &tables.whole,
            earlier: tables.earlier.as_ref().map(|(_, table)| table),
            split: if panel.form == Form::PerGpu { tables.gpus.as_ref() } else { tables.split.as_ref() },
            zone: &self.scope.layout.zone,
        };
        let choices =
            Choices { series: view.series.as_deref().filter(|_| large), heatmap: large && view.heatmap };
        let mut drawing = panel.draw(&data, choices);
        let chart = &mut drawing.chart;
        (chart.large, chart.can_hide) = (large, true);
        chart.lines.iter_mut().for_each(|line| line.hidden = view.hides(&panel.id, &line.label));
        self.events.annotate(chart, panel);
        match view.scale.filter(|_| large) {
            Some(scale) => chart.scale = scale,
            None => chart.fit_scale(),
        }
        let scale_remark = chart.scale_remark();
        drawing.remarks.splice(0..0, scale_remark.into_iter().chain(self.provenance(panel)));
        Ok(drawing)
    }

    /// Says why a panel is empty, if it is.
    pub fn message(&self, panel: &Panel, drawing: &Drawing) -> Option<String> {
        match panel.is_available(self.available) {
            true => drawing.message.map(str::to_owned),
            false => Some(missing::explain_panel(self.scope, self.available, panel)),
        }
    }

    /// Says whose figures these are, where that is not what a reader would assume.
    fn provenance(&self, panel: &Panel) -> Option<String> {
        let subject = panel.subject()?;
        let gpus = self.tables.gpu_count;
        if self.from_this_host.contains(&subject) {
            Some("all processes of this host".to_owned())
        } else if matches!(subject, Signal::CpuCores | Signal::MemoryBytes)
            && !self.available.contains(&subject)
        {
            Some("only the engine's process".to_owned())
        } else if subject == Signal::Itl && !self.available.contains(&subject) {
            Some("per token".to_owned())
        } else {
            let is_merged = panel.form == Form::PerGpu && self.tables.gpus.is_none() && gpus > 1;
            let hint = if gpus <= MAX_GPUS_IN_LARGE_PANEL { "; open it for each" } else { "" };
            is_merged.then(|| format!("{} together{hint}", counted(gpus as u64, "GPU")))
        }
    }

    fn card_of(&self, panel: &Panel, drawing: &Drawing) -> WebResult<Card> {
        let scope = self.scope;
        let large = drawing.chart.large;
        let by = if scope.tab == Tab::Replicas { Some("replica".to_owned()) } else { scope.view.by.clone() };
        let opened = View { panel: Some(panel.id.clone()), ..scope.view.clone() };
        let [from, to] =
            [scope.range().from, scope.range().to].map(|moment| scope.layout.format(moment, "%Y-%m-%dT%H%M"));
        let file = View { by, panel: None, sort: None, offset: 0, ..scope.frozen() }
            .in_zone(scope.layout.zone_name());
        let message = self.message(panel, drawing);
        let description = message.clone().unwrap_or_else(|| drawing.chart.describe());
        Ok(Card {
            id: panel.id.clone(),
            title: panel.title.clone(),
            help: panel.help,
            remarks: drawing.remarks.join(" · "),
            chart: drawing.chart.to_html(&format!("{}. {description}", panel.title))?,
            message,
            open: (!large).then(|| scope.href(&opened)),
            download: scope.api_href(&format!("/charts/{}.svg", path_segment(&panel.id)), &file),
            file_name: format!("{}_{}_{from}_{to}.svg", scope.endpoint.name, panel.id),
            pin: None,
            heading_level: if large { 2 } else { 3 },
        })
    }
}

impl Large {
    pub fn new(builder: &CardBuilder<'_>, panel: &Panel) -> WebResult<Self> {
        let (scope, drawing) = (builder.scope, builder.drawing(panel, true)?);
        let chart = &drawing.chart;
        let row = |(step, range): (usize, TimeRange)| {
            let values: Vec<Option<String>> =
                chart.lines.iter().map(|line| line.text_at(step, |value| chart.unit.format(value))).collect();
            let cells = values.iter().map(|text| text.clone().unwrap_or_else(|| "–".to_owned()));
            values.iter().any(Option::is_some).then(|| (scope.layout.time(range.from), cells.collect()))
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

fn switches(scope: &Scope<'_>, panel: &Panel, drawing: &Drawing) -> Vec<Menu> {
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
        switches.push(Menu { title: "Series", choices: drawing.series.iter().map(link).collect() });
    }
    if panel.form == Form::Percentiles {
        let drawn = |label, heatmap| choice(label, View { heatmap, ..view.clone() });
        switches
            .push(Menu { title: "Drawn as", choices: vec![drawn("Lines", false), drawn("Heatmap", true)] });
    }
    if !matches!(drawing.chart.shape, Shape::Heatmap(_)) {
        let scaled = |label, scale| choice(label, View { scale, ..view.clone() });
        let choices = vec![
            scaled("Automatic", None),
            scaled("Linear", Some(Scale::Linear)),
            scaled("Log", Some(Scale::Log)),
        ];
        switches.push(Menu { title: "Scale", choices });
    }
    switches
}

/// Makes a panel for each series that the targets' settings ask for.
pub fn custom_panels<'a>(targets: impl IntoIterator<Item = &'a TargetInfo>) -> Vec<Panel> {
    let units: BTreeMap<&String, &String> =
        targets.into_iter().flat_map(|target| &target.facts.custom_units).collect();
    units.into_iter().filter_map(|(name, unit)| custom_panel(name, unit)).take(MAX_CUSTOM_PANELS).collect()
}

/// Finds a panel by its own name or, failing that, by a column or signal that it shows.
pub fn find_panel<'a>(name: &str, custom: &'a [Panel]) -> WebResult<&'a Panel> {
    // `activity` is an alias of the `requests` panel.
    let name = if name.trim().eq_ignore_ascii_case("activity") { "requests" } else { name };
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

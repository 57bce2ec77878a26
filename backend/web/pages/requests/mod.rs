//! The Requests tab: single requests as dots and as a table, with exact percentiles of those selected.

mod detail;
mod figures;
mod filters;
mod table;

use askama::Template;

use self::detail::Detail;
use self::figures::{ClientRow, Panel};
use self::filters::Chip;
pub use self::filters::RequestsView;
use self::table::Table;
use super::controls::Controls;
use super::frame::framed_with_controls;
use super::live_page::Content;
use super::scope::{PANEL_STEPS, Scope};
use super::view::View;
use super::{Layout, Link, Stat, Tab, banners};
use crate::query::Params;
use crate::requests::Source;
use crate::service::requests::RequestChoices;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text::percent;
use crate::web::{Endpoint, WebResult};

const ROWS: usize = 50;

#[derive(Template)]
#[template(path = "requests/tab.html")]
struct Requests {
    stats: Vec<Stat>,
    measures: Vec<Link>,
    chips: Vec<Chip>,
    /// Sentences about which requests have records.
    remarks: Vec<String>,
    measure: &'static str,
    panels: Vec<Panel>,
    detail: Option<Detail>,
    clients: Vec<ClientRow>,
    more_clients: usize,
    /// Where an admin's name for a client is sent.
    naming_href: Option<String>,
    table: Table,
    /// The view without its filters, if it has any.
    unfiltered: Option<String>,
    newest: Option<String>,
}

/// What the tab shows for an endpoint that has never had a record.
#[derive(Template)]
#[template(path = "requests/setup.html")]
struct Setup {
    /// Where the tap listens, if it is on.
    tap: Option<String>,
    /// The commands are left out for the holder of a share link, since they name addresses.
    commands: Option<Commands>,
}

struct Commands {
    tap: String,
    settings_href: Option<String>,
    traces_url: String,
}

/// The address of the slowest requests that arrived in a range. `base` is that of the Activity page.
pub fn slowest_href(base: &str, range: TimeRange) -> String {
    let view = View { sort: Some("-ttft_s".to_owned()), ..View::default().during(range) };
    format!("{base}{}{view}", Tab::Requests.path())
}

pub async fn render(layout: &Layout, endpoint: &Endpoint, view: &View) -> WebResult<Content> {
    let view = &View { by: None, compare: None, panel: None, step: None, ..view.clone() };
    let mut scope = Scope::load(layout, endpoint, view, Tab::Requests, PANEL_STEPS).await?;
    let warnings = scope.read(&banners::SIGNALS, None, Millis::ZERO).await?;
    let newest = endpoint.newest_request().await?;
    let is_default = view.from.is_none() && view.to.is_none() && scope.context.limit.is_none();
    let shows_older_hour = is_default && newest.is_some_and(|newest| !scope.range().contains(newest));
    if shows_older_hour || !(is_default || scope.follows) {
        // A selection that was dragged must not be widened to the history's steps.
        scope.query.range = endpoint.request_range(&view.params(layout.zone_name())).await?;
    }
    let mut controls = Controls::new(&scope);
    if shows_older_hour {
        controls.range_label = layout.range_without_zone(scope.range());
        controls.presets.iter_mut().for_each(|preset| preset.current = false);
    }
    let choices = endpoint.request_choices(scope.range()).await?;
    controls.menus = filters::menus(&scope, &choices, &layout.viewer.site().service.client_names().await?);
    let exported = View {
        requests: view.requests.only_filter(),
        sort: view.sort.clone(),
        ..scope.frozen().range_and_filters()
    };
    controls.csv = scope.api_href("/requests.csv", &exported.in_zone(layout.zone_name()));
    let body = if newest.is_none() && scope.context.limit.is_none() {
        Setup::new(&scope).render()?
    } else {
        Requests::load(&scope, &choices, newest).await?.render()?
    };
    framed_with_controls(&scope, &warnings, &body, &[], controls)
}

impl Requests {
    async fn load(scope: &Scope<'_>, choices: &RequestChoices, newest: Option<UnixMs>) -> WebResult<Self> {
        let (endpoint, view, range) = (scope.endpoint, scope.view, scope.range());
        let params = Params { model: view.model.clone(), replica: view.replica.clone(), ..Params::default() };
        let (sort, after) = (view.sort.as_deref(), view.requests.after.as_deref());
        let mut query = endpoint.request_query(range, &params, &view.requests.filter, sort, after).await?;
        let mut remarks = Vec::new();
        if let Some(source) = main_source(choices).filter(|_| view.requests.filter.source.is_none()) {
            query.only_from(source);
            remarks.push(format!(
                "More than one source may have recorded the same request, so only those from {} are shown. \
                 The Source menu has the others.",
                filters::source_label(source).to_lowercase()
            ));
        }
        let chosen_measure = view.requests.measure()?;
        let (list, overview) = endpoint.request_overview(&query, chosen_measure, ROWS).await?;
        let measure = overview.measure;
        if let Some(share) = list.trace_coverage {
            remarks.push(format!(
                "Traces cover {} of the requests that the engine completed in this range. \
                 An engine usually sends no span for a request that was cancelled or refused.",
                percent(share)
            ));
        }
        let detail = Detail::load(scope, &query.client_names).await?;
        let unfiltered =
            View { model: None, replica: None, requests: RequestsView::default(), ..view.clone() };
        let latest = newest.filter(|newest| !range.contains(*newest)).map(|_| view.with_default_range());
        Ok(Self {
            stats: figures::headline(&overview),
            measures: filters::measures(scope, measure),
            chips: filters::chips(scope, measure, &overview)?,
            remarks,
            measure: measure.name(),
            panels: figures::panels(scope, measure, &overview, detail.as_ref().map(|detail| &detail.record))?,
            detail,
            clients: figures::clients(scope, &overview, &query.client_names),
            more_clients: overview.clients.len().saturating_sub(figures::MAX_CLIENTS),
            naming_href: scope.layout.viewer.is_admin().then(|| scope.layout.link("/api/v1/clients")),
            table: Table::new(scope, &query, &list.page),
            unfiltered: (unfiltered != *view).then(|| scope.href(&unfiltered)),
            newest: latest.filter(|latest| latest != view).map(|latest| scope.href(&latest)),
        })
    }
}

/// If several sources can have seen the same requests, this is the one that has the most.
fn main_source(choices: &RequestChoices) -> Option<Source> {
    // Among equals the last is chosen. The tap knows clients, and sees cancels and refusals.
    let observers = [Source::Engine, Source::Trace, Source::Tap];
    let present: Vec<_> =
        observers.into_iter().filter_map(|source| Some((source, *choices.sources.get(&source)?))).collect();
    present
        .iter()
        .max_by_key(|(_, requests)| *requests)
        .filter(|_| present.len() > 1)
        .map(|(source, _)| *source)
}

impl Setup {
    fn new(scope: &Scope<'_>) -> Self {
        let (endpoint, viewer) = (scope.endpoint, &scope.layout.viewer);
        let commands = (!endpoint.is_shared()).then(|| {
            let is_managed = viewer.is_admin() && !viewer.site().service.is_configured(&endpoint.name);
            let replicas = scope.snapshot.live_replicas();
            let url =
                replicas.first().map_or("localhost:8000", |replica| replica.url.trim_end_matches("/metrics"));
            let url = url.trim_start_matches("http://");
            let port = url
                .rsplit_once(':')
                .and_then(|(_, port)| port.parse::<u16>().ok()?.checked_add(1))
                .unwrap_or(8001);
            let argument =
                if url == endpoint.name { url.to_owned() } else { format!("{}={url}", endpoint.name) };
            let is_plain =
                argument.chars().all(|letter| letter.is_alphanumeric() || "=:/._-".contains(letter));
            let argument = if is_plain { argument } else { format!("'{}'", argument.replace('\'', r"'\''")) };
            Commands {
                tap: format!("inferscope serve {argument} --tap {port}"),
                settings_href: is_managed.then(|| scope.href_in(Tab::Settings, &View::default())),
                traces_url: viewer.absolute_link(&format!("{}/traces", endpoint.api_path())),
            }
        });
        Self { tap: endpoint.tap_address().map(|address| format!("http://{address}")), commands }
    }
}

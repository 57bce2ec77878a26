//! Everything that one rendering of an endpoint's page depends on: the viewer, the range and the step.

use super::sorting::natural_order;
use super::view::View;
use super::{EndpointHeader, Layout, Tab};
use crate::chart::AvailableSignals;
use crate::query::{Context, Query, Table};
use crate::service::TargetInfo;
use crate::service::snapshot::EndpointSnapshot;
use crate::signal::{Extent, Millis, Signal, Split, TimeRange, UnixMs};
use crate::web::{Endpoint, WebError, WebResult};

/// A panel has about one step for every two pixels, plus the two partial steps at the ends of the range.
pub const PANEL_STEPS: u64 = 182;
pub const LARGE_STEPS: u64 = 362;
/// A chart draws at most this many steps when the viewer chooses the step.
const MAX_STEPS: u64 = 1_500;

/// A new endpoint's default range is the shortest of these that holds all of its data.
const FIRST_VIEWS: [Millis; 2] = [Millis::minutes(5), Millis::minutes(15)];

pub struct Scope<'a> {
    pub layout: &'a Layout,
    pub endpoint: &'a Endpoint,
    pub view: &'a View,
    pub tab: Tab,
    pub snapshot: EndpointSnapshot,
    pub context: Context,
    /// The steps are aligned in UTC whatever the viewer's zone is, so that a link shows everyone the same values.
    pub query: Query,
    /// Whether the range ends now, so that the page follows new data.
    pub follows: bool,
}

impl<'a> Scope<'a> {
    pub async fn load(
        layout: &'a Layout,
        endpoint: &'a Endpoint,
        view: &'a View,
        tab: Tab,
        max_steps: u64,
    ) -> WebResult<Self> {
        let (query, context) = endpoint.resolve(&view.params(layout.zone_name())).await?;
        let snapshot = endpoint.snapshot(context.now).await?;
        let follows = snapshot.is_scraped()
            && view.to.as_deref().is_none_or(|to| to.trim().eq_ignore_ascii_case("now"));
        let mut scope = Self { layout, endpoint, view, tab, snapshot, context, query, follows };
        scope.choose_steps(max_steps)?;
        Ok(scope)
    }

    fn choose_steps(&mut self, max_steps: u64) -> WebResult<()> {
        let is_default = self.view.from.is_none() && self.view.to.is_none() && self.context.limit.is_none();
        if is_default {
            self.query.range = self.first_range();
        }
        self.query.zone = jiff::tz::TimeZone::UTC;
        if self.view.step.is_none() {
            let context =
                Context { extent: self.context.extent.clone().map(with_slack), ..self.context.clone() };
            self.query = self.query.clone().in_round_steps(max_steps, &context);
        } else if self.query.step_count() > MAX_STEPS {
            return Err(WebError::bad_request(format_args!(
                "a step of {} gives {} points, and a chart draws at most {MAX_STEPS}; leave step out, or use a wider one",
                self.query.step,
                self.query.step_count()
            )));
        }
        let length = self.query.range.length();
        if self.follows || is_default {
            self.query = self.query.clone().whole_steps();
        } else if let (Some(Extent { grid, .. }), None) = (&self.context.extent, self.context.limit) {
            let TimeRange { from, to } = self.query.range;
            self.query.range = TimeRange::new(from.floor(*grid), to.ceil(*grid));
        }
        // Rounding to whole steps can add a step. It is dropped again, so that the last hour stays an hour long.
        if self.follows && self.slides() && self.query.range.length() - self.query.step >= length {
            self.query.range.from = self.query.range.from + self.query.step;
        }
        Ok(())
    }

    /// Returns the default range, which is the last hour or as much of it as has data.
    fn first_range(&self) -> TimeRange {
        let now = self.context.now;
        let oldest = self.context.extent.as_ref().map_or(now, |extent| extent.oldest);
        match &self.context.extent {
            Some(extent) if !self.follows => {
                let to = extent.newest + Millis(1);
                TimeRange::new(oldest.max(to - Millis::HOUR), to)
            }
            _ => TimeRange::new(
                now - FIRST_VIEWS.into_iter().find(|&view| now - oldest < view).unwrap_or(Millis::HOUR),
                now,
            ),
        }
    }

    pub fn range(&self) -> TimeRange {
        self.query.range
    }

    /// The time of the newest data that this viewer may know of.
    pub fn newest(&self) -> Option<UnixMs> {
        self.context
            .extent
            .as_ref()
            .filter(|_| self.endpoint.may_see(self.context.now))
            .map(|extent| extent.newest)
    }

    pub fn header(&self) -> EndpointHeader {
        let kept = View { replica: None, sort: None, offset: 0, ..self.view.without_panel() }.to_string();
        EndpointHeader::new(&self.layout.viewer, self.endpoint, &self.snapshot, self.tab, &kept)
    }

    /// Returns the address of this tab with another view.
    pub fn href(&self, view: &View) -> String {
        self.href_in(self.tab, view)
    }

    pub fn href_in(&self, tab: Tab, view: &View) -> String {
        self.layout.link(&format!("{}{}{view}", self.endpoint.path(), tab.path()))
    }

    pub fn api_href(&self, rest: &str, view: &View) -> String {
        self.layout.link(&format!("{}{rest}{view}", self.endpoint.api_path()))
    }

    /// Returns the view with its range fixed as it is now.
    pub fn frozen(&self) -> View {
        View { step: self.view.step.clone(), ..self.view.during(self.range()) }
    }

    /// Returns the view fixed on a range that is wholly past. A live range ends with the step that is
    /// still running, so a link to that range would show more when it is opened later.
    pub fn frozen_in_past(&self) -> View {
        let TimeRange { from, to } = self.range();
        let now = self.context.now.floor(Millis::SECOND);
        if !self.follows || to <= now || from >= now {
            return self.frozen();
        }
        let from = if self.slides() { from - (to - now) } else { from };
        View { step: self.view.step.clone(), ..self.view.during(TimeRange::new(from, now)) }
    }

    /// Whether the start of the range moves with the clock.
    fn slides(&self) -> bool {
        self.view.from.as_deref().is_none_or(|from| from.to_lowercase().contains("now"))
    }

    /// Returns the targets that match the range and the replica filter.
    pub fn targets(&self) -> Vec<&TargetInfo> {
        match self.view.replica.as_deref() {
            Some(name) => self.snapshot.targets.iter().filter(|target| target.name == name).collect(),
            None => self.snapshot.targets_in(self.range()),
        }
    }

    pub fn available(&self) -> AvailableSignals {
        let mut available = AvailableSignals::new();
        let mut last = None;
        for signals in self.targets().into_iter().map(|target| &target.facts.signals) {
            // A fleet's replicas are mostly alike, and comparing is much quicker than inserting.
            if last.replace(signals) != Some(signals) {
                available.extend(signals);
            }
        }
        available.extend([Signal::Up, Signal::Replicas]);
        available
    }

    /// Reads the range, shifted `ago` into the past. The groups are in the natural order of their names.
    pub async fn read(&self, signals: &[Signal], by: Option<Split>, ago: Millis) -> WebResult<Table> {
        let range = TimeRange::new(self.range().from - ago, self.range().to - ago);
        let query = Query { range, by, ..self.query.clone() };
        let mut table = self.endpoint.chart_table(&query, signals).await?;
        table.groups.sort_by_cached_key(|group| natural_order(&group.key));
        Ok(table)
    }
}

/// Widens the scrape interval. Scrape times vary, so a step exactly that wide would sometimes be empty.
fn with_slack(extent: Extent) -> Extent {
    let interval = extent.scrape_interval;
    let slack = if interval < Millis::MINUTE { Millis(interval.0 / 2) } else { Millis::ZERO };
    Extent { scrape_interval: interval + slack, ..extent }
}

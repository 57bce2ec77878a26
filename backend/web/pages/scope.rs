//! One look at one endpoint: who is looking, at which range, in which steps.

use anyhow::Result;

use super::sorting::natural_order;
use super::subject::Subject;
use super::view::View;
use super::{EndpointHeader, Shell, Tab};
use crate::app::App;
use crate::chart::Given;
use crate::query::{Context, Params, Query, Table};
use crate::signal::{Extent, Millis, Signal, Split, TimeRange, UnixMs};
use crate::store::TargetInfo;
use crate::web::{Endpoint, Mask, WebError, WebResult, data};

/// About a step for every other pixel of a panel, with room for the two that a range cuts short.
pub const PANEL_STEPS: u64 = 182;
pub const LARGE_STEPS: u64 = 362;
/// The most that a chart draws when the step is given.
const MAX_STEPS: u64 = 1_500;

/// A young endpoint's first view is the shortest of these that holds all of its data.
const FIRST_VIEWS: [Millis; 2] = [Millis::minutes(5), Millis::minutes(15)];

pub struct Scope<'a> {
    pub app: &'a App,
    pub shell: &'a Shell,
    pub endpoint: &'a Endpoint,
    pub view: &'a View,
    pub tab: Tab,
    pub subject: Subject,
    pub mask: Mask,
    pub context: Context,
    /// Its steps are UTC's in every zone, so that a link shows everyone the same values.
    pub query: Query,
    /// Whether the range ends now, and so moves on.
    pub follows: bool,
}

impl<'a> Scope<'a> {
    pub async fn load(
        app: &'a App,
        shell: &'a Shell,
        endpoint: &'a Endpoint,
        view: &'a View,
        tab: Tab,
        most_steps: u64,
    ) -> WebResult<Self> {
        let params = Params { tz: Some(shell.zone_name().to_owned()), ..Params::from_query(&view.query()) };
        let (query, context) = data::resolve(app, &shell.viewer, endpoint, &params).await?;
        let subject = Subject::load(app, &shell.viewer, endpoint, context.now).await?;
        let follows =
            subject.is_scraped() && view.get("to").is_none_or(|to| to.trim().eq_ignore_ascii_case("now"));
        let mask = endpoint.mask().await?;
        let mut scope = Self { app, shell, endpoint, view, tab, subject, mask, context, query, follows };
        scope.choose_steps(most_steps)?;
        Ok(scope)
    }

    fn choose_steps(&mut self, most_steps: u64) -> WebResult<()> {
        let is_default =
            ["from", "to"].iter().all(|key| self.view.get(key).is_none()) && self.context.limit.is_none();
        if is_default {
            self.query.range = self.first_range();
        }
        self.query.zone = jiff::tz::TimeZone::UTC;
        if self.view.get("step").is_none() {
            let context =
                Context { extent: self.context.extent.clone().map(with_slack), ..self.context.clone() };
            self.query = self.query.clone().in_round_steps(most_steps, &context);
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
        // The last hour stays an hour long, and its points hold still between one step and the next.
        let slides = self.view.get("from").is_none_or(|from| from.to_lowercase().contains("now"));
        if self.follows && slides && self.query.range.length() - self.query.step >= length {
            self.query.range.from = self.query.range.from + self.query.step;
        }
        Ok(())
    }

    /// The last hour, or as much of it as has data.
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
        self.context.extent.as_ref().filter(|_| self.context.limit.is_none()).map(|extent| extent.newest)
    }

    pub fn header(&self) -> EndpointHeader {
        let kept = self.view.only(&["from", "to", "tz", "model"]).to_string();
        EndpointHeader::new(&self.shell.viewer, self.endpoint, &self.subject, self.tab, &kept)
    }

    /// This tab, in another state.
    pub fn href(&self, view: &View) -> String {
        self.href_in(self.tab, view)
    }

    pub fn href_in(&self, tab: Tab, view: &View) -> String {
        self.shell.link(&format!("{}{}{view}", self.endpoint.path(), tab.path()))
    }

    pub fn api_href(&self, rest: &str, view: &View) -> String {
        self.shell.link(&format!("{}{rest}{view}", self.endpoint.api_path()))
    }

    /// The view with its range fixed as it is now.
    pub fn frozen(&self) -> View {
        self.view.during(self.range()).with("step", self.view.get("step").unwrap_or_default())
    }

    /// The targets that the range and the replica filter leave.
    pub fn targets(&self) -> Vec<&TargetInfo> {
        match self.view.get("replica") {
            Some(name) => self.subject.targets.iter().filter(|target| target.name == name).collect(),
            None => self.subject.targets_in(self.range()),
        }
    }

    pub fn given(&self) -> Given {
        let mut given = Given::new();
        let mut last = None;
        for signals in self.targets().into_iter().map(|target| &target.facts.signals) {
            // A fleet's replicas are mostly alike, and comparing is much quicker than inserting.
            if last.replace(signals) != Some(signals) {
                given.extend(signals);
            }
        }
        given.extend([Signal::Up, Signal::Replicas]);
        given
    }

    /// The range, or one as long that ended `ago`. A replica's key is the name that the viewer may see.
    pub async fn read(&self, signals: &[Signal], by: Option<Split>, ago: Millis) -> Result<Table> {
        let range = TimeRange::new(self.range().from - ago, self.range().to - ago);
        let query = Query { range, by, ..self.query.clone() };
        let mut table = Table::read(&*self.app.history, self.endpoint.id, &query, signals).await?;
        for group in &mut table.groups {
            match by {
                Some(Split::Replica) => group.key = self.mask.target(&group.key).to_owned(),
                Some(Split::Model) => group.key = self.mask.text(&group.key),
                Some(Split::Gpu) | None => {}
            }
        }
        table.groups.sort_by_cached_key(|group| natural_order(&group.key));
        table.warnings.iter_mut().for_each(|warning| *warning = self.mask.text(warning));
        Ok(table)
    }
}

/// Scrapes waver, so a step only as wide as their interval would now and then hold none.
fn with_slack(extent: Extent) -> Extent {
    let interval = extent.scrape_interval;
    let slack = if interval < Millis::MINUTE { Millis(interval.0 / 2) } else { Millis::ZERO };
    Extent { scrape_interval: interval + slack, ..extent }
}

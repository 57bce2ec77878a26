//! The analyses of an endpoint's past: its headroom, and the slowest stretch of a range.

pub mod comparison;
mod load_test;
pub mod settings;

use anyhow::Context as _;
use serde::Serialize;
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use super::{EndpointReader, ServiceResult};
use crate::diagnose::IncidentKind;
use crate::diagnose::change::Timeline;
use crate::diagnose::comparison::SettingsHistory;
use crate::diagnose::headroom::{self, Headroom};
use crate::diagnose::minute::{Exclusions, Minute};
use crate::diagnose::slowest::{self, SlowStretch};
use crate::query::{Context, DEFAULT_STEPS, Params, Query, Table};
use crate::signal::{Millis, TimeRange, UnixMs};

/// An analysis holds up to a week of minutes in memory, so only two run at once and the rest wait.
static ANALYSES: Semaphore = Semaphore::const_new(2);

const HEADROOM_PERIOD: Millis = Millis::days(7);

/// During incidents of these kinds, latency does not depend on the load.
const EXCLUDED_FROM_HEADROOM: &[IncidentKind] = &[
    IncidentKind::Down,
    IncidentKind::Stall,
    IncidentKind::MixedReplicas,
    IncidentKind::Gpu,
    IncidentKind::Imbalance,
    IncidentKind::Errors,
];

#[derive(Serialize, ToSchema)]
pub struct HeadroomBody {
    /// The answer in a sentence, or why there is none.
    pub summary: String,
    pub headroom: Option<Headroom>,
    /// The id of the load test that `headroom` comes from. Null if it comes from real traffic.
    pub load_test: Option<i64>,
    /// The time that was analysed. A share link's range can make it shorter than a week.
    #[serde(skip)]
    #[schema(ignore, value_type = Object)]
    pub period: TimeRange,
}

impl EndpointReader {
    /// Works out how much more load the endpoint can take, from the latest week that the caller may see.
    pub async fn headroom(&self) -> ServiceResult<HeadroomBody> {
        let end = self.end_of_data().await?;
        let period = self.range_before(end, HEADROOM_PERIOD, Millis::MINUTE);
        let present = self.range_before(end, headroom::PRESENT, Millis(1));
        let present =
            self.table_without_load_tests(present, Millis::MINUTE, Headroom::PRESENT_SIGNALS).await?;
        let now = present.groups[0].clone();
        let (timeline, objectives) = (self.timeline(period).await?, self.objectives().await?);
        let (settings, exclusions) =
            (self.settings_history().await?, self.exclusions(period, EXCLUDED_FROM_HEADROOM).await?);

        let permit = ANALYSES.acquire().await.context("analyses have stopped")?;
        let table = self.table(&Query::new(period, Millis::MINUTE), Minute::SIGNALS).await?;
        let analysis = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let mut minutes = exclusions.settled_minutes(&table);
            if let Some(changed) = timeline.server_changed_at(&table, &minutes, &settings) {
                minutes.retain(|minute| minute.step.from >= changed);
            }
            Headroom::of(&minutes, &present.groups[0], &objectives)
        });
        let (summary, headroom) = match analysis.await.context("an analysis failed")? {
            Ok(headroom) => (headroom.summary(), Some(headroom)),
            Err(reason) => (reason.to_owned(), None),
        };
        self.with_load_test(HeadroomBody { summary, headroom, load_test: None, period }, &now).await
    }

    /// Improves the whole-range percentiles of a table that answers `query`, as `summary` does.
    pub async fn refine_percentiles(
        &self,
        table: &mut Table,
        query: &Query,
        context: &Context,
    ) -> ServiceResult<()> {
        Ok(table.refine_percentiles(&self.history(), self.id, query, context).await?)
    }

    /// `table` answers `query` without its split, and holds `slowest::SIGNALS`.
    pub async fn slowest_stretch(
        &self,
        table: &Table,
        query: &Query,
        context: &Context,
    ) -> ServiceResult<Option<SlowStretch>> {
        let mut incidents = self.incidents(table.range()).await?;
        if let Some(replica) = &query.replica {
            incidents.retain(|incident| incident.replicas.is_empty() || incident.replicas.contains(replica));
        }
        let end = context.extent.as_ref().map_or(context.now, |extent| extent.newest + Millis(1));
        let mut finer = None;
        if let Some(range) = slowest::range_to_read_again(table, &incidents, end) {
            let query = Query { range, by: None, ..query.clone() }.in_round_steps(2 * DEFAULT_STEPS, context);
            finer = Some(self.table(&query, slowest::SIGNALS).await?);
        }
        Ok(slowest::slowest_stretch(table, finer.as_ref(), &incidents, end))
    }

    /// Returns the present or, for an endpoint that is not being scraped, the end of its visible data.
    pub(super) async fn end_of_data(&self) -> ServiceResult<UnixMs> {
        Ok(self.resolve(&Params::default()).await?.0.range.to)
    }

    /// Returns the visible part of the `length` of time before `end`. Its start is rounded down.
    pub(super) fn range_before(&self, end: UnixMs, length: Millis, rounding: Millis) -> TimeRange {
        self.clamp(TimeRange::new((end - length).floor(rounding), end))
    }

    /// Returns the restarts and notes in the range.
    pub async fn timeline(&self, range: TimeRange) -> ServiceResult<Timeline> {
        let (notes, incidents) = (self.notes(range).await?, self.incidents(range).await?);
        Ok(Timeline::new(notes.into_iter().map(|note| (note.time, note.text)), &incidents))
    }

    async fn settings_history(&self) -> ServiceResult<SettingsHistory> {
        let targets = self.targets().await?.into_iter();
        let seen = targets
            .filter_map(|target| Some((TimeRange::new(target.first_seen?, target.last_seen?), target.facts)));
        Ok(SettingsHistory(seen.collect()))
    }

    /// Returns what to leave out of the range's minutes: cold starts, load tests and incidents of these kinds.
    async fn exclusions(&self, range: TimeRange, kinds: &[IncidentKind]) -> ServiceResult<Exclusions> {
        let incidents = self.incidents(range).await?;
        let excluded = incidents.iter().filter(|incident| kinds.contains(&incident.kind));
        Ok(Exclusions {
            incidents: excluded.flat_map(|incident| incident.spans(range.to)).collect(),
            load_tests: self.app().store.load_test_periods(self.id, self.clamp(range)).await?,
            thresholds: self.thresholds(),
        })
    }
}

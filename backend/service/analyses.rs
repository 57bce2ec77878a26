//! The analyses of an endpoint's past: its headroom, and comparisons of before and after a change.

use anyhow::Context;
use serde::Serialize;
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use super::{EndpointReader, ServiceResult};
use crate::diagnose::change::{Change, Timeline};
use crate::diagnose::comparison::Comparison;
use crate::diagnose::headroom::Headroom;
use crate::diagnose::minute::{Minute, settled_minutes};
use crate::diagnose::{IncidentKind, Thresholds};
use crate::query::{Params, Query};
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

/// During incidents of these kinds, the figures are missing or wrong.
const EXCLUDED_FROM_COMPARISONS: &[IncidentKind] =
    &[IncidentKind::Down, IncidentKind::Stall, IncidentKind::MixedReplicas];

#[derive(Serialize, ToSchema)]
pub struct HeadroomBody {
    /// The answer in a sentence, or why there is none.
    pub summary: String,
    pub headroom: Option<Headroom>,
    /// The time that was analysed. A share link's range can make it shorter than a week.
    #[serde(skip)]
    #[schema(ignore, value_type = Object)]
    pub period: TimeRange,
}

pub struct Compared {
    /// All of the endpoint's restarts and notes.
    pub timeline: Timeline,
    /// The change that was compared, with the result. It is `None` if there is no change to compare.
    pub chosen: Option<(Change, Comparison)>,
}

impl EndpointReader {
    /// Works out how much more load the endpoint can take, from the latest week that the caller may see.
    pub async fn headroom(&self) -> ServiceResult<HeadroomBody> {
        let period = self.range_before(self.end_of_data().await?, HEADROOM_PERIOD, Millis::MINUTE);
        let (timeline, objectives) = (self.timeline(period).await?, self.objectives().await?);
        let analysis = self.analyse(period, EXCLUDED_FROM_HEADROOM, move |minutes| {
            Headroom::of(timeline.since_server_changed(minutes), &objectives, period.to)
        });
        Ok(match analysis.await? {
            Ok(headroom) => HeadroomBody { summary: headroom.summary(), headroom: Some(headroom), period },
            Err(reason) => HeadroomBody { summary: reason.to_owned(), headroom: None, period },
        })
    }

    /// Compares the two sides of the change at that moment or, without one, of the latest change.
    pub async fn compare(&self, at: Option<UnixMs>) -> ServiceResult<Compared> {
        let end = self.end_of_data().await?;
        let timeline = self.timeline(TimeRange::new(UnixMs(i64::MIN), end)).await?;
        let Some(change) = at.map(|at| timeline.at(at)).or_else(|| timeline.0.last().cloned()) else {
            return Ok(Compared { timeline, chosen: None });
        };
        let (during, reach) = (change.during, timeline.reach(change.during));
        let range = TimeRange::new(reach.from, reach.to.min(end).max(reach.from));
        let comparison =
            self.analyse(range, EXCLUDED_FROM_COMPARISONS, move |minutes| Comparison::of(minutes, during));
        Ok(Compared { chosen: Some((change, comparison.await?)), timeline })
    }

    /// Returns the present or, for an endpoint that is not being scraped, the end of its visible data.
    pub(super) async fn end_of_data(&self) -> ServiceResult<UnixMs> {
        Ok(self.resolve(&Params::default()).await?.0.range.to)
    }

    /// Returns the visible part of the `length` of time before `end`. Its start is rounded down.
    pub(super) fn range_before(&self, end: UnixMs, length: Millis, rounding: Millis) -> TimeRange {
        self.clamp(TimeRange::new((end - length).floor(rounding), end))
    }

    async fn timeline(&self, range: TimeRange) -> ServiceResult<Timeline> {
        let (notes, incidents) = (self.notes(range).await?, self.incidents(range).await?);
        Ok(Timeline::new(notes.into_iter().map(|note| (note.time, note.text)), &incidents))
    }

    /// Runs an analysis over the minutes of the range, without those near incidents of the `excluded` kinds.
    async fn analyse<T: Send + 'static>(
        &self,
        range: TimeRange,
        excluded: &'static [IncidentKind],
        analysis: impl FnOnce(&[Minute<'_>]) -> T + Send + 'static,
    ) -> ServiceResult<T> {
        let permit = ANALYSES.acquire().await.context("analyses have stopped")?;
        let table = self.table(&Query::new(self.clamp(range), Millis::MINUTE), Minute::SIGNALS).await?;
        let incidents = self.incidents(range).await?;
        let work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            analysis(&settled_minutes(&table, &incidents, excluded, &Thresholds::default()))
        });
        Ok(work.await.context("an analysis failed")?)
    }
}

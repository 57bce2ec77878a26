//! Reads the part of an endpoint's past that the viewer may see, for the analyses.

use anyhow::Result;
use tokio::sync::Semaphore;

use crate::app::App;
use crate::diagnose::change::Timeline;
use crate::diagnose::minute::{Minute, settled_minutes};
use crate::diagnose::{Incident, IncidentKind, Thresholds};
use crate::query::{Params, Query, Table};
use crate::signal::{Millis, Signal, TimeRange, UnixMs};
use crate::web::{Endpoint, Viewer, WebResult, data};

/// An analysis holds up to a week of minutes, so only a few run at once and the rest wait.
static ANALYSES: Semaphore = Semaphore::const_new(2);

pub struct Past<'a> {
    app: &'a App,
    endpoint: &'a Endpoint,
    /// It ends now, or with the data of an endpoint that is not being scraped.
    pub visible: TimeRange,
}

impl<'a> Past<'a> {
    pub async fn of(app: &'a App, viewer: &Viewer, endpoint: &'a Endpoint) -> WebResult<Self> {
        let (query, context) = data::resolve(app, viewer, endpoint, &Params::default()).await?;
        let from = context.limit.map_or(UnixMs(i64::MIN), |limit| limit.from);
        Ok(Self { app, endpoint, visible: TimeRange::new(from, query.range.to) })
    }

    /// The latest stretch of that length, from a round moment on.
    pub fn last(&self, length: Millis, rounding: Millis) -> TimeRange {
        self.clamp(TimeRange::new((self.visible.to - length).floor(rounding), self.visible.to))
    }

    fn clamp(&self, range: TimeRange) -> TimeRange {
        let from = range.from.max(self.visible.from);
        TimeRange::new(from, range.to.min(self.visible.to).max(from))
    }

    pub async fn table(&self, range: TimeRange, step: Millis, signals: &[Signal]) -> Result<Table> {
        Table::read(&*self.app.history, self.endpoint.id, &Query::new(self.clamp(range), step), signals).await
    }

    pub async fn timeline(&self, range: TimeRange) -> Result<Timeline> {
        let (store, id, mask) = (&self.app.store, self.endpoint.id, self.endpoint.mask().await?);
        let notes = store.notes(id, range).await?.into_iter().map(|note| (note.time, mask.text(&note.text)));
        Ok(Timeline::new(notes, &store.incidents(id, range).await?))
    }

    /// Runs an analysis over the range's minutes, less those around incidents of the `spoiling` kinds.
    pub async fn analyse<T: Send + 'static>(
        &self,
        range: TimeRange,
        spoiling: &'static [IncidentKind],
        analysis: impl FnOnce(&[Minute<'_>]) -> T + Send + 'static,
    ) -> Result<T> {
        let turn = ANALYSES.acquire().await?;
        let table = self.table(range, Millis::MINUTE, Minute::SIGNALS).await?;
        let incidents: Vec<Incident> = self.app.store.incidents(self.endpoint.id, range).await?;
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            analysis(&settled_minutes(&table, &incidents, spoiling, &Thresholds::default()))
        });
        Ok(work.await?)
    }
}

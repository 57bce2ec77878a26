//! An endpoint's numbers: tables, summaries and exports.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::watch;

use super::{EndpointReader, ServiceError, ServiceResult};
use crate::input::given;
use crate::query::{self, Context, Export, Format, Params, Query, Table};
use crate::signal::{EndpointId, Extent, Frame, History, Millis, Read, Signal, Split, TimeRange, UnixMs};

impl EndpointReader {
    /// Returns what a query's defaults and limits depend on, as this caller may know it.
    pub async fn context(&self) -> ServiceResult<Context> {
        let (now, extent) = (UnixMs::now(), self.history().extent(self.id).await?);
        let live = self.is_live();
        // An open end of a link's range is replaced by the end of the data, so that it can be a default.
        let limit = self.limit().map(|limit| {
            let newest = extent.as_ref().filter(|_| !live).map_or(now, |extent| extent.newest) + Millis(1);
            let to = if limit.to > now && limit.from < newest { limit.to.min(newest) } else { limit.to };
            let oldest =
                extent.as_ref().map_or(to - Millis::HOUR, |extent| extent.oldest.floor(Millis::HOUR));
            TimeRange::new(if limit.from == UnixMs::CALENDAR.start { oldest } else { limit.from }, to)
        });
        Ok(Context { now, extent, live, limit })
    }

    /// Checks the parameters and fills in their defaults. Names in the result are those the caller sees.
    pub async fn resolve(&self, params: &Params) -> ServiceResult<(Query, Context)> {
        let context = self.context().await?;
        let mut query = Query::resolve(params, &context)?;
        if query.replica.is_some() || query.model.is_some() {
            let targets = self.targets().await?;
            query.check_filters(targets.iter().map(|target| (target.name.as_str(), &*target.facts)));
        }
        Ok((query, context))
    }

    /// Returns the part of `unbounded_range` that the caller may see.
    pub fn listed_range(&self, params: &Params) -> ServiceResult<TimeRange> {
        Ok(self.clamp(unbounded_range(params)?))
    }

    /// Reads every step at once, so the caller must bound `Query::step_count`.
    pub async fn table(&self, query: &Query, signals: &[Signal]) -> ServiceResult<Table> {
        Ok(Table::read(&self.history(), self.id, query, signals).await?)
    }

    /// Returns the whole range as one row or, with a split, as one row for each group.
    pub async fn summary(&self, params: &Params) -> ServiceResult<serde_json::Value> {
        let (query, context) = self.resolve(params).await?;
        let query = query.in_round_steps(query::DEFAULT_STEPS, &context);
        Ok(query::summary(&self.history(), self.id, query, &context).await?)
    }

    /// Starts to write the query's rows. The caller takes them from the export a piece at a time.
    pub async fn export(&self, query: Query, format: Format) -> ServiceResult<Export> {
        Ok(Export::start(Arc::new(self.history()), self.id, query, format).await?)
    }

    /// Every read of the endpoint's numbers must go through this history.
    pub(super) fn history(&self) -> VisibleHistory {
        VisibleHistory(self.clone())
    }
}

/// Returns the time zone that `tz` names, or UTC.
pub fn zone_of(params: &Params) -> ServiceResult<jiff::tz::TimeZone> {
    Ok(query::parse_zone(given(&params.tz).unwrap_or("UTC"))?)
}

/// Returns the range that `from` and `to` ask of a list. An end that is left out has no bound.
pub(super) fn unbounded_range(params: &Params) -> ServiceResult<TimeRange> {
    let (zone, now) = (zone_of(params)?, UnixMs::now());
    let read = |typed: &Option<String>, otherwise| match given(typed) {
        Some(text) => query::parse_time(text, &zone, now),
        None => Ok(otherwise),
    };
    let (from, to) = (read(&params.from, UnixMs(i64::MIN))?, read(&params.to, UnixMs(i64::MAX))?);
    if from >= to {
        return Err(ServiceError::invalid("the range is backwards or empty: from must be before to"));
    }
    Ok(TimeRange::new(from, to))
}

/// The history as one caller may see it. Steps outside the caller's range are empty, whatever is asked,
/// and names are translated in both directions.
pub(super) struct VisibleHistory(EndpointReader);

impl VisibleHistory {
    /// Returns the caller's range without a coarse row at its end that it covers only in part. Such a
    /// row counts wholly in the step that holds its start, so it would show later data.
    async fn readable_range(&self, limit: TimeRange) -> Result<TimeRange> {
        let extent = self.0.app().history.extent(self.0.id).await?;
        let tiers = extent.map(|extent| extent.coarse_before).unwrap_or_default();
        let width = tiers.into_iter().find(|(before, _)| limit.to < *before).map(|(_, width)| width);
        Ok(TimeRange::new(limit.from, width.map_or(limit.to, |width| limit.to.floor(width).max(limit.from))))
    }

    async fn read_within(&self, mut read: Read, range: TimeRange) -> Result<Frame> {
        let steps = read.edges.len().saturating_sub(1);
        let first = read.edges.partition_point(|edge| *edge <= range.from).saturating_sub(1);
        read.edges.iter_mut().for_each(|edge| *edge = (*edge).clamp(range.from, range.to));
        read.edges.dedup();
        if read.edges.len() < 2 {
            return Ok(Frame::default());
        }
        let mut frame = self.0.app().history.read(&read).await?;
        for values in frame.groups.iter_mut().flat_map(|group| group.series.values_mut()) {
            values.splice(0..0, std::iter::repeat_n(None, first));
            values.resize(steps, None);
        }
        Ok(frame)
    }
}

#[async_trait]
impl History for VisibleHistory {
    async fn read(&self, read: &Read) -> Result<Frame> {
        let (reader, mask) = (&self.0, &self.0.mask);
        if !reader.is_shared() {
            return reader.app().history.read(read).await;
        }
        if read.model.as_deref().is_some_and(|model| mask.hides_model(model)) {
            return Ok(Frame::default());
        }
        let stored = Read {
            endpoint: reader.id,
            replica: read.replica.as_deref().map(|shown| mask.stored_target(shown).to_owned()),
            only_replicas: read
                .only_replicas
                .iter()
                .map(|shown| mask.stored_target(shown).to_owned())
                .collect(),
            model: read.model.as_deref().map(|shown| mask.stored_model(shown).to_owned()),
            // What an endpoint costs is not for the holder of a link.
            signals: read.signals.iter().copied().filter(|signal| !signal.is_cost()).collect(),
            ..read.clone()
        };
        let mut frame = match reader.limit() {
            Some(limit) => self.read_within(stored, self.readable_range(limit).await?).await?,
            None => reader.app().history.read(&stored).await?,
        };
        for group in &mut frame.groups {
            group.key = match read.by {
                Some(Split::Replica) => mask.target(&group.key).to_owned(),
                Some(Split::Role) => continue,
                _ => mask.text(&group.key),
            };
        }
        frame.groups.retain(|group| read.by != Some(Split::Model) || !mask.hides_model(&group.key));
        frame.groups.sort_by(|one, other| one.key.cmp(&other.key));
        frame.warnings.iter_mut().for_each(|warning| *warning = mask.text(warning));
        Ok(frame)
    }

    async fn extent(&self, _: EndpointId) -> Result<Option<Extent>> {
        let extent = self.0.app().history.extent(self.0.id).await?;
        Ok(extent.map(|extent| {
            let visible = self.0.clamp(TimeRange::new(extent.oldest, extent.newest + Millis(1)));
            Extent { oldest: visible.from, newest: (visible.to - Millis(1)).max(visible.from), ..extent }
        }))
    }

    fn changes(&self, _: EndpointId) -> watch::Receiver<()> {
        self.0.changes()
    }
}

//! Comparisons of the two sides of a change, or of any two ranges.

use anyhow::Context as _;
use jiff::tz::TimeZone;

use super::ANALYSES;
use crate::diagnose::IncidentKind;
use crate::diagnose::change::{Change, ComparedRanges, Timeline};
use crate::diagnose::comparison::{Comparison, Side, Sides};
use crate::diagnose::minute::Minute;
use crate::query::{Context, DEFAULT_STEPS, Query, Table};
use crate::service::{EndpointReader, ServiceError, ServiceResult};
use crate::signal::{Frame, Group, Millis, TimeRange, UnixMs};

/// During incidents of these kinds, the figures are missing or say nothing of the server's speed.
const EXCLUDED_FROM_MATCHING: &[IncidentKind] =
    &[IncidentKind::Down, IncidentKind::Stall, IncidentKind::MixedReplicas];

/// A longer range is compared by its plain figures alone, without matching its minutes.
const MAX_MATCHED_RANGE: Millis = Millis::days(8);

/// What the caller asks to compare.
#[derive(Clone, Copy, Debug)]
pub enum ComparisonRequest {
    LatestChange,
    /// The change at about this moment or, if there is none, the time on either side of it.
    At(UnixMs),
    Ranges {
        before: TimeRange,
        after: TimeRange,
    },
}

pub struct Compared {
    /// All of the endpoint's restarts and notes.
    pub timeline: Timeline,
    /// It is `None` when two ranges were compared.
    pub change: Option<Change>,
    /// It is `None` if the latest change was asked for and there is none.
    pub comparison: Option<Comparison>,
}

impl EndpointReader {
    pub async fn compare(&self, request: ComparisonRequest, zone: &TimeZone) -> ServiceResult<Compared> {
        let (end, context) = (self.end_of_data().await?, self.context().await?);
        let timeline = self.timeline(TimeRange::new(UnixMs(i64::MIN), end)).await?;
        let change = match request {
            ComparisonRequest::LatestChange => timeline.0.last().cloned(),
            ComparisonRequest::At(moment) => Some(timeline.at(moment)),
            ComparisonRequest::Ranges { .. } => None,
        };
        let ranges = match (request, &change) {
            (ComparisonRequest::Ranges { before, after }, _)
                if before.from >= before.to || after.from >= after.to =>
            {
                return Err(ServiceError::invalid(
                    "a range is backwards or empty: each must start before it ends",
                ));
            }
            (ComparisonRequest::Ranges { before, after }, _) => {
                ComparedRanges::chosen(self.clamp(before), self.clamp(after))
            }
            (_, Some(change)) => {
                let oldest =
                    context.extent.as_ref().map_or(end, |extent| extent.oldest.floor(Millis::SECOND));
                timeline.ranges_around(change.during, self.clamp(TimeRange::new(oldest, end)))
            }
            (_, None) => return Ok(Compared { timeline, change, comparison: None }),
        };
        let comparison = Some(self.compare_ranges(ranges, zone, &context).await?);
        Ok(Compared { timeline, change, comparison })
    }

    async fn compare_ranges(
        &self,
        ranges: ComparedRanges,
        zone: &TimeZone,
        context: &Context,
    ) -> ServiceResult<Comparison> {
        let ComparedRanges { reference, before, between, after } = ranges;
        let changes = self.settings_history().await?.changes(before, after);
        let whole = TimeRange::new(reference.from.min(between.from), reference.to.max(after.to));
        let exclusions = self.exclusions(whole, EXCLUDED_FROM_MATCHING).await?;
        let overlaps_load_test =
            exclusions.load_tests.iter().any(|test| test.overlaps(before) || test.overlaps(after));

        let permit = ANALYSES.acquire().await.context("analyses have stopped")?;
        // The later minutes are read from the start of the change, so that its restarts are known to make them cold.
        let earlier = self.minutes(reference).await?;
        let later = self.minutes(TimeRange::new(between.from, after.to)).await?;
        let (before, after) = (
            self.side(before, &earlier, zone, context).await?,
            self.side(after, &later, zone, context).await?,
        );
        let between = Some(self.side(between, &later, zone, context).await?);
        let work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let (earlier_minutes, mut later_minutes) =
                (exclusions.settled_minutes(&earlier), exclusions.settled_minutes(&later));
            later_minutes.retain(|minute| minute.step.from >= after.range.from);
            let (earlier_minutes, later_minutes) = (&earlier_minutes, &later_minutes);
            Comparison::of(Sides {
                before,
                after,
                between,
                changes,
                earlier_minutes,
                later_minutes,
                overlaps_load_test,
            })
        });
        Ok(work.await.context("a comparison failed")?)
    }

    async fn minutes(&self, range: TimeRange) -> ServiceResult<Table> {
        if range.from >= range.to || range.length() > MAX_MATCHED_RANGE {
            return Ok(empty_table());
        }
        self.table(&Query::new(range, Millis::MINUTE), Minute::SIGNALS).await
    }

    /// Reads the range as `summary` does, so that the two give the same figures.
    async fn side(
        &self,
        range: TimeRange,
        minutes: &Table,
        zone: &TimeZone,
        context: &Context,
    ) -> ServiceResult<Side> {
        let mut table = empty_table();
        if range.from < range.to {
            let query = Query { zone: zone.clone(), ..Query::new(range, Millis::HOUR) }
                .in_round_steps(DEFAULT_STEPS, context);
            table = self.table(&query, Side::signals()).await?;
            self.refine_percentiles(&mut table, &query, context).await?;
        }
        Ok(Side::of(range, zone, &table.groups[0], &minutes.steps_starting_in(range)))
    }
}

fn empty_table() -> Table {
    Table::from_frame(
        Vec::new(),
        Millis::MINUTE,
        Frame { groups: vec![Group::default()], ..Frame::default() },
    )
}

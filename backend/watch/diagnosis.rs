//! Reads an endpoint's history a stretch at a time, and shows it to the rules.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::diagnose::{Criteria, Detector, Pods, Tables, ThresholdRule, Thresholds, Topology};
use crate::query::{Query, Table};
use crate::signal::{EndpointId, Extent, History, Millis, Origin, Signal, Split, TimeRange, UnixMs, Value};
use crate::store::{EndpointInfo, Store, TargetInfo};

/// At most this many steps, summed over replicas and GPUs, are in memory at once.
const MAX_CELLS: usize = 6000;
/// If more than this is left to judge, its scrapes are counted first, since their interval may have
/// changed or there may be none.
const SURVEY_FROM: Millis = Millis::minutes(10);

/// Each entry is the least number of scrapes a minute for a step, and that step. A step then holds about
/// one scrape, so the cost of diagnosis follows the amount of data.
const STEPS: [(u64, Millis); 4] =
    [(20, Millis::seconds(2)), (9, Millis::seconds(5)), (3, Millis::seconds(10)), (2, Millis::seconds(30))];

fn step_for(scrapes_a_minute: u64) -> Millis {
    STEPS.iter().find(|(least, _)| scrapes_a_minute >= *least).map_or(Millis::MINUTE, |(_, step)| *step)
}

/// Returns the step that a live endpoint is judged in.
pub fn usual_step(extent: &Extent) -> Millis {
    step_for((60.0 / extent.scrape_interval.as_seconds()).round() as u64)
}

/// Where to read an endpoint, and what to judge it by.
pub struct DiagnosisInput<'a> {
    pub store: &'a Store,
    pub history: &'a dyn History,
    pub endpoint: &'a EndpointInfo,
    pub extent: &'a Extent,
    /// Scraped and imported targets are judged apart, since only the first send alerts.
    pub targets: &'a [TargetInfo],
    pub thresholds: &'a Thresholds,
    pub pods: &'a Pods,
}

pub async fn targets_of(store: &Store, endpoint: EndpointId, origin: Origin) -> Result<Vec<TargetInfo>> {
    let mut targets = store.targets(endpoint).await?;
    targets.retain(|target| target.origin == origin);
    Ok(targets)
}

pub struct Diagnosis {
    pub detector: Detector,
    pub judged_until: UnixMs,
    /// The columns of rules that the log has said the endpoint lacks.
    warned_columns: BTreeSet<String>,
}

impl Diagnosis {
    /// Starts at `from`, or later if retention has already merged the scrapes of that time.
    pub fn new(endpoint: EndpointId, origin: Origin, from: UnixMs, extent: &Extent) -> Self {
        let fine_since = extent.coarse_before.last().map_or(extent.oldest, |(before, _)| *before);
        let detector = Detector::new(format!("{} {origin:?}", endpoint.0));
        Self::resume(detector, from.max(extent.oldest).max(fine_since).floor(Millis::MINUTE))
    }

    pub fn resume(detector: Detector, judged_until: UnixMs) -> Self {
        Self { detector, judged_until, warned_columns: BTreeSet::new() }
    }

    fn warn_if_unmeasured(&mut self, rule: &ThresholdRule, input: &DiagnosisInput<'_>) {
        let (endpoint, column) = (&input.endpoint.name, rule.column.name());
        if !ThresholdRule::can_judge(&rule.column, input.targets.iter().map(|target| &*target.facts))
            && self.warned_columns.insert(column.to_owned())
        {
            tracing::warn!(
                "endpoint {endpoint:?} does not report {column}, so the rule \"{rule}\" cannot fire"
            );
        }
    }

    /// After an error it can be called again, and goes on from the last whole stretch.
    pub async fn advance(&mut self, input: &DiagnosisInput<'_>, until: UnixMs) -> Result<()> {
        let id = input.endpoint.id;
        let (objectives, rules) = (input.store.objectives(id).await?, input.store.active_policies(id).await?);
        for rule in &rules {
            self.warn_if_unmeasured(rule, input);
        }
        let is_batch = input.thresholds.batch_endpoints.contains(&input.endpoint.name);
        let unjudged =
            TimeRange::new(self.judged_until - input.extent.scrape_interval - Millis::MINUTE, until);
        let load_tests = input.store.load_test_periods(id, unjudged).await?;
        let criteria = Criteria {
            thresholds: input.thresholds,
            is_batch,
            scrape_interval: input.extent.scrape_interval,
            objectives: &objectives,
            rules: &rules,
            load_tests: &load_tests,
            pods: input.pods,
        };
        let is_current = |target: &&TargetInfo| {
            target.last_seen.is_none_or(|last| last >= self.judged_until - Millis::HOUR)
        };
        let targets: Vec<_> = input
            .targets
            .iter()
            .filter(is_current)
            .map(|target| (target.name.as_str(), &*target.facts))
            .collect();
        let topology = Topology::new(&targets);

        while self.judged_until < until {
            let behind = TimeRange::new(self.judged_until, until);
            let stretches = match behind.length() < SURVEY_FROM {
                true => vec![(behind, Some(usual_step(input.extent)))],
                false => survey(input, behind).await?,
            };
            for (stretch, step) in stretches {
                while let Some(step) = step.filter(|_| self.judged_until < stretch.to) {
                    let steps = (MAX_CELLS / topology.size().max(1)).max(3) as i64;
                    let to = (self.judged_until + step * steps).floor(step).min(stretch.to);
                    let tables =
                        read(input, TimeRange::new(self.judged_until, to), step, &topology, &criteria)
                            .await?;
                    self.detector.advance(&tables, &topology, &criteria);
                    self.judged_until = to;
                    tokio::task::yield_now().await;
                }
                self.judged_until = stretch.to;
            }
        }
        Ok(())
    }
}

async fn read(
    input: &DiagnosisInput<'_>,
    range: TimeRange,
    step: Millis,
    topology: &Topology,
    criteria: &Criteria<'_>,
) -> Result<Tables> {
    let table = async |range, step, by, signals: &[Signal]| {
        Table::read(input.history, input.endpoint.id, &Query { by, ..Query::new(range, step) }, signals).await
    };
    let replicas = table(range, step, Some(Split::Replica), Tables::REPLICA_SIGNALS).await?;
    let mut tables = Tables { replicas, gpus: None, minutes: None };
    if topology.has_gpus() {
        tables.gpus = Some(table(range, step, Some(Split::Gpu), Tables::GPU_SIGNALS).await?);
    }
    let ended = TimeRange::new(range.from.floor(Millis::MINUTE), range.to.floor(Millis::MINUTE));
    if ended.from < ended.to {
        tables.minutes = Some(table(ended, Millis::MINUTE, None, &criteria.minute_signals()).await?);
    }
    Ok(tables)
}

/// Cuts the start of the range into stretches, each with the step that suits it, or none if it is empty.
async fn survey(input: &DiagnosisInput<'_>, range: TimeRange) -> Result<Vec<(TimeRange, Option<Millis>)>> {
    let empty_until = first_day_with_data(input, range).await?;
    if empty_until > range.from {
        return Ok(vec![(TimeRange::new(range.from, empty_until), None)]);
    }
    let hours = (MAX_CELLS / input.targets.len().max(1) / 10).clamp(1, 24) as i64;
    let range =
        TimeRange::new(range.from, range.to.min(range.from.floor(Millis::HOUR) + Millis::hours(hours)));
    let query = Query { by: Some(Split::Replica), ..Query::new(range, Millis::MINUTE) };
    let table = Table::read(input.history, input.endpoint.id, &query, &[Signal::Up]).await?;
    let scrapes = |index: usize| {
        let levels = table.groups.iter().filter_map(|group| group.raw(Signal::Up).get(index)?.as_ref());
        levels.filter_map(Value::as_gauge).map(|up| up.readings).max().unwrap_or(0)
    };
    let minutes: Vec<(TimeRange, u64)> =
        table.steps().enumerate().map(|(index, step)| (step, scrapes(index))).collect();

    let mut stretches: Vec<(TimeRange, Option<Millis>)> = Vec::new();
    for hour in
        minutes.chunk_by(|one, next| one.0.from.floor(Millis::HOUR) == next.0.from.floor(Millis::HOUR))
    {
        // Jitter can put one extra scrape into a minute, so the highest count is not taken as it is.
        let mut counts: Vec<u64> = hour.iter().map(|(_, scrapes)| *scrapes).collect();
        counts.sort_unstable();
        let busiest = counts.last().copied().unwrap_or(0);
        let step =
            Some(step_for(counts.iter().nth_back(2).copied().unwrap_or(0).max(busiest.saturating_sub(1))));
        let span = TimeRange::new(hour[0].0.from, hour[hour.len() - 1].0.to);
        match stretches.last_mut() {
            Some((before, same)) if *same == step => before.to = span.to,
            _ => stretches.push((span, step)),
        }
    }
    Ok(stretches)
}

/// Finds where the data may begin, by reading a few hundred wide steps. Recordings can lie years apart.
async fn first_day_with_data(input: &DiagnosisInput<'_>, range: TimeRange) -> Result<UnixMs> {
    if range.length() <= Millis::days(30) {
        return Ok(range.from);
    }
    let mut range = range;
    loop {
        let step = Millis::days((range.length().0 / Millis::DAY.0 / 100).max(1));
        let table =
            Table::read(input.history, input.endpoint.id, &Query::new(range, step), &[Signal::Up]).await?;
        let first =
            table.groups.first().and_then(|whole| whole.raw(Signal::Up).iter().position(Option::is_some));
        match first.and_then(|index| table.steps().nth(index)) {
            Some(holder) if step > Millis::DAY => range = holder,
            Some(day) => return Ok(day.from),
            None => return Ok(range.to),
        }
    }
}

//! Reads each endpoint's totals, objectives, availability and incidents for a range.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{DEFAULT_RANGE, RangeFigures};
use crate::diagnose::attainment::{Attainment, Tally};
use crate::diagnose::{Objective, Severity};
use crate::query::{Context, Params, Query, Table};
use crate::service::fleet_cache::{Fleet, FleetQuestion, read_each};
use crate::service::{EndpointReader, Service, ServiceResult};
use crate::signal::{Millis, Signal, TimeRange, UnixMs, Value};
use crate::usage::Figures;

/// The range is read in at most this many steps. They set how finely the health strip shows missing data.
const MAX_STEPS: u64 = 72;

/// A range as it was typed, so that `now-24h` stays one view while time passes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RangeQuestion(Params);

impl RangeQuestion {
    pub(super) fn of(params: &Params) -> Self {
        let given = |typed: &Option<String>| typed.clone().filter(|text| !text.trim().is_empty());
        let (from, to) = (given(&params.from), given(&params.to));
        // The zone matters only to a date, so viewers in all zones share the views that count back from now.
        let has_date = [&from, &to].into_iter().flatten().any(|text| !text.starts_with("now"));
        Self(Params { from, to, tz: params.tz.clone().filter(|_| has_date), ..Params::default() })
    }

    /// `newest` is the time of the newest data of any endpoint.
    fn query(&self, now: UnixMs, newest: Option<UnixMs>) -> ServiceResult<Query> {
        // A range that ends on a whole minute is much quicker to read, since it needs no single scrapes.
        let next_minute = |moment: UnixMs| moment.floor(Millis::MINUTE) + Millis::MINUTE;
        let context = Context { now: next_minute(now), extent: None, live: true, limit: None };
        let mut query = Query::resolve(&self.0, &context)?;
        if self.0.from.is_none() {
            let ended = newest.filter(|newest| self.0.to.is_none() && *newest < now - DEFAULT_RANGE);
            let to = ended.map_or(query.range.to, next_minute);
            query.range = TimeRange::new(to - DEFAULT_RANGE, to);
        }
        Ok(query.in_round_steps(MAX_STEPS, &context))
    }
}

impl FleetQuestion for RangeQuestion {
    type Shared = TimeRange;
    type Each = RangeFigures;

    const REFRESH_EVERY: Duration = Duration::from_secs(300);

    fn read<'a>(
        &'a self,
        service: &'a Service,
        endpoints: &'a [EndpointReader],
    ) -> BoxFuture<'a, ServiceResult<Fleet<TimeRange, RangeFigures>>> {
        Box::pin(async move {
            let now = UnixMs::now();
            let query =
                self.query(now, service.stored_spans(endpoints).await?.values().map(|span| span.to).max())?;
            let objectives = service.app.store.policies_of_all::<Objective>().await?;
            let objectives_of =
                |endpoint: &EndpointReader| objectives.get(&endpoint.id).map_or(&[][..], Vec::as_slice);
            let endpoints =
                read_each(endpoints, |endpoint| read_range(endpoint, &query, objectives_of(endpoint)))
                    .await?;
            Ok(Fleet { as_of: now, shared: query.range, endpoints })
        })
    }
}

async fn read_range(
    endpoint: &EndpointReader,
    query: &Query,
    objectives: &[Objective],
) -> ServiceResult<RangeFigures> {
    let mut signals = [&Figures::SIGNALS[..], Tally::SIGNALS, &[Signal::ExporterUp]].concat();
    signals.extend(objectives.iter().filter_map(|objective| objective.measure.latency()));
    signals.retain(|signal| {
        *signal != Signal::ItlPerToken || objectives.iter().any(|objective| objective.within.is_some())
    });
    signals.sort_unstable();
    signals.dedup();
    let table = endpoint.table(query, &signals).await?;
    let mut incidents = endpoint.incidents(query.range).await?;
    incidents.retain(|incident| incident.severity > Severity::Info);

    let mut figures = Figures::default();
    for whole in &table.groups {
        (0..table.steps().len()).for_each(|step| figures += Figures::of_step(whole, step));
    }
    Ok(RangeFigures {
        figures: figures.with_prices(&figures, None),
        objectives: objectives
            .iter()
            .map(|objective| (*objective, Attainment::of(objective, &table, &table)))
            .collect(),
        answered: steps_where(&table, |highest_up| highest_up > 0.0),
        unanswered: steps_where(&table, |highest_up| highest_up == 0.0),
        incidents,
    })
}

/// The steps whose highest reading of `up` passes the test, with neighbours joined.
fn steps_where(table: &Table, test: fn(f64) -> bool) -> Vec<TimeRange> {
    let Some(whole) = table.groups.first() else { return Vec::new() };
    let up = whole.raw(if whole.has(Signal::Up) { Signal::Up } else { Signal::ExporterUp });
    let mut spans: Vec<TimeRange> = Vec::new();
    for (step, value) in table.steps().zip(up) {
        match spans.last_mut() {
            _ if !value.as_ref().and_then(Value::as_gauge).is_some_and(|up| test(up.highest)) => {}
            Some(last) if last.to == step.from => last.to = step.to,
            _ => spans.push(step),
        }
    }
    spans
}

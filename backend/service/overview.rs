//! Every endpoint at a glance: how each is now, and how it did over a range.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::tz::TimeZone;

use super::fleet_cache::{Fleet, FleetCache, FleetQuestion, read_each};
use super::recent_activity::STATUS_SIGNALS;
use super::snapshot::EndpointSnapshot;
use super::status::{State, Status};
use super::tables::zone_of;
use super::usage::UsageQuestion;
use super::{EndpointReader, Service, ServiceResult};
use crate::chart::column;
use crate::diagnose::attainment::{Attainment, Tally};
use crate::diagnose::{Incident, Mute, Objective, Severity};
use crate::query::{Context, Params, Query, Table};
use crate::signal::{EndpointId, Millis, Signal, TimeRange, UnixMs, Value};
use crate::usage::{Currency, Figures};

pub const DEFAULT_RANGE: Millis = Millis::DAY;
/// The range is read in at most this many steps, which is as fine as its strip shows missing data.
const MAX_STEPS: u64 = 72;
/// The recent activity covers a quarter of an hour.
const RECENT_STEPS: usize = 30;

/// The results that are kept for a large fleet.
#[derive(Default)]
pub(super) struct FleetViews {
    present: FleetCache<Present>,
    ranges: FleetCache<OverRange>,
    pub usage: FleetCache<UsageQuestion>,
}

impl FleetViews {
    /// Call this after a change of prices or objectives.
    pub fn clear(&self) {
        self.ranges.clear();
        self.usage.clear();
    }
}

pub struct Overview {
    pub now: UnixMs,
    pub range: TimeRange,
    pub zone: TimeZone,
    /// When the figures were read. The statuses are always those of `now`.
    pub as_of: UnixMs,
    pub currency: Currency,
    /// In the order of their names.
    pub endpoints: Vec<EndpointOverview>,
}

pub struct EndpointOverview {
    pub snapshot: EndpointSnapshot,
    pub status: Status,
    pub muted_until: Option<UnixMs>,
    pub present: PresentFigures,
    pub past: Arc<RangeFigures>,
}

/// The means of the last five minutes.
#[derive(Clone, Copy, Debug, Default)]
pub struct PresentFigures {
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub ttft_p95_s: Option<f64>,
    pub ttft_count: Option<f64>,
    pub queued: Option<f64>,
}

pub struct RangeFigures {
    pub figures: Figures,
    pub objectives: Vec<(Objective, Option<Attainment>)>,
    /// The times in which some scrape was answered, and those in which scrapes were made and none was.
    pub answered: Vec<TimeRange>,
    pub unanswered: Vec<TimeRange>,
    /// Events and advice are left out.
    pub incidents: Vec<Incident>,
}

impl Service {
    /// Uses the `from`, `to` and `tz` of `params`. With a name, it gives only that endpoint.
    pub async fn overview(&self, params: &Params, name: Option<&str>) -> ServiceResult<Overview> {
        let endpoints = match name {
            Some(name) => vec![self.reader(name).await?],
            None => self.readers().await?,
        };
        let (question, views) = (OverRange::of(params), &self.fleet_views);
        let past = views.ranges.get(self, &question, &endpoints).await?;
        let present = views.present.get(self, &Present, &endpoints).await?;

        let now = UnixMs::now();
        let mutes = self.app.store.policies_of_all::<Mute>().await?;
        let mut open: HashMap<EndpointId, Vec<Incident>> = HashMap::new();
        for (endpoint, incident) in self.app.store.open_incidents().await? {
            open.entry(endpoint).or_default().push(incident);
        }
        let overview = |endpoint: &EndpointReader| {
            let (snapshot, figures) = &**present.endpoints.get(&endpoint.id)?;
            let mut snapshot = snapshot.clone();
            snapshot.name.clone_from(&endpoint.name);
            snapshot.open_incidents = open.remove(&endpoint.id).unwrap_or_default();
            if self.is_server {
                snapshot.health = endpoint.health();
            }
            let status = snapshot.status();
            let mutes =
                mutes.get(&endpoint.id).into_iter().flatten().filter(|mute| mute.during.contains(now));
            Some(EndpointOverview {
                // What an endpoint did before it went down, or was paused, is not its present rate.
                present: if status.state != State::Down && snapshot.is_scraped() {
                    *figures
                } else {
                    PresentFigures::default()
                },
                muted_until: mutes.map(|mute| mute.during.to).max(),
                past: past.endpoints.get(&endpoint.id)?.clone(),
                snapshot,
                status,
            })
        };
        let endpoints = endpoints.iter().filter_map(overview).collect();
        let (range, as_of) = (past.shared, past.as_of.min(present.as_of));
        Ok(Overview {
            now,
            range,
            zone: zone_of(params)?,
            as_of,
            currency: self.currency().await?,
            endpoints,
        })
    }
}

impl Overview {
    pub fn total(&self) -> Figures {
        let mut total = Figures::default();
        self.endpoints.iter().for_each(|endpoint| total += endpoint.past.figures);
        total
    }
}

impl EndpointOverview {
    /// How many replicas answered their latest scrape, and how many there are. `None` if none is scraped.
    pub fn replicas_up(&self) -> Option<(usize, usize)> {
        let live = self.snapshot.live_replicas();
        self.snapshot
            .is_scraped()
            .then(|| (live.iter().filter(|replica| replica.up == Some(true)).count(), live.len()))
    }

    /// The range's incidents. The open ones are as they are now, also where the rest were read earlier.
    pub fn incidents(&self, range: TimeRange) -> impl Iterator<Item = &Incident> {
        let open = &self.snapshot.open_incidents;
        let earlier =
            self.past.incidents.iter().filter(|incident| open.iter().all(|newer| newer.id != incident.id));
        earlier.chain(
            open.iter()
                .filter(move |incident| incident.severity > Severity::Info && incident.start < range.to),
        )
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Present;

impl FleetQuestion for Present {
    type Shared = ();
    type Each = (EndpointSnapshot, PresentFigures);

    const REFRESH_EVERY: Duration = Duration::from_secs(60);

    fn read<'a>(
        &'a self,
        _: &'a Service,
        endpoints: &'a [EndpointReader],
    ) -> BoxFuture<'a, ServiceResult<Fleet<(), Self::Each>>> {
        Box::pin(async move {
            let now = UnixMs::now();
            Ok(Fleet {
                as_of: now,
                shared: (),
                endpoints: read_each(endpoints, |endpoint| read_present(endpoint, now)).await?,
            })
        })
    }
}

async fn read_present(
    endpoint: &EndpointReader,
    now: UnixMs,
) -> ServiceResult<(EndpointSnapshot, PresentFigures)> {
    let signals = [&STATUS_SIGNALS[..], &[Signal::Ttft, Signal::ReportedOutputTokensPerS]].concat();
    let mut snapshot = endpoint.snapshot_with(Vec::new(), now, RECENT_STEPS, &signals).await?;
    if !endpoint.service.is_server {
        snapshot.health = endpoint.stored_health(&snapshot.targets, now).await?;
    }
    let lately = snapshot.recent.last_five_minutes();
    let of = |name| lately.overall(&column(name));
    let figures = PresentFigures {
        requests_per_s: of("qps"),
        output_tokens_per_s: of("output_tokens_per_s"),
        ttft_p95_s: of("ttft_p95_s"),
        ttft_count: of("ttft_count"),
        queued: of("queued"),
    };
    Ok((snapshot, figures))
}

/// A range as it was typed, so that `now-24h` stays one view while time passes.
#[derive(Clone, PartialEq, Eq, Hash)]
struct OverRange(Params);

impl OverRange {
    fn of(params: &Params) -> Self {
        let given = |typed: &Option<String>| typed.clone().filter(|text| !text.trim().is_empty());
        let (from, to) = (given(&params.from), given(&params.to));
        // The zone matters only to a date, so viewers in all zones share the views that count back from now.
        let has_date = [&from, &to].into_iter().flatten().any(|text| !text.starts_with("now"));
        Self(Params { from, to, tz: params.tz.clone().filter(|_| has_date), ..Params::default() })
    }

    /// `newest` is the time of the newest data of any endpoint.
    fn query(&self, now: UnixMs, newest: Option<UnixMs>) -> ServiceResult<Query> {
        // Whole minutes are much quicker to read than the scrapes of a ragged end.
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

impl FleetQuestion for OverRange {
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

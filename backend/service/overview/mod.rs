//! Every endpoint at a glance: how each is now, and how it did over a range.

mod json;
mod present;
mod range;

use std::sync::Arc;

use jiff::tz::TimeZone;

use self::present::{Present, PresentQuestion};
use self::range::RangeQuestion;
use super::fleet_cache::FleetCache;
use super::snapshot::EndpointSnapshot;
use super::status::{State, Status};
use super::tables::zone_of;
use super::usage::UsageQuestion;
use super::{EndpointReader, Service, ServiceResult};
use crate::diagnose::attainment::Attainment;
use crate::diagnose::{Incident, Mute, Objective, Severity};
use crate::query::Params;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::usage::{Currency, Figures};

pub const DEFAULT_RANGE: Millis = Millis::DAY;

/// The results that are kept for a large fleet.
#[derive(Default)]
pub(super) struct FleetViews {
    present: FleetCache<PresentQuestion>,
    ranges: FleetCache<RangeQuestion>,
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

#[derive(Clone, Copy)]
pub struct ReplicaCount {
    /// Those that answered their latest scrape.
    pub up: usize,
    pub all: usize,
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
        let (question, views) = (RangeQuestion::of(params), &self.fleet_views);
        let past = views.ranges.get(self, &question, &endpoints).await?;
        let present = views.present.get(self, &PresentQuestion, &endpoints).await?;

        let now = UnixMs::now();
        let mutes = self.app.store.policies_of_all::<Mute>().await?;
        let mut open = self.open_incidents_by_endpoint().await?;
        let overview = |endpoint: &EndpointReader| {
            let Present { snapshot, figures } = &**present.endpoints.get(&endpoint.id)?;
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
    /// Returns `None` if the endpoint is not scraped.
    pub fn replicas(&self) -> Option<ReplicaCount> {
        let live = self.snapshot.live_replicas();
        let up = live.iter().filter(|replica| replica.up == Some(true)).count();
        self.snapshot.is_scraped().then_some(ReplicaCount { up, all: live.len() })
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

//! The demo's clients, and the records of their requests.

use std::collections::BTreeMap;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::simulation::{Ended, Fault, Scenario, Simulation};
use crate::requests::{Api, Outcome, QUARTER_HOUR, RequestRecord, Source, Totals, TotalsKey, TotalsSource};
use crate::signal::{EndpointId, Label, Millis, UnixMs};
use crate::store::Store;

/// Older requests have only their totals, as if their records had expired. That keeps the start quick,
/// and the records of the past within what the store's queue holds.
const RECORDS_KEPT: Millis = Millis::hours(3);

#[derive(Clone, Copy)]
pub struct Client {
    pub id: &'static str,
    /// What an admin has named it.
    pub name: Option<&'static str>,
    /// Its part of the usual traffic. A client with none sends all that a surge adds.
    pub share: f64,
}

/// Stands in for a tap in front of a simulated endpoint.
pub struct Recorder {
    store: Store,
    endpoint: EndpointId,
    clients: &'static [Client],
    records_from: UnixMs,
    /// An earlier run of the demo has recorded the requests that ended before this.
    new_from: UnixMs,
}

impl Recorder {
    pub async fn new(
        store: &Store,
        endpoint: EndpointId,
        clients: &'static [Client],
        new_from: UnixMs,
        now: UnixMs,
    ) -> Result<Self> {
        let named = store.client_names().await?;
        for client in clients.iter().filter(|client| client.name.is_some() && !named.contains_key(client.id))
        {
            store.name_client(client.id, client.name).await?;
        }
        Ok(Self { store: store.clone(), endpoint, clients, records_from: now - RECORDS_KEPT, new_from })
    }

    /// Stores the requests that have ended since the last call.
    pub fn record(&self, simulation: &mut Simulation) {
        let ended = simulation.take_ended();
        let (scenario, targets) = (&simulation.scenario, simulation.targets());
        let (model, route): (Label, Label) = (scenario.model.into(), Api::Chat.route().into());
        let mut old: BTreeMap<(UnixMs, &str), Totals> = BTreeMap::new();
        for (replica, ended) in ended {
            let record = record_of(&ended);
            let Some(client) =
                self.client_of(scenario, record.time).filter(|_| record.end() >= self.new_from)
            else {
                continue;
            };
            if record.time < self.records_from {
                *old.entry((record.time.floor(QUARTER_HOUR), client)).or_default() += Totals::of(&record);
                continue;
            }
            let record = RequestRecord {
                client: Some(client.into()),
                model: Some(model.clone()),
                replica: targets.get(replica).map(|(name, _)| name.as_str().into()),
                route: Some(route.clone()),
                finish_reason: (record.outcome == Outcome::Ok).then(|| "stop".into()),
                ..record
            };
            self.store.record_request(self.endpoint, record);
        }
        for ((quarter, client), totals) in old {
            let source = TotalsSource::Records(Source::Tap);
            let key = TotalsKey {
                endpoint: self.endpoint,
                quarter,
                source,
                client: client.into(),
                model: model.clone(),
            };
            self.store.add_request_totals(key, totals);
        }
    }

    /// The choice uses a hash and not the simulation's dice, so that recording changes nothing else.
    fn client_of(&self, scenario: &Scenario, arrival: UnixMs) -> Option<&'static str> {
        let traffic = scenario.injections.iter().find_map(|injection| match injection.fault {
            Fault::Traffic(factor) if injection.during.contains(arrival) => Some(factor),
            _ => None,
        });
        let mut place = xxh3_64(&arrival.0.to_le_bytes()) as f64 / u64::MAX as f64 * traffic.unwrap_or(1.0);
        let usual = self.clients.iter().find(|client| {
            place -= client.share;
            place < 0.0
        });
        usual.or(self.clients.last()).map(|client| client.id)
    }
}

fn record_of(ended: &Ended) -> RequestRecord {
    let arrival = |arrived_s: f64| UnixMs(Millis::from_seconds_f64(arrived_s).0);
    match *ended {
        Ended::Refused { arrived_s, status } => RequestRecord {
            status: Some(status),
            e2e_s: Some(0.004),
            ..RequestRecord::new(arrival(arrived_s), Source::Tap, Outcome::of_status(status))
        },
        Ended::Abandoned { arrived_s, at_s } => RequestRecord {
            e2e_s: Some(at_s - arrived_s),
            ..RequestRecord::new(arrival(arrived_s), Source::Tap, Outcome::Cancelled)
        },
        Ended::Finished(finished) => {
            let (job, request) = (finished.job, finished.job.request);
            let e2e_s = finished.at_s - request.arrived_s;
            RequestRecord {
                status: Some(200),
                ttft_s: Some(job.ttft_s),
                e2e_s: Some(e2e_s),
                queue_time_s: Some(job.queued_s),
                prefill_time_s: Some(job.ttft_s - job.queued_s),
                decode_time_s: Some(e2e_s - job.ttft_s),
                prompt_tokens: Some(request.prompt_tokens),
                cached_tokens: Some(request.cached_tokens),
                output_tokens: Some(request.output_tokens),
                ..RequestRecord::new(arrival(request.arrived_s), Source::Tap, Outcome::Ok)
            }
        }
    }
}

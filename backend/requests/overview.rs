//! Sums up the records of a range in one pass: counts, exact percentiles, clients, and the dots of a chart.

use foldhash::HashMap;

use super::{Field, Outcome, RequestId, RequestRecord, Totals};
use crate::signal::UnixMs;

/// One request, as much of it as a chart needs.
#[derive(Clone, Copy, Debug)]
pub struct Dot {
    pub id: RequestId,
    pub time: UnixMs,
    pub seconds: f32,
    pub prompt_tokens: Option<u32>,
    pub outcome: Outcome,
}

impl Dot {
    /// It is `None` if the request has no value of that measure.
    pub fn of<Name>(record: &RequestRecord<Name>, measure: Field) -> Option<Self> {
        Some(Self {
            id: record.id,
            time: record.time,
            seconds: measure.number(record)? as f32,
            prompt_tokens: record.prompt_tokens.map(|tokens| tokens as u32),
            outcome: record.outcome,
        })
    }
}

/// Each is the value of one of the requests, found by nearest rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percentiles {
    pub count: usize,
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub highest: f64,
}

impl Percentiles {
    /// Reorders the values. It is `None` if there are none.
    pub fn of(values: &mut [f64]) -> Option<Self> {
        let count = values.len();
        // Each search leaves the larger values to its right, so the next one need look only there.
        let mut start = 0;
        let [p50, p95, p99, highest] = [50, 95, 99, 100].map(|percent| {
            let index = (count * percent).div_ceil(100).checked_sub(1)?;
            let skipped = std::mem::replace(&mut start, index);
            Some(*values[skipped..].select_nth_unstable_by(index - skipped, f64::total_cmp).1)
        });
        Some(Self { count, p50: p50?, p95: p95?, p99: p99?, highest: highest? })
    }
}

#[derive(Clone, Debug)]
pub struct Overview {
    pub totals: Totals,
    pub ttft: Option<Percentiles>,
    pub tpot: Option<Percentiles>,
    pub e2e: Option<Percentiles>,
    /// By the id of the client, the busiest first.
    pub clients: Vec<(String, Totals)>,
    /// The duration that the dots show.
    pub measure: Field,
    /// The requests that have a value of that measure.
    pub dots: Vec<Dot>,
}

impl Overview {
    pub fn percentiles(&self, field: Field) -> Option<Percentiles> {
        match field {
            Field::Ttft => self.ttft,
            Field::Tpot => self.tpot,
            Field::E2e => self.e2e,
            _ => None,
        }
    }
}

pub struct OverviewBuilder {
    measure: Field,
    /// No measure was chosen, and no record so far has had a first token.
    awaits_first_token: bool,
    totals: Totals,
    ttft: Vec<f64>,
    tpot: Vec<f64>,
    e2e: Vec<f64>,
    clients: HashMap<String, Totals>,
    dots: Vec<Dot>,
}

impl OverviewBuilder {
    /// `measure` is the duration that the dots show. The default is the time to the first token or, if
    /// no reply was streamed, that of the whole request.
    pub fn new(measure: Option<Field>) -> Self {
        let (totals, ttft, tpot, e2e, clients, dots) = Default::default();
        let (awaits_first_token, measure) = (measure.is_none(), measure.unwrap_or(Field::E2e));
        Self { measure, awaits_first_token, totals, ttft, tpot, e2e, clients, dots }
    }

    pub fn add(&mut self, record: &RequestRecord<&str>) {
        let totals = Totals::of(record);
        self.totals += totals;
        self.ttft.extend(record.ttft_s);
        // A request that was refused or cut short would make the others look quicker.
        if record.outcome == Outcome::Ok {
            self.tpot.extend(record.tpot_s());
            self.e2e.extend(record.e2e_s);
        }
        if let Some(client) = record.client {
            match self.clients.get_mut(client) {
                Some(known) => *known += totals,
                None => _ = self.clients.insert(client.to_owned(), totals),
            }
        }
        if self.awaits_first_token && record.ttft_s.is_some() {
            (self.measure, self.awaits_first_token) = (Field::Ttft, false);
            self.dots.clear();
        }
        self.dots.extend(Dot::of(record, self.measure));
    }

    pub fn finish(mut self) -> Overview {
        let mut clients: Vec<_> = self.clients.into_iter().collect();
        clients.sort_by(|one, other| other.1.requests.cmp(&one.1.requests).then_with(|| one.0.cmp(&other.0)));
        Overview {
            totals: self.totals,
            ttft: Percentiles::of(&mut self.ttft),
            tpot: Percentiles::of(&mut self.tpot),
            e2e: Percentiles::of(&mut self.e2e),
            clients,
            measure: self.measure,
            dots: self.dots,
        }
    }
}

//! A seeded queueing simulation of one endpoint. It does no I/O, and time is a parameter.

mod arrivals;
mod conditions;
mod counters;
mod job;
mod machine;
mod replica;
mod scenario;

use rand::{RngExt, SeedableRng};

use arrivals::{Arrivals, Request, SeededRng, normal};
use conditions::Conditions;
pub use counters::{Counters, SimulatedHistogram, Totals};
pub use job::{Ended, Finished};
pub use machine::{GPU_POWER_LIMIT_W, Machine};
pub use replica::Replica;
pub use scenario::{Daily, Engine, Fault, Injection, Scenario, Server, Traffic};

use crate::signal::{Millis, UnixMs};

/// The longest time over which the arrival rate is taken as constant. It divides a minute.
const STRETCH: Millis = Millis::seconds(20);

pub struct Simulation {
    pub(super) scenario: Scenario,
    pub(super) now: UnixMs,
    pub(super) replicas: Vec<Replica>,
    /// Each replica has one machine.
    pub(super) machines: Vec<Machine>,
    /// The start of the last whole minute, and what the first replica counted in it. Only Databricks uses this.
    pub(super) last_minute: Option<(UnixMs, Counters)>,
    pub(super) started: UnixMs,
    /// Scrapes that a load balancer has answered.
    pub(super) mixed_scrapes: usize,
    arrivals: Arrivals,
    rng: SeededRng,
    routed: usize,
}

impl Simulation {
    pub fn new(scenario: Scenario, start: UnixMs) -> Self {
        let mut rng = SeededRng::seed_from_u64(scenario.seed);
        let replica = |index| {
            let conditions = Conditions::of(index, &scenario.injections, start);
            let mut replica = Replica::new(scenario.engine, scenario.server, conditions, seconds(start));
            // Replicas never start in the same instant.
            replica.started_s -= 1.7 * index as f64;
            replica
        };
        Self {
            replicas: (0..scenario.replicas).map(replica).collect(),
            machines: (0..scenario.replicas)
                .map(|_| Machine::new(scenario.gpus_per_replica, &mut rng))
                .collect(),
            arrivals: Arrivals::new(scenario.traffic),
            last_minute: None,
            now: start,
            started: start,
            mixed_scrapes: 0,
            routed: 0,
            rng,
            scenario,
        }
    }

    /// Returns everything counted so far, over all replicas and their restarts.
    pub fn totals(&self) -> Totals {
        self.replicas.iter().fold(Totals::default(), |sum, replica| sum + replica.lifetime_totals())
    }

    /// The requests that have ended since the last call, each with the index of its replica. They are
    /// kept only from the first call on.
    pub(super) fn take_ended(&mut self) -> Vec<(usize, Ended)> {
        let of_replica = |(index, replica): (usize, &mut Replica)| {
            replica.ended.replace(Vec::new()).into_iter().flatten().map(move |ended| (index, ended))
        };
        self.replicas.iter_mut().enumerate().flat_map(of_replica).collect()
    }

    /// Runs the simulation up to `to`. It does nothing if that time has passed.
    pub fn advance(&mut self, to: UnixMs) {
        while self.now < to {
            let edges = self
                .scenario
                .injections
                .iter()
                .flat_map(|injection| [injection.during.from, injection.during.to]);
            let limit = to.min(self.now.floor(STRETCH) + STRETCH);
            let end = edges.filter(|edge| *edge > self.now).fold(limit, UnixMs::min);
            self.run_stretch(seconds(self.now), seconds(end));
            self.now = end;

            for (index, replica) in self.replicas.iter_mut().enumerate() {
                replica.set_conditions(Conditions::of(index, &self.scenario.injections, end));
            }
            if self.scenario.engine == Engine::Databricks && end == end.floor(Millis::MINUTE) {
                let counted = self.replicas.first_mut().map(Replica::take_counters);
                self.last_minute = counted.map(|counters| (end - Millis::MINUTE, counters));
            }
        }
    }

    fn run_stretch(&mut self, start_s: f64, end_s: f64) {
        let surge = self.replicas.first().map_or(0.0, |replica| replica.conditions.traffic);
        let per_second = surge * self.arrivals.begin_stretch(start_s, end_s - start_s, &mut self.rng);
        let mut now_s = start_s;
        while let Some(at_s) = self.arrivals.next(now_s, end_s, per_second, &mut self.rng) {
            now_s = at_s;
            let Some(chosen) = self.route() else { continue };
            let replica = &mut self.replicas[chosen];
            replica.advance(at_s, &mut self.rng);
            replica.receive(self.arrivals.request(at_s, &replica.conditions, &mut self.rng));
        }
        for (replica, machine) in self.replicas.iter_mut().zip(&mut self.machines) {
            replica.advance(end_s, &mut self.rng);
            machine.advance(replica, end_s - start_s, &mut self.rng);
        }
    }

    /// Chooses the replicas in turn, but skips one whose queue is longer than another's.
    fn route(&mut self) -> Option<usize> {
        let count = self.replicas.len();
        self.routed += 1;
        let mut best: Option<usize> = None;
        for turn in self.routed..self.routed + count {
            let (index, replica) = (turn % count, &self.replicas[turn % count]);
            if !replica.conditions.takes_requests() {
                continue;
            }
            let sticky_share = replica.conditions.sticky_share;
            if sticky_share > 0.0 && self.rng.random::<f64>() < sticky_share {
                return Some(index);
            }
            // The latest arrival is still queued when the router looks, so a difference of one is ignored.
            if best.is_none_or(|best| replica.queued() + 1 < self.replicas[best].queued()) {
                best = Some(index);
            }
        }
        best
    }
}

fn seconds(moment: UnixMs) -> f64 {
    moment.0 as f64 / 1000.0
}

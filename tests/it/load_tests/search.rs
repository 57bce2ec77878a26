//! The search, against a simulated server whose capacity queueing theory gives. Time is simulated too.

use inferscope::load_test::{
    EngineFigures, Load, Measurement, Objective, Options, Plan, Run, Sample, Step, client_starts, next_load,
    poisson_arrivals, ramp_s,
};
use inferscope::signal::UnixMs;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Requests wait in one queue for a slot, and their first token comes as they get one.
#[derive(Clone, Copy)]
struct Server {
    slots: usize,
    mean_service_s: f64,
    /// Otherwise every request takes the mean.
    is_exponential: bool,
}

impl Server {
    fn step(self, load: Load, length_s: f64, seed: u64, random: &mut Xoshiro256PlusPlus) -> Measurement {
        let ramp_s = ramp_s(self.mean_service_s, length_s);
        let (mut free_at, mut samples) = (vec![0.0_f64; self.slots], Vec::new());
        let mut serve = |planned_s: f64| {
            let slot = earliest(&mut free_at);
            let ttft_s = (*slot - planned_s).max(0.0);
            let scale = if self.is_exponential { -(1.0 - random.random::<f64>()).ln() } else { 1.0 };
            let e2e_s = ttft_s + self.mean_service_s * scale;
            samples.push(Sample { planned_s, ttft_s: Some(ttft_s), e2e_s, ..Sample::default() });
            *slot = planned_s + e2e_s;
            *slot
        };
        match load {
            Load::Rate(rate) => {
                poisson_arrivals(rate, length_s, seed).into_iter().for_each(|time| _ = serve(time))
            }
            Load::Concurrency(clients) => {
                let mut next_sends: Vec<f64> = client_starts(clients, ramp_s).collect();
                while let Some(next) = Some(earliest(&mut next_sends)).filter(|next| **next < length_s) {
                    *next = serve(*next);
                }
            }
        }
        Measurement { load, length_s, ramp_s, ended_early: false, samples }
    }

    fn search(self, ttft_s: f64, length_s: f64, seed: u64, required: Option<f64>) -> Run {
        let objective = Objective { ttft_s, tpot_s: None, target: 0.95 };
        let mut run = Run::new(&Plan::new(Options::default()).unwrap(), UnixMs(0));
        run.objective = Some(objective);
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        while let Some(load) = next_load(&run.steps, required) {
            let measurement = self.step(load, length_s, seed, &mut random);
            run.add_step(Step::new(&measurement, &objective, EngineFigures::default()));
        }
        run
    }

    /// The rate at which 5% of requests wait longer than `wait_s`, by Erlang's C formula. It is exact
    /// for exponential service.
    fn erlang_capacity(self, wait_s: f64) -> f64 {
        let greatest = self.slots as f64 / self.mean_service_s;
        let late_share = |rate: f64| {
            let load = rate * self.mean_service_s;
            let blocked = (1..=self.slots).fold(1.0, |b, slots| load * b / (slots as f64 + load * b));
            blocked / (1.0 - rate / greatest * (1.0 - blocked)) * (-(greatest - rate) * wait_s).exp()
        };
        (1..1000)
            .map(|part| greatest * f64::from(part) / 1000.0)
            .rfind(|rate| late_share(*rate) <= 0.05)
            .unwrap()
    }
}

fn earliest(times: &mut [f64]) -> &mut f64 {
    times.iter_mut().min_by(|one, other| one.total_cmp(other)).unwrap()
}

fn assert_lands_within_a_tenth(server: Server, ttft_s: f64, length_s: f64, capacity: f64) {
    let found: Vec<f64> =
        (0..10).map(|seed| server.search(ttft_s, length_s, seed, None).holds_per_s.unwrap()).collect();
    assert!(found.iter().all(|rate| (rate / capacity - 1.0).abs() <= 0.1), "{capacity}: {found:?}");
}

#[test]
fn it_finds_the_capacity_of_a_server_with_fixed_service_times() {
    let server = Server { slots: 8, mean_service_s: 0.5, is_exponential: false };
    assert_lands_within_a_tenth(server, 1.0, 60.0, 16.0);
    // An overload takes far longer than a short step to miss a loose objective, and must not count as held.
    assert_lands_within_a_tenth(server, 30.0, 5.0, 16.0);
}

#[test]
fn it_finds_the_capacity_of_a_server_with_random_service_times() {
    let server = Server { slots: 32, mean_service_s: 1.0, is_exponential: true };
    assert_lands_within_a_tenth(server, 1.0, 60.0, server.erlang_capacity(1.0));
}

/// Here bursts miss the objective at little more than half of the throughput that fixed clients reach.
#[test]
fn it_does_not_take_the_greatest_throughput_for_the_capacity() {
    let server = Server { slots: 8, mean_service_s: 0.5, is_exponential: true };
    assert!(server.erlang_capacity(0.1) < 0.6 * 16.0);
    assert_lands_within_a_tenth(server, 0.1, 600.0, server.erlang_capacity(0.1));
}

#[test]
fn a_required_rate_is_tried_when_the_search_leaves_it_open() {
    let server = Server { slots: 8, mean_service_s: 0.5, is_exponential: false };
    assert!(server.search(10.0, 60.0, 0, None).holds_per_s < Some(15.6));
    assert_eq!(server.search(10.0, 60.0, 0, Some(15.6)).holds_per_s, Some(15.6));
    assert!(server.search(10.0, 60.0, 0, Some(17.0)).holds_per_s < Some(16.0));
}

#[test]
fn an_overload_does_not_hold_merely_because_its_step_was_short() {
    let server = Server { slots: 8, mean_service_s: 0.5, is_exponential: false };
    let objective = Objective { ttft_s: 30.0, tpot_s: None, target: 0.95 };
    for seed in 0..10 {
        let step = |rate| {
            let measurement =
                server.step(Load::Rate(rate), 20.0, seed, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
            Step::new(&measurement, &objective, EngineFigures::default())
        };
        assert!(step(24.0).meets_objective && !step(24.0).holds() && step(14.0).holds(), "seed {seed}");
    }
}

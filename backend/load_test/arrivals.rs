//! When a step's requests are sent.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// The send times of a step at a rate, in seconds from its start and in order.
///
/// These are Poisson arrivals, given that their number is the expected one: such arrivals are
/// independent and uniform over the step. Fixing the number makes the step offer the rate that it
/// names, which a short step would otherwise miss by a tenth or more.
pub fn poisson_arrivals(rate: f64, length_s: f64, seed: u64) -> Vec<f64> {
    let count = ((rate * length_s).round() as u64).max(1);
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(32) ^ count);
    let mut times: Vec<f64> = (0..count).map(|_| random.random::<f64>() * length_s).collect();
    times.sort_by(f64::total_cmp);
    times
}

/// How long a step takes to reach its load: the time that one request takes alone, but at most a
/// quarter of the step.
pub fn ramp_s(lone_e2e_s: f64, length_s: f64) -> f64 {
    lone_e2e_s.min(length_s / 4.0)
}

/// The first send time of each of a step's clients. They are spread over the ramp, because clients
/// that start together stay together and queue behind each other's prompts in every round.
pub fn client_starts(clients: u32, ramp_s: f64) -> impl Iterator<Item = f64> {
    (0..clients).map(move |client| ramp_s * f64::from(client) / f64::from(clients))
}

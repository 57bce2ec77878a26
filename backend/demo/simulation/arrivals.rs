//! When requests come, and what they ask for.

use std::f64::consts::TAU;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Exp1, StandardNormal};

use super::{Conditions, Daily, Traffic};
use crate::signal::Millis;

const MEAN_S_BETWEEN_BURSTS: f64 = 900.0;

/// This generator gives the same numbers for a seed on every platform.
pub type SeededRng = Xoshiro256PlusPlus;

pub fn normal(rng: &mut SeededRng) -> f64 {
    rng.sample(StandardNormal)
}

/// A random factor near 1. Two of its values are about independent if they are `memory_s` apart.
#[derive(Clone, Copy, Debug)]
pub struct Drift {
    spread: f64,
    memory_s: f64,
    offset: f64,
}

impl Drift {
    pub fn new(spread: f64, memory_s: f64) -> Self {
        Self { spread, memory_s, offset: 0.0 }
    }

    pub fn step(&mut self, elapsed_s: f64, rng: &mut SeededRng) {
        let kept = (-elapsed_s / self.memory_s).exp();
        self.offset = self.offset * kept + self.spread * (1.0 - kept * kept).sqrt() * normal(rng);
    }

    pub fn factor(&self) -> f64 {
        1.0 + self.offset.clamp(-2.5 * self.spread, 2.5 * self.spread)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub arrived_s: f64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// The share of its drafted tokens that is accepted, as a multiple of the server's usual share.
    pub predictability: f64,
    /// The status that it is refused with.
    pub refusal: Option<u16>,
}

pub struct Arrivals {
    traffic: Traffic,
    rate: Drift,
    lengths: Drift,
    reuse: Drift,
    /// Multiplies the rate until `burst_ends_s`.
    burst: f64,
    burst_ends_s: f64,
    /// How many arrivals are expected before the next one comes.
    due: f64,
}

impl Arrivals {
    pub fn new(traffic: Traffic) -> Self {
        Self {
            traffic,
            rate: Drift::new(0.1, 420.0),
            lengths: Drift::new(0.05, 900.0),
            reuse: Drift::new(0.04, 600.0),
            burst: 1.0,
            burst_ends_s: 0.0,
            due: 0.5,
        }
    }

    /// Advances the drifts, and returns the arrivals a second for the stretch that starts at `now_s`.
    pub fn begin_stretch(&mut self, now_s: f64, length_s: f64, rng: &mut SeededRng) -> f64 {
        if self.traffic.bursts {
            for drift in [&mut self.rate, &mut self.lengths, &mut self.reuse] {
                drift.step(length_s, rng);
            }
            if rng.random::<f64>() < length_s / MEAN_S_BETWEEN_BURSTS {
                self.burst = rng.random_range(1.2..1.6);
                self.burst_ends_s = now_s + rng.random_range(20.0..60.0);
            }
        }
        let burst = if now_s < self.burst_ends_s { self.burst } else { 1.0 };
        let wave = self.traffic.daily.map_or(1.0, |daily| wave(daily, now_s));
        self.traffic.per_second * wave * self.rate.factor() * burst
    }

    /// Returns the time of the next arrival after `now_s`, if it comes before `end_s`.
    pub fn next(&mut self, now_s: f64, end_s: f64, per_second: f64, rng: &mut SeededRng) -> Option<f64> {
        let expected = (end_s - now_s) * per_second;
        if expected <= self.due {
            self.due -= expected;
            return None;
        }
        let at_s = now_s + self.due / per_second;
        self.due = if self.traffic.even { 1.0 } else { rng.sample(Exp1) };
        Some(at_s)
    }

    pub fn request(&self, arrived_s: f64, conditions: &Conditions, rng: &mut SeededRng) -> Request {
        let traffic = &self.traffic;
        let scale = self.lengths.factor() * conditions.lengths;
        let mut length =
            |median: f64| (median * scale * (traffic.length_spread * normal(rng).min(3.0)).exp()).max(2.0);
        let (prompt, output) = (length(traffic.prompt_tokens), length(traffic.output_tokens));

        let (variety, fate): (f64, f64) = (rng.random::<f64>() - 0.5, rng.random());
        let usual_share = traffic.cached_share * self.reuse.factor() * conditions.cache;
        let room = usual_share.min(1.0 - usual_share).max(0.0);
        let cached_share = (usual_share + 4.0 * variety * room * traffic.length_spread.min(0.5)).min(0.99);
        let refusal = if fate < conditions.server_errors {
            Some(500)
        } else {
            (1.0 - fate < conditions.client_errors + traffic.invalid_share).then_some(400)
        };
        Request {
            arrived_s,
            prompt_tokens: prompt as u64,
            cached_tokens: (prompt * cached_share) as u64,
            output_tokens: output as u64,
            predictability: conditions.acceptance
                * self.reuse.factor()
                * (1.0 + variety * traffic.length_spread),
            refusal,
        }
    }
}

/// Returns the share of the peak rate at that time. It follows a daily curve, with smaller waves of six
/// hours and of a week.
fn wave(daily: Daily, now_s: f64) -> f64 {
    let days = (now_s - daily.peak.0 as f64 / 1000.0) / Millis::DAY.as_seconds();
    let day = 0.5 + 0.5 * (TAU * days).cos();
    let detail = 0.93 + 0.07 * (TAU * 4.0 * days).cos();
    let week = 0.92 + 0.08 * (TAU * days / 7.0).cos();
    ((daily.night + (1.0 - daily.night) * day) * detail * week).max(0.0)
}

//! What one engine process has counted since it started.

use std::ops::Add;

use super::Engine;

const VLLM_TTFT: &[f64] = &[
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0,
    80.0, 160.0, 640.0, 2560.0,
];
const VLLM_TOKEN: &[f64] = &[
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0,
];
const VLLM_REQUEST: &[f64] = &[
    0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0, 120.0, 240.0, 480.0,
    960.0, 1920.0, 7680.0,
];
const VLLM_LENGTH: &[f64] = &[1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0, 1e3, 2e3, 5e3, 1e4, 2e4];

const SGLANG_TTFT: &[f64] =
    &[0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 2.0, 4.0, 6.0, 8.0, 10.0, 20.0, 40.0, 60.0, 80.0, 100.0, 200.0, 400.0];
const SGLANG_TOKEN: &[f64] = &[
    0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.025, 0.03, 0.035, 0.04, 0.06, 0.08, 0.1, 0.2, 0.4, 0.6,
    0.8, 1.0, 2.0, 4.0, 6.0, 8.0,
];
const SGLANG_E2E: &[f64] = &[
    0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 2.0, 4.0, 6.0, 8.0, 10.0, 20.0, 40.0, 60.0, 80.0, 100.0, 200.0, 400.0,
    600.0, 1200.0, 1800.0, 2400.0,
];
/// The real lists of queue times and lengths go on past anything that is simulated.
const SGLANG_QUEUE: &[f64] = &[
    0.0, 0.001, 0.005, 0.01, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0,
    50.0, 60.0, 70.0,
];
const SGLANG_LENGTH: &[f64] = &[
    100.0, 300.0, 500.0, 700.0, 1e3, 1500.0, 2e3, 3e3, 4e3, 5e3, 6e3, 7e3, 8e3, 9e3, 1e4, 12_500.0, 15e3,
    17_500.0, 2e4, 22_500.0, 25e3, 27_500.0, 3e4, 35e3, 4e4, 6e4, 8e4, 1e5,
];

const DATABRICKS_LATENCY: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

#[derive(Clone, Debug)]
pub struct SimulatedHistogram {
    pub bounds: &'static [f64],
    /// There is a count for each bound, and a last one for the values above all bounds.
    pub counts: Vec<u64>,
    pub sum: f64,
}

impl SimulatedHistogram {
    fn new(bounds: &'static [f64]) -> Self {
        Self { bounds, counts: vec![0; bounds.len() + 1], sum: 0.0 }
    }

    pub fn observe(&mut self, value: f64) {
        self.observe_times(value, 1);
    }

    pub fn observe_times(&mut self, value: f64, times: u64) {
        self.counts[self.bounds.partition_point(|bound| *bound < value)] += times;
        self.sum += value * times as f64;
    }
}

/// The true counts, for tests to compare with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub arrived: u64,
    pub completed: u64,
    pub client_errors: u64,
    pub server_errors: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub first_tokens: u64,
    pub preemptions: u64,
}

impl Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            arrived: self.arrived + other.arrived,
            completed: self.completed + other.completed,
            client_errors: self.client_errors + other.client_errors,
            server_errors: self.server_errors + other.server_errors,
            prompt_tokens: self.prompt_tokens + other.prompt_tokens,
            cached_tokens: self.cached_tokens + other.cached_tokens,
            output_tokens: self.output_tokens + other.output_tokens,
            first_tokens: self.first_tokens + other.first_tokens,
            preemptions: self.preemptions + other.preemptions,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Counters {
    /// Its output tokens leave out what the running requests have decoded: see `Replica::totals`.
    pub totals: Totals,
    /// Decoding steps, counted once for each request in the batch.
    pub request_steps: f64,
    pub accepted_tokens: f64,
    pub idle_s: f64,
    pub ttft: SimulatedHistogram,
    pub itl: SimulatedHistogram,
    pub tpot: SimulatedHistogram,
    pub e2e: SimulatedHistogram,
    pub queue_time: SimulatedHistogram,
    pub prefill_time: SimulatedHistogram,
    pub prompt_length: SimulatedHistogram,
    pub uncached_length: SimulatedHistogram,
    pub output_length: SimulatedHistogram,
}

impl Counters {
    pub fn new(engine: Engine) -> Self {
        let [ttft, token, e2e, queue, length] = match engine {
            Engine::Vllm => [VLLM_TTFT, VLLM_TOKEN, VLLM_REQUEST, VLLM_REQUEST, VLLM_LENGTH],
            Engine::Sglang => [SGLANG_TTFT, SGLANG_TOKEN, SGLANG_E2E, SGLANG_QUEUE, SGLANG_LENGTH],
            Engine::Databricks => [&[], &[], DATABRICKS_LATENCY, DATABRICKS_LATENCY, &[]],
            Engine::Mtplx => [&[][..]; 5],
        };
        Self {
            totals: Totals::default(),
            request_steps: 0.0,
            accepted_tokens: 0.0,
            idle_s: 0.0,
            ttft: SimulatedHistogram::new(ttft),
            itl: SimulatedHistogram::new(token),
            tpot: SimulatedHistogram::new(token),
            e2e: SimulatedHistogram::new(e2e),
            queue_time: SimulatedHistogram::new(queue),
            prefill_time: SimulatedHistogram::new(e2e),
            prompt_length: SimulatedHistogram::new(length),
            uncached_length: SimulatedHistogram::new(length),
            output_length: SimulatedHistogram::new(length),
        }
    }
}

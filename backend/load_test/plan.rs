//! What a load test is asked to do, and the limits that it keeps to.

use anyhow::{Result, ensure};

use super::options::Options;
use super::search::MAX_SEARCH_STEPS;
use super::workload::Preset;
use crate::signal::Millis;
use crate::text;

pub const MAX_CONCURRENCY: u32 = 10_000;
pub const MAX_RATE: f64 = 10_000.0;
const MAX_GIVEN_STEPS: usize = 50;
const MAX_LENGTH_TOKENS: u32 = 2_000_000;
const MAX_MODEL_BYTES: usize = 256;
/// A step's measurements are kept in memory until it ends.
pub const MAX_REQUESTS_PER_STEP: usize = 1_000_000;
const MIN_STEP_LENGTH: Millis = Millis(100);
const MAX_STEP_LENGTH: Millis = Millis::HOUR;

const DEFAULT_STEP_LENGTH: Millis = Millis::MINUTE;
const DEFAULT_WARM_UP: Millis = Millis::seconds(10);
const DEFAULT_MAX_TOKENS_TOTAL: u64 = 200_000_000;
/// A step waits at least this long for its outstanding requests.
const MIN_WAIT: Millis = Millis::minutes(2);
/// Calibration may have to wait for the model to load.
pub const MAX_CALIBRATION: Millis = Millis::minutes(10);

/// How one step sends its requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// Requests a second, sent on schedule however many are outstanding.
    Rate(f64),
    /// This many clients, each of which sends its next request when its last one ends.
    Concurrency(u32),
}

impl Load {
    /// A shorter form than `Display`, for a table.
    pub fn brief(self) -> String {
        match self {
            Self::Rate(rate) => format!("{}/s", text::significant(rate, 4)),
            Self::Concurrency(_) => self.to_string(),
        }
    }
}

impl std::fmt::Display for Load {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rate(rate) => out.write_str(&rate_text(*rate)),
            Self::Concurrency(clients) => write!(out, "{} at once", text::thousands(u64::from(*clients))),
        }
    }
}

/// Three significant digits, since the rates of a search differ by a few percent: `15.2 requests/s`.
pub fn rate_text(per_second: f64) -> String {
    let rate = text::significant(per_second, 3);
    format!("{rate} request{}/s", if rate == 1.0 { "" } else { "s" })
}

/// `Options`, checked and with the defaults filled in.
#[derive(Clone, Debug)]
pub struct Plan {
    pub preset: Preset,
    pub prompt_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub model: Option<String>,
    /// The steps to run. With none, the test searches for the limit.
    pub loads: Vec<Load>,
    pub step_length: Millis,
    pub warm_up: Millis,
    pub ttft: Option<Millis>,
    pub tpot: Option<Millis>,
    /// The share of a step's requests that must be within `ttft` and `tpot`.
    pub target: f64,
    pub require: Option<f64>,
    pub max_tokens_total: u64,
    pub seed: u64,
}

impl Plan {
    pub fn new(options: Options) -> Result<Self> {
        let step_length = options.step_length.unwrap_or(DEFAULT_STEP_LENGTH);
        let warm_up = options.warm_up.unwrap_or(DEFAULT_WARM_UP);
        ensure!(
            (MIN_STEP_LENGTH..=MAX_STEP_LENGTH).contains(&step_length),
            "a step of {step_length} is out of range; choose a length from {MIN_STEP_LENGTH} to {MAX_STEP_LENGTH}"
        );
        ensure!(warm_up <= MAX_STEP_LENGTH, "a warm-up can last at most {MAX_STEP_LENGTH}");
        ensure!(
            options.ttft != Some(Millis::ZERO) && options.tpot != Some(Millis::ZERO),
            "a latency limit must be longer than zero"
        );
        for length in [options.prompt_tokens, options.output_tokens].into_iter().flatten() {
            ensure!(
                (1..=MAX_LENGTH_TOKENS).contains(&length),
                "a length of {length} tokens is out of range; choose one from 1 to {MAX_LENGTH_TOKENS}"
            );
        }
        ensure!(options.max_tokens_total != Some(0), "the limit on tokens must be above zero");
        let loads = check_loads(&options, step_length.max(warm_up))?;
        let model = options.model.map(|model| model.trim().to_owned()).filter(|model| !model.is_empty());
        ensure!(
            model.as_ref().is_none_or(|model| model.len() <= MAX_MODEL_BYTES),
            "a model's name has at most {MAX_MODEL_BYTES} bytes"
        );
        Ok(Self {
            preset: options.preset.unwrap_or(Preset::Chat),
            prompt_tokens: options.prompt_tokens,
            output_tokens: options.output_tokens,
            model,
            loads,
            step_length,
            warm_up,
            ttft: options.ttft,
            tpot: options.tpot,
            target: 0.95,
            require: options.require,
            max_tokens_total: options.max_tokens_total.unwrap_or(DEFAULT_MAX_TOKENS_TOTAL),
            seed: options.seed.unwrap_or_default(),
        })
    }

    pub fn is_search(&self) -> bool {
        self.loads.is_empty()
    }

    /// How long a step waits for its outstanding requests before it counts them as failed.
    pub fn longest_wait(&self) -> Millis {
        self.step_length.max(MIN_WAIT)
    }

    fn most_steps(&self) -> usize {
        if self.is_search() { MAX_SEARCH_STEPS } else { self.loads.len() }
    }

    /// The run is stopped after this long, whatever it is doing.
    pub fn time_limit(&self) -> Millis {
        let steps = self.most_steps() as i64;
        MAX_CALIBRATION + self.warm_up + self.step_length * steps + self.longest_wait() * (steps + 1)
    }

    /// The sentence that is shown before anything is sent.
    pub fn describe_limits(&self) -> String {
        let steps = text::counted(self.most_steps() as u64, "step");
        format!(
            "Limits: {}{steps} of {}, {} tokens in all, and {} however slow the server is.",
            if self.is_search() { "at most " } else { "" },
            text::span(self.step_length),
            text::thousands(self.max_tokens_total),
            text::span(self.time_limit()),
        )
    }
}

fn check_loads(options: &Options, longest: Millis) -> Result<Vec<Load>> {
    ensure!(
        options.rate.is_empty() || options.concurrency.is_empty(),
        "give rates or concurrencies, not both; with neither, the test searches for the limit"
    );
    for rate in options.rate.iter().chain(&options.require) {
        ensure!(
            *rate > 0.0 && *rate <= MAX_RATE,
            "a rate of {rate} is out of range; choose one above 0 and up to {MAX_RATE} requests a second"
        );
        ensure!(
            rate * longest.as_seconds() <= MAX_REQUESTS_PER_STEP as f64,
            "a step can send at most {MAX_REQUESTS_PER_STEP} requests; lower the rate or shorten the step"
        );
    }
    for clients in &options.concurrency {
        ensure!(
            (1..=MAX_CONCURRENCY).contains(clients),
            "a concurrency of {clients} is out of range; choose one from 1 to {MAX_CONCURRENCY}"
        );
    }
    let rates = options.rate.iter().copied().map(Load::Rate);
    let loads: Vec<Load> = rates.chain(options.concurrency.iter().copied().map(Load::Concurrency)).collect();
    ensure!(loads.len() <= MAX_GIVEN_STEPS, "a test has at most {MAX_GIVEN_STEPS} steps");
    Ok(loads)
}

//! The figures of one row of a usage report. All are sums, and every ratio is derived from sums.

use std::cmp::Ordering;
use std::ops::AddAssign;

use super::{ApiPrices, weighted_tokens};
use crate::query::Group;
use crate::signal::{Millis, Signal, TimeRange, Value};

const MS_PER_HOUR: f64 = Millis::HOUR.0 as f64;
/// A scrape counts in the step that holds its end, so a step can seem to lack up to this much time.
const MAX_RAGGED_HOURS: f64 = 1.0 / 60.0;
const MILLIJOULES_PER_KWH: f64 = 3.6e9;

macro_rules! figures {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A figure is `None` where nothing in the row measured it.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Figures {
            $($(#[$doc])* pub $name: Option<f64>,)*
        }

        impl AddAssign for Figures {
            fn add_assign(&mut self, more: Self) {
                $(self.$name = sum(self.$name, more.$name);)*
            }
        }
    };
}

figures! {
    /// Requests that ended in any way.
    requests,
    requests_completed,
    /// Requests that failed through the server's fault.
    errors,
    /// Cached ones are included.
    prompt_tokens,
    cached_tokens,
    output_tokens,
    replica_hours,
    idle_hours,
    gpu_hours,
    energy_kwh,
    cost,
    idle_cost,
    /// The time in which at least one replica was watched, and the rest since the first scrape.
    watched_hours,
    unwatched_hours,
    /// What the row's tokens would have cost at the endpoint's API prices.
    api_cost,
    /// The costs and the tokens from which each cost per million is worked out. An endpoint adds to them only
    /// if it has both. Tokens with no price would make the result too low, and a cost with no tokens would
    /// make it too high.
    priced_tokens,
    cost_of_tokens,
    priced_output_tokens,
    cost_of_output_tokens,
}

pub(super) fn sum(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.zip(other).map(|(one, other)| one + other).or(one).or(other)
}

fn ratio(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole.filter(|whole| *whole > 0.0)?)
}

impl Figures {
    /// What `of_step` reads.
    pub const SIGNALS: [Signal; 14] = [
        Signal::RequestsCompleted,
        Signal::Requests4xx,
        Signal::Requests5xx,
        Signal::ErrorsAmongCompleted,
        Signal::FinishReasons,
        Signal::PromptTokens,
        Signal::CachedTokens,
        Signal::OutputTokens,
        Signal::ReplicaMs,
        Signal::IdleMs,
        Signal::GpuMs,
        Signal::GpuEnergyMj,
        Signal::Cost,
        Signal::IdleCost,
    ];

    /// One step of an endpoint or of one of its models.
    pub fn of_step(group: &Group, step: usize) -> Self {
        let counter = |steps: &[Option<Value>]| steps.get(step)?.as_ref()?.as_counter().copied();
        let increase = |signal| counter(group.raw(signal)).map(|counter| counter.increase);
        let hours = |signal| increase(signal).map(|ms| ms / MS_PER_HOUR);
        let finished_in_error = group.parts(Signal::FinishReasons).find(|(reason, _)| &***reason == "error");
        let finished_in_error = finished_in_error.and_then(|(_, steps)| Some(counter(steps)?.increase));
        // One request can be counted both as a 5xx and as finished in error, so the larger count stands.
        let errors = increase(Signal::Requests5xx).into_iter().chain(finished_in_error).reduce(f64::max);
        let completed = increase(Signal::RequestsCompleted);
        let failed_among_completed = sum(increase(Signal::ErrorsAmongCompleted), finished_in_error);
        let succeeded = completed.map(|all| (all - failed_among_completed.unwrap_or(0.0)).max(0.0));
        let (prompt_tokens, output_tokens) = (increase(Signal::PromptTokens), increase(Signal::OutputTokens));
        Self {
            requests: sum(sum(succeeded, errors), increase(Signal::Requests4xx)),
            requests_completed: completed,
            errors,
            prompt_tokens,
            cached_tokens: increase(Signal::CachedTokens),
            output_tokens,
            replica_hours: hours(Signal::ReplicaMs),
            idle_hours: hours(Signal::IdleMs),
            gpu_hours: hours(Signal::GpuMs),
            energy_kwh: increase(Signal::GpuEnergyMj).map(|energy| energy / MILLIJOULES_PER_KWH),
            cost: increase(Signal::Cost),
            idle_cost: increase(Signal::IdleCost),
            watched_hours: counter(group.raw(Signal::ReplicaMs))
                .map(|time| time.covered.0 as f64 / MS_PER_HOUR),
            ..Self::default()
        }
    }

    /// Fills in what follows from its tokens and from the endpoint's prices. `period` holds the endpoint's
    /// figures for the whole period that this row is a part of.
    pub fn with_prices(self, period: &Self, api_prices: Option<&ApiPrices>) -> Self {
        let api_cost = api_prices.zip(self.prompt_tokens).map(|(prices, prompt)| {
            prices.cost_of(prompt, self.cached_tokens.unwrap_or(0.0), self.output_tokens.unwrap_or(0.0))
        });
        let prices_output = period.cost.is_some() && period.output_tokens.is_some();
        let prices_all = prices_output && period.prompt_tokens.is_some();
        Self {
            api_cost,
            priced_tokens: self.tokens().filter(|_| prices_all),
            cost_of_tokens: self.cost.filter(|_| prices_all),
            priced_output_tokens: self.output_tokens.filter(|_| prices_output),
            cost_of_output_tokens: self.cost.filter(|_| prices_output),
            ..self
        }
    }

    /// Fills in how much of `range` lies within the endpoint's `lifetime` and was not watched.
    pub fn with_unwatched(self, range: TimeRange, lifetime: TimeRange) -> Self {
        let length = (range.to.min(lifetime.to) - range.from.max(lifetime.from)).0 as f64 / MS_PER_HOUR;
        let missing = length - self.watched_hours.unwrap_or(0.0);
        let unwatched_hours =
            (length > 0.0).then_some(if missing > MAX_RAGGED_HOURS { missing } else { 0.0 });
        Self { unwatched_hours, ..self }
    }

    /// Prompt and output tokens together.
    pub fn tokens(&self) -> Option<f64> {
        sum(self.prompt_tokens, self.output_tokens)
    }

    pub(super) fn weighted_tokens(&self) -> f64 {
        weighted_tokens(self.prompt_tokens.unwrap_or(0.0), self.output_tokens.unwrap_or(0.0))
    }

    pub fn cost_per_million_tokens(&self) -> Option<f64> {
        ratio(self.cost_of_tokens.map(|cost| cost * 1e6), self.priced_tokens)
    }

    /// Says whether `cost_per_million_tokens` leaves out an endpoint that has only a cost, or only tokens.
    pub fn prices_only_some_tokens(&self) -> bool {
        let is_less = |part: Option<f64>, whole: Option<f64>| {
            part.zip(whole).is_some_and(|(part, whole)| part < whole * 0.995)
        };
        is_less(self.cost_of_tokens, self.cost) || is_less(self.priced_tokens, self.tokens())
    }

    pub fn cost_per_million_output_tokens(&self) -> Option<f64> {
        ratio(self.cost_of_output_tokens.map(|cost| cost * 1e6), self.priced_output_tokens)
    }

    /// Orders rows by their cost, and those with none by their replica-hours.
    pub fn costliest_first(&self, other: &Self) -> Ordering {
        let order =
            |ours: Option<f64>, theirs: Option<f64>| theirs.unwrap_or(-1.0).total_cmp(&ours.unwrap_or(-1.0));
        order(self.cost, other.cost).then(order(self.replica_hours, other.replica_hours))
    }

    pub fn error_share(&self) -> Option<f64> {
        ratio(self.errors, self.requests)
    }

    pub fn idle_share(&self) -> Option<f64> {
        ratio(self.idle_hours, self.replica_hours).map(|share| share.min(1.0))
    }

    /// For one endpoint, the mean rate over the time that was watched.
    pub fn requests_per_s(&self) -> Option<f64> {
        ratio(self.requests, self.watched_hours.map(|hours| hours * 3600.0))
    }

    /// For one endpoint, the rate of requests like these at which the API would cost as much as the
    /// same replicas do. It says nothing of whether they could carry that rate.
    pub fn break_even_per_s(&self) -> Option<f64> {
        Some(self.requests_per_s()? * ratio(self.cost, self.api_cost)?)
    }
}

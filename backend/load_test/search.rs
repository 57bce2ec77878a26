//! Chooses each step of a search for the highest rate that meets the objective. No I/O.
//!
//! First the concurrency rises until the objective is missed or throughput stops rising. A fixed
//! number of clients cannot build an endless queue, so this finds the server's greatest throughput
//! safely. But real users do not wait for each other, and their bursts make the same throughput
//! slower. So the answer comes from steps at rates below that throughput, with random arrivals.
//!
//! For a server with 8 slots and requests of half a second, the steps are 1, 4, 16 and 32 at once,
//! which show 16 requests a second, and then 15.2 requests a second. If that misses the objective,
//! 13.7 follows, and then rates between the two.

use super::plan::{Load, MAX_CONCURRENCY, MAX_RATE};
use super::step::Step;
use crate::text::significant;

pub const MAX_SEARCH_STEPS: usize = 16;
/// Throughput has stopped rising when more clients raise it by less than this factor.
const MIN_THROUGHPUT_GAIN: f64 = 1.1;
/// While each client's throughput is at least this share of that in the step before, the limit is not near.
const FAR_FROM_LIMIT: f64 = 0.75;
/// Until a rate holds, each is this share of the lowest that failed. The last share is repeated.
const DESCENT: [f64; 4] = [0.95, 0.9, 0.75, 0.5];
/// The search ends when a rate that fails is within this factor of one that holds.
const RESOLUTION: f64 = 1.03;

/// The next step, or `None` when the search is over. A `required` rate is tried if the search would
/// otherwise end without showing whether it holds.
pub fn next_load(steps: &[Step], required: Option<f64>) -> Option<Load> {
    let Some(first) = steps.first() else { return Some(Load::Concurrency(1)) };
    if !first.holds() || steps.len() >= MAX_SEARCH_STEPS {
        return None;
    }
    if let Some(clients) = next_concurrency(steps) {
        return Some(Load::Concurrency(clients));
    }
    next_rate(steps, required).map(Load::Rate)
}

/// Whether the second step had more clients than the first, and got little more done.
pub fn is_plateau(before: &Step, step: &Step) -> bool {
    before.concurrency.zip(step.concurrency).is_some_and(|(fewer, more)| more >= 2 * fewer)
        && step.steady_per_s < before.steady_per_s * MIN_THROUGHPUT_GAIN
}

fn next_concurrency(steps: &[Step]) -> Option<u32> {
    let (last, earlier) = steps.split_last()?;
    let clients = last.concurrency.filter(|_| last.holds())?;
    let per_client = |step: &Step| step.steady_per_s / step.in_flight;
    let factor = match earlier.last() {
        Some(before) if is_plateau(before, last) => return None,
        Some(before) if per_client(last) < per_client(before) * FAR_FROM_LIMIT => 2,
        _ => 4,
    };
    // About half of the steps go to raising the concurrency, so that the rest can try rates.
    Some(clients * factor).filter(|next| *next <= MAX_CONCURRENCY && steps.len() < MAX_SEARCH_STEPS / 2 + 2)
}

fn next_rate(steps: &[Step], required: Option<f64>) -> Option<f64> {
    let with_clients = steps.iter().filter(|step| step.concurrency.is_some());
    let greatest_throughput = with_clients.map(|step| step.steady_per_s).fold(0.0, f64::max).min(MAX_RATE);
    let rates = |holds: bool| {
        steps.iter().filter(move |step| step.holds() == holds).filter_map(|step| step.offered_per_s)
    };
    let fails = rates(false).fold(greatest_throughput, f64::min);
    let Some(holds) = rates(true).reduce(f64::max) else {
        let share = DESCENT[rates(false).count().min(DESCENT.len() - 1)];
        // A step must send at least one request, so it cannot offer a lower rate than that.
        return Some(significant(fails * share, 3)).filter(|rate| rate * steps[0].length_s >= 0.5);
    };
    // Random arrivals never hold at the very greatest throughput, so a first rate that holds is the answer.
    if rates(false).count() > 0 && fails > holds * RESOLUTION {
        return Some(significant((holds * fails).sqrt(), 3));
    }
    required.filter(|required| holds < *required && *required < fails)
}

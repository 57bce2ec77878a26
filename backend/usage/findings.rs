//! Sentences about waste and about API prices, each said only where the data prove it.

use super::{Currency, Figures};
use crate::text;

/// Most endpoints are idle this much, at night for example, so less than this is not reported.
const MIN_IDLE_SHARE: f64 = 0.25;
/// Less time than this says nothing about how an endpoint is used.
const MIN_WATCHED_HOURS: f64 = 1.0;
/// Queues form well before a measured limit, so a smaller fleet must carry the peak within this share of it.
const MAX_SHARE_OF_LIMIT: f64 = 0.8;

/// The load that one replica was measured to hold, and the whole endpoint's busiest minute of a period.
#[derive(Clone, Copy, Debug)]
pub struct PeakLoad {
    pub limit_per_replica_per_s: f64,
    pub peak_per_s: f64,
    pub replicas: u32,
}

/// `Idle 71% of last week, which cost $412.` `period` follows "of".
pub fn idle(figures: &Figures, period: &str, currency: &Currency) -> Option<String> {
    let (watched, unwatched) = (figures.watched_hours?, figures.unwatched_hours.unwrap_or(0.0));
    let share =
        figures.idle_share().filter(|share| *share >= MIN_IDLE_SHARE && watched >= MIN_WATCHED_HOURS)?;
    let has_several_replicas = figures.replica_hours.is_some_and(|hours| hours > watched * 1.05);
    let subject = if has_several_replicas { "Its replicas were idle" } else { "Idle" };
    let time =
        if unwatched > watched * 0.05 { format!("the time watched in {period}") } else { period.to_owned() };
    let cost = figures.idle_cost.map(|cost| format!(", which cost {}", currency.rounded(cost)));
    Some(format!("{subject} {:.0}% of {time}{}.", share * 100.0, cost.unwrap_or_default()))
}

/// `2 of 4 replicas would have carried the peak…`
pub fn spare_replicas(load: PeakLoad, figures: &Figures, currency: &Currency) -> Option<String> {
    let needed = (load.peak_per_s / (load.limit_per_replica_per_s * MAX_SHARE_OF_LIMIT)).ceil().max(1.0);
    let watched = figures.watched_hours.filter(|hours| *hours >= MIN_WATCHED_HOURS)?;
    if !needed.is_finite() || needed >= f64::from(load.replicas) {
        return None;
    }
    let spare_share =
        figures.replica_hours.map(|hours| (f64::from(load.replicas) - needed) * watched / hours);
    let cost = figures
        .cost
        .zip(spare_share)
        .map(|(cost, share)| format!(" The rest cost {}.", currency.rounded(cost * share)));
    Some(format!(
        "{needed} of {} replicas would have carried the peak of {} requests/s, since each was measured to hold {}.{}",
        load.replicas,
        text::number(load.peak_per_s),
        text::number(load.limit_per_replica_per_s),
        cost.unwrap_or_default()
    ))
}

/// What one endpoint's tokens would have cost at its API prices, and the load at which the two are equal.
pub fn against_api(figures: &Figures, currency: &Currency) -> Option<String> {
    let api_cost = currency.rounded(figures.api_cost.filter(|cost| *cost > 0.0)?);
    let Some(own_cost) = figures.cost else {
        return Some(format!("The same tokens would have cost {api_cost} at the API."));
    };
    let break_even = figures.break_even_per_s().zip(figures.requests_per_s()).map(|(even, mean)| {
        format!(
            " The two break even at {} requests/s, and the mean load was {}.",
            text::number(even),
            text::number(mean)
        )
    });
    let own_cost = currency.rounded(own_cost);
    Some(format!(
        "The same tokens would have cost {api_cost} at the API, against {own_cost} here.{}",
        break_even.unwrap_or_default()
    ))
}

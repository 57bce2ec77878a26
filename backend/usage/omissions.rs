//! Says what time a cost leaves out, since that time is stated and never guessed.

use super::{Costs, Rate, Tariff, Usage};
use crate::signal::{Millis, Signal, TimeRange, UnixMs};

/// This much unwatched time is normal, because scrapes do not fall exactly on the ends of a range.
const MIN_UNWATCHED: Millis = Millis::minutes(2);

const NOT_WATCHED: &str = "For part of this range no replica was watched, so its cost leaves that time out.";
const NO_GPUS: &str = "The price is for a GPU-hour, but for part of this range no GPU was measured, so its cost \
                       leaves that time out. Add a GPU exporter as a target, or set a price for a replica-hour.";
const BEFORE_FIRST_PRICE: &str =
    "Part of this range lies before the first price, so its cost leaves that time out.";

/// Every sentence that `omissions` can give.
pub const OMISSIONS: [&str; 3] = [NOT_WATCHED, NO_GPUS, BEFORE_FIRST_PRICE];

/// A sentence for each reason why the cost leaves out part of the range.
pub fn omissions(
    tariff: &Tariff,
    cells: &[UnixMs],
    stored: TimeRange,
    endpoint: Usage<'_>,
    costs: &Costs,
) -> impl Iterator<Item = &'static str> + use<> {
    let replica_time = endpoint.counters(Signal::ReplicaMs);
    let (mut watched, mut unpriced, mut without_gpus) = (Millis::ZERO, Millis::ZERO, Millis::ZERO);
    for (cell, cost) in costs.whole.iter().enumerate() {
        let time = replica_time(cell).unwrap_or_default().covered;
        watched += time;
        match tariff.prices.rate_at(cells[cell]) {
            None => unpriced += time,
            Some(Rate::PerGpuHour(_)) => without_gpus += time - cost.unwrap_or_default().covered,
            Some(Rate::PerReplicaHour(_)) => {}
        }
    }
    let span = cells.first().zip(cells.last()).map(|(from, to)| stored.to.min(*to) - stored.from.max(*from));
    let unwatched = if watched > Millis::ZERO { span.unwrap_or_default() - watched } else { Millis::ZERO };
    let matters = move |time: Millis| time > MIN_UNWATCHED.max(Millis(watched.0 / 200));
    [
        (matters(unwatched), NOT_WATCHED),
        (matters(without_gpus), NO_GPUS),
        (unpriced > Millis::ZERO, BEFORE_FIRST_PRICE),
    ]
    .into_iter()
    .filter_map(|(applies, sentence)| applies.then_some(sentence))
}

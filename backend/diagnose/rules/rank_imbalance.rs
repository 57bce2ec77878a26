//! One of a replica's data-parallel ranks queues while another has room. This is judged once a minute.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::imbalance::{QUEUEING_SHARE, ROOMY_SHARE};
use super::{Finding, RuleInput, Verdict, sentences};
use crate::diagnose::rolling::{SpellTotals, Streak, Tick, median_of_others, sums};
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense, Thresholds};
use crate::dialect::Profile;
use crate::text;

sums! {
    /// Gauges are multiplied by the seconds that they stand for.
    struct RankLoad { seconds, in_flight, queued, queueing, kv_usage, others_in_flight, }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankImbalance {
    /// The present minute's sums, by the rank's number.
    minute: BTreeMap<String, RankLoad>,
    /// The rank that `overloaded` and `spell` are about.
    busiest: String,
    overloaded: Streak,
    even: Streak,
    spell: Option<SpellTotals<RankLoad>>,
    has_fired: bool,
}

impl RankImbalance {
    pub fn observe(&mut self, input: &RuleInput<'_>) {
        let ranks = &input.reading.ranks;
        // A request that waits for a transfer or a grammar is in a rank's queue too, but needs no room.
        let waits_for_room = input.reading.waiting() > Some(0.0);
        for rank in ranks {
            let load = RankLoad {
                seconds: 1.0,
                in_flight: rank.running + rank.queued,
                queued: rank.queued,
                queueing: if waits_for_room { rank.queued.min(1.0) } else { 0.0 },
                kv_usage: rank.kv_usage.unwrap_or_default(),
                others_in_flight: 0.0,
            };
            *self.minute.entry(rank.name.to_owned()).or_default() += load * input.tick.elapsed.as_seconds();
        }
    }

    pub fn is_suspected(&self) -> bool {
        self.overloaded.since().is_some()
    }

    /// Ends the minute. Returns `None` for a replica that showed no ranks in it. `is_urgent` means
    /// that waits are long, so the imbalance need not last.
    pub fn judge(
        &mut self,
        minute: &Tick,
        is_urgent: bool,
        engine: &Profile,
        thresholds: &Thresholds,
    ) -> Option<Verdict> {
        let limits = &thresholds.imbalance;
        let sums = std::mem::take(&mut self.minute).into_iter().filter(|(_, sums)| sums.seconds > 0.0);
        let means: Vec<_> = sums.map(|(rank, sums)| (rank, sums * (1.0 / sums.seconds))).collect();
        let one_has_room = means.iter().any(|(_, load)| load.queueing <= ROOMY_SHARE);
        let is_overloaded = |load: &RankLoad| {
            let others = load.others_in_flight;
            load.in_flight >= (limits.times * others).max(others + limits.more_requests)
                && load.queueing >= QUEUEING_SHARE
                && one_has_room
        };
        let ranks = compare(&means);
        // Overloaded ranks can take turns at being the busiest, so the same one is followed throughout.
        let followed = ranks.iter().find(|(rank, load)| *rank == self.busiest && is_overloaded(load));
        let busiest = ranks.iter().max_by(|(_, one), (_, other)| one.in_flight.total_cmp(&other.in_flight));
        let Some(&(rank, load)) = followed.or(busiest) else {
            *self = Self::default();
            return None;
        };
        if self.busiest != rank {
            (self.busiest, self.overloaded) = (rank.to_owned(), Streak::default());
        }
        let (in_flight, others) = (load.in_flight, load.others_in_flight);
        self.overloaded.track(minute, is_overloaded(&load));
        self.even.track(
            minute,
            load.queueing <= ROOMY_SHARE
                || in_flight < limits.clear_times * others
                || in_flight < limits.more_requests,
        );

        // A streak is measured to the start of its latest minute.
        let after = limits.after - minute.elapsed;
        let Some(since) = self.overloaded.since() else {
            (self.spell, self.has_fired) = (None, false);
            return Some(self.even.lasted(after).map_or(Verdict::Recovering(minute.at), Verdict::Clears));
        };
        self.spell.take_if(|spell| spell.since != since);
        let spell = self.spell.get_or_insert_with(|| SpellTotals::new(since));
        spell.add(minute, load, true);
        self.has_fired |= is_urgent || self.overloaded.lasted(after).is_some();
        Some(if self.has_fired { Verdict::Fires(finding(rank, spell, engine)) } else { Verdict::Quiet })
    }
}

/// Gives each rank's load the median of the others', or zero if one of them is idle.
/// A single rank has no others, so the result is then empty.
fn compare(means: &[(String, RankLoad)]) -> Vec<(&str, RankLoad)> {
    let mut all: Vec<f64> = means.iter().map(|(_, load)| load.in_flight).collect();
    all.sort_by(f64::total_cmp);
    let one_is_idle = all.first() == Some(&0.0);
    means
        .iter()
        .filter_map(|(rank, load)| {
            let median = median_of_others(&all, load.in_flight)?;
            let others_in_flight = if one_is_idle { 0.0 } else { median };
            Some((rank.as_str(), RankLoad { others_in_flight, ..*load }))
        })
        .collect()
}

fn finding(rank: &str, spell: &SpellTotals<RankLoad>, engine: &Profile) -> Finding {
    let mean = spell.totals * (1.0 / spell.totals.seconds);
    let kv_usage = (mean.kv_usage > 0.0).then_some(mean.kv_usage);
    let write = |tense: Tense| {
        let cache = kv_usage
            .map(|usage| format!(" Its KV cache {} {} full.", tense.pick("is", "was"), text::percent(usage)));
        let others = if mean.others_in_flight > 0.0 {
            let typical = text::number(mean.others_in_flight);
            format!("the other ranks typically {} {typical}", tense.pick("hold", "held"))
        } else {
            format!("another rank {} idle", tense.pick("is", "was"))
        };
        format!(
            "Data-parallel rank {rank} {} {} on average and {}, while {others}.{}",
            tense.pick("holds", "held"),
            text::count(mean.in_flight, "request"),
            tense.pick("queues", "queued"),
            cache.unwrap_or_default()
        )
    };
    Finding {
        since: spell.since,
        severity: Severity::Warning,
        weight: spell.totals.in_flight - spell.totals.others_in_flight,
        summary: Summary::new(write),
        evidence: Evidence::default()
            .text("rank", rank)
            .number("in_flight", mean.in_flight)
            .number("in_flight_on_others", mean.others_in_flight)
            .number("queued", mean.queued)
            .number("kv_cache_usage", kv_usage)
            .text("cause", "rank"),
        remedy: sentences([
            "Spread the requests over the ranks, and check whether the router or a client pins them to one.",
            engine.remedies.uneven_ranks,
        ]),
    }
}

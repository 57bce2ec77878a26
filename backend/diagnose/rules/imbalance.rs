//! One replica queues while a similar one has room. This is judged once a minute, on the minute's means.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::rank_imbalance::RankImbalance;
use super::{Finding, RuleInput, Verdict};
use crate::diagnose::rolling::{SpellTotals, Streak, Tick, median_of_others, sums};
use crate::diagnose::summary::Summary;
use crate::diagnose::topology::Replica;
use crate::diagnose::{Evidence, Severity, Tense, Thresholds};
use crate::dialect::Profile;
use crate::signal::{GaugeStats, Millis, ServingRole};
use crate::text;

/// A replica queues if it has a queue for this share of the time.
pub(super) const QUEUEING_SHARE: f64 = 0.5;
/// A replica has room if it has a queue for no more than this share of the time.
pub(super) const ROOMY_SHARE: f64 = 0.1;
/// Arrivals this much above the others' point to the router, and not to a slow replica.
const UNEQUAL_ARRIVALS: f64 = 1.3;
/// Where arrivals are not counted, others that hold fewer requests than this are being sent too little.
const NEARLY_IDLE: f64 = 0.5;
/// With fewer readings than this, one replica can seem the busiest by chance.
const MIN_READINGS: f64 = 10.0;
/// Long waits bring the verdict forward only if the replica is scraped at least this often.
const MAX_INTERVAL_FOR_URGENCY: Millis = Millis::seconds(30);

sums! {
    /// While a minute is summed, gauges are multiplied by the seconds that they stand for.
    struct Load {
        seconds, in_flight, waiting, queueing, arrived, finished, prefill_tokens, output_tokens, kv_capacity,
        readings,
        /// The steps in which the engine counted its requests, which llama.cpp does not.
        counted_steps,
        /// The steps in which the queue was worth an incident for its long waits.
        urgent_steps,
    }
}

/// A replica's means and rates over a minute in which it was warm.
pub struct MinuteLoad {
    means: Load,
    readings: f64,
}

impl MinuteLoad {
    /// A replica that is sent nothing but still holds requests is being drained, and is left out of comparisons.
    fn is_in_rotation(&self) -> bool {
        self.means.arrived > 0.0
    }

    fn is_starved(&self) -> bool {
        [self.means.arrived, self.means.in_flight, self.means.finished, self.means.output_tokens] == [0.0; 4]
    }

    fn pool<'a>(&self, replica: &'a Replica) -> Pool<'a> {
        Pool {
            models: &replica.models,
            role: replica.role,
            kv_size: (self.means.kv_capacity.max(1.0).ln() * 4.0).round() as i32,
        }
    }

    fn work(&self) -> Work {
        let decodes = self.means.output_tokens > 2.0 * self.means.finished;
        Work { prefills: self.means.prefill_tokens > 0.0, decodes }
    }
}

/// Replicas are compared only within a pool. The size of the KV cache stands in for the hardware.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pool<'a> {
    models: &'a BTreeSet<String>,
    role: ServingRole,
    /// The logarithm of the size, rounded so that sizes within about a quarter of each other agree.
    kv_size: i32,
}

/// Replicas that have work are compared only if it is of the same kind, since their roles may be unknown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Work {
    prefills: bool,
    decodes: bool,
}

/// The replicas that are compared with each other. Both lists are sorted.
#[derive(Default)]
pub struct Peers {
    in_flight: Vec<f64>,
    arrived: Vec<f64>,
    one_has_room: bool,
    one_is_starved: bool,
}

pub struct PeerGroups<'a>(BTreeMap<(Pool<'a>, Work), Peers>);

impl<'a> PeerGroups<'a> {
    pub fn of<'b>(replicas: impl Iterator<Item = (&'a Replica, &'b MinuteLoad)>) -> Self {
        let (mut groups, mut starved) = (BTreeMap::<_, Peers>::new(), BTreeSet::new());
        for (replica, load) in replicas {
            if load.is_starved() {
                starved.insert(load.pool(replica));
            } else if load.is_in_rotation() {
                let peers = groups.entry((load.pool(replica), load.work())).or_default();
                peers.in_flight.push(load.means.in_flight);
                peers.arrived.push(load.means.arrived);
                peers.one_has_room |= load.means.queueing <= ROOMY_SHARE;
            }
        }
        for ((pool, _), peers) in &mut groups {
            peers.in_flight.sort_by(f64::total_cmp);
            peers.arrived.sort_by(f64::total_cmp);
            peers.one_is_starved = starved.contains(pool);
        }
        Self(groups)
    }

    pub fn peers_of(&self, replica: &'a Replica, load: &MinuteLoad) -> Option<&Peers> {
        self.0.get(&(load.pool(replica), load.work())).filter(|_| load.is_in_rotation())
    }
}

sums! {
    /// One replica against the others, summed over minutes. If one is starved, "others" means that one.
    struct Compared { minutes, readings, counted_steps, in_flight, waiting, arrived, others_in_flight, others_arrived, }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Imbalance {
    minute: Load,
    overloaded: Streak,
    even: Streak,
    spell: Option<SpellTotals<Compared>>,
    has_fired: bool,
    ranks: RankImbalance,
}

impl Imbalance {
    /// `is_starting` is true for `cold_for` after a restart. `is_urgent` means that waits are long.
    pub fn observe(&mut self, input: &RuleInput<'_>, is_starting: bool, is_urgent: bool) {
        let (reading, seconds) = (input.reading, input.tick.elapsed.as_seconds());
        let Some(in_flight) = reading.in_flight(GaugeStats::mean) else { return };
        // A replica that the router forgot after a restart never completes the requests that make it warm.
        if is_starting || (input.cold && in_flight > 0.0) || input.tick.after_gap || reading.asleep {
            return;
        }
        let waiting = reading.waiting().unwrap_or(0.0);
        self.ranks.observe(input);
        self.minute += Load {
            seconds,
            in_flight: in_flight * seconds,
            waiting: waiting * seconds,
            queueing: waiting.min(1.0) * seconds,
            arrived: reading.arrived.unwrap_or(reading.finished()),
            finished: reading.finished(),
            prefill_tokens: reading.prefill_tokens.unwrap_or(0.0),
            output_tokens: reading.output_tokens.unwrap_or(0.0),
            kv_capacity: reading.kv_capacity.unwrap_or(0.0) * seconds,
            readings: input.tick.scrapes as f64,
            counted_steps: f64::from(reading.arrived.or(reading.completed).is_some()),
            urgent_steps: f64::from(is_urgent && input.tick.elapsed <= MAX_INTERVAL_FOR_URGENCY),
        };
    }

    /// Ends the minute. Returns `None` if nothing was seen of it while the replica was warm.
    pub fn take_minute(&mut self) -> Option<MinuteLoad> {
        let minute = std::mem::take(&mut self.minute);
        (minute.seconds > 0.0)
            .then(|| MinuteLoad { means: minute * (1.0 / minute.seconds), readings: minute.readings })
    }

    pub fn is_suspected(&self) -> bool {
        self.overloaded.since().is_some() || self.ranks.is_suspected()
    }

    /// An imbalance between replicas and one between this replica's ranks share one incident.
    pub fn judge(
        &mut self,
        minute: &Tick,
        own: &MinuteLoad,
        peers: Option<&Peers>,
        engine: &Profile,
        thresholds: &Thresholds,
    ) -> Verdict {
        let of_ranks = self.ranks.judge(minute, own.means.urgent_steps > 0.0, engine, thresholds);
        match (self.judge_replica(minute, own, peers, thresholds), of_ranks) {
            (_, Some(of_ranks @ Verdict::Fires(_))) | (Verdict::Clears(_), Some(of_ranks)) => of_ranks,
            (of_replica, _) => of_replica,
        }
    }

    fn judge_replica(
        &mut self,
        minute: &Tick,
        own: &MinuteLoad,
        peers: Option<&Peers>,
        thresholds: &Thresholds,
    ) -> Verdict {
        let (limits, load) = (&thresholds.imbalance, &own.means);
        let compared = peers.and_then(|peers| compare(own, peers));
        // A queue with long waits can straddle two minutes, and fill half of neither.
        let queues = load.queueing >= QUEUEING_SHARE || load.urgent_steps > 0.0;
        let is_overloaded = compared.is_some_and(|Compared { others_in_flight: others, .. }| {
            load.in_flight >= (limits.times * others).max(others + limits.more_requests)
                && queues
                && peers.is_some_and(|peers| peers.one_has_room || peers.one_is_starved)
        });
        self.overloaded.track(minute, is_overloaded);
        let is_even = compared.is_none_or(|Compared { others_in_flight: others, .. }| {
            load.in_flight < (limits.clear_times * others).max(limits.more_requests)
                || load.queueing <= ROOMY_SHARE
        });
        self.even.track(minute, is_even);

        // A streak is measured to the start of its latest minute.
        let after = limits.after - minute.elapsed;
        let Some((since, compared)) = self.overloaded.since().zip(compared) else {
            (self.spell, self.has_fired) = (None, false);
            return self.even.lasted(after).map_or(Verdict::Recovering(minute.at), Verdict::Clears);
        };
        self.spell.take_if(|spell| spell.since != since);
        let spell = self.spell.get_or_insert_with(|| SpellTotals::new(since));
        spell.add(minute, compared, true);
        self.has_fired |= load.urgent_steps > 0.0
            || (self.overloaded.lasted(after).is_some() && spell.totals.readings >= MIN_READINGS);
        if self.has_fired { Verdict::Fires(finding(spell)) } else { Verdict::Quiet }
    }
}

fn compare(own: &MinuteLoad, peers: &Peers) -> Option<Compared> {
    let Load { in_flight, waiting, arrived, .. } = own.means;
    let of_others =
        |sorted: &[f64], own| if peers.one_is_starved { Some(0.0) } else { median_of_others(sorted, own) };
    Some(Compared {
        minutes: 1.0,
        readings: own.readings,
        counted_steps: own.means.counted_steps,
        in_flight,
        waiting,
        arrived,
        others_in_flight: of_others(&peers.in_flight, in_flight)?,
        others_arrived: of_others(&peers.arrived, arrived)?,
    })
}

fn finding(spell: &SpellTotals<Compared>) -> Finding {
    let mean = spell.totals * (1.0 / spell.totals.minutes);
    let is_starved = mean.others_arrived == 0.0;
    let arrivals = (mean.counted_steps > 0.0).then_some((mean.arrived, mean.others_arrived));
    let is_sent_more = arrivals
        .map_or(mean.others_in_flight < NEARLY_IDLE, |(own, others)| own >= UNEQUAL_ARRIVALS * others);
    let write = |tense: Tense| {
        let (holds, is) = (tense.pick("holds", "held"), tense.pick("is", "was"));
        let own = format!(
            "One replica {holds} {} on average and {}",
            text::count(mean.in_flight, "request"),
            tense.pick("queues", "queued")
        );
        if is_starved {
            return format!("{own}, while another that {is} up {is} sent no requests at all.");
        }
        let rates = arrivals.map(|(own, others)| {
            let rates = format!("{} requests/s against {}", text::number(own), text::number(others));
            match is_sent_more {
                true => format!(" It {is} sent more: {rates}."),
                false => {
                    format!(" It {is} sent no more ({rates}), so it may be slower or get longer requests.")
                }
            }
        });
        let others = format!("{} {}", tense.pick("hold", "held"), text::number(mean.others_in_flight));
        format!("{own}, while the others typically {others}.{}", rates.unwrap_or_default())
    };
    let remedy = match (is_starved, is_sent_more) {
        (true, _) => {
            "Check the routing: the router's list of replicas, its health checks and any session affinity. \
             The Replicas tab shows which replica gets nothing."
        }
        (false, true) => "Check the routing, and have the router balance on outstanding requests.",
        (false, false) => {
            "Compare its GPUs and flags with the others', and have the router balance on outstanding requests."
        }
    };
    Finding {
        since: spell.since,
        severity: Severity::Warning,
        weight: spell.totals.in_flight - spell.totals.others_in_flight,
        summary: Summary::new(write),
        evidence: Evidence::default()
            .number("in_flight", mean.in_flight)
            .number("in_flight_on_others", mean.others_in_flight)
            .number("queued", mean.waiting)
            .number("arrived_per_s", arrivals.map(|(own, _)| own))
            .number("arrived_on_others_per_s", arrivals.map(|(_, others)| others))
            .text("cause", if is_starved || is_sent_more { "routing" } else { "" }),
        remedy: remedy.to_owned(),
    }
}

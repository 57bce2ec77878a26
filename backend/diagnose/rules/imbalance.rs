//! One replica queues while a like one has room. Judged once a minute, on the minute's means.

use serde::{Deserialize, Serialize};

use super::{Finding, Scene, Verdict, sentences};
use crate::diagnose::rolling::{Moment, Streak, median_of_others, sums};
use crate::diagnose::{Evidence, Severity, Thresholds};
use crate::dialect::Profile;
use crate::signal::{GaugeStats, UnixMs};
use crate::text;

/// Shares of the time with a queue.
const QUEUES: f64 = 0.5;
const HAS_ROOM: f64 = 0.1;
/// Arrivals this much above the others' point to the router, and not to a slow replica.
const UNEQUAL_ARRIVALS: f64 = 1.3;

sums! {
    /// Gauges are multiplied by the seconds they stand for.
    struct Load { seconds, in_flight, waiting, queueing, arrived, finished, prefill_tokens, output_tokens, kv_capacity, }
}

/// A replica's means over a minute in which it was warm and in rotation.
#[derive(Clone, Copy)]
pub struct Share(Load);

impl Share {
    /// Only replicas that agree in this are compared: the same role where prefill and decode are
    /// apart, and a KV cache of about the same size, which stands for the hardware.
    pub fn likeness(&self) -> (bool, bool, i32) {
        let decodes = self.0.output_tokens > 2.0 * self.0.finished;
        (self.0.prefill_tokens > 0.0, decodes, (self.0.kv_capacity.max(1.0).ln() * 4.0).round() as i32)
    }
}

pub struct Peers {
    in_flight: Vec<f64>,
    arrived: Vec<f64>,
    one_has_room: bool,
}

impl Peers {
    pub fn of(shares: &[Share]) -> Self {
        let sorted = |pick: fn(&Load) -> f64| {
            let mut values: Vec<f64> = shares.iter().map(|share| pick(&share.0)).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        Self {
            in_flight: sorted(|load| load.in_flight),
            arrived: sorted(|load| load.arrived),
            one_has_room: shares.iter().any(|share| share.0.queueing <= HAS_ROOM),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Imbalance {
    minute: Load,
    overloaded: Streak,
    even: Streak,
}

impl Imbalance {
    pub fn observe(&mut self, scene: &Scene<'_>) {
        let (reading, seconds) = (scene.reading, scene.moment.elapsed.as_seconds());
        let Some(in_flight) = reading.in_flight(GaugeStats::mean) else { return };
        if scene.cold || scene.moment.after_gap || reading.asleep {
            return;
        }
        let waiting = reading.waiting().unwrap_or(0.0);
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
        };
    }

    /// Ends the minute. `None` if nothing was seen of it, or nothing while warm.
    pub fn take_minute(&mut self) -> Option<Share> {
        let minute = std::mem::take(&mut self.minute);
        (minute.seconds > 0.0).then(|| Share(minute * (1.0 / minute.seconds)))
    }

    /// A replica that is sent nothing is being drained, and is nobody's peer.
    pub fn is_in_rotation(share: &Share) -> bool {
        share.0.arrived > 0.0
    }

    pub fn is_suspected(&self) -> bool {
        self.overloaded.since().is_some()
    }

    pub fn judge(
        &mut self,
        minute: &Moment,
        own: Option<(Share, &Peers)>,
        engine: &Profile,
        thresholds: &Thresholds,
    ) -> Verdict {
        let limits = &thresholds.imbalance;
        let compared = own.and_then(|(Share(load), peers)| {
            Some((load, peers, median_of_others(&peers.in_flight, load.in_flight)?))
        });
        let is_overloaded = compared.is_some_and(|(load, peers, others)| {
            load.in_flight >= (limits.times * others).max(others + limits.more_requests)
                && load.queueing >= QUEUES
                && peers.one_has_room
        });
        self.overloaded.track(minute, is_overloaded);
        let is_even = compared.is_none_or(|(load, _, others)| {
            load.in_flight < limits.clear_times * others || load.in_flight < limits.more_requests
        });
        self.even.track(minute, is_even);

        // A streak is measured to the start of its latest minute.
        let span = limits.after - minute.elapsed;
        match self.overloaded.lasted(span).zip(compared) {
            Some((since, (load, peers, others))) => {
                Verdict::Fires(finding(since, &load, peers, others, engine))
            }
            None => Verdict::clears_if(self.even.lasted(span)),
        }
    }
}

fn finding(since: UnixMs, load: &Load, peers: &Peers, others: f64, engine: &Profile) -> Finding {
    let others_arrived = median_of_others(&peers.arrived, load.arrived).unwrap_or_default();
    let rates = format!("{} requests/s against {}", text::number(load.arrived), text::number(others_arrived));
    let (cause, remedy) = match load.arrived >= UNEQUAL_ARRIVALS * others_arrived {
        true => ("It is sent more", "Have the router balance on outstanding requests."),
        false => (
            "It is sent no more, so it is slower",
            "Compare its GPUs and flags with the others', and have the router balance on outstanding requests.",
        ),
    };
    Finding {
        since,
        severity: Severity::Warning,
        weight: load.in_flight - others,
        summary: format!(
            "One replica holds {} and queues, while the others typically hold {}. {cause}: {rates}.",
            text::count(load.in_flight, "request"),
            text::number(others)
        ),
        evidence: Evidence::default()
            .number("in_flight", load.in_flight)
            .number("in_flight_on_others", others)
            .number("queued", load.waiting)
            .number("arrived_per_s", load.arrived)
            .number("arrived_on_others_per_s", others_arrived),
        remedy: sentences([remedy, engine.remedies.uneven_ranks]),
    }
}

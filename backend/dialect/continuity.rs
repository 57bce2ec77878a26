//! Decides whether a scrape continues the last one. It finds restarts, and one URL that hides several replicas.
//!
//! A reader asks `compare` how a scrape relates to the last good one, takes its differences, and says
//! what the counters did as a `CounterTransition`. `intervals_to_store` then decides what is stored.
//!
//! Counters that fall with no outage or recent start time to explain it may show a restart, a glitch or
//! another replica. Their counts are held back for one scrape. After that they are stored, but stay
//! provisional for a while, and are withdrawn if the old counters come back. For example:
//!
//! | Reading | Transition | What is stored |
//! |---|---|---|
//! | 1000 | `Steady` | Nothing, because the first scrape is a baseline |
//! | 1010 | `Steady` | 10 |
//! | 3 | `Restarted`, unconfirmed | Only the gauges. The 3 and the restart are held back. |
//! | 8 | `Steady` | The 3 and the restart, then 5. Both intervals are provisional. |
//! | 1020 | `Resumed` | 10. The two provisional intervals are replaced by ones without counts. |
//!
//! Three such returns in ten minutes, or one start time that returns, prove that a load balancer answers
//! from several replicas in turn. Counts are then withheld until one replica has answered for 30 minutes.
//!
//! `Continuity` is part of a checkpoint, so its stored fields must keep their order and types.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::signal::{
    CounterDelta, GaugeStats, Interval, Kind, Millis, Role, SeriesKey, Signal, UnixMs, Value, is_gap,
};

pub const PROVISIONAL_FOR: Millis = Millis::minutes(30);
pub const MAX_PROVISIONAL_SCRAPES: usize = 8;
const MIXED_FOR: Millis = Millis::minutes(30);
const RETURNS_THAT_PROVE_MIXING: usize = 3;
const RETURN_WINDOW: Millis = Millis::minutes(10);
const MAX_STARTS: usize = 16;
/// This allows for the target's clock, and for a process that loads its model before it takes over the
/// address.
const START_TOLERANCE: Millis = Millis::minutes(5);
/// A total above both of these limits cannot have been counted since the last scrape.
const MAX_NEW_TOTAL: f64 = 2e6;
const MAX_RISE_PER_S: f64 = 1e5;

/// A process's start time, which tells it from other processes.
#[derive(Clone, Copy)]
pub struct ProcessStart {
    id: u64,
    at: Option<UnixMs>,
}

impl ProcessStart {
    pub fn at(moment: UnixMs) -> Self {
        Self { id: moment.0 as u64, at: Some(moment) }
    }

    /// Identifies the process by a text that is not a date, and so can only be compared.
    pub fn named(text: &str) -> Self {
        Self { id: xxh3_64(text.trim().as_bytes()), at: None }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProcessIdentity {
    First,
    /// This is the first scrape of a process that started while the target was being watched.
    JustStarted,
    Same,
    /// There is no earlier start time to compare with.
    Unknown,
    /// This scrape lacks the start time that earlier ones had.
    Unstated,
    /// `overlap` is how long before the last good scrape the new process began, if it says.
    Changed {
        overlap: Option<Millis>,
    },
    /// This process answered earlier, and another has answered since.
    Returned,
}

/// How a scrape relates to the last good one.
pub struct ScrapeComparison {
    pub identity: ProcessIdentity,
    pub gap: Millis,
    /// Scrapes failed or were missed in between.
    pub interrupted: bool,
    /// The scrape is dated before the last one.
    pub is_late: bool,
}

impl ScrapeComparison {
    pub fn is_another_process(&self) -> bool {
        matches!(self.identity, ProcessIdentity::Changed { .. } | ProcessIdentity::Returned)
    }

    pub fn restart(&self) -> CounterTransition {
        CounterTransition::Restarted {
            is_unconfirmed: !self.interrupted && !self.overlaps_by_at_most(Millis::SECOND),
        }
    }

    /// Says whether the process was at work long before it was first scraped, so that its totals are a
    /// baseline.
    pub fn was_running_before_first_scrape(&self, total: f64) -> bool {
        !self.overlaps_by_at_most(START_TOLERANCE) && exceeds_possible_rise(total, self.gap)
    }

    fn overlaps_by_at_most(&self, most: Millis) -> bool {
        matches!(self.identity, ProcessIdentity::Changed { overlap: Some(overlap) } if overlap <= most)
    }
}

/// What the counters did between the last good scrape and this one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CounterTransition {
    #[default]
    Steady,
    Restarted {
        is_unconfirmed: bool,
    },
    /// Some series were reset to zero, although the engine kept running.
    Reset,
    /// The main counters fell a little, as they do between replicas with similar totals.
    Dipped,
    /// The counters are back where they were before a fall.
    Resumed {
        after_other_values: bool,
    },
    Returned,
    /// This is an old scrape that was seen before, so it is ignored.
    Replayed,
}

/// What a reader made of a good scrape.
#[derive(Default)]
pub struct Outcome {
    pub values: Vec<(SeriesKey, Value)>,
    /// The signals in `values`, and those that were left out because this scrape is a baseline.
    pub signals: Vec<Signal>,
    /// Intervals that have times of their own.
    pub minutes: Vec<Interval>,
    pub transition: CounterTransition,
    pub start: Option<ProcessStart>,
    /// A later `CounterTransition::Resumed` could count the same work again.
    pub is_provisional: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Continuity {
    last_good: Option<UnixMs>,
    last_gap: Millis,
    interrupted: bool,
    /// The ids of the latest processes, with the newest last.
    starts: Vec<u64>,
    /// The counts that are held back until the next scrape.
    held: Vec<Interval>,
    /// The times of the intervals that are withdrawn if the old counters come back.
    provisional: Vec<UnixMs>,
    /// The time and the work of the busiest recent interval. A switch to a replica with larger totals looks
    /// like a busy interval.
    busiest: Option<(UnixMs, f64)>,
    /// The recent times at which the counters returned to earlier values.
    counter_returns: Vec<UnixMs>,
    was_dipped: bool,
    was_provisional: bool,
    mixed_until: Option<UnixMs>,
    #[serde(skip)]
    expected_start: Option<ExpectedStart>,
    /// The scrape period, which only a live collector knows.
    #[serde(skip)]
    pub period: Option<Millis>,
}

#[derive(Clone, Copy)]
pub enum ExpectedStart {
    /// The process is new if its start time is after `since`. If it states none, `reported` stands in.
    Possible {
        since: UnixMs,
        reported: Option<UnixMs>,
    },
    Certain(UnixMs),
}

impl Continuity {
    pub fn expect(&mut self, expected_start: ExpectedStart) {
        self.expected_start = Some(expected_start);
        self.interrupted = true;
    }

    pub fn forget_scrapes(&mut self) {
        *self = Self { expected_start: self.expected_start, period: self.period, ..Self::default() };
    }

    pub fn interrupt(&mut self) {
        self.interrupted = true;
    }

    pub fn clock_stepped(&mut self, by: Millis) {
        for moment in [&mut self.last_good, &mut self.mixed_until].into_iter().flatten() {
            *moment = *moment + by;
        }
    }

    /// Says whether both have seen a process with the same start time, or `None` if either has seen none.
    pub fn shares_start_with(&self, other: &Self) -> Option<bool> {
        let both_know = !self.starts.is_empty() && !other.starts.is_empty();
        both_know.then(|| self.starts.iter().any(|start| other.starts.contains(start)))
    }

    pub fn is_mixed(&self) -> bool {
        self.mixed_until.is_some()
    }

    pub fn compare(&self, at: UnixMs, start: Option<ProcessStart>) -> ScrapeComparison {
        let began = start.and_then(|start| start.at);
        let Some(last_good) = self.last_good else {
            let started = match self.expected_start {
                Some(ExpectedStart::Certain(started)) => Some(started),
                Some(ExpectedStart::Possible { since, reported }) => {
                    began.or(reported).filter(|began| *began >= since)
                }
                None => None,
            };
            return ScrapeComparison {
                identity: if started.is_some() {
                    ProcessIdentity::JustStarted
                } else {
                    ProcessIdentity::First
                },
                gap: started.map_or(Millis::ZERO, |started| (at - started).max(Millis::SECOND)),
                interrupted: false,
                is_late: false,
            };
        };
        let identity = match (start, self.starts.last()) {
            (_, None) => ProcessIdentity::Unknown,
            (None, _) => ProcessIdentity::Unstated,
            (Some(start), Some(last)) if start.id == *last => ProcessIdentity::Same,
            (Some(start), _) if self.starts.contains(&start.id) => ProcessIdentity::Returned,
            _ => ProcessIdentity::Changed { overlap: began.map(|began| last_good - began) },
        };
        let is_late = at < last_good;
        let gap = if is_late { self.last_gap } else { at - last_good };
        let period = self.period.or(Some(self.last_gap).filter(|last_gap| *last_gap > Millis::ZERO));
        let was_away = period.is_some_and(|period| is_gap(gap, period));
        ScrapeComparison { identity, gap, interrupted: self.interrupted || was_away, is_late }
    }

    /// Returns the intervals to store for a good scrape. Its own comes last, after any that it releases or
    /// withdraws. The caller adds `Up`.
    pub fn intervals_to_store(&mut self, at: UnixMs, role: Role, outcome: Outcome) -> Vec<Interval> {
        let Outcome { mut values, transition, start, is_provisional, .. } = outcome;
        let gap = self.compare(at, start).gap;
        self.note_scrape(at, gap, start);
        if role != Role::Replica {
            return vec![Interval::new(at, values)];
        }
        let mut intervals = self.revise_earlier_intervals(at, transition);
        let restarts = f64::from(matches!(transition, CounterTransition::Restarted { .. }));
        values.push((
            SeriesKey::whole(Signal::Restarts),
            Value::Counter(CounterDelta { increase: restarts, covered: gap }),
        ));
        values.push(mixed_gauge(self.is_mixed()));

        let is_gauge = |(key, _): &(SeriesKey, Value)| key.signal.kind() == Kind::Gauge;
        if self.is_mixed() {
            values.retain(is_gauge);
        } else {
            self.note_counts(at, work_in(&values), transition, is_provisional);
            if matches!(
                transition,
                CounterTransition::Restarted { is_unconfirmed: true } | CounterTransition::Reset
            ) {
                let counts = values.extract_if(.., |value| !is_gauge(value)).collect();
                self.held.push(Interval::new(at, counts));
            }
        }
        intervals.push(Interval::new(at, values));
        intervals
    }

    /// Returns the counts that were held back until another scrape.
    pub fn release(&mut self) -> Vec<Interval> {
        std::mem::take(&mut self.held)
    }

    fn note_scrape(&mut self, at: UnixMs, gap: Millis, start: Option<ProcessStart>) {
        (self.last_good, self.last_gap, self.interrupted, self.expected_start) = (Some(at), gap, false, None);
        if let Some(start) = start {
            self.starts.retain(|id| *id != start.id);
            self.starts.push(start.id);
            self.starts.drain(..self.starts.len().saturating_sub(MAX_STARTS));
        }
    }

    fn note_counts(&mut self, at: UnixMs, work: f64, transition: CounterTransition, is_provisional: bool) {
        let fell = matches!(transition, CounterTransition::Restarted { .. } | CounterTransition::Reset);
        // The old counters did not come back in time, so the provisional intervals are final.
        if std::mem::replace(&mut self.was_provisional, is_provisional) != is_provisional {
            self.provisional.clear();
        }
        if fell || (is_provisional && work > 0.0) {
            self.provisional.push(at);
        }
        if self.busiest.is_none_or(|(then, most)| work > most || at - then > RETURN_WINDOW) {
            self.busiest = Some((at, work));
        }
    }

    /// Returns the earlier intervals that this scrape confirms, or replacements for those that it shows to
    /// be wrong.
    fn revise_earlier_intervals(&mut self, at: UnixMs, transition: CounterTransition) -> Vec<Interval> {
        let is_counter_return = match transition {
            CounterTransition::Resumed { after_other_values } => after_other_values,
            CounterTransition::Dipped => !self.was_dipped,
            _ => false,
        };
        self.was_dipped = transition == CounterTransition::Dipped;
        self.counter_returns.retain(|returned| at - *returned < RETURN_WINDOW);
        self.provisional.retain(|counted| at - *counted <= PROVISIONAL_FOR);
        self.mixed_until.take_if(|until| at >= *until);
        if is_counter_return && !self.is_mixed() {
            self.counter_returns.push(at);
        }

        let by_counters = self.counter_returns.len() >= RETURNS_THAT_PROVE_MIXING;
        let goes_on =
            self.is_mixed() && !matches!(transition, CounterTransition::Steady | CounterTransition::Reset);
        let proves_mixing = transition == CounterTransition::Returned || by_counters;
        if proves_mixing || goes_on {
            self.mixed_until = Some(at + MIXED_FOR);
            self.counter_returns.clear();
        }
        if !proves_mixing && !matches!(transition, CounterTransition::Resumed { .. }) {
            // A third process in a row may be a third replica.
            let is_still_unconfirmed = transition == CounterTransition::Restarted { is_unconfirmed: true }
                && self.held.len() < MAX_PROVISIONAL_SCRAPES;
            return if is_still_unconfirmed { Vec::new() } else { self.release() };
        }
        let never_stored = self.release();
        let jump = self.busiest.take_if(|_| by_counters).map(|(then, _)| then);
        let stored = self
            .provisional
            .drain(..)
            .chain(jump)
            .filter(|counted| never_stored.iter().all(|held| held.at != *counted));
        let health = || [up(Role::Replica, true), vec![mixed_gauge(proves_mixing)]].concat();
        stored.map(|at| Interval::replacing(at, health())).collect()
    }
}

/// Says whether this total is more than a counter could reach from zero in that time.
pub fn exceeds_possible_rise(total: f64, span: Millis) -> bool {
    total > MAX_NEW_TOTAL && total > MAX_RISE_PER_S * span.as_seconds()
}

/// Returns the signals that say whether a scrape succeeded.
pub fn up(role: Role, is_up: bool) -> Vec<(SeriesKey, Value)> {
    let signals: &[_] =
        if role == Role::Replica { &[Signal::Up, Signal::Replicas] } else { &[Signal::ExporterUp] };
    signals
        .iter()
        .map(|signal| (SeriesKey::whole(*signal), Value::Gauge(GaugeStats::of(is_up.into()))))
        .collect()
}

fn mixed_gauge(is_mixed: bool) -> (SeriesKey, Value) {
    (SeriesKey::whole(Signal::MixedReplicas), Value::Gauge(GaugeStats::of(is_mixed.into())))
}

fn work_in(values: &[(SeriesKey, Value)]) -> f64 {
    let main = values.iter().filter(|(key, _)| key.signal.is_main_counter());
    main.filter_map(|(_, value)| value.as_counter()).map(|count| count.increase).sum()
}

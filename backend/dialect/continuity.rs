//! Whether a scrape continues the last one: restarts, and one URL that hides several replicas.
//!
//! A fall that nothing explains may be a restart, a glitch or another replica. Its counts are held
//! for one scrape, and stay provisional for a while: if the old counters come back, they are
//! taken back.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::signal::{
    CounterDelta, GaugeStats, Interval, Kind, Millis, Role, SeriesKey, Signal, UnixMs, Value, is_gap,
};

pub const PROVISIONAL_FOR: Millis = Millis::minutes(30);
pub const MAX_PROVISIONAL_SCRAPES: usize = 8;
const MIXED_FOR: Millis = Millis::minutes(30);
const BOUNCES_THAT_PROVE_MIXING: usize = 3;
const BOUNCE_WINDOW: Millis = Millis::minutes(10);
const STARTS_KEPT: usize = 16;
/// Allows for the target's clock, and for a process that loads before it takes over the address.
const START_TOLERANCE: Millis = Millis::minutes(5);
/// Totals above both of these cannot have been earned since the last scrape.
const STRANGERS_TOTAL: f64 = 2e6;
const STRANGERS_PACE_PER_S: f64 = 1e5;

/// Tells one process from another.
#[derive(Clone, Copy)]
pub struct Start {
    id: u64,
    at: Option<UnixMs>,
}

impl Start {
    pub fn at(moment: UnixMs) -> Self {
        Self { id: moment.0 as u64, at: Some(moment) }
    }

    /// By a text that is no date, and can only be compared.
    pub fn named(text: &str) -> Self {
        Self { id: xxh3_64(text.trim().as_bytes()), at: None }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    First,
    /// The first scrape of a process that began while we watched.
    Newborn,
    Same,
    /// There is no earlier start time to compare with.
    Unknown,
    /// This scrape lacks the start time that earlier ones had.
    Unstated,
    /// `overlap` is how long before the last good scrape the new process began, if it says.
    Changed {
        overlap: Option<Millis>,
    },
    /// A process that answered before another did.
    Returned,
}

/// How a scrape stands to the last good one.
pub struct Meeting {
    pub identity: Identity,
    pub gap: Millis,
    /// Scrapes failed or were missed in between.
    pub interrupted: bool,
    /// It is dated before the last one.
    pub is_late: bool,
}

impl Meeting {
    pub fn is_another_process(&self) -> bool {
        matches!(self.identity, Identity::Changed { .. } | Identity::Returned)
    }

    pub fn restart(&self) -> Course {
        Course::Restarted { doubtful: !self.interrupted && !self.overlaps_by_at_most(Millis::SECOND) }
    }

    /// Whether the process was at work long before we met it, so that its totals are a baseline.
    pub fn is_stranger(&self, total: f64) -> bool {
        !self.overlaps_by_at_most(START_TOLERANCE) && is_too_much(total, self.gap)
    }

    fn overlaps_by_at_most(&self, most: Millis) -> bool {
        matches!(self.identity, Identity::Changed { overlap: Some(overlap) } if overlap <= most)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Course {
    #[default]
    Steady,
    Restarted {
        doubtful: bool,
    },
    /// Some series fell to count from zero, while the engine went on.
    Reset,
    /// The main counters fell a little, as they do between replicas with similar totals.
    Dipped,
    /// The counters are back where they were before a fall.
    Resumed {
        after_other_values: bool,
    },
    Returned,
    /// An old scrape, met again. It is ignored.
    Replayed,
}

/// What a reader made of a good scrape.
#[derive(Default)]
pub struct Outcome {
    pub values: Vec<(SeriesKey, Value)>,
    /// Those in `values`, and those that a baseline left out.
    pub signals: Vec<Signal>,
    /// Intervals that have times of their own.
    pub minutes: Vec<Interval>,
    pub course: Course,
    pub start: Option<Start>,
    /// The counts may yet be counted again, by a later `Course::Resumed`.
    pub in_doubt: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Continuity {
    last_good: Option<UnixMs>,
    last_gap: Millis,
    interrupted: bool,
    /// Newest last.
    starts: Vec<u64>,
    held: Vec<Interval>,
    provisional: Vec<UnixMs>,
    /// The busiest interval of late. A switch to a replica with larger totals looks like one.
    busiest: Option<(UnixMs, f64)>,
    bounces: Vec<UnixMs>,
    was_dipped: bool,
    was_in_doubt: bool,
    mixed_until: Option<UnixMs>,
    #[serde(skip)]
    birth: Option<Birth>,
    /// The scrape period, which only a live collector knows.
    #[serde(skip)]
    pub period: Option<Millis>,
}

#[derive(Clone, Copy)]
pub enum Birth {
    /// The process is new if its start time is after this.
    Possible(UnixMs),
    Certain(UnixMs),
}

impl Continuity {
    pub fn expect(&mut self, birth: Birth) {
        self.birth = Some(birth);
        self.interrupted = true;
    }

    pub fn forget_scrapes(&mut self) {
        *self = Self { birth: self.birth, period: self.period, ..Self::default() };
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

    pub fn meet(&self, at: UnixMs, start: Option<Start>) -> Meeting {
        let began = start.and_then(|start| start.at);
        let Some(last_good) = self.last_good else {
            let born = match self.birth {
                Some(Birth::Certain(born)) => Some(born),
                Some(Birth::Possible(since)) => began.filter(|began| *began >= since),
                None => None,
            };
            return Meeting {
                identity: if born.is_some() { Identity::Newborn } else { Identity::First },
                gap: born.map_or(Millis::ZERO, |born| (at - born).max(Millis::SECOND)),
                interrupted: false,
                is_late: false,
            };
        };
        let identity = match (start, self.starts.last()) {
            (_, None) => Identity::Unknown,
            (None, _) => Identity::Unstated,
            (Some(start), Some(last)) if start.id == *last => Identity::Same,
            (Some(start), _) if self.starts.contains(&start.id) => Identity::Returned,
            _ => Identity::Changed { overlap: began.map(|began| last_good - began) },
        };
        let is_late = at < last_good;
        let gap = if is_late { self.last_gap } else { at - last_good };
        let period = self.period.or(Some(self.last_gap).filter(|last_gap| *last_gap > Millis::ZERO));
        let was_away = period.is_some_and(|period| is_gap(gap, period));
        Meeting { identity, gap, interrupted: self.interrupted || was_away, is_late }
    }

    /// The intervals to store for a good scrape: this one's last, after any that it releases or
    /// takes back. The caller adds `Up`.
    pub fn settle(&mut self, at: UnixMs, role: Role, outcome: Outcome) -> Vec<Interval> {
        let Outcome { mut values, course, start, in_doubt, .. } = outcome;
        let gap = self.meet(at, start).gap;
        self.note_scrape(at, gap, start);
        if role != Role::Replica {
            return vec![Interval::new(at, values)];
        }
        let mut intervals = self.reconsider(at, course);
        let restarts = f64::from(matches!(course, Course::Restarted { .. }));
        values.push((
            SeriesKey::whole(Signal::Restarts),
            Value::Counter(CounterDelta { increase: restarts, covered: gap }),
        ));
        values.push(mixed_level(self.is_mixed()));

        let is_level = |(key, _): &(SeriesKey, Value)| key.signal.kind() == Kind::Gauge;
        if self.is_mixed() {
            values.retain(is_level);
        } else {
            self.note_counts(at, work_in(&values), course, in_doubt);
            if matches!(course, Course::Restarted { doubtful: true } | Course::Reset) {
                let counts = values.extract_if(.., |value| !is_level(value)).collect();
                self.held.push(Interval::new(at, counts));
            }
        }
        intervals.push(Interval::new(at, values));
        intervals
    }

    /// Gives up the counts that were waiting for another scrape.
    pub fn release(&mut self) -> Vec<Interval> {
        std::mem::take(&mut self.held)
    }

    fn note_scrape(&mut self, at: UnixMs, gap: Millis, start: Option<Start>) {
        (self.last_good, self.last_gap, self.interrupted, self.birth) = (Some(at), gap, false, None);
        if let Some(start) = start {
            self.starts.retain(|id| *id != start.id);
            self.starts.push(start.id);
            self.starts.drain(..self.starts.len().saturating_sub(STARTS_KEPT));
        }
    }

    fn note_counts(&mut self, at: UnixMs, work: f64, course: Course, in_doubt: bool) {
        let fell = matches!(course, Course::Restarted { .. } | Course::Reset);
        // Once a doubt has lapsed, its counts stand: nothing would count them again.
        if std::mem::replace(&mut self.was_in_doubt, in_doubt) != in_doubt {
            self.provisional.clear();
        }
        if fell || (in_doubt && work > 0.0) {
            self.provisional.push(at);
        }
        if self.busiest.is_none_or(|(then, most)| work > most || at - then > BOUNCE_WINDOW) {
            self.busiest = Some((at, work));
        }
    }

    /// Weighs what this scrape says of the earlier ones.
    fn reconsider(&mut self, at: UnixMs, course: Course) -> Vec<Interval> {
        let is_bounce = match course {
            Course::Resumed { after_other_values } => after_other_values,
            Course::Dipped => !self.was_dipped,
            _ => false,
        };
        self.was_dipped = course == Course::Dipped;
        self.bounces.retain(|bounce| at - *bounce < BOUNCE_WINDOW);
        self.provisional.retain(|counted| at - *counted <= PROVISIONAL_FOR);
        self.mixed_until.take_if(|until| at >= *until);
        if is_bounce && !self.is_mixed() {
            self.bounces.push(at);
        }

        let by_counters = self.bounces.len() >= BOUNCES_THAT_PROVE_MIXING;
        let goes_on = self.is_mixed() && !matches!(course, Course::Steady | Course::Reset);
        let proves_mixing = course == Course::Returned || by_counters;
        if proves_mixing || goes_on {
            self.mixed_until = Some(at + MIXED_FOR);
            self.bounces.clear();
        }
        if !proves_mixing && !matches!(course, Course::Resumed { .. }) {
            // A third process in a row may be a third replica.
            let is_still_doubtful =
                course == Course::Restarted { doubtful: true } && self.held.len() < MAX_PROVISIONAL_SCRAPES;
            return if is_still_doubtful { Vec::new() } else { self.release() };
        }
        let never_stored = self.release();
        let jump = self.busiest.take_if(|_| by_counters).map(|(then, _)| then);
        let stored = self
            .provisional
            .drain(..)
            .chain(jump)
            .filter(|counted| never_stored.iter().all(|held| held.at != *counted));
        let health = || [up(Role::Replica, true), vec![mixed_level(proves_mixing)]].concat();
        stored.map(|at| Interval::replacing(at, health())).collect()
    }
}

/// Whether no counter could have gone from zero to this in that time.
pub fn is_too_much(total: f64, span: Millis) -> bool {
    total > STRANGERS_TOTAL && total > STRANGERS_PACE_PER_S * span.as_seconds()
}

/// The signals that say whether a scrape succeeded.
pub fn up(role: Role, is_up: bool) -> Vec<(SeriesKey, Value)> {
    let signals: &[_] =
        if role == Role::Replica { &[Signal::Up, Signal::Replicas] } else { &[Signal::ExporterUp] };
    signals
        .iter()
        .map(|signal| (SeriesKey::whole(*signal), Value::Gauge(GaugeStats::of(is_up.into()))))
        .collect()
}

fn mixed_level(is_mixed: bool) -> (SeriesKey, Value) {
    (SeriesKey::whole(Signal::MixedReplicas), Value::Gauge(GaugeStats::of(is_mixed.into())))
}

fn work_in(values: &[(SeriesKey, Value)]) -> f64 {
    let main = values.iter().filter(|(key, _)| key.signal.is_main_counter());
    main.filter_map(|(_, value)| value.as_counter()).map(|count| count.increase).sum()
}

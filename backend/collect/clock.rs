//! Chooses the time that a scrape is stored under, and notices when the wall clock is stepped.

use tokio::time::Instant;

use crate::signal::{Millis, UnixMs};

/// A scrape this close to its schedule takes the scheduled time, because even spacing compresses far better.
const ON_SCHEDULE: Millis = Millis(50);
/// Uptime is known only to the second, so a smaller step cannot be told from a short suspension.
const SMALLEST_STEP: Millis = Millis::seconds(2);

/// The three clocks, read together.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    /// It can be stepped either way.
    pub wall: UnixMs,
    /// It never steps, but stands still while the machine sleeps.
    pub monotonic: Instant,
    /// It never steps and counts sleep too, in whole seconds.
    pub uptime: Millis,
}

impl Clocks {
    pub fn read() -> Self {
        let uptime = sysinfo::System::uptime().unwrap_or_default();
        Self { wall: UnixMs::now(), monotonic: Instant::now(), uptime: Millis::seconds(uptime as i64) }
    }

    /// Says how far the wall clock was stepped since `earlier`, as opposed to time that really passed.
    pub fn stepped_since(&self, earlier: &Self) -> Option<Millis> {
        let awake = Millis::from(self.monotonic - earlier.monotonic);
        let with_sleep = self.uptime - earlier.uptime;
        let passed = if with_sleep > awake + SMALLEST_STEP { with_sleep } else { awake };
        let step = (self.wall - earlier.wall) - passed;
        (step.0.abs() > SMALLEST_STEP.0 || step < Millis::ZERO - ON_SCHEDULE && passed == awake)
            .then_some(step)
    }
}

pub struct ScrapeClock {
    anchor: Clocks,
}

pub struct Stamp {
    pub at: UnixMs,
    pub stepped_by: Option<Millis>,
}

impl ScrapeClock {
    pub fn start() -> Self {
        Self { anchor: Clocks::read() }
    }

    pub fn stamp(&mut self, due: Instant) -> Stamp {
        let expected = |moment: Instant| self.anchor.wall + Millis::from(moment - self.anchor.monotonic);
        let near = |one: UnixMs, other: UnixMs| (one - other).0.abs() <= ON_SCHEDULE.0;
        let now = UnixMs::now();
        if near(now, expected(due)) {
            return Stamp { at: expected(due), stepped_by: None };
        }
        if near(now, expected(Instant::now())) {
            return Stamp { at: now, stepped_by: None };
        }
        let earlier = std::mem::replace(&mut self.anchor, Clocks::read());
        Stamp { at: now, stepped_by: self.anchor.stepped_since(&earlier) }
    }
}

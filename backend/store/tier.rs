//! The resolutions at which history is packed.

use crate::signal::{Millis, TimeRange, UnixMs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    Scrapes,
    Minutes,
    TenMinutes,
    Hours,
    Days,
}

impl Tier {
    pub const ALL: [Self; 5] = [Self::Scrapes, Self::Minutes, Self::TenMinutes, Self::Hours, Self::Days];

    /// The time that one row stands for. It is zero where each row is one scrape.
    pub const fn width(self) -> Millis {
        match self {
            Self::Scrapes => Millis::ZERO,
            Self::Minutes => Millis::MINUTE,
            Self::TenMinutes => Millis::minutes(10),
            Self::Hours => Millis::HOUR,
            Self::Days => Millis::DAY,
        }
    }

    /// The time that one chunk holds. About 700 rows are enough to compress well, and unpack in
    /// microseconds.
    pub const fn window(self) -> Millis {
        match self {
            Self::Scrapes => Millis::HOUR,
            Self::Minutes => Millis::hours(12),
            Self::TenMinutes => Millis::days(5),
            Self::Hours => Millis::days(30),
            Self::Days => Millis::days(360),
        }
    }

    pub fn window_at(self, moment: UnixMs) -> TimeRange {
        let start = moment.floor(self.window());
        TimeRange::new(start, start + self.window())
    }

    pub fn finer(self) -> Option<Self> {
        Self::ALL.get((self as usize).checked_sub(1)?).copied()
    }

    pub fn of_width(width: Millis) -> Option<Self> {
        Self::ALL.into_iter().find(|tier| tier.width() == width)
    }
}

/// Where each tier of an endpoint begins. The first two are whole hours and the last a whole day, so
/// no row of a tier that remains lies across the beginning of a finer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Horizons {
    pub scrapes: UnixMs,
    pub minutes: UnixMs,
    pub hours: UnixMs,
}

impl Horizons {
    /// The horizon of a tier that has lost nothing.
    pub const NONE: UnixMs = UnixMs(i64::MIN);

    pub fn new(scrapes: Option<i64>, minutes: Option<i64>, hours: Option<i64>) -> Self {
        let [scrapes, minutes, hours] = [scrapes, minutes, hours].map(|from| from.map_or(Self::NONE, UnixMs));
        Self { scrapes, minutes, hours }
    }

    pub fn of(self, tier: Tier) -> UnixMs {
        match tier {
            Tier::Scrapes => self.scrapes,
            Tier::Minutes | Tier::TenMinutes => self.minutes,
            Tier::Hours | Tier::Days => self.hours,
        }
    }

    /// Moves the beginning of the tier, and of every finer one, forward to the moment.
    pub fn advance(&mut self, tier: Tier, moment: UnixMs) {
        let moment = moment.floor(if tier >= Tier::Hours { Millis::DAY } else { Millis::HOUR });
        let all = [
            (Tier::Scrapes, &mut self.scrapes),
            (Tier::Minutes, &mut self.minutes),
            (Tier::Hours, &mut self.hours),
        ];
        for (_, horizon) in all.into_iter().filter(|(own, _)| *own <= tier) {
            *horizon = moment.max(*horizon);
        }
    }
}

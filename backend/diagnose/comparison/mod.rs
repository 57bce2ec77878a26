//! Compares two ranges of time, usually the two sides of a restart or a note.
//!
//! The plain figures of both sides are always given. A cause is named only where there is evidence for it.

mod matched;
mod settings;
mod side;
mod verdict;

use serde::Serialize;

pub use self::matched::Effect;
use self::matched::Matched;
pub use self::settings::{ChangedSetting, SettingsHistory};
pub use self::side::Side;
use super::minute::Minute;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Server,
    Traffic,
    NoClearChange,
    NotComparable,
}

/// How latency and errors changed for the clients, whatever the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Better,
    Worse,
    Mixed,
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Comparison {
    pub verdict: Cause,
    /// Null if neither latency nor errors clearly changed.
    pub direction: Option<Direction>,
    pub summary: String,
    /// The engine's settings that differ between the ends of the two sides.
    pub changes: Vec<ChangedSetting>,
    pub before: Side,
    pub after: Side,
    /// The share of the later requests that came in minutes like some of the earlier ones.
    pub matched_ratio: f64,
    /// Empty unless both sides have enough minutes that are alike.
    pub effects: Vec<Effect>,
    /// Whether there is evidence that the server itself became faster or slower.
    #[serde(skip)]
    pub server_speed_changed: bool,
}

/// What a comparison is made from.
pub struct Sides<'a> {
    pub before: Side,
    pub after: Side,
    /// The time between the sides, while a change such as a rolling restart was under way.
    pub between: Option<Side>,
    pub changes: Vec<ChangedSetting>,
    /// Settled minutes up to the end of `before`, oldest first. They may begin earlier than it does.
    pub earlier_minutes: &'a [Minute<'a>],
    /// The settled minutes of `after`.
    pub later_minutes: &'a [Minute<'a>],
    pub overlaps_load_test: bool,
}

impl Comparison {
    pub fn of(sides: Sides<'_>) -> Self {
        let matched = Matched::of(&sides);
        let verdict = verdict::judge(&sides, &matched);
        Self {
            verdict: verdict.cause,
            direction: verdict.direction,
            summary: verdict.summary,
            server_speed_changed: verdict.server_speed_changed,
            changes: sides.changes,
            before: sides.before,
            after: sides.after,
            matched_ratio: matched.ratio,
            effects: matched.effects,
        }
    }
}

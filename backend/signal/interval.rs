//! What one scrape adds to the history.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Millis, Signal, UnixMs, Value};

/// A model, GPU or other name, shared between the many intervals that repeat it.
pub type Label = Arc<str>;

/// One series of one target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SeriesKey {
    pub signal: Signal,
    /// It is empty where the series belongs to no one model.
    pub model: Label,
    /// See `Signal::part`.
    pub part: Label,
}

impl SeriesKey {
    pub fn whole(signal: Signal) -> Self {
        Self { signal, model: Label::default(), part: Label::default() }
    }

    pub fn with_part(signal: Signal, part: Label) -> Self {
        Self { signal, model: Label::default(), part }
    }
}

/// A target's values since its previous scrape, with resets already resolved.
///
/// A series that was not measured is absent. One that was measured and did not move is present, as
/// a counter that rose by zero or an empty histogram.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// The interval belongs to the step that holds this moment.
    pub at: UnixMs,
    /// Whether it replaces what the target stored under the same `at`, as a Databricks minute does.
    pub replaces: bool,
    pub values: Vec<(SeriesKey, Value)>,
    /// The time between the target's scrapes. A recording does not state it, and the store then
    /// estimates it from the times of the intervals. Checkpoints leave it out.
    #[serde(skip)]
    pub period: Option<Millis>,
}

impl Interval {
    /// An interval that replaces nothing and does not state its period.
    pub fn new(at: UnixMs, values: Vec<(SeriesKey, Value)>) -> Self {
        Self { at, replaces: false, values, period: None }
    }

    /// An interval that takes the place of whatever its target has stored under the same time.
    pub fn replacing(at: UnixMs, values: Vec<(SeriesKey, Value)>) -> Self {
        Self { replaces: true, ..Self::new(at, values) }
    }
}

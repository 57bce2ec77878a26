//! The sentences that describe an incident, while it lasts and after it has ended.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tense {
    Present,
    Past,
}

impl Tense {
    pub fn pick<T>(self, present: T, past: T) -> T {
        match self {
            Self::Present => present,
            Self::Past => past,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// This is shown while the condition holds.
    pub present: String,
    /// This is shown once the condition has stopped holding.
    pub past: String,
}

impl Summary {
    pub fn new(write: impl Fn(Tense) -> String) -> Self {
        Self { present: write(Tense::Present), past: write(Tense::Past) }
    }

    /// Makes the summary of something that happened at one moment, and so is always in the past.
    pub fn of_event(text: String) -> Self {
        Self { present: text.clone(), past: text }
    }

    pub fn is_of_event(&self) -> bool {
        self.present == self.past
    }
}

//! Which times of one instance have been imported. It is the target's checkpoint.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::signal::{Millis, TimeRange, UnixMs};

/// An unbroken run of scrapes, whose first was a baseline.
#[derive(Serialize, Deserialize)]
pub struct Done {
    pub first: UnixMs,
    pub last: UnixMs,
    /// The tracker's checkpoint after the last of them.
    pub tracker: Vec<u8>,
}

/// The runs are in order of time, and do not touch each other.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress(Vec<Done>);

impl Progress {
    pub fn read(checkpoint: Option<&[u8]>) -> Self {
        checkpoint.and_then(|bytes| postcard::from_bytes(bytes).ok()).unwrap_or_default()
    }

    pub fn write(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(self)?)
    }

    pub fn holds(&self, at: UnixMs) -> bool {
        self.0.iter().any(|done| done.first <= at && at <= done.last)
    }

    /// What is left of `range` outside `ours` and what is done. A gap takes in the baseline that
    /// ends it, for the increase up to there.
    pub fn gaps(&self, range: TimeRange, ours: &[TimeRange]) -> Vec<TimeRange> {
        let done = self.0.iter().map(|done| TimeRange::new(done.first + Millis(1), done.last + Millis(1)));
        let mut taken: Vec<TimeRange> = done.chain(ours.iter().copied()).collect();
        taken.sort_by_key(|span| span.from);
        let (mut gaps, mut from) = (Vec::new(), range.from);
        for span in taken.into_iter().chain([TimeRange::new(range.to, range.to)]) {
            gaps.push(TimeRange::new(from, span.from.min(range.to)));
            from = from.max(span.to);
        }
        gaps.retain(|gap| gap.from < gap.to);
        gaps
    }

    /// The tracker's checkpoint, where the gap begins right after a run.
    pub fn continued_by(&self, gap: TimeRange) -> Option<&[u8]> {
        self.0.iter().find(|done| done.last + Millis(1) == gap.from).map(|done| done.tracker.as_slice())
    }

    /// Adds a run, and joins it with the runs that it touches.
    pub fn add(&mut self, mut new: Done) {
        let (first, last) = (new.first, new.last);
        for done in self.0.extract_if(.., |done| done.first <= last && first <= done.last) {
            new.first = new.first.min(done.first);
            if done.last >= new.last {
                (new.last, new.tracker) = (done.last, done.tracker);
            }
        }
        self.0.insert(self.0.partition_point(|done| done.first < new.first), new);
    }
}

//! Keeps an import from counting again what inferscope has scraped itself.

use crate::dialect::{ReadOptions, Tracker};
use crate::signal::{Append, Facts, Millis, Role, Sink, TargetId, TimeRange, UnixMs};

/// A target that was scraped this lately may still be, and will count on from its last readings.
const STILL_SCRAPED: Millis = Millis::minutes(10);

/// Gives the time that a target has counted or will count, from its first and last scrapes.
pub fn counted_time(first: UnixMs, last: UnixMs, now: UnixMs) -> TimeRange {
    TimeRange::new(first, if now - last > STILL_SCRAPED { last + Millis(1) } else { UnixMs(i64::MAX) })
}

/// Call this when an import goes on past the end of a target. Should that target come back, it would
/// otherwise count the imported time again, from its last readings.
pub fn forget_last_readings(sink: &dyn Sink, target: TargetId) {
    let checkpoint = Some(Tracker::new(ReadOptions::default(), None, Facts::default()).checkpoint());
    sink.append(Append { target, intervals: Vec::new(), checkpoint, facts: None });
}

/// A scraped target of the endpoint into which a recording is imported.
pub struct ScrapedTarget {
    pub id: TargetId,
    pub name: String,
    pub dialect: Option<String>,
    /// See `counted_time`.
    pub counted: TimeRange,
    pub checkpoint: Vec<u8>,
}

/// Finds the parts of one recording that a scraped target has counted.
pub struct Overlap {
    /// The targets that the recording has not been compared with yet.
    undecided: Vec<ScrapedTarget>,
    same: Vec<ScrapedTarget>,
    previous_scrape: Option<UnixMs>,
}

impl Overlap {
    pub fn new(targets: Vec<ScrapedTarget>) -> Self {
        Self { undecided: targets, same: Vec::new(), previous_scrape: None }
    }

    /// Takes the scrape that `tracker` has just read. Gives the name of the target that counted any of the
    /// time since the scrape before, if that target is the one that was recorded.
    pub fn counted_by(&mut self, tracker: &Tracker, at: UnixMs, is_good: bool) -> Option<&str> {
        let covered = TimeRange::new(self.previous_scrape.unwrap_or(at) + Millis(1), at + Millis(1));
        let overlaps =
            |target: &ScrapedTarget| target.counted.contains(at) || target.counted.overlaps(covered);
        if is_good {
            self.previous_scrape = Some(at);
            let facts = tracker.facts();
            // Without start times, a replica of the same engine may be the same one, and must not count twice.
            let is_same = |target: &ScrapedTarget| {
                target.dialect == facts.dialect
                    && tracker.is_same_process_as(&target.checkpoint).unwrap_or(facts.role == Role::Replica)
            };
            self.same.extend(self.undecided.extract_if(.., |target| overlaps(target)).filter(is_same));
        }
        self.same.iter().find(|target| overlaps(target)).map(|target| target.name.as_str())
    }

    /// Call this once the whole recording has been read.
    pub fn finish(self, sink: &dyn Sink) {
        let is_passed =
            |target: &&ScrapedTarget| self.previous_scrape.is_some_and(|last| last >= target.counted.to);
        self.same.iter().filter(is_passed).for_each(|target| forget_last_readings(sink, target.id));
    }
}

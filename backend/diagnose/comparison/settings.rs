//! Which of an endpoint's settings differ between two ranges of time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use crate::signal::{Facts, Millis, TimeRange};

/// A replica counts as there at the end of a range if it was seen this shortly before the last one was.
const LAST_SEEN_WITHIN: Millis = Millis::minutes(2);
/// The size of a KV cache follows the free memory at start-up, so it varies by this share between starts.
const INCIDENTAL_SHARE: f64 = 0.05;

/// Where replicas differ, a side lists each of their values, separated by commas.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
pub struct ChangedSetting {
    pub setting: String,
    pub before: String,
    pub after: String,
}

impl ChangedSetting {
    /// Whether it is more than the small drift of a size between two starts with the same flags.
    pub fn is_deliberate(&self) -> bool {
        let sizes = self.before.parse::<u64>().ok().zip(self.after.parse::<u64>().ok());
        sizes.is_none_or(|(before, after)| before.abs_diff(after) as f64 > INCIDENTAL_SHARE * before as f64)
    }
}

/// The facts of each of an endpoint's targets, with the time from its first scrape to its last.
#[derive(Clone, Default)]
pub struct SettingsHistory(pub Vec<(TimeRange, Arc<Facts>)>);

impl SettingsHistory {
    /// A setting that is unknown on either side is not reported as changed.
    pub fn changes(&self, before: TimeRange, after: TimeRange) -> Vec<ChangedSetting> {
        let (earlier, later) = (self.at_end_of(before), self.at_end_of(after));
        let list =
            |values: &BTreeSet<String>| values.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        let changed = earlier.iter().filter_map(|(setting, old)| {
            let new = later.get(setting).filter(|new| *new != old)?;
            Some(ChangedSetting { setting: setting.clone(), before: list(old), after: list(new) })
        });
        changed.collect()
    }

    /// The distinct values of each setting among the replicas that were there at the end of the range.
    fn at_end_of(&self, range: TimeRange) -> BTreeMap<String, BTreeSet<String>> {
        let present = self.0.iter().filter(|(seen, facts)| {
            seen.from < range.to && seen.to >= range.from && !facts.settings.current.is_empty()
        });
        let end = present.clone().map(|(seen, _)| seen.to.min(range.to)).max().unwrap_or(range.to);
        let mut values: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (_, facts) in present.filter(|(seen, _)| seen.to + LAST_SEEN_WITHIN >= end) {
            for (setting, value) in facts.settings.before(range.to) {
                values.entry(setting).or_default().insert(value);
            }
        }
        values
    }
}

//! An engine's version and settings, and how they changed over time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::UnixMs;

/// The most changes that are kept for one target. The oldest are dropped first.
pub const MAX_SETTING_CHANGES: usize = 200;

/// Values by the engine's own name for each setting, both spelled as the engine spells them.
pub type SettingValues = BTreeMap<String, String>;

/// The first values seen have no date, so replicas that were started alike share one stored copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EngineSettings {
    /// The values that the engine showed last.
    pub current: SettingValues,
    /// Every change since the first values were seen, oldest first.
    pub changes: Vec<SettingChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingChange {
    /// The time of the scrape that first showed the new value.
    pub time: UnixMs,
    pub setting: String,
    /// `None` on either side means that the engine did not show the setting then.
    pub before: Option<String>,
    pub after: Option<String>,
}

impl EngineSettings {
    /// Takes in what one source shows.
    /// `is_from_source` says which settings that source is able to show.
    pub fn update(&mut self, time: UnixMs, is_from_source: impl Fn(&str) -> bool, shown: SettingValues) {
        let known: SettingValues = self.current.extract_if(.., |name, _| is_from_source(name)).collect();
        // A source that answers for the first time tells us something new, but nothing has changed.
        if !known.is_empty() {
            let names: BTreeSet<&String> = known.keys().chain(shown.keys()).collect();
            let changes = names.into_iter().map(|name| SettingChange {
                time,
                setting: name.clone(),
                before: known.get(name).cloned(),
                after: shown.get(name).cloned(),
            });
            self.changes.extend(changes.filter(|change| change.before != change.after));
            self.changes.drain(..self.changes.len().saturating_sub(MAX_SETTING_CHANGES));
        }
        self.current.extend(shown);
    }

    /// The values that held just before `moment`.
    pub fn before(&self, moment: UnixMs) -> SettingValues {
        let mut values = self.current.clone();
        for change in self.changes.iter().rev().take_while(|change| change.time >= moment) {
            match &change.before {
                Some(value) => values.insert(change.setting.clone(), value.clone()),
                None => values.remove(&change.setting),
            };
        }
        values
    }
}

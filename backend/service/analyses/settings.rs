//! The versions and settings of an endpoint's replicas. A share link sees none, since they can hold paths.

use std::collections::BTreeMap;

use crate::service::TargetInfo;
use crate::signal::{Millis, SettingChange, TimeRange, UnixMs};

/// Settings come from several routes, so those of one restart can be seen this far apart.
const ONE_RESTART: Millis = Millis::MINUTE;
/// A replica is shown if it was seen this shortly before the last one was.
const LAST_SEEN_WITHIN: Millis = Millis::minutes(10);

/// One setting, with the names of the replicas that have each of its values.
pub struct SharedSetting {
    pub name: String,
    pub replicas_by_value: BTreeMap<String, Vec<String>>,
}

/// The settings that changed together on one replica.
pub struct Reconfiguration {
    pub time: UnixMs,
    pub replica: String,
    pub changes: Vec<SettingChange>,
}

impl Reconfiguration {
    /// Whether it was seen at a restart that happened within this range.
    pub fn is_at(&self, restart: TimeRange) -> bool {
        restart.from <= self.time && self.time <= restart.to + ONE_RESTART
    }
}

/// Returns the settings as they were just before `moment`, in the order of their names.
pub fn settings_before(targets: &[TargetInfo], moment: UnixMs) -> Vec<SharedSetting> {
    let begun = targets
        .iter()
        .filter(|target| !target.facts.settings.current.is_empty() && target.first_seen < Some(moment));
    let latest = begun.clone().filter_map(|target| target.last_seen).max().map(|last| last.min(moment));
    let mut settings: BTreeMap<String, BTreeMap<String, Vec<String>>> = BTreeMap::new();
    for target in begun.filter(|target| target.last_seen.map(|last| last + LAST_SEEN_WITHIN) >= latest) {
        for (name, value) in target.facts.settings.before(moment) {
            settings.entry(name).or_default().entry(value).or_default().push(target.name.clone());
        }
    }
    settings.into_iter().map(|(name, replicas_by_value)| SharedSetting { name, replicas_by_value }).collect()
}

/// Returns every change that is still kept, newest first.
pub fn reconfigurations(targets: &[TargetInfo]) -> Vec<Reconfiguration> {
    let mut all: Vec<Reconfiguration> = Vec::new();
    for target in targets {
        // A setting that changes a second time does so at another restart.
        let mut own: Vec<Reconfiguration> = Vec::new();
        for change in target.facts.settings.changes.iter().cloned() {
            let continues = |last: &&mut Reconfiguration| {
                change.time - last.time <= ONE_RESTART
                    && last.changes.iter().all(|seen| seen.setting != change.setting)
            };
            match own.last_mut().filter(continues) {
                Some(last) => last.changes.push(change),
                None => own.push(Reconfiguration {
                    time: change.time,
                    replica: target.name.clone(),
                    changes: vec![change],
                }),
            }
        }
        all.append(&mut own);
    }
    all.sort_by_key(|change| std::cmp::Reverse(change.time));
    all
}

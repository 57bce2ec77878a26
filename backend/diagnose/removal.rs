//! Ends the incidents of targets and rules that are gone. Missing data never close an incident, so
//! without this they would stay open for ever.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::replica::ReplicaRules;
use super::rolling::{LastRead, Tick};
use super::tracked_incident::Member;
use super::{Criteria, Detector, IncidentKind, Resolution};
use crate::signal::{Millis, UnixMs};

/// A replica or GPU that goes unread for this long, while the others are read, has been taken away.
const GONE_AFTER_MINUTES: u32 = 5;
const GONE_AFTER: Millis = Millis::minutes(GONE_AFTER_MINUTES as i64);

/// A target as the collector lists it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ListedTarget {
    pub url: String,
    pub is_paused: bool,
    pub is_discovered: bool,
}

impl Detector {
    /// Ends every open incident, because nothing of the endpoint is scraped any more.
    pub fn end_all(&mut self, at: UnixMs, resolution: Resolution) {
        self.incidents.clear_where(|_, _, _| true, at, resolution);
        self.replicas.values_mut().for_each(ReplicaRules::forget_conditions);
        self.regression.interrupt();
        self.breaches.clear();
    }

    /// Ends the incidents of the targets that were paused, removed or given another URL since the last call.
    pub fn sync_targets(&mut self, listed: &BTreeMap<String, ListedTarget>, at: UnixMs) {
        // Just after our own start, discovery may not have listed anything yet.
        let discovery_has_run = listed.values().any(|target| target.is_discovered);
        for (name, before) in std::mem::replace(&mut self.listed, listed.clone()) {
            let resolution = match listed.get(&name) {
                // A pod that had no address has been scheduled.
                Some(now) if now.url != before.url && before.url.is_empty() => Resolution::Recovered,
                Some(now) if now.url != before.url => Resolution::Removed,
                Some(now) if now.is_paused => Resolution::Paused,
                None if discovery_has_run || !before.is_discovered => Resolution::Removed,
                _ => continue,
            };
            let is_ours = |_, key: &str, member: &Member| member.target.as_deref().unwrap_or(key) == name;
            self.incidents.clear_where(is_ours, at, resolution);
            match resolution {
                Resolution::Paused => {
                    self.replicas.get_mut(&name).into_iter().for_each(ReplicaRules::forget_conditions)
                }
                _ => _ = self.replicas.remove(&name),
            }
        }
    }

    /// Forgets the replicas and GPUs that are no longer read, and ends their incidents.
    pub(super) fn drop_departed(&mut self, minute: &Tick) {
        self.minutes_watched = if minute.after_gap { 0 } else { self.minutes_watched.saturating_add(1) };
        self.incidents.forget_closed(minute.at);
        if self.minutes_watched < GONE_AFTER_MINUTES {
            return;
        }
        let gone_since =
            |last_read: &LastRead| last_read.at().filter(|_| last_read.is_overdue(minute.at, GONE_AFTER));
        let incidents = &mut self.incidents;
        self.replicas.retain(|name, rules| {
            let end =
                |last: &UnixMs| incidents.clear_where(|_, key, _| key == name, *last, Resolution::Removed);
            gone_since(&rules.last_read).inspect(end).is_none()
        });
        self.gpus.retain(|uuid, gpu| {
            let is_ours = |_, key: &str, _: &Member| key.rsplit_once(' ').is_some_and(|(gpu, _)| gpu == uuid);
            gone_since(&gpu.last_read)
                .inspect(|last| incidents.clear_where(is_ours, *last, Resolution::Removed))
                .is_none()
        });
    }

    /// Ends the incidents of kinds that are now ignored, and of objectives and rules that were removed.
    pub(super) fn drop_unwanted(&mut self, criteria: &Criteria<'_>, now: UnixMs) {
        let objectives: Vec<String> = criteria.objectives.iter().map(ToString::to_string).collect();
        let rules: Vec<String> = criteria.rules.iter().map(ToString::to_string).collect();
        self.burns.retain(|name, _| objectives.contains(name));
        self.breaches.retain(|name, _| rules.contains(name));
        let is_unwanted = |kind, key: &str, _: &Member| match kind {
            _ if !criteria.reports(kind) => true,
            IncidentKind::SloBurn => !self.burns.contains_key(key),
            IncidentKind::Threshold => !self.breaches.contains_key(key),
            _ => false,
        };
        self.incidents.clear_where(is_unwanted, now, Resolution::Removed);
    }
}

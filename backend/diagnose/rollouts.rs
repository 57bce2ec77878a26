//! Notices when an endpoint's pods are replaced by a new version, and says so once for the whole rollout.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Pods;
use crate::signal::{Millis, Revision, UnixMs};

/// The same news within this time is one rollout, as when prefill and decode pods are updated together.
const SAME_ROLLOUT_WITHIN: Millis = Millis::minutes(10);
/// Owners that have no pods are forgotten once there are this many.
const MAX_OWNERS: usize = 1000;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollouts {
    /// The revisions of each owner's pods, when it last had any.
    revisions: BTreeMap<String, BTreeSet<Revision>>,
    last_look: UnixMs,
    last_note: Option<(UnixMs, String)>,
}

impl Rollouts {
    /// Returns the time and the text of a note for each rollout that has begun since the last call.
    pub fn observe(&mut self, pods: &Pods, now: UnixMs) -> Vec<(UnixMs, String)> {
        let mut present: BTreeMap<&str, BTreeMap<&Revision, UnixMs>> = BTreeMap::new();
        for (pod, revision) in pods.values().filter_map(|pod| Some((pod, pod.revision.as_ref()?))) {
            let first = present.entry(&pod.owner).or_default().entry(revision).or_insert(pod.created);
            *first = pod.created.min(*first);
        }
        if self.revisions.len() > MAX_OWNERS {
            self.revisions.retain(|owner, _| present.contains_key(owner.as_str()));
        }
        let last_look = std::mem::replace(&mut self.last_look, now);
        let mut notes = Vec::new();
        for (owner, revisions) in present {
            let known = self.revisions.insert(owner.to_owned(), revisions.keys().copied().cloned().collect());
            let Some(known) = known else { continue };
            for (revision, created) in revisions.into_iter().filter(|(revision, _)| !known.contains(revision))
            {
                // An image can also be changed in a pod that was created long ago.
                let (at, text) = (created.max(last_look), describe(revision, &known));
                let is_repeat =
                    |(then, said): &(UnixMs, String)| *said == text && at - *then < SAME_ROLLOUT_WITHIN;
                if !self.last_note.as_ref().is_some_and(is_repeat) {
                    notes.push(self.last_note.insert((at, text)).clone());
                }
            }
        }
        notes
    }
}

fn describe(new: &Revision, known: &BTreeSet<Revision>) -> String {
    match known.first() {
        Some(old) if known.iter().all(|known| known.image != new.image) => {
            format!("New image {}, in place of {}", new.image, old.image)
        }
        _ => "Rolling update with the same image".to_owned(),
    }
}

//! Tells the local store who the targets are. Pages ask it that, wherever the numbers lie.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::RemoteHistory;
use super::known_targets::Saved;
use crate::signal::{Append, Facts, Millis, Origin, Role, Sink, UnixMs};

/// How far a live target's `last_seen` may lag.
const SEEN_LAG: Millis = Millis::seconds(10);

/// A target that ended this long before its endpoint's last known scrape was seen to end.
const SEEN_TO_END: Millis = Millis::HOUR;

/// A target that the local store does not know, or whose facts have changed.
struct UnsavedTarget {
    endpoint: String,
    key: String,
    name: String,
    facts: Facts,
}

impl RemoteHistory {
    pub(super) async fn save_targets(&self) -> Result<()> {
        let unsaved = self.unsaved();
        for UnsavedTarget { endpoint, key, name, facts } in &unsaved {
            let stored = self.store.register(endpoint, key, name, Origin::Scraped).await?;
            if stored.facts != *facts {
                let facts = Some(Arc::new(facts.clone()));
                self.store.append(Append {
                    target: stored.target,
                    intervals: Vec::new(),
                    checkpoint: None,
                    facts,
                });
            }
            self.store.retire(stored.target, UnixMs::now());
            if let Some(target) =
                self.endpoints.write().get_mut(endpoint).and_then(|known| known.targets.get_mut(name))
            {
                target.saved = Some(Saved { id: stored.target, facts: facts.clone(), last_seen: None });
            }
        }
        if !unsaved.is_empty() {
            self.store.flush().await?;
        }

        let mut seen = Vec::new();
        for known in self.endpoints.write().values_mut() {
            for target in known.targets.values_mut() {
                // The collector's own machine is read, not scraped, so it has no scrapes to go by.
                let last =
                    if target.facts.role == Role::ThisHost { known.newest } else { target.last_scrape() };
                if let (Some(saved), Some(first), Some(last)) = (&mut target.saved, target.first_seen, last)
                    && saved.last_seen.is_none_or(|before| last - before >= SEEN_LAG)
                {
                    saved.last_seen = Some(last);
                    seen.push((saved.id, first, last));
                }
            }
        }
        if seen.is_empty() { Ok(()) } else { self.store.mark_seen(&seen).await }
    }

    fn unsaved(&self) -> Vec<UnsavedTarget> {
        let mut unsaved = Vec::new();
        for (endpoint, known) in self.endpoints.read().iter() {
            for (name, target) in &known.targets {
                if let Some(key) = &target.key
                    && target.saved.as_ref().is_none_or(|saved| saved.facts != target.facts)
                {
                    let (endpoint, key, name) = (endpoint.clone(), key.clone(), name.clone());
                    unsaved.push(UnsavedTarget { endpoint, key, name, facts: target.facts.clone() });
                }
            }
        }
        unsaved
    }

    /// Gives the endpoint's silent targets whose end the local store does not know. The other silent ones
    /// are forgotten. After our own start, a target may have lived on while we were not running.
    pub(super) async fn ends_unknown(&self, endpoint: &str, just_started: bool) -> Result<Vec<String>> {
        let stored = match self.store.endpoint(endpoint).await? {
            Some(found) => self.store.targets(found.id).await?,
            None => Vec::new(),
        };
        let ends: HashMap<&str, UnixMs> =
            stored.iter().filter_map(|target| Some((target.name.as_str(), target.last_seen?))).collect();
        let watched_until = ends.values().max().copied().unwrap_or_default();
        let is_known = |name: &str| {
            ends.get(name).is_some_and(|end| !just_started || watched_until - *end > SEEN_TO_END)
        };

        let mut endpoints = self.endpoints.write();
        let Some(known) = endpoints.get_mut(endpoint) else { return Ok(Vec::new()) };
        known.targets.retain(|name, target| !(target.is_silent() && is_known(name)));
        Ok(known
            .targets
            .iter()
            .filter(|(_, target)| target.is_silent())
            .map(|(name, _)| name.clone())
            .collect())
    }
}

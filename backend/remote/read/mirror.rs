//! Following the store: which targets it holds, and when they have something new.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::RemoteHistory;
use crate::config::EndpointName;
use crate::remote::client::{Labels, quote, quote_any};
use crate::remote::names;
use crate::signal::{Append, Facts, Millis, Origin, Sink, TimeRange, UnixMs};

const FACTS: [&str; 4] = [names::TARGET_INFO, names::MODEL_INFO, names::GPU_INFO, names::CUSTOM_INFO];

/// Long enough to hold every live target's facts, which are written once a minute.
const RECENT: Millis = Millis::seconds(90);
const FURTHEST_BACK: Millis = Millis::days(400);
/// A collector's clock may be ahead of ours.
const CLOCK_SLACK: Millis = Millis::seconds(20);

/// A backlog may hold targets that came and went before it arrived, so all are listed now and then.
const LIST_ALL_EVERY: Millis = Millis::minutes(10);
const LONGEST_BACKLOG: Millis = Millis::DAY;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// A large fleet's roster is slow to list, and the store has other work.
const PAUSE_PER_TIME_TAKEN: u32 = 4;

impl RemoteHistory {
    pub(in crate::remote) async fn follow(self: Arc<Self>) {
        let mut failing = false;
        loop {
            let started = Instant::now();
            let outcome = self.refresh().await;
            match (&outcome, failing) {
                (Err(error), false) => tracing::warn!("reading from {}: {error:#}", self.api.url),
                (Ok(()), true) => tracing::info!("reading from {} works again", self.api.url),
                _ => {}
            }
            failing = outcome.is_err();
            let pause = if failing { SHORTEST_PAUSE } else { started.elapsed() * PAUSE_PER_TIME_TAKEN };
            tokio::time::sleep(pause.max(SHORTEST_PAUSE)).await;
        }
    }

    /// Learns what has been written since the last time, and at first all that the store holds.
    pub async fn refresh(&self) -> Result<()> {
        let mut listed = self.listed.lock().await;
        let now = UnixMs::now();
        let list_all = listed.is_none_or(|last| now - last > LIST_ALL_EVERY);
        if list_all {
            let from = listed.map_or(now - FURTHEST_BACK, |last| last - LONGEST_BACKLOG);
            let all = self.api.series(&by_name(&FACTS), TimeRange::new(from, now)).await?;
            self.hear(all.iter().map(|labels| (labels, None)));
        }
        let selector = by_name(&[&FACTS[..], &[names::LAST_SCRAPE, names::SCRAPE_INTERVAL]].concat());
        let expression = format!("last_over_time({selector}[{}ms])", (RECENT + CLOCK_SLACK).0);
        let recent = self.api.query(&expression, now + CLOCK_SLACK).await?;
        let changed =
            self.hear(recent.iter().map(|one| (&one.metric, one.points().next().map(|point| point.value))));

        self.save_facts().await?;
        for endpoint in self.roster.write().values_mut() {
            endpoint.forget_the_gone(now, RECENT * 2);
        }
        for name in changed {
            if let Some(endpoint) = self.store.endpoint(&name).await? {
                self.changes.lock().entry(endpoint.id).or_default().send_replace(());
            }
        }
        if list_all {
            *listed = Some(now);
        }
        Ok(())
    }

    /// Gives the endpoints that have a new scrape.
    fn hear<'a>(&self, series: impl Iterator<Item = (&'a Labels, Option<f64>)>) -> Vec<String> {
        let mut roster = self.roster.write();
        let before: HashMap<String, _> =
            roster.iter().map(|(name, known)| (name.clone(), known.scrapes_heard)).collect();
        for (labels, value) in series {
            if let Some(name) = labels.get("endpoint").filter(|name| name.parse::<EndpointName>().is_ok()) {
                roster.entry(name.clone()).or_default().hear(labels, value);
            }
        }
        let changed = roster.iter().filter(|(name, known)| before.get(*name) != Some(&known.scrapes_heard));
        changed.map(|(name, _)| name.clone()).collect()
    }

    /// Pages ask the local store who the targets are, wherever their numbers lie.
    async fn save_facts(&self) -> Result<()> {
        let mut unsaved: Vec<(String, String, String, Facts)> = Vec::new();
        for (endpoint, known) in self.roster.read().iter() {
            for (name, target) in
                known.targets.iter().filter(|(_, one)| one.saved.as_ref() != Some(&one.facts))
            {
                let row = |key: &String| (endpoint.clone(), key.clone(), name.clone(), target.facts.clone());
                unsaved.extend(target.key.as_ref().map(row));
            }
        }
        for (endpoint, key, name, facts) in &unsaved {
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
        }
        if !unsaved.is_empty() {
            self.store.flush().await?;
        }
        let mut roster = self.roster.write();
        for (endpoint, _, name, facts) in unsaved {
            if let Some(target) = roster.get_mut(&endpoint).and_then(|known| known.targets.get_mut(&name)) {
                target.saved = Some(facts);
            }
        }
        Ok(())
    }

    /// For an endpoint that has been silent since before we started. Looks ever further back, as a
    /// long look reads every sample in it.
    pub(super) async fn find_newest(&self, endpoint: &str) -> Result<Option<UnixMs>> {
        for reach in [Millis::HOUR, Millis::DAY, Millis::days(30), FURTHEST_BACK] {
            let expression = format!(
                "max(last_over_time({}{{endpoint={}}}[{}ms]))",
                names::LAST_SCRAPE,
                quote(endpoint),
                reach.0
            );
            let found = self.api.query(&expression, UnixMs::now()).await?;
            if let Some(point) = found.iter().flat_map(|series| series.points()).next() {
                return Ok(Some(UnixMs(point.value as i64)));
            }
        }
        Ok(None)
    }
}

fn by_name(names: &[&str]) -> String {
    format!("{{__name__=~{}}}", quote_any(names.iter().copied()))
}

//! Following the store: which targets it holds, and when they have something new.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::RemoteHistory;
use crate::config::EndpointName;
use crate::remote::client::{Labels, quote, quote_any};
use crate::remote::names;
use crate::signal::{Millis, TimeRange, UnixMs};

const FACTS: [&str; 4] = [names::TARGET_INFO, names::MODEL_INFO, names::GPU_INFO, names::CUSTOM_INFO];

/// Long enough to hold every live target's facts, which are written once a minute.
const RECENT: Millis = Millis::seconds(90);
const FURTHEST_BACK: Millis = Millis::days(400);
/// A collector's clock may be ahead of ours.
const CLOCK_SLACK: Millis = Millis::seconds(20);

/// A backlog may hold targets that came and went before it arrived, so all are listed now and then.
const LIST_ALL_EVERY: Millis = Millis::minutes(10);
const MAX_BACKLOG: Millis = Millis::DAY;

const TARGETS_PER_QUERY: usize = 50;

const MIN_PAUSE: Duration = Duration::from_millis(500);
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
            let pause = if failing { MIN_PAUSE } else { started.elapsed() * PAUSE_PER_TIME_TAKEN };
            tokio::time::sleep(pause.max(MIN_PAUSE)).await;
        }
    }

    /// Learns what has been written since the last time, and at first all that the store holds.
    pub async fn refresh(&self) -> Result<()> {
        let mut listed = self.listed.lock().await;
        let now = UnixMs::now();
        let list_all = listed.is_none_or(|last| now - last > LIST_ALL_EVERY);
        if list_all {
            let from = listed.map_or(now - FURTHEST_BACK, |last| last - MAX_BACKLOG);
            let all = self.api.series(&by_name(&FACTS), TimeRange::new(from, now)).await?;
            self.hear(all.iter().map(|labels| (labels, None)));
        }
        let selector = by_name(&[&FACTS[..], &[names::LAST_SCRAPE, names::SCRAPE_INTERVAL]].concat());
        let changed = self.hear_latest(&selector, RECENT, now).await?;
        if list_all {
            self.find_ends(listed.is_none(), now).await?;
        }

        self.save_targets().await?;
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

    /// Finds the last scrape of targets that ended while we were not looking. That reads every
    /// scrape of theirs, so the local store remembers the answer.
    async fn find_ends(&self, just_started: bool, now: UnixMs) -> Result<()> {
        let names = quote_any([names::LAST_SCRAPE, names::SCRAPE_INTERVAL]);
        let endpoints: Vec<String> = self.roster.read().keys().cloned().collect();
        for endpoint in endpoints {
            for targets in self.ends_unknown(&endpoint, just_started).await?.chunks(TARGETS_PER_QUERY) {
                let (endpoint, targets) = (quote(&endpoint), quote_any(targets.iter().map(String::as_str)));
                let selector = format!("{{__name__=~{names},endpoint={endpoint},target=~{targets}}}");
                match self.hear_latest(&selector, FURTHEST_BACK, now).await {
                    Ok(_) => {}
                    Err(error) => {
                        tracing::warn!("cannot find when some targets of {endpoint} ended: {error:#}")
                    }
                }
            }
        }
        Ok(())
    }

    async fn hear_latest(&self, selector: &str, reach: Millis, now: UnixMs) -> Result<Vec<String>> {
        let expression = format!("last_over_time({selector}[{}ms])", (reach + CLOCK_SLACK).0);
        let all = self.api.query(&expression, now + CLOCK_SLACK).await?;
        Ok(self.hear(all.iter().map(|one| (&one.metric, one.points().next().map(|point| point.value)))))
    }
}

fn by_name(names: &[&str]) -> String {
    format!("{{__name__=~{}}}", quote_any(names.iter().copied()))
}

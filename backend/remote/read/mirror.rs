//! Polls the remote store, to learn which targets it holds and when they have something new.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::RemoteHistory;
use super::fetch::MAX_TARGETS_PER_QUERY;
use crate::config::EndpointName;
use crate::health::{Check, Reason};
use crate::remote::client::{Labels, quote, quote_any};
use crate::remote::names;
use crate::signal::{Millis, TimeRange, UnixMs};

const FACTS: [&str; 4] = [names::TARGET_INFO, names::MODEL_INFO, names::GPU_INFO, names::CUSTOM_INFO];

/// This is long enough to hold every live target's facts, which are written once a minute.
const RECENT: Millis = Millis::seconds(90);
const FURTHEST_BACK: Millis = Millis::days(400);
/// A collector's clock may be ahead of ours.
const CLOCK_SLACK: Millis = Millis::seconds(20);

/// A backlog may hold targets that came and went before it arrived, so all are listed now and then.
const LIST_ALL_EVERY: Millis = Millis::minutes(10);
const MAX_BACKLOG: Millis = Millis::DAY;

/// The service is degraded once the store has failed for this long.
const DEGRADED_AFTER: Duration = Duration::from_secs(10);
const MIN_PAUSE: Duration = Duration::from_millis(500);
/// A large fleet's targets are slow to list, and the store has other work.
const PAUSE_PER_TIME_TAKEN: u32 = 4;

impl RemoteHistory {
    pub(in crate::remote) async fn poll_forever(self: Arc<Self>) {
        let (check, mut failing_since) = (Check::default(), None);
        loop {
            let started = Instant::now();
            let outcome = self.refresh().await;
            match (&outcome, failing_since.is_some()) {
                (Err(error), false) => tracing::warn!("reading from {}: {error:#}", self.api.url),
                (Ok(()), true) => tracing::info!("reading from {} works again", self.api.url),
                _ => {}
            }
            let failing = outcome.is_err();
            failing_since = failing.then(|| failing_since.unwrap_or(started));
            let lasting = outcome
                .err()
                .filter(|_| failing_since.is_some_and(|since| since.elapsed() >= DEGRADED_AFTER));
            check.set(lasting.map(|error| Reason {
                code: "remote_store_unreadable",
                summary: "The remote store cannot be read.".to_owned(),
                detail: format!(
                    "The remote store cannot be read, so no chart or incident is up to date: {error:#}."
                ),
            }));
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
            self.add_series(all.iter().map(|labels| (labels, None)));
        }
        let selector = by_name(&[&FACTS[..], &[names::LAST_SCRAPE, names::SCRAPE_INTERVAL]].concat());
        let changed = self.add_latest(&selector, RECENT, now).await?;
        if list_all {
            self.find_ends(listed.is_none(), now).await?;
        }

        self.save_targets().await?;
        for endpoint in self.endpoints.write().values_mut() {
            endpoint.forget_old_targets(now, RECENT * 2);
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
    fn add_series<'a>(&self, series: impl Iterator<Item = (&'a Labels, Option<f64>)>) -> Vec<String> {
        let mut endpoints = self.endpoints.write();
        let before: HashMap<String, _> =
            endpoints.iter().map(|(name, known)| (name.clone(), known.scrapes_seen)).collect();
        for (labels, value) in series {
            if let Some(name) = labels.get("endpoint").filter(|name| name.parse::<EndpointName>().is_ok()) {
                endpoints.entry(name.clone()).or_default().add_series(labels, value);
            }
        }
        let changed = endpoints.iter().filter(|(name, known)| before.get(*name) != Some(&known.scrapes_seen));
        changed.map(|(name, _)| name.clone()).collect()
    }

    /// Finds the last scrape of targets that ended while we were not looking. That reads every
    /// scrape of theirs, so the local store remembers the answer.
    async fn find_ends(&self, just_started: bool, now: UnixMs) -> Result<()> {
        let names = quote_any([names::LAST_SCRAPE, names::SCRAPE_INTERVAL]);
        let endpoints: Vec<String> = self.endpoints.read().keys().cloned().collect();
        for endpoint in endpoints {
            for targets in self.ends_unknown(&endpoint, just_started).await?.chunks(MAX_TARGETS_PER_QUERY) {
                let (endpoint, targets) = (quote(&endpoint), quote_any(targets.iter().map(String::as_str)));
                let selector = format!("{{__name__=~{names},endpoint={endpoint},target=~{targets}}}");
                match self.add_latest(&selector, FURTHEST_BACK, now).await {
                    Ok(_) => {}
                    Err(error) => {
                        tracing::warn!("cannot find when some targets of {endpoint} ended: {error:#}")
                    }
                }
            }
        }
        Ok(())
    }

    async fn add_latest(&self, selector: &str, reach: Millis, now: UnixMs) -> Result<Vec<String>> {
        let expression = format!("last_over_time({selector}[{}ms])", (reach + CLOCK_SLACK).0);
        let all = self.api.query(&expression, now + CLOCK_SLACK).await?;
        Ok(self.add_series(
            all.iter().map(|series| (&series.metric, series.points().next().map(|point| point.value))),
        ))
    }
}

fn by_name(names: &[&str]) -> String {
    format!("{{__name__=~{}}}", quote_any(names.iter().copied()))
}

//! Finds replicas that are down while nothing can be stored.
//!
//! The rules read the stored history, so they see nothing new during that time. This applies the
//! `down` rule's thresholds to the collector's own view of each target instead.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::Condition;
use crate::alert::message::place;
use crate::collect::{Collector, TargetHealth};
use crate::diagnose::{IncidentKind, Mute, Thresholds};
use crate::dialect::Problem;
use crate::signal::{Failure, TimeRange, UnixMs};
use crate::store::Store;

pub struct Outages {
    store: Store,
    collector: Collector,
    /// Since when each failing target has been seen to fail, by endpoint and then by target.
    failing_since: HashMap<String, HashMap<String, UnixMs>>,
    /// The endpoints that had an outage at the last look.
    reported: BTreeSet<String>,
}

impl Outages {
    pub fn new(store: Store, collector: Collector) -> Self {
        Self { store, collector, failing_since: HashMap::new(), reported: BTreeSet::new() }
    }

    /// Gives one condition for each endpoint that has replicas down. An outage that was found here is
    /// followed to its end, even if storing has resumed.
    pub async fn find(&mut self, thresholds: &Thresholds) -> Vec<Condition> {
        let reported = std::mem::take(&mut self.reported);
        let endpoints = match self.store.write_warning() {
            Some(_) => self.collector.endpoint_names(),
            None => reported.iter().cloned().collect(),
        };
        let (now, before, mut conditions) =
            (UnixMs::now(), std::mem::take(&mut self.failing_since), Vec::new());
        for endpoint in endpoints {
            let Some(health) = self.collector.health(&endpoint) else { continue };
            let (mut down, mut cause, mut start) = (Vec::new(), None, now);
            for (target, problem) in
                health.targets.iter().filter_map(|target| Some((target, outage_of(target)?)))
            {
                let known = before.get(&endpoint).and_then(|targets| targets.get(&target.name));
                let since = known.copied().unwrap_or(now);
                self.failing_since.entry(endpoint.clone()).or_default().insert(target.name.clone(), since);
                let limits = &thresholds.down;
                let patience =
                    if problem.failure == Failure::Timeout { limits.timeouts_after } else { limits.after };
                if now - since >= patience {
                    down.push(target.name.clone());
                    (cause, start) = (Some(&problem.message), start.min(since));
                }
            }
            let Some(cause) = cause else { continue };
            if self.is_muted_or_known(&endpoint, &down, now).await.unwrap_or(false)
                && !reported.contains(&endpoint)
            {
                continue;
            }
            conditions.push(Condition {
                key: format!("down {endpoint}"),
                kind: IncidentKind::Down.name(),
                subject: format!("{} on {}", IncidentKind::Down.title(), place(&endpoint, &down)),
                summary: format!(
                    "No answer: {cause}. Its charts are empty for now, because inferscope cannot store data."
                ),
                endpoint: Some(endpoint.clone()),
                replicas: down,
                since: start,
            });
            self.reported.insert(endpoint);
        }
        conditions
    }

    /// Says whether the endpoint is muted, or these replicas already have a stored incident for being down.
    async fn is_muted_or_known(&self, endpoint: &str, down: &[String], now: UnixMs) -> Result<bool> {
        let Some(endpoint) = self.store.endpoint(endpoint).await? else { return Ok(false) };
        let mutes = self.store.active_policies::<Mute>(endpoint.id).await?;
        let incidents = self.store.incidents(endpoint.id, TimeRange::new(now, now)).await?;
        let known: Vec<_> = incidents
            .iter()
            .filter(|incident| incident.kind == IncidentKind::Down && incident.is_open())
            .collect();
        Ok(mutes.iter().any(|mute| mute.during.contains(now))
            || down.iter().all(|replica| known.iter().any(|incident| incident.replicas.contains(replica))))
    }
}

/// A target that has never answered, or that answers with something other than metrics, is not down.
fn outage_of(target: &TargetHealth) -> Option<&Problem> {
    let is_failing = target.up == Some(false) && target.dialect.is_some();
    target.problem.as_ref().filter(|problem| is_failing && problem.failure != Failure::Setup)
}

//! One round of diagnosis, over every endpoint that is being scraped.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::diagnosis::{DiagnosisInput, targets_of, usual_step};
use super::live::LiveDiagnosis;
use crate::app::App;
use crate::collect::{EndpointHealth, TargetHealth};
use crate::diagnose::{ListedTarget, Pods, Resolution, Thresholds};
use crate::dialect::Profile;
use crate::signal::{EndpointId, Millis, Origin, Sink, UnixMs};
use crate::store::EndpointInfo;

/// A first look at an endpoint goes back this far, which is enough for the baselines.
const FIRST_LOOK: Millis = Millis::DAY;
/// One slow target holds up the judgement of the others for no longer than this.
const MAX_WAIT: Millis = Millis::minutes(2);
/// Data take this long to travel from a collector to a remote store's queries.
const REMOTE_DELAY: Millis = Millis::seconds(20);

/// The rules' state for each endpoint, between rounds.
#[derive(Default)]
pub struct LiveDiagnoses(HashMap<EndpointId, LiveDiagnosis>);

/// What the collector says about an endpoint's scrapes.
#[derive(Clone, Default)]
pub struct ScrapeStatus {
    /// Every scrape before this time has been stored.
    pub until: UnixMs,
    /// Why no more data will come, if the endpoint is paused, removed or scaled to zero.
    pub stopped: Option<Resolution>,
    /// The targets by name, or `None` if they are not known.
    pub targets: Option<BTreeMap<String, ListedTarget>>,
    pub pods: Pods,
}

impl ScrapeStatus {
    /// A scrape is stored under its start, however long it took, and the tracker may hold its counts
    /// back until the next. So the data are complete only up to each target's latest scrape.
    fn of(health: &EndpointHealth, now: UnixMs) -> Self {
        let running = health.targets.iter().filter(|target| !target.paused);
        let is_paused = health.paused || (!health.targets.is_empty() && running.clone().next().is_none());
        let each = running.map(|target| match Profile::of(target.dialect.as_deref()).publication_delay {
            Some(delay) => now - delay,
            None => target.last_scrape.unwrap_or_default().max(now - MAX_WAIT),
        });
        let listed = |target: &TargetHealth| {
            let (url, is_paused, is_discovered) = (target.url.clone(), target.paused, target.discovered);
            (target.name.clone(), ListedTarget { url, is_paused, is_discovered })
        };
        Self {
            until: each.min().unwrap_or(now).min(now),
            stopped: is_paused
                .then_some(Resolution::Paused)
                .or(health.scaled_to_zero.then_some(Resolution::Removed)),
            targets: Some(health.targets.iter().map(listed).collect()),
            pods: health
                .targets
                .iter()
                .filter_map(|target| Some((target.name.clone(), target.pod.clone()?)))
                .collect(),
        }
    }
}

impl LiveDiagnoses {
    pub async fn round(&mut self, app: &App, thresholds: &Thresholds, now: UnixMs) -> Result<()> {
        let visible = if app.remote { now - REMOTE_DELAY } else { now };
        let open = app.store.open_incidents().await?;
        let with_status = |endpoint: EndpointInfo| {
            let status = match app.collector.health(&endpoint.name) {
                Some(health) => ScrapeStatus::of(&health, now),
                // A remote store that is silent about an endpoint may only be down.
                None if app.remote || open.iter().all(|(id, _)| *id != endpoint.id) => return None,
                None => {
                    ScrapeStatus { until: now, stopped: Some(Resolution::Removed), ..ScrapeStatus::default() }
                }
            };
            // With a remote store, other collectors may scrape targets that this one does not list.
            let targets = status.targets.filter(|_| !app.remote);
            Some((endpoint, ScrapeStatus { until: status.until.min(visible), targets, ..status }))
        };
        let live: Vec<_> = app.store.endpoints().await?.into_iter().filter_map(with_status).collect();
        self.0.retain(|id, _| live.iter().any(|(endpoint, _)| endpoint.id == *id));
        app.store.flush().await?;
        for (endpoint, status) in &live {
            if let Err(error) = self.judge_endpoint(app, thresholds, endpoint, status, now).await {
                tracing::warn!("cannot look for incidents of {:?} just now: {error:#}", endpoint.name);
            }
        }
        Ok(())
    }

    /// Judges one endpoint's new data, and stores what is found.
    pub async fn judge_endpoint(
        &mut self,
        app: &App,
        thresholds: &Thresholds,
        endpoint: &EndpointInfo,
        status: &ScrapeStatus,
        now: UnixMs,
    ) -> Result<()> {
        let Some(extent) = app.history.extent(endpoint.id).await? else { return Ok(()) };
        let targets = targets_of(&app.store, endpoint.id, Origin::Scraped).await?;
        let (store, history) = (&app.store, &*app.history);
        let input = DiagnosisInput {
            store,
            history,
            endpoint,
            extent: &extent,
            targets: &targets,
            thresholds,
            pods: &status.pods,
        };
        if let Some(ahead) = self.0.get_mut(&endpoint.id).filter(|diagnosis| diagnosis.is_ahead_of(now)) {
            ahead.save(store, endpoint.id, true, true).await?;
            self.0.remove(&endpoint.id);
        }
        let diagnosis = match self.0.entry(endpoint.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let first_seen =
                    targets.iter().filter_map(|target| target.first_seen).min().unwrap_or_default();
                place.insert(LiveDiagnosis::resume(&input, first_seen.max(now - FIRST_LOOK), now).await?)
            }
        };
        diagnosis.note_pods(&input, now).await?;
        let step = usual_step(&extent);
        let until = status.until.min(extent.newest + step).floor(step);
        if until > diagnosis.judged_until() {
            diagnosis.advance(&input, until).await?;
        }
        if let Some(resolution) = status.stopped {
            diagnosis.end_all(resolution);
        } else if let Some(targets) = &status.targets {
            diagnosis.sync_targets(targets);
        }
        diagnosis.save(store, endpoint.id, true, false).await
    }

    pub async fn save_all(&mut self, app: &App) -> Result<()> {
        for (endpoint, diagnosis) in &mut self.0 {
            diagnosis.save(&app.store, *endpoint, true, true).await?;
        }
        Ok(())
    }
}

//! One look at every endpoint that is being scraped.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;

use super::diagnosis::{Brief, targets_of, usual_step};
use super::live::Follower;
use crate::app::App;
use crate::collect::EndpointHealth;
use crate::diagnose::Thresholds;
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
pub struct Followers(HashMap<EndpointId, Follower>);

/// How far an endpoint's data are complete.
#[derive(Clone, Copy)]
pub struct Settled {
    pub until: UnixMs,
    /// It is paused, removed or scaled to zero, so no data will come to end an incident.
    pub is_resting: bool,
}

impl Settled {
    /// A scrape is stored under its start, however long it took, and the tracker may hold its counts
    /// back until the next. So all is in only up to each target's latest scrape.
    fn of(health: &EndpointHealth, now: UnixMs) -> Self {
        let running = health.targets.iter().filter(|target| !target.paused);
        let is_paused = health.paused || (!health.targets.is_empty() && running.clone().next().is_none());
        let each = running.map(|target| match Profile::of(target.dialect.as_deref()).publication_delay {
            Some(delay) => now - delay,
            None => target.last_scrape.unwrap_or_default().max(now - MAX_WAIT),
        });
        Self { until: each.min().unwrap_or(now).min(now), is_resting: is_paused || health.scaled_to_zero }
    }
}

impl Followers {
    pub async fn round(&mut self, app: &App, thresholds: &Thresholds, now: UnixMs) -> Result<()> {
        let visible = if app.remote { now - REMOTE_DELAY } else { now };
        let open = app.store.open_incidents().await?;
        let settled = |endpoint: EndpointInfo| {
            let settled = match app.collector.health(&endpoint.name) {
                Some(health) => Settled::of(&health, now),
                // A remote store that is silent about an endpoint may only be down.
                None if app.remote || open.iter().all(|(id, _)| *id != endpoint.id) => return None,
                None => Settled { until: now, is_resting: true },
            };
            Some((endpoint, Settled { until: settled.until.min(visible), ..settled }))
        };
        let live: Vec<_> = app.store.endpoints().await?.into_iter().filter_map(settled).collect();
        self.0.retain(|id, _| live.iter().any(|(endpoint, _)| endpoint.id == *id));
        app.store.flush().await?;
        for (endpoint, settled) in &live {
            if let Err(error) = self.follow(app, thresholds, endpoint, *settled, now).await {
                tracing::warn!("cannot look for incidents of {:?} just now: {error:#}", endpoint.name);
            }
        }
        Ok(())
    }

    /// Judges one endpoint's new data, and stores what is found.
    pub async fn follow(
        &mut self,
        app: &App,
        thresholds: &Thresholds,
        endpoint: &EndpointInfo,
        settled: Settled,
        now: UnixMs,
    ) -> Result<()> {
        let Some(extent) = app.history.extent(endpoint.id).await? else { return Ok(()) };
        let targets = targets_of(&app.store, endpoint.id, Origin::Scraped).await?;
        let (store, history) = (&app.store, &*app.history);
        let brief = Brief { store, history, endpoint, extent: &extent, targets: &targets, thresholds };
        if let Some(ahead) = self.0.get_mut(&endpoint.id).filter(|follower| follower.is_ahead_of(now)) {
            ahead.save(store, endpoint.id, true, true).await?;
            self.0.remove(&endpoint.id);
        }
        let follower = match self.0.entry(endpoint.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let first_seen =
                    targets.iter().filter_map(|target| target.first_seen).min().unwrap_or_default();
                place.insert(Follower::resume(&brief, first_seen.max(now - FIRST_LOOK), now).await?)
            }
        };
        let step = usual_step(&extent);
        let until = settled.until.min(extent.newest + step).floor(step);
        if until > follower.judged_until() {
            follower.advance(&brief, until).await?;
        }
        if settled.is_resting {
            follower.dismiss_all();
        }
        follower.save(store, endpoint.id, true, false).await
    }

    pub async fn save_all(&mut self, app: &App) -> Result<()> {
        for (endpoint, follower) in &mut self.0 {
            follower.save(&app.store, *endpoint, true, true).await?;
        }
        Ok(())
    }
}

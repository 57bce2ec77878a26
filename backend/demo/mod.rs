//! The simulated fleet. Its scrapes take the same path as a real engine's.

mod clients;
mod feed;
mod fleet;
mod live;
mod load_tests;
mod past;
mod render;
mod simulation;

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;

pub use clients::Client;
pub use feed::Feed;
pub use fleet::{Story, stories};
pub use render::{Reply, Target};
pub use simulation::{Daily, Engine, Fault, Injection, Scenario, Server, Simulation, Totals, Traffic};

use crate::collect::DEFAULT_INTERVAL;
use crate::config::EndpointSpec;
use crate::signal::{History, Millis, Origin, Sink, TimeRange, UnixMs};
use crate::store::Store;
use crate::usage::{Price, PriceList};
use crate::watch;

/// Simulated before the first scrape, so that it finds the queues filled and the GPUs warm.
const WARM_UP: Millis = Millis::minutes(10);

/// Stores the fleet's past, or what an earlier run left missing of it, and keeps the fleet running
/// on loopback. Gives the endpoints to scrape.
pub async fn start(store: &Store, now: UnixMs) -> Result<Vec<EndpointSpec>> {
    refuse_real_data(store, now).await?;
    let feeds = try_join_all(stories(now).map(|story| store_past(store, story, now))).await?;
    store.compact().await?;

    let mut endpoints = Vec::new();
    for (name, mut feed) in feeds {
        // The time that all this took would be a gap. The last of these scrapes leaves the
        // checkpoint that the live ones continue from.
        feed.run(TimeRange::new(now, UnixMs::now().max(now + Millis(1))), DEFAULT_INTERVAL);
        let recorder = feed.recorder();
        let targets = live::serve(feed.into_simulation(), recorder).await?;
        endpoints.push(EndpointSpec { this_host: Some(false), ..EndpointSpec::new(name.parse()?, targets) });
    }
    store.flush().await?;
    store.flush_requests().await?;
    Ok(endpoints)
}

/// Simulated endpoints must not be added to a real history. A folder that the demo has used before is fine.
async fn refuse_real_data(store: &Store, now: UnixMs) -> Result<()> {
    let stored = store.endpoints().await?;
    let is_stored = |story: &Story| stored.iter().any(|endpoint| endpoint.name == story.endpoint);
    anyhow::ensure!(
        stored.is_empty() || stories(now).iter().all(is_stored),
        "this data folder holds real endpoints, and the demo would add simulated ones to them; \
         give the demo a folder of its own with --data, or unset INFERSCOPE_DATA"
    );
    Ok(())
}

async fn store_past(store: &Store, story: Story, now: UnixMs) -> Result<(&'static str, Feed)> {
    let Story { endpoint: name, mut scenario, notes, objectives, clients, has_load_tests, rate, api_prices } =
        story;
    let endpoint = store.ensure_endpoint(name).await?;
    let stored_until = store.extent(endpoint.id).await?.map(|extent| extent.newest + Millis::SECOND);
    let missing = TimeRange::new(stored_until.unwrap_or_default().clamp(now - past::LENGTH, now), now);
    scenario
        .injections
        .retain(|injection| missing.contains(injection.during.from) || injection.during.contains(now));
    for (at, text) in notes.into_iter().filter(|(at, _)| missing.contains(*at)) {
        store.add_note(endpoint.id, at, text).await?;
    }
    for objective in objectives.iter().filter(|_| stored_until.is_none()) {
        store.add_policy(endpoint.id, objective).await?;
    }
    if store.single_policy::<PriceList>(endpoint.id).await?.is_none() {
        let prices = PriceList::try_from(vec![Price { from: None, rate }])?;
        store.set_single_policy(endpoint.id, Some(&prices)).await?;
        store.set_single_policy(endpoint.id, api_prices.as_ref()).await?;
    }
    if has_load_tests && stored_until.is_none() {
        load_tests::store(store, endpoint.id, &scenario, now).await?;
    }

    let moments = past::scrape_moments(&scenario, missing);
    let simulation = Simulation::new(scenario, missing.from - WARM_UP);
    let mut feed = Feed::new(Arc::new(store.clone()), name, simulation, Origin::Scraped).await?;
    if !clients.is_empty() {
        feed.record_with(Arc::new(
            clients::Recorder::new(store, endpoint.id, clients, missing.from, now).await?,
        ));
    }
    let filled = tokio::task::spawn_blocking(move || {
        feed.scrape_at(&moments);
        feed
    });
    let feed = filled.await?;
    store.flush().await?;
    watch::catch_up(store, endpoint.id).await?;
    Ok((name, feed))
}

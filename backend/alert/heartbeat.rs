//! Calls the heartbeat URL each minute while the service is healthy. A monitor at that URL can then
//! page someone when the calls stop, which covers the failures that we cannot report ourselves.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::sync::watch;

use super::Destinations;
use crate::health::{self, METRICS};
use crate::input::ServiceUrl;
use crate::net::client_builder;

const CALL_EVERY: Duration = Duration::from_secs(60);
/// The first call waits this long, so that the health checks have run once.
const FIRST_CALL_AFTER: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(mut configured: watch::Receiver<Destinations>) {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + FIRST_CALL_AFTER, CALL_EVERY);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        // A reload calls at once, so that a new URL can be tried out.
        tokio::select! {
            _ = ticks.tick() => {}
            Ok(()) = configured.changed() => ticks.reset(),
        }
        let url = configured.borrow().heartbeat.clone();
        if let Some(url) = url.filter(|_| health::reasons().is_empty())
            && let Err(error) = call(&url).await
        {
            METRICS.heartbeat_failures.inc();
            tracing::warn!("the heartbeat URL was not called: {error}");
        }
    }
}

/// No error names the URL, whose path is usually its secret.
async fn call(url: &ServiceUrl) -> Result<()> {
    let client = client_builder(url.expose()).timeout(REQUEST_TIMEOUT).build();
    let client = client.map_err(|_| anyhow!("TLS cannot be set up; install the system's CA certificates"))?;
    let response = client.get(url.expose().clone()).send().await;
    let status = response.map_err(|_| anyhow!("it cannot be reached; check `heartbeat_url`"))?.status();
    ensure!(status.is_success(), "it answered {status}; check `heartbeat_url`");
    Ok(())
}

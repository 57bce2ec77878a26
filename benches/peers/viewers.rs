//! 2,000 replicas at 5 s, with 500 people watching.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use inferscope::collect::SCRAPE_TICK;
use inferscope::signal::{Millis, UnixMs};
use serde::Deserialize;
use tempfile::TempDir;

use crate::fleet::{Fleet, MEASURED, Replica, WARM_UP};
use crate::program::Program;
use crate::report::{Report, quantile};

const ENDPOINTS: usize = 10;
const REPLICAS_EACH: usize = 200;
const VIEWERS: usize = 500;
/// Viewers come this long before the measured window and stay this long after it.
const MARGIN: Duration = Duration::from_secs(4);

/// When a message arrived, and the time of the newest scrape in it.
struct Update {
    arrived: UnixMs,
    newest: UnixMs,
}

pub async fn run(report: &mut Report) -> Result<()> {
    let (fleet, data) = (Fleet::start(ENDPOINTS * REPLICAS_EACH).await?, TempDir::new()?);
    let program = Program::inferscope(data.path(), &fleet.arguments(REPLICAS_EACH, "5s")).await?;
    tokio::time::sleep(WARM_UP - MARGIN).await;

    let from = UnixMs::now() + Millis::from(MARGIN);
    let watch_for = MARGIN + MEASURED + MARGIN;
    let viewers = (0..VIEWERS).map(|viewer| {
        let url =
            format!("ws://{}/api/v1/endpoints/{}/live?page=activity", program.address, viewer % ENDPOINTS);
        tokio::spawn(watch(url, watch_for))
    });
    let viewers = try_join_all(viewers);
    tokio::time::sleep(MARGIN).await;
    let (start, cpu_before) = (Instant::now(), program.cpu_seconds()?);
    tokio::time::sleep(MEASURED).await;
    let cores = (program.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();

    let viewers = viewers.await?;
    let endpoints: Vec<Vec<UnixMs>> = fleet.replicas.chunks(REPLICAS_EACH).map(scrape_times).collect();
    let mut delays = Vec::new();
    for (updates, scrapes) in viewers.into_iter().zip(endpoints.iter().cycle()) {
        delays.extend(delays_ms(&updates?, scrapes, from));
    }
    let work = "2,000 replicas at 5 s with 500 viewers";
    let missed = program.metric("inferscope_scrapes_missed").await?
        + program.metric("inferscope_scrapes_failed").await?;
    report.limit(&format!("{work}: CPU"), "cores", cores, 1.0);
    report.limit(&format!("{work}: peak memory"), "MiB", program.peak_mib()?, 512.0);
    report.limit(&format!("{work}: scrapes missed or failed"), "", missed, 0.0);
    report.limit(&format!("{work}: p99 from scrape to viewer"), "ms", quantile(delays, 0.99), 250.0);
    Ok(())
}

async fn watch(url: String, length: Duration) -> Result<Vec<Update>> {
    #[derive(Deserialize)]
    struct Message {
        newest_ms: Option<UnixMs>,
    }
    let (socket, _) = tokio_tungstenite::connect_async(url).await?;
    let mut messages = std::pin::pin!(socket.take_until(tokio::time::sleep(length)));
    let mut updates = Vec::new();
    while let Some(message) = messages.next().await {
        let (message, arrived) = (message?, UnixMs::now());
        if message.is_text() {
            let Message { newest_ms } = serde_json::from_str(message.to_text()?)?;
            updates
                .push(Update { arrived, newest: newest_ms.context("a message does not say how new it is")? });
        }
    }
    Ok(updates)
}

fn scrape_times(replicas: &[Replica]) -> Vec<UnixMs> {
    let mut times: Vec<UnixMs> = replicas.iter().flat_map(|replica| replica.scrapes.lock().clone()).collect();
    times.sort();
    times
}

/// For each scrape of the measured window, how long after the replica answered a viewer first got data
/// as new as that. The scrapes of one group all have the date of their tick, so an update counts only if it
/// came after the last of them had answered.
fn delays_ms(updates: &[Update], scrapes: &[UnixMs], from: UnixMs) -> impl Iterator<Item = f64> {
    let groups = scrapes.chunk_by(|earlier, later| *later - *earlier < SCRAPE_TICK);
    let measured = groups.filter(move |group| (from..from + Millis::from(MEASURED)).contains(&group[0]));
    measured.flat_map(|group| {
        let (first, last) = (group[0], group[group.len() - 1]);
        let too_old = |update: &Update| update.newest + SCRAPE_TICK <= first || update.arrived < last;
        let first_with_it = updates.get(updates.partition_point(too_old));
        group
            .iter()
            .map(move |at| first_with_it.map_or(f64::INFINITY, |update| (update.arrived - *at).0 as f64))
    })
}

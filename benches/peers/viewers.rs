//! 2,000 replicas at 5 s, with 500 people watching.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use inferscope::signal::{Millis, UnixMs};
use serde::Deserialize;
use tempfile::TempDir;

use crate::fleet::{Fleet, Replica};
use crate::program::Program;
use crate::report::{Report, quantile};

const ENDPOINTS: usize = 10;
const REPLICAS_EACH: usize = 200;
const VIEWERS: usize = 500;
const SETTLING: Millis = Millis::seconds(5);
const MEASURED: Millis = Millis::seconds(60);

/// When a message arrived, and the time of the newest scrape in it.
struct Update {
    arrived: UnixMs,
    newest: UnixMs,
}

pub async fn run(report: &mut Report) -> Result<()> {
    let (fleet, data) = (Fleet::start(ENDPOINTS * REPLICAS_EACH).await?, TempDir::new()?);
    let program = Program::inferscope(data.path(), &fleet.arguments(REPLICAS_EACH, "5s")).await?;
    fleet.each_scraped(2).await;

    let from = UnixMs::now() + SETTLING;
    let watch_for = (SETTLING + MEASURED + SETTLING).to_duration();
    let viewers = (0..VIEWERS).map(|viewer| {
        let url =
            format!("ws://{}/api/v1/endpoints/{}/live?page=activity", program.address, viewer % ENDPOINTS);
        tokio::spawn(watch(url, watch_for))
    });
    let viewers = try_join_all(viewers);
    tokio::time::sleep(SETTLING.to_duration()).await;
    let (start, cpu_before) = (Instant::now(), program.cpu_seconds()?);
    tokio::time::sleep(MEASURED.to_duration()).await;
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

/// For each scrape of the measured minute, how long after the replica answered a viewer first got data
/// as new as that. A scrape is dated when it is due, a moment before the replica answers.
fn delays_ms(updates: &[Update], scrapes: &[UnixMs], from: UnixMs) -> impl Iterator<Item = f64> {
    let measured = scrapes.array_windows().filter(move |[_, at]| (from..from + MEASURED).contains(at));
    measured.map(|[previous, at]| {
        let first_with_it =
            updates.partition_point(|update| update.newest <= *previous || update.arrived < *at);
        updates.get(first_with_it).map_or(f64::INFINITY, |update| (update.arrived - *at).0 as f64)
    })
}

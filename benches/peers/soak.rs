//! A long run in which replicas and model names come and go while people watch and export.
//!
//! It lasts 30 minutes, or as many as the variable `SOAK_MINUTES` says. Memory must stop growing.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use axum::Router;
use axum::extract::Path as UrlPath;
use axum::routing::get;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::program::Program;
use crate::report::Report;
use crate::traffic::replayed_bodies;

const REPLICAS: u64 = 100;
/// One replica is replaced this often, and each new replica serves a model with a new name.
const REPLACED_EVERY: Duration = Duration::from_secs(3);
const VIEWERS: usize = 20;

pub async fn run(report: &mut Report) -> Result<()> {
    let minutes: f64 = std::env::var("SOAK_MINUTES").map_or(Ok(30.0), |minutes| minutes.parse())?;
    let (folder, start, bodies) = (TempDir::new()?, Instant::now(), replayed_bodies()?);
    let metrics = get(async move |UrlPath(replica): UrlPath<u64>| {
        let born = REPLACED_EVERY * replica.saturating_sub(REPLICAS) as u32;
        let scrape = (start.elapsed().saturating_sub(born).as_secs() / 5) as usize;
        bodies[scrape.min(bodies.len() - 1)]
            .replace("model_name=\"", &format!("model_name=\"adapter-{replica}-"))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let engines = listener.local_addr()?.to_string();
    let routes = Router::new().route("/{replica}/metrics", metrics);
    let _engines =
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));

    let (config, targets) = (folder.path().join("soak.toml"), folder.path().join("targets.json"));
    std::fs::write(&config, "[[endpoint]]\nname = 'soak'\n[[endpoint.discover]]\nfile = 'targets.json'")?;
    list_replicas(&targets, &engines, 0)?;
    let program =
        Program::inferscope(&folder.path().join("data"), &[format!("--config={}", config.display())]).await?;

    let measuring = async {
        let mut memory = Vec::new();
        for third in 1..=3 {
            sleep(Duration::from_secs_f64(minutes * 20.0)).await;
            memory.push(program.resident_mib()?);
            let work = format!("Soak: memory after {:.0} minutes", minutes * f64::from(third) / 3.0);
            report.limit(&work, "MiB", program.resident_mib()?, 512.0);
        }
        report.growth("Soak: memory at the end", "MiB", memory[2], ("two thirds in", memory[1]), 1.25);
        report.limit("Soak: peak memory", "MiB", program.peak_mib()?, 512.0);
        report.limit("Soak: scrapes missed", "", program.metric("inferscope_scrapes_missed").await?, 0.0);
        Ok(())
    };
    tokio::select! {
        measured = measuring => measured,
        failure = replace_replicas(&targets, &engines) => failure,
        failure = browse(&program) => failure,
        failure = try_join_all((0..VIEWERS).map(|viewer| watch(&program, viewer))) => failure.map(drop),
    }
}

fn list_replicas(file: &Path, engines: &str, first: u64) -> Result<()> {
    let group = |replica| serde_json::json!({"targets": [engines], "labels": {"__metrics_path__": format!("/{replica}/metrics")}});
    let unfinished = file.with_extension("new");
    std::fs::write(&unfinished, serde_json::to_vec(&Vec::from_iter((first..first + REPLICAS).map(group)))?)?;
    Ok(std::fs::rename(unfinished, file)?)
}

async fn replace_replicas(file: &Path, engines: &str) -> Result<()> {
    for first in 1.. {
        sleep(REPLACED_EVERY).await;
        list_replicas(file, engines, first)?;
    }
    Ok(())
}

/// Opens a page or downloads an export every two seconds.
async fn browse(program: &Program) -> Result<()> {
    let visits = [
        ("/", ""),
        ("/endpoints/soak", "replica"),
        ("/endpoints/soak", "model"),
        ("/endpoints/soak/replicas", ""),
        ("/api/v1/endpoints/soak/export.csv", "replica"),
        ("/api/v1/endpoints/soak/summary", "model"),
    ];
    for (path, by) in visits.iter().cycle() {
        sleep(Duration::from_secs(2)).await;
        let query = [("from", "now-1h".to_owned()), ("step", "1m".to_owned()), ("by", (*by).to_owned())];
        program.get(path, &query).await?.bytes().await?;
    }
    Ok(())
}

/// Follows a live page for a minute, leaves, and comes back.
async fn watch(program: &Program, viewer: usize) -> Result<()> {
    let range = ["15m", "1h"][viewer % 2];
    let url = format!("ws://{}/api/v1/endpoints/soak/live?page=activity&from=now-{range}", program.address);
    loop {
        let (socket, _) = tokio_tungstenite::connect_async(&url).await?;
        if socket.take_until(sleep(Duration::from_secs(60))).count().await == 0 {
            bail!("a viewer was sent nothing for a minute");
        }
    }
}

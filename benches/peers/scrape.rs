//! CPU and memory while scraping 200 replicas each second.

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::fleet::{Fleet, MEASURED, WARM_UP};
use crate::program::Program;
use crate::report::Report;

const REPLICAS: usize = 200;

#[derive(Clone, Copy)]
enum Scraper {
    Inferscope,
    /// As the image and the systemd unit run it.
    InferscopeOnOneHeap,
    Prometheus,
    VictoriaMetrics,
}

struct Cost {
    cpu_us_per_scrape: f64,
    peak_mib: f64,
}

pub async fn run(report: &mut Report) -> Result<()> {
    // Together they take about half of two cores, and whatever else the machine does affects all alike.
    let (ours, one_heap, tenth, prometheus, victoria) = tokio::try_join!(
        measure(Scraper::Inferscope, REPLICAS),
        measure(Scraper::InferscopeOnOneHeap, REPLICAS),
        measure(Scraper::Inferscope, REPLICAS / 10),
        measure(Scraper::Prometheus, REPLICAS),
        measure(Scraper::VictoriaMetrics, REPLICAS),
    )?;
    let peers = [("Prometheus", prometheus), ("VictoriaMetrics", victoria)];
    let cpu = peers.each_ref().map(|(name, cost)| (*name, cost.cpu_us_per_scrape));
    report.ratio("CPU per scrape, 200 replicas each second", "µs", ours.cpu_us_per_scrape, &cpu, 5.0);
    let memory = peers.each_ref().map(|(name, cost)| (*name, cost.peak_mib));
    report.ratio("Peak memory, the same run", "MiB", ours.peak_mib, &memory, 4.0);
    report.ratio("The same with `MALLOC_ARENA_MAX=1`", "MiB", one_heap.peak_mib, &memory, 4.0);

    let (work, base) = ("Ten times the replicas", "20 replicas");
    report.growth(
        &format!("{work}: CPU per scrape"),
        "µs",
        ours.cpu_us_per_scrape,
        (base, tenth.cpu_us_per_scrape),
        1.0,
    );
    report.growth(&format!("{work}: peak memory"), "MiB", ours.peak_mib, (base, tenth.peak_mib), 10.0);
    Ok(())
}

async fn measure(scraper: Scraper, replicas: usize) -> Result<Cost> {
    let (fleet, folder) = (Fleet::start(replicas).await?, TempDir::new()?);
    let (data, config) = (folder.path().join("data"), folder.path().join("scrape.yml"));
    let targets: Vec<_> = fleet.replicas.iter().map(|replica| replica.address).collect();
    let job = json!({"job_name": "vllm", "scrape_interval": "1s", "static_configs": [{"targets": targets}]});
    std::fs::write(&config, serde_norway::to_string(&json!({"scrape_configs": [job]}))?)?;
    let program = match scraper {
        Scraper::Inferscope => Program::inferscope(&data, &fleet.arguments(replicas, "1s")).await?,
        Scraper::InferscopeOnOneHeap => {
            Program::inferscope_with(&data, &fleet.arguments(replicas, "1s"), &[("MALLOC_ARENA_MAX", "1")])
                .await?
        }
        Scraper::Prometheus => Program::prometheus(&data, &config).await?,
        Scraper::VictoriaMetrics => Program::victoria_metrics(&data, Some(&config)).await?,
    };

    tokio::time::sleep(WARM_UP).await;
    let (cpu_before, scrapes_before) = (program.cpu_seconds()?, fleet.scrapes());
    tokio::time::sleep(MEASURED).await;
    let (cpu, scrapes) = (program.cpu_seconds()? - cpu_before, fleet.scrapes() - scrapes_before);
    let cost = Cost { cpu_us_per_scrape: cpu * 1e6 / scrapes as f64, peak_mib: program.peak_mib()? };

    // A scrape that was not understood would be cheap.
    let (path, query, pointer) = match scraper {
        Scraper::Inferscope | Scraper::InferscopeOnOneHeap => {
            ("/api/v1/endpoints/0/summary", "", "/output_tokens")
        }
        _ => ("/api/v1/query", "sum(vllm:generation_tokens_total)", "/data/result/0/value/1"),
    };
    let reply: serde_json::Value = program.get(path, &[("query", query.to_owned())]).await?.json().await?;
    ensure!(reply.pointer(pointer).is_some_and(|tokens| !tokens.is_null()), "no tokens were stored: {reply}");
    Ok(cost)
}

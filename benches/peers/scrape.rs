//! CPU and memory while scraping 200 replicas each second, and while scraping one at the default interval.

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
    Prometheus,
    VictoriaMetrics,
}

struct Cost {
    cpu_us_per_scrape: f64,
    cores: f64,
    peak_mib: f64,
}

pub async fn run(report: &mut Report) -> Result<()> {
    // Together they take about half of two cores, and whatever else the machine does affects all alike.
    let (ours, tenth, one, prometheus, victoria) = tokio::try_join!(
        measure(Scraper::Inferscope, REPLICAS),
        measure(Scraper::Inferscope, REPLICAS / 10),
        measure_one_engine(),
        measure(Scraper::Prometheus, REPLICAS),
        measure(Scraper::VictoriaMetrics, REPLICAS),
    )?;
    let peers = [("Prometheus", prometheus), ("VictoriaMetrics", victoria)];
    let cpu = peers.each_ref().map(|(name, cost)| (*name, cost.cpu_us_per_scrape));
    report.ratio("CPU per scrape, 200 replicas each second", "µs", ours.cpu_us_per_scrape, &cpu, 6.0);
    let memory = peers.each_ref().map(|(name, cost)| (*name, cost.peak_mib));
    report.ratio("Peak memory, the same run", "MiB", ours.peak_mib, &memory, 5.0);
    let work = "One engine at the default interval, nobody watching";
    report.limit(&format!("{work}: CPU"), "% of a core", one.cores * 100.0, 0.2);
    report.limit(&format!("{work}: peak memory"), "MiB", one.peak_mib, 40.0);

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
        Scraper::Prometheus => Program::prometheus(&data, &config).await?,
        Scraper::VictoriaMetrics => Program::victoria_metrics(&data, Some(&config)).await?,
    };

    cost_of(&program, scraper, &fleet).await
}

async fn measure_one_engine() -> Result<Cost> {
    let (fleet, data) = (Fleet::start(1).await?, TempDir::new()?);
    let program = Program::inferscope(data.path(), &[format!("0={}", fleet.replicas[0].address)]).await?;
    cost_of(&program, Scraper::Inferscope, &fleet).await
}

async fn cost_of(program: &Program, scraper: Scraper, fleet: &Fleet) -> Result<Cost> {
    tokio::time::sleep(WARM_UP).await;
    let (cpu_before, scrapes_before) = (program.cpu_seconds()?, fleet.scrapes());
    tokio::time::sleep(MEASURED).await;
    let (cpu, scrapes) = (program.cpu_seconds()? - cpu_before, fleet.scrapes() - scrapes_before);
    let cost = Cost {
        cpu_us_per_scrape: cpu * 1e6 / scrapes as f64,
        cores: cpu / MEASURED.as_secs_f64(),
        peak_mib: program.peak_mib()?,
    };

    // A scrape that was not understood would be cheap.
    let (path, query, pointer) = match scraper {
        Scraper::Inferscope => ("/api/v1/endpoints/0/summary", "", "/output_tokens"),
        _ => ("/api/v1/query", "sum(vllm:generation_tokens_total)", "/data/result/0/value/1"),
    };
    let reply: serde_json::Value = program.get(path, &[("query", query.to_owned())]).await?.json().await?;
    ensure!(reply.pointer(pointer).is_some_and(|tokens| !tokens.is_null()), "no tokens were stored: {reply}");
    Ok(cost)
}

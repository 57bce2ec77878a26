//! A CSV of 14 days at 5 s, while the same server scrapes and stores.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use inferscope::signal::{Millis, UnixMs};
use serde_json::Value;

use crate::fleet::Fleet;
use crate::history::{ENDPOINT, Histories, History};
use crate::program::Program;
use crate::report::{MIB, Report, milliseconds_since};
use crate::traffic::INTERVAL;

/// An hour short of 14 days, which retention leaves whole for as long as the benchmark runs.
const LENGTH: Millis = Millis::hours(14 * 24 - 1);

struct Download {
    first_byte_ms: f64,
    seconds: f64,
    mib: f64,
    peak_mib: f64,
}

pub async fn run(report: &mut Report, histories: &Histories) -> Result<()> {
    let (data, fleet) = (histories.folder(History::Years).await?, Fleet::start(1).await?);
    let program = Program::inferscope(&data, &fleet.arguments(1, "1s")).await?;
    fleet.each_scraped(3).await;

    let tenth = download(&program, histories.end, INTERVAL * (LENGTH.0 / INTERVAL.0 / 10)).await?;
    let mut longest_wait_ms = 0.0;
    let whole = tokio::select! {
        whole = download(&program, histories.end, LENGTH) => whole?,
        failure = watch_writes(&program, &fleet, &mut longest_wait_ms) => return failure,
    };
    let (work, base) = ("CSV of 14 days at 5 s", "a tenth of it");
    report.note(&format!("{work}: size"), "MiB", whole.mib);
    report.limit(&format!("{work}: first byte"), "ms", whole.first_byte_ms, 100.0);
    report.growth(&format!("{work}: time"), "s", whole.seconds, (base, tenth.seconds), 11.0);
    report.growth(&format!("{work}: peak memory"), "MiB", whole.peak_mib, (base, tenth.peak_mib), 1.5);
    report.limit(&format!("{work}: longest wait of a scrape to be stored"), "ms", longest_wait_ms, 1000.0);
    Ok(())
}

async fn download(program: &Program, end: UnixMs, length: Millis) -> Result<Download> {
    let to = end.floor(INTERVAL);
    let query = [("from", (to - length).to_string()), ("to", to.to_string()), ("step", INTERVAL.to_string())];
    let start = Instant::now();
    let mut response = program.get(&format!("/api/v1/endpoints/{ENDPOINT}/export.csv"), &query).await?;
    let (mut first_byte_ms, mut bytes, mut lines) = (None, 0, 0);
    while let Some(chunk) = response.chunk().await? {
        first_byte_ms.get_or_insert_with(|| milliseconds_since(start));
        bytes += chunk.len();
        lines += memchr::memchr_iter(b'\n', &chunk).count() as i64;
    }
    ensure!(lines == 1 + length.0 / INTERVAL.0, "the CSV of {length} has {lines} lines");
    Ok(Download {
        first_byte_ms: first_byte_ms.context("the CSV is empty")?,
        seconds: start.elapsed().as_secs_f64(),
        mib: bytes as f64 / MIB,
        peak_mib: program.peak_mib()?,
    })
}

/// Times each of the live replica's scrapes until it can be read. Returns only on failure.
async fn watch_writes(program: &Program, fleet: &Fleet, longest_ms: &mut f64) -> Result<()> {
    for scrape in fleet.scrapes().. {
        fleet.each_scraped(scrape + 1).await;
        let at = fleet.replicas[0].scrapes.lock()[scrape];
        let around =
            [("from", at - Millis(500)), ("to", at + Millis(500))].map(|(key, time)| (key, time.to_string()));
        while program.get("/api/v1/endpoints/0/summary", &around).await?.json::<Value>().await?["up"]
            .is_null()
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
            *longest_ms = longest_ms.max((UnixMs::now() - at).0 as f64);
        }
        *longest_ms = longest_ms.max((UnixMs::now() - at).0 as f64);
    }
    Ok(())
}

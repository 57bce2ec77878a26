//! Many viewers of large views at once. Memory must stay bounded, and health checks and scrapes on time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use inferscope::signal::{Millis, UnixMs};
use tempfile::TempDir;

use crate::fleet::Fleet;
use crate::history::{ENDPOINT, Histories, History};
use crate::program::Program;
use crate::report::{Report, milliseconds_since, quantile};

const MAX_MEMORY_MIB: f64 = 512.0;
const MAX_HEALTH_CHECK_MS: f64 = 100.0;
/// Ten times the replicas may cost this many times as much.
const MAX_GROWTH: f64 = 12.0;

/// 2,000 live replicas, whose Replicas tab and `by=replica` page 32 clients load at once.
pub async fn replica_pages(report: &mut Report) -> Result<()> {
    let mut page_ms = Vec::new();
    for replicas in [200, 2_000] {
        let (fleet, data) = (Fleet::start(replicas).await?, TempDir::new()?);
        let program = Program::inferscope(data.path(), &fleet.arguments(replicas, "5s")).await?;
        fleet.each_scraped(3).await;
        // Each client has a range of its own, so that no two share a reply.
        let load = async |client: usize| {
            let (path, by) = [("/endpoints/0/replicas", ""), ("/endpoints/0", "replica")][client % 2];
            let query = [("from", format!("now-{}s", 3600 - client)), ("by", by.to_owned())];
            anyhow::Ok(program.get(path, &query).await?.bytes().await?.len())
        };
        let start = Instant::now();
        load(0).await?;
        page_ms.push(milliseconds_since(start));
        let work = format!("32 clients on the pages of {replicas} replicas");
        measure(report, &work, &program, try_join_all((0..32).map(load))).await?;
    }
    let base = ("200 replicas", page_ms[0]);
    report.growth("The Replicas tab of 2,000 replicas", "ms", page_ms[1], base, MAX_GROWTH);
    Ok(())
}

/// 50 loads at once of the front page of 500 endpoints.
pub async fn front_pages(report: &mut Report) -> Result<()> {
    let histories = Histories::new()?;
    let program = Program::inferscope(&histories.folder(History::Endpoints).await?, &[]).await?;
    let (work, start) = ("50 loads of the front page of 500 endpoints", Instant::now());
    let load = async |_| {
        program.get("/", &[]).await?.bytes().await?;
        anyhow::Ok(start.elapsed().as_secs_f64())
    };
    let seconds = measure(report, work, &program, try_join_all((0..50).map(load))).await?;
    report.limit(&format!("{work}: the slowest"), "s", quantile(seconds, 0.999), 3.0);
    Ok(())
}

/// 1,900 WebSockets, each of which follows an Activity page with a range of its own.
pub async fn sockets(report: &mut Report) -> Result<()> {
    let (histories, fleet) = (Histories::new()?, Fleet::start(1).await?);
    let target = format!("{ENDPOINT}=http://{}", fleet.replicas[0].address);
    let program = Program::inferscope(&histories.folder(History::Replicas(1)).await?, &[target]).await?;
    let open = async |viewer: usize| {
        let url = format!("ws://{}/api/v1/endpoints/{ENDPOINT}/live", program.address);
        let (mut socket, _) =
            tokio_tungstenite::connect_async(format!("{url}?page=activity&from=now-{}s", 900 + viewer))
                .await?;
        while !socket.next().await.transpose()?.is_none_or(|message| message.is_text()) {}
        anyhow::Ok(socket)
    };
    let (work, start) = ("1,900 sockets with a range each", Instant::now());
    measure(report, work, &program, try_join_all((0..1_900).map(open))).await?;
    report.note(&format!("{work}: until each has its page"), "s", start.elapsed().as_secs_f64());
    Ok(())
}

/// A CSV by replica of 200 and of 2,000 replicas, and 16 clients that stop reading one.
pub async fn exports(report: &mut Report, histories: &Histories) -> Result<()> {
    let (csv, mut row_micros) = (format!("/api/v1/endpoints/{ENDPOINT}/export.csv"), Vec::new());
    let query = |length: Millis, to: UnixMs| {
        let range = [("from", (to - length).to_string()), ("to", to.to_string())];
        [range.to_vec(), vec![("step", "5s".to_owned()), ("by", "replica".to_owned())]].concat()
    };
    for replicas in [200, 2_000] {
        let program = Program::inferscope(&histories.folder(History::Replicas(replicas)).await?, &[]).await?;
        let start = Instant::now();
        let text = program.get(&csv, &query(Millis::minutes(5), histories.end)).await?.bytes().await?;
        let rows = memchr::memchr_iter(b'\n', &text).count() as u64 - 1;
        ensure!(rows == 60 * replicas, "the CSV of {replicas} replicas has {rows} rows");
        row_micros.push(milliseconds_since(start) * 1000.0 / rows as f64);

        let long = query(Millis::HOUR, histories.end + Millis::minutes(55));
        let stall = async {
            let stalled = try_join_all((0..16).map(|_| program.get(&csv, &long))).await?;
            let summary = format!("/api/v1/endpoints/{ENDPOINT}/summary");
            program.get(&summary, &[("by", "replica".to_owned())]).await?.bytes().await?;
            tokio::time::sleep(Duration::from_secs(5)).await;
            anyhow::Ok(stalled)
        };
        measure(report, &format!("16 stalled exports of {replicas} replicas"), &program, stall).await?;
    }
    let base = ("200 replicas", row_micros[0]);
    report.growth(
        "A row of a CSV by replica, of 2,000 replicas",
        "µs",
        row_micros[1],
        base,
        MAX_GROWTH / 10.0,
    );
    Ok(())
}

/// Runs the load while it times `/healthz`, and reports that time, the memory and the missed scrapes.
async fn measure<T>(
    report: &mut Report,
    work: &str,
    program: &Program,
    load: impl Future<Output = Result<T>>,
) -> Result<T> {
    let missed_before = program.metric("inferscope_scrapes_missed").await?;
    // The checks have a task of their own, so that the load's work in this process does not delay them.
    let (stop, url) =
        (tokio_util::sync::CancellationToken::new(), format!("http://{}/healthz", program.address));
    let checks = tokio::spawn(slowest_health_check_ms(url, stop.clone()));
    let outcome = load.await;
    stop.cancel();
    let (outcome, slowest) = (outcome?, checks.await??);
    let missed = program.metric("inferscope_scrapes_missed").await? - missed_before;
    report.limit(&format!("{work}: peak memory"), "MiB", program.peak_mib()?, MAX_MEMORY_MIB);
    report.note(&format!("{work}: memory at the end"), "MiB", program.resident_mib()?);
    report.limit(&format!("{work}: slowest `/healthz`"), "ms", slowest, MAX_HEALTH_CHECK_MS);
    report.limit(&format!("{work}: scrapes missed"), "", missed, 0.0);
    Ok(outcome)
}

async fn slowest_health_check_ms(url: String, stop: tokio_util::sync::CancellationToken) -> Result<f64> {
    let (client, mut slowest) = (reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?, 0.0_f64);
    while !stop.is_cancelled() {
        let start = Instant::now();
        client.get(&url).send().await?.error_for_status()?.bytes().await?;
        slowest = slowest.max(milliseconds_since(start));
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(slowest)
}

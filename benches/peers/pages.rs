//! Whole Activity pages, against one replica's last hour.

use anyhow::{Result, ensure};
use inferscope::signal::{Millis, UnixMs};

use crate::history::{ENDPOINT, Histories, History};
use crate::program::Program;
use crate::report::{Report, median_ms};
use crate::traffic::INTERVAL;

const RANGES: [Millis; 7] = [
    Millis::hours(6),
    Millis::DAY,
    Millis::days(7),
    Millis::days(30),
    Millis::days(90),
    Millis::days(365),
    Millis::days(730),
];

pub async fn run(report: &mut Report, histories: &Histories) -> Result<()> {
    let serve = async |history| Program::inferscope(&histories.folder(history).await?, &[]).await;
    let week = serve(History::Week).await?;
    let (week_ms, week_mib) = (page_ms(&week, histories.end, Millis::HOUR).await?, week.peak_mib()?);
    drop(week);

    let years = serve(History::Years).await?;
    let hour = ("1 h page", page_ms(&years, histories.end, Millis::HOUR).await?);
    let (work, base) = ("A hundred times the history", "7 days stored");
    report.growth(&format!("{work}: the 1 h page"), "ms", hour.1, (base, week_ms), 10.0);
    report.growth(&format!("{work}: peak memory"), "MiB", years.peak_mib()?, (base, week_mib), 10.0);
    for length in RANGES {
        let took = page_ms(&years, histories.end, length).await?;
        report.growth(&format!("A whole page for {length}"), "ms", took, hour, 3.0);
    }
    drop(years);

    let fleet = serve(History::Fleet).await?;
    let took = page_ms(&fleet, histories.end, Millis::HOUR).await?;
    report.growth("A whole 1 h page for 200 replicas", "ms", took, hour, 3.0);
    let took = page_ms(&fleet, histories.end - Millis::SECOND, Millis::HOUR).await?;
    report.growth("The same, with ends that are not multiples of 5 s", "ms", took, hour, 3.0);
    let took = median_ms(async |round| {
        let to = histories.end - Millis::SECOND - INTERVAL * round;
        let query = [("from", (to - Millis::HOUR).to_string()), ("to", to.to_string())];
        fleet.get(&format!("/api/v1/endpoints/{ENDPOINT}/summary"), &query).await?.bytes().await?;
        Ok(())
    });
    report.note("The exact `summary` of such a range", "ms", took.await?);
    Ok(())
}

async fn page_ms(program: &Program, end: UnixMs, length: Millis) -> Result<f64> {
    median_ms(async |round| {
        // Each round has a range of its own, so that no cache can answer it.
        let to = end - INTERVAL * round;
        let query = [("from", (to - length).to_string()), ("to", to.to_string())];
        let page = program.get(&format!("/endpoints/{ENDPOINT}"), &query).await?.text().await?;
        ensure!(page.matches("<svg").count() >= 10, "the page for {length} has no charts");
        Ok(())
    })
    .await
}

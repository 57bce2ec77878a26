//! inferscope beside Prometheus and VictoriaMetrics, on the same input in the same run.
//!
//! `cargo bench` runs every part and `cargo bench -- view csv` only those named. It needs Linux, and
//! `prometheus` and `victoria-metrics` on the PATH. `docs/performance.md` gives the method.

mod csv;
mod fleet;
mod history;
mod kubernetes;
mod load;
mod model_names;
mod overload;
mod pages;
mod percentiles;
mod program;
mod report;
mod requests;
mod scrape;
mod soak;
mod traffic;
mod usage;
mod viewers;
mod week;

use anyhow::{Result, ensure};

use history::Histories;
use report::Report;

const PARTS: &[&str] = &[
    "scrape",
    "load",
    "disk",
    "view",
    "pages",
    "usage",
    "viewers",
    "csv",
    "tap",
    "records",
    "percentiles",
    "replica-pages",
    "front-pages",
    "sockets",
    "exports",
    "model-names",
    "kubernetes",
    "soak",
];

#[tokio::main]
async fn main() -> Result<()> {
    // Cargo passes `--bench`, except under `cargo test --all-targets`.
    let (flags, named): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    ensure!(named.iter().all(|name| PARTS.contains(&name.as_str())), "the parts are {}", PARTS.join(", "));
    let wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    rlimit::increase_nofile_limit(u64::MAX)?;

    let (mut report, histories) = (Report::default(), Histories::new()?);
    if wanted("scrape") {
        scrape::run(&mut report).await?;
    }
    if wanted("disk") || wanted("view") {
        week::run(&mut report, &histories).await?;
    }
    if wanted("pages") {
        pages::run(&mut report, &histories).await?;
    }
    if wanted("usage") {
        usage::run(&mut report).await?;
    }
    if wanted("viewers") {
        viewers::run(&mut report).await?;
    }
    if wanted("csv") {
        csv::run(&mut report, &histories).await?;
    }
    if wanted("tap") {
        requests::tap(&mut report).await?;
    }
    if wanted("records") {
        requests::records(&mut report).await?;
    }
    if wanted("percentiles") {
        percentiles::run(&mut report)?;
    }
    if wanted("replica-pages") {
        overload::replica_pages(&mut report).await?;
    }
    if wanted("front-pages") {
        overload::front_pages(&mut report).await?;
    }
    if wanted("sockets") {
        overload::sockets(&mut report).await?;
    }
    if wanted("exports") {
        overload::exports(&mut report, &histories).await?;
    }
    if wanted("model-names") {
        model_names::run(&mut report).await?;
    }
    if wanted("kubernetes") {
        kubernetes::run(&mut report).await?;
    }
    // The soak takes half an hour, so it runs only when it is named.
    if named.iter().any(|name| name == "soak") {
        soak::run(&mut report).await?;
    }
    if wanted("load") {
        load::run(&mut report).await?;
    }
    print!("\n{report}");
    Ok(())
}

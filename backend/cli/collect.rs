//! `inferscope collect`.

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::platform_data_folder;
use super::scraping::{ScrapeArguments, Settings};
use super::signals::{Request, Signals};
use crate::collect::Collector;
use crate::config::Source;
use crate::remote::{Shard, Spool};
use crate::store::{Open, Store};

/// Scrape a share of the targets into a Prometheus-compatible store, with no pages
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscope collect llama=gpu-1:8000 --store http://victoria:8428
  inferscope collect --config fleet.toml --store http://victoria:8428 --shard 0/2 --data spool-0")]
pub struct Arguments {
    /// Scrape only share I of N, counted from 0. Give every collector the same targets
    #[arg(long, env = "INFERSCOPE_SHARD", value_name = "I/N", default_value = "0/1")]
    shard: Shard,
    #[command(flatten)]
    scraping: ScrapeArguments,
}

pub async fn run(Arguments { shard, scraping }: Arguments) -> Result<()> {
    let Settings { endpoints, interval, data, remote, file, .. } = scraping.load()?;
    ensure!(remote.is_given(), "name the store to write to, such as --store http://localhost:8428");
    ensure!(
        !endpoints.is_empty(),
        "there is nothing to scrape; give URLs, or a --config file with endpoints"
    );
    // The default folder differs from a server's, because both may run on the same machine.
    let data = data.map_or_else(|| platform_data_folder().map(|all| all.join(shard.folder_name())), Ok)?;
    let mut signals = Signals::listen()?;
    let store = Store::open(&data, Open::Server(file.retention)).await?;
    let shutdown = CancellationToken::new();
    let spool = Spool::open(&remote, &store, shard, &shutdown).await?;
    tracing::info!("collecting shard {shard}, with a spool in {}", data.display());

    let collector = Collector::new(spool.clone(), interval)
        .with_shard_filter(move |endpoint, key| shard.owns(endpoint, key));
    collector.apply(Source::Config, endpoints).await?;
    while signals.next().await == Request::Reload {
        let reload = async {
            let settings = scraping.load()?;
            collector.set_default_interval(settings.interval);
            collector.apply(Source::Config, settings.endpoints).await
        };
        match reload.await {
            Ok(()) => tracing::info!("the endpoints were reloaded"),
            Err(error) => tracing::error!("the old settings keep running: {error:#}"),
        }
    }

    shutdown.cancel();
    collector.stop().await;
    spool.close().await;
    store.close().await;
    Ok(())
}

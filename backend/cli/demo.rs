//! `inferscope demo`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::runtime::Handle;

use super::listen::Listen;
use super::platform_data_folder;
use super::running::{self, Reloadable, Sources};
use crate::app::App;
use crate::collect::Collector;
use crate::signal::UnixMs;
use crate::store::{Open, Retention, Store};
use crate::tap::Taps;
use crate::{demo, watch, web};

/// Serve a simulated fleet with a past, to try inferscope with no engine
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferscope demo --listen 127.0.0.1:8791")]
pub struct Arguments {
    #[command(flatten)]
    listen: Listen,
    /// The data folder [default: one of its own, so that simulated data never mix with real]
    #[arg(long, env = "INFERSCOPE_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    web: web::Settings,
}

pub async fn run(arguments: Arguments, serving: &Handle) -> Result<()> {
    arguments.web.check()?;
    let listener = arguments.listen.bind(None).await?;
    let data = arguments.data.map_or_else(|| platform_data_folder().map(|real| real.join("demo")), Ok)?;
    let store = Store::open(&data, Open::Server(Retention::default())).await?;
    tracing::info!("simulating a fleet's past in {}", data.display());
    let endpoints = demo::start(&store, UnixMs::now()).await?;

    let taps = Arc::new(Taps::new(store.clone(), Arc::new(store.clone())));
    let collector = Collector::new(taps.sink(), None);
    let app = App { simulated: true, ..App::local(store, collector) };
    let first = Reloadable { currency: None, endpoints, interval: None, watch: watch::Settings::default() };
    let served = running::serve(
        &app,
        serving,
        listener,
        Sources { taps, otlp_listener: None, cluster: None },
        arguments.web,
        first,
        || bail!("the demo has no config file"),
    )
    .await;
    running::close(&app, &app.store).await;
    served
}

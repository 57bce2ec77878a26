//! `inferscope serve`.

use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::listen::Listen;
use super::platform_data_folder;
use super::request_flags::RequestFlags;
use super::running::{self, Reloadable, Sources};
use super::scraping::{ScrapeArguments, Settings};
use crate::app::App;
use crate::collect::Collector;
use crate::discover::kubernetes;
use crate::remote::Remote;
use crate::service::locations::note_configuration;
use crate::store::{Open, Store};
use crate::tap::Taps;
use crate::{oidc, watch, web};

/// Scrape endpoints, keep their history and serve their Activity pages
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscope serve localhost:8000
  inferscope serve localhost:11434 --tap 11435
  inferscope serve llama=gpu-1:8000 llama=gpu-2:8000 llama=gpu-1:9400
  inferscope serve --kubernetes --namespace ml
  inferscope serve --config inferscope.toml --listen 0.0.0.0:8790
  inferscope serve --store http://victoria:8428")]
pub struct Arguments {
    #[command(flatten)]
    listen: Listen,
    #[command(flatten)]
    scraping: ScrapeArguments,
    #[command(flatten)]
    requests: RequestFlags,
    #[command(flatten)]
    kubernetes: kubernetes::Settings,
    #[command(flatten)]
    web: web::Settings,
    #[command(flatten)]
    oidc: oidc::Settings,
}

pub async fn run(arguments: Arguments, serving: &Handle) -> Result<()> {
    let mut settings = arguments.scraping.load()?;
    let first = reloadable(&mut settings, &arguments.requests)?;
    let Settings { interval, data, remote, file, folder, .. } = settings;
    let cluster = arguments.kubernetes.cluster(file.kubernetes, &folder)?;
    if let Some(cluster) = &cluster {
        cluster.check().await?;
    }
    let web = arguments.web.or(file.web);
    web.check()?;
    let oidc = arguments.oidc.provider(file.oidc, &folder)?.map(Arc::new);
    let listener = arguments.listen.bind(file.listen.as_deref()).await?;
    let otlp_listener = arguments.requests.bind_otlp(file.otlp_listen.as_deref()).await?;

    let data = data.map_or_else(platform_data_folder, Ok)?;
    let store = Store::open(&data, Open::Server(file.retention)).await?;
    tracing::info!("keeping data in {}", data.display());
    note_configuration(&store, arguments.scraping.config.as_deref(), &first.endpoints).await;
    let shutdown = CancellationToken::new();
    let remote = Remote::open(&remote, &store, &shutdown).await?;
    let history_sink = remote.as_ref().map_or_else(|| Arc::new(store.clone()) as _, Remote::sink);
    let taps = Arc::new(Taps::new(store.clone(), history_sink));
    let collector = Collector::new(taps.sink(), interval);
    let app = match &remote {
        None => App::local(store, collector),
        Some(remote) => {
            let collector = collector.with_remote_health(remote.health());
            App { history: remote.history(), remote: true, shutdown, ..App::local(store, collector) }
        }
    };
    let app = App { oidc, ..app };

    let sources = Sources { taps, otlp_listener, cluster };
    let reload = || reloadable(&mut arguments.scraping.load()?, &arguments.requests);
    let served = running::serve(&app, serving, listener, sources, web, first, reload).await;
    if let Some(remote) = remote {
        remote.close().await;
    }
    running::close(&app, &app.store).await;
    served
}

fn reloadable(settings: &mut Settings, flags: &RequestFlags) -> Result<Reloadable> {
    use std::mem::take;
    let Settings { endpoints, interval, file, folder, .. } = settings;
    flags.add_taps(endpoints)?;
    let watch = watch::Settings::new(
        take(&mut file.incidents),
        take(&mut file.objectives),
        take(&mut file.alerts),
        folder,
    )?;
    Ok(Reloadable { currency: file.currency.take(), endpoints: take(endpoints), interval: *interval, watch })
}

//! Starts, reloads and stops a server. Both `serve` and `demo` use it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::signals::{Request, Signals};
use crate::app::App;
use crate::config::EndpointSpec;
use crate::discover::kubernetes::Cluster;
use crate::health::supervise;
use crate::service::Service;
use crate::signal::{Millis, Sink};
use crate::tap::Taps;
use crate::usage::Currency;
use crate::watch::{self, Watcher};
use crate::web;

const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// The settings that SIGHUP replaces.
pub struct Reloadable {
    pub currency: Option<Currency>,
    pub endpoints: Vec<EndpointSpec>,
    /// The interval of the targets that have none of their own, wherever they were defined, and of this host.
    pub interval: Option<Millis>,
    pub watch: watch::Settings,
}

/// Where data come from, besides the endpoints that someone has written down.
pub struct Sources {
    /// The collector must append to their sink.
    pub taps: Arc<Taps>,
    pub otlp_listener: Option<TcpListener>,
    pub cluster: Option<Cluster>,
}

/// Serves until told to stop. Pages, diagnosis and alerts run on `threads`.
pub async fn serve(
    app: &App,
    threads: &Handle,
    listener: TcpListener,
    sources: Sources,
    web: web::Settings,
    first: Reloadable,
    reload: impl Fn() -> Result<Reloadable>,
) -> Result<()> {
    let mut signals = Signals::listen()?;
    let address = listener.local_addr()?;
    let link_base = web.link_base(address);
    if address.ip().is_unspecified() && web.external_url().is_none() {
        tracing::warn!(
            "links in alerts will point to {link_base}, which works only on this machine; \
             set --public-url to the address that people open"
        );
    }
    let service = Service::new(app.clone()).with_taps(sources.taps.clone());
    service.configure_prices(first.currency.as_ref(), &first.endpoints).await?;
    service.configure_endpoints(first.endpoints).await?;
    service.start_managed_endpoints().await?;
    if let Some(cluster) = sources.cluster {
        let service = service.clone();
        let following =
            supervise("Kubernetes discovery", move || service.clone().follow_cluster(cluster.clone()));
        threads.spawn(app.shutdown.clone().run_until_cancelled_owned(following));
    }
    let server = web::Server::prepare(listener, service.clone(), web).await?;
    let watcher = threads.spawn(Watcher::start(app.clone(), first.watch, link_base)).await??;
    let summaries = service.clone();
    let summaries = supervise("weekly summary", move || summaries.clone().keep_sending_summaries());
    threads.spawn(app.shutdown.clone().run_until_cancelled_owned(summaries));
    let mut serving = threads.spawn(server.run());
    let mut receiving = JoinSet::new();
    if let Some(listener) = sources.otlp_listener {
        receiving.spawn_on(web::serve_otlp(listener, service.clone()), threads);
    }
    for tap in service.tap_addresses() {
        super::output::line(format_args!("tap listening on http://{tap}")).ok();
    }
    // The server must keep running even if its standard output is closed.
    super::output::line(format_args!("listening on http://{address}")).ok();

    loop {
        // A listener's task owns its socket and cannot be restarted, so the whole process exits instead.
        tokio::select! {
            request = signals.next() => if request == Request::Stop { break },
            _ = &mut serving => bail!("the web server has crashed; please report this with the log"),
            Some(_) = receiving.join_next() => bail!("the OTLP listener has crashed; please report this with the log"),
        }
        let outcome = async {
            let settings = reload()?;
            watcher.reload(settings.watch).await?;
            service.configure_prices(settings.currency.as_ref(), &settings.endpoints).await?;
            app.collector.set_default_interval(settings.interval);
            anyhow::Ok(service.configure_endpoints(settings.endpoints).await?)
        };
        let error = outcome.await.err().map(|error| format!("{error:#}"));
        match &error {
            Some(error) => tracing::error!("the old settings keep running: {error}"),
            None => tracing::info!("the settings were reloaded"),
        }
        *app.config_error.lock() = error;
    }

    // Scrapes and pages go on while the taps' streams finish.
    sources.taps.stop().await;
    app.shutdown.cancel();
    app.collector.stop().await;
    watcher.stop().await;
    Ok(serving.await?)
}

/// Writes what is still queued. Should that fail, the next start catches the counts up.
pub async fn close(app: &App, sink: &dyn Sink) {
    match tokio::time::timeout(LAST_WRITE_TIMEOUT, sink.flush()).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!("the last scrapes were not stored: {error:#}"),
        Err(_) => tracing::warn!("the last scrapes were not stored in time"),
    }
    app.store.close().await;
}

//! Runs the rules over stored data, stores what they find, and has it announced.

mod diagnosis;
mod live;
mod past;
mod round;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use past::{catch_up, diagnose_imports};
pub use round::{LiveDiagnoses, ScrapeStatus};

use crate::alert::{self, Destinations};
use crate::app::App;
use crate::diagnose::{ConfiguredObjective, Thresholds};
use crate::health::supervise;
use crate::signal::UnixMs;
use crate::store::Store;

const MIN_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The pause is this many times as long as the round before it, which caps our share of a core.
const PAUSE_PER_WORK: u32 = 30;
const MAX_STOP: Duration = Duration::from_secs(2);

/// The parts of the config file that concern diagnosis and alerts. Their secrets have been read.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    thresholds: Thresholds,
    objectives: Vec<ConfiguredObjective>,
    alerts: alert::Settings,
    destinations: Destinations,
}

impl Settings {
    pub fn new(
        thresholds: Thresholds,
        objectives: Vec<ConfiguredObjective>,
        alerts: alert::Settings,
        config_folder: &Path,
    ) -> Result<Self> {
        Ok(Self { destinations: alerts.read_destinations(config_folder)?, thresholds, objectives, alerts })
    }

    /// The pages show the file's entries beside their own, so both are read from the store.
    async fn store(&self, store: &Store) -> Result<()> {
        let objectives = self.objectives.iter().map(|entry| (entry.endpoint.as_deref(), &entry.objective));
        store.replace_config_policies(&objectives.collect::<Vec<_>>()).await?;
        let rules = self.alerts.rules.iter().map(|entry| (entry.endpoint.as_deref(), &entry.when));
        store.replace_config_policies(&rules.collect::<Vec<_>>()).await?;
        let mutes = self.alerts.mutes.iter().map(|entry| (entry.endpoint.as_deref(), &entry.mute));
        store.replace_config_policies(&mutes.collect::<Vec<_>>()).await?;
        let receivers =
            self.destinations.receivers.iter().map(|receiver| (receiver.name.as_str(), receiver.kind));
        store.configure_receivers(&receivers.collect::<Vec<_>>()).await?;
        for (name, is_wanted) in self.alerts.summary_choices() {
            store.choose_summary(name, is_wanted, UnixMs::now()).await?;
        }
        Ok(())
    }
}

pub struct Watcher {
    store: Store,
    thresholds: watch::Sender<Arc<Thresholds>>,
    destinations: watch::Sender<Destinations>,
    stop: CancellationToken,
    rounds: JoinHandle<()>,
    _delivery: AbortOnDropHandle<()>,
}

impl Watcher {
    /// `link_base` is where people reach the pages, without a trailing slash.
    pub async fn start(app: App, settings: Settings, link_base: String) -> Result<Self> {
        let base_url = link_base.parse().with_context(|| format!("alerts cannot link to {link_base:?}"))?;
        settings.store(&app.store).await?;
        let thresholds = app.thresholds.clone();
        thresholds.send_replace(Arc::new(settings.thresholds));
        let destinations = watch::Sender::new(settings.destinations);
        let (store, stop) = (app.store.clone(), CancellationToken::new());
        let collector = app.collector.clone();
        let delivery =
            alert::run(store.clone(), collector, base_url, destinations.subscribe(), thresholds.subscribe());
        let _delivery = AbortOnDropHandle::new(tokio::spawn(delivery));
        let (limits, stopped) = (thresholds.subscribe(), stop.clone());
        let rounds = tokio::spawn(supervise("diagnosis", move || {
            run_rounds(app.clone(), limits.clone(), stopped.clone())
        }));
        Ok(Self { store, thresholds, destinations, stop, rounds, _delivery })
    }

    pub async fn reload(&self, settings: Settings) -> Result<()> {
        settings.store(&self.store).await?;
        self.thresholds.send_replace(Arc::new(settings.thresholds));
        self.destinations.send_replace(settings.destinations);
        Ok(())
    }

    /// Stops the rounds and stores their progress. What there is no time to store is found again at the
    /// next start.
    pub async fn stop(self) {
        self.stop.cancel();
        tokio::time::timeout(MAX_STOP, AbortOnDropHandle::new(self.rounds)).await.ok();
    }
}

async fn run_rounds(app: App, thresholds: watch::Receiver<Arc<Thresholds>>, stop: CancellationToken) {
    let mut diagnoses = LiveDiagnoses::default();
    let mut pause = MIN_PAUSE;
    let rounds = async {
        loop {
            tokio::time::sleep(pause).await;
            let (started, thresholds) = (Instant::now(), thresholds.borrow().clone());
            if let Err(error) = diagnoses.round(&app, &thresholds, UnixMs::now()).await {
                tracing::warn!("cannot look for incidents just now: {error:#}");
            }
            pause = (started.elapsed() * PAUSE_PER_WORK).clamp(MIN_PAUSE, MAX_PAUSE);
        }
    };
    stop.run_until_cancelled(rounds).await;
    if let Err(error) = diagnoses.save_all(&app).await {
        tracing::debug!("the rules' progress was not stored, and will be found again: {error:#}");
    }
}

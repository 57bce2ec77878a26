//! Adds what the taps measure to the history, for the signals that the engine does not give itself.
//!
//! It stands between the collector and the store. When a tapped replica's scrape passes through, the
//! tap's values join that interval, so charts and rules see one replica with all of its signals. A tap
//! in front of a load balancer belongs to no replica, and has a target of its own.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::TapSpec;
use super::meter::{Meter, Series, UsageOption};
use crate::collect::DEFAULT_INTERVAL;
use crate::dialect::Profile;
use crate::requests::{Outcome, RequestRecord};
use crate::retry::Backoff;
use crate::signal::{
    Append, EndpointId, Facts, GatewayReading, Interval, Label, Origin, Registration, Role, Signal, Sink,
    TargetId, UnixMs, Value,
};
use crate::store::Store;

/// The name and key of the target of a tap that belongs to no replica.
const OWN_TARGET: &str = "tap";
/// Requests for further models are counted under no model.
const MAX_MODELS: usize = 50;

pub struct Feed {
    store: Arc<dyn Sink>,
    /// Records stay in SQLite even if the history is in a remote store.
    records: Store,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the name of the endpoint.
    taps: HashMap<String, Tap>,
    /// Every target, since its endpoint may get a tap at any time.
    targets: HashMap<TargetId, Target>,
}

struct Tap {
    meter: Arc<Meter>,
    /// The key of the target whose intervals take its values.
    target: String,
    series: Series,
    fed_until: UnixMs,
    _own_target: Option<AbortOnDropHandle<()>>,
}

struct Target {
    endpoint: String,
    key: String,
    /// What its scrapes have shown.
    scraped: Arc<Facts>,
    /// What the tap has added to that.
    signals: BTreeSet<Signal>,
    models: BTreeSet<String>,
}

impl Feed {
    pub fn new(store: Arc<dyn Sink>, records: Store) -> Self {
        Self { store, records, state: Mutex::default() }
    }

    pub(super) fn connect<'a>(self: &Arc<Self>, taps: impl Iterator<Item = (&'a TapSpec, Arc<Meter>)>) {
        let mut state = self.state.lock();
        let mut before = std::mem::take(&mut state.taps);
        for (spec, meter) in taps {
            let target = spec.replica.as_ref().map_or(OWN_TARGET, |replica| &replica.key);
            let unchanged = before
                .remove(&spec.endpoint)
                .filter(|tap| Arc::ptr_eq(&tap.meter, &meter) && tap.target == target);
            let tap = unchanged.unwrap_or_else(|| Tap {
                meter,
                target: target.to_owned(),
                series: Series::default(),
                fed_until: UnixMs::now(),
                _own_target: (spec.replica.is_none()).then(|| {
                    AbortOnDropHandle::new(tokio::spawn(self.clone().feed_own_target(spec.endpoint.clone())))
                }),
            });
            state.taps.insert(spec.endpoint.clone(), tap);
        }
    }

    fn track_target(&self, endpoint: &str, key: &str, mut registration: Registration) -> Registration {
        // The scraper must not take the signals that the tap gave for the engine's own.
        let facts = &mut registration.facts;
        let signals = std::mem::take(&mut facts.tap_signals);
        facts.signals.retain(|signal| !signals.contains(signal));
        let (endpoint, key, scraped) = (endpoint.to_owned(), key.to_owned(), Arc::new(facts.clone()));
        let target = Target { endpoint, key, scraped, signals, models: BTreeSet::new() };
        self.state.lock().targets.insert(registration.target, target);
        registration
    }

    async fn feed_own_target(self: Arc<Self>, endpoint: String) {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        let Registration { target, facts, .. } = loop {
            match self.register(&endpoint, OWN_TARGET, OWN_TARGET, Origin::Scraped).await {
                Ok(registration) => break registration,
                Err(_) => backoff.wait().await,
            };
        };
        let mut facts =
            Some(Arc::new(Facts { role: Role::Exporter, dialect: Some(OWN_TARGET.to_owned()), ..facts }));
        loop {
            tokio::time::sleep(DEFAULT_INTERVAL.to_duration()).await;
            let interval =
                Interval { period: Some(DEFAULT_INTERVAL), ..Interval::new(UnixMs::now(), Vec::new()) };
            self.append(Append { target, intervals: vec![interval], checkpoint: None, facts: facts.take() });
        }
    }

    /// Stores what the taps have measured since the last scrape. It is for a server that is stopping.
    pub(super) fn finish(&self) {
        let targets: Vec<_> = self.state.lock().targets.keys().copied().collect();
        for target in targets {
            let last = Interval::new(UnixMs::now(), Vec::new());
            let mut append = Append { target, intervals: vec![last], checkpoint: None, facts: None };
            self.state.lock().add_to(&mut append);
            let has_increase =
                |(_, value): &(_, Value)| value.as_counter().is_some_and(|counter| counter.increase > 0.0);
            if append.intervals[0].values.iter().any(has_increase) {
                self.store.append(append);
            }
        }
        self.state.lock().taps.clear();
    }
}

impl State {
    fn add_to(&mut self, append: &mut Append) {
        let Some(target) = self.targets.get_mut(&append.target) else { return };
        if let Some(facts) = &append.facts {
            target.scraped = facts.clone();
        }
        let has_new_facts = match append.intervals.iter_mut().rfind(|interval| !interval.replaces) {
            Some(interval) => self.add_to_interval(append.target, interval) == Some(true),
            None => false,
        };
        if has_new_facts || append.facts.is_some() {
            append.facts = self.targets.get(&append.target).map(Target::facts);
        }
    }

    /// Returns whether the target's facts have changed, or `None` if the tap does not feed this target.
    fn add_to_interval(&mut self, id: TargetId, interval: &mut Interval) -> Option<bool> {
        let target = self.targets.get(&id)?;
        let tap = self
            .taps
            .get_mut(&target.endpoint)
            .filter(|tap| tap.target == target.key && interval.at > tap.fed_until)?;
        let mut given = target.scraped.signals.clone();
        if tap.target == OWN_TARGET {
            let engines = self.targets.values().filter(|engine| engine.endpoint == target.endpoint);
            given.extend(engines.flat_map(|engine| &engine.scraped.signals));
        }
        let target = self.targets.get_mut(&id)?;
        if Profile::of(target.scraped.dialect.as_deref()).streams_counts_unasked {
            tap.meter.set_usage_option(UsageOption::Unwanted);
        }

        // A request that ended before the scrape began is in the engine's own counts, if it has any. So
        // the first request of an engine that exports its series late is not counted by both.
        let reading = tap.meter.take(interval.at);
        let covered = interval.at - std::mem::replace(&mut tap.fed_until, interval.at);
        let known_before = (target.signals.len(), target.models.len());
        tap.series.resume(&target.signals);
        let mut values = tap.series.interval(&reading, covered, |record| target.model_of(record));
        values.retain(|(key, _)| {
            !superseding_signals(key.signal).iter().chain([&key.signal]).any(|signal| given.contains(signal))
        });
        target.signals.extend(values.iter().map(|(key, _)| key.signal));
        interval.values.append(&mut values);
        Some(known_before != (target.signals.len(), target.models.len()))
    }
}

/// The tap does not give a signal if the engine gives that signal itself, or any of these.
fn superseding_signals(signal: Signal) -> &'static [Signal] {
    match signal {
        Signal::Itl => &[Signal::ItlPerToken],
        // These only make sense beside the same source's count, since requests can bypass the tap.
        Signal::RequestsArrived | Signal::FinishReasons => &[Signal::RequestsCompleted],
        Signal::Requests4xx | Signal::Requests5xx => &[Signal::ErrorsAmongCompleted],
        Signal::Progress => &[Signal::Running],
        Signal::CachedTokens | Signal::PrefillTokens => &[Signal::PromptTokens],
        _ => &[],
    }
}

impl Target {
    fn facts(&self) -> Arc<Facts> {
        if self.signals.is_empty() {
            return self.scraped.clone();
        }
        let mut facts = Facts::clone(&self.scraped);
        facts.tap_signals = self.signals.difference(&facts.signals).copied().collect();
        facts.signals.extend(&self.signals);
        facts.models.extend(self.models.iter().cloned());
        Arc::new(facts)
    }

    /// An engine that counts tokens for one model has its own name for it, whatever clients call it.
    /// Otherwise a name counts once a request for it has succeeded, since a client can send any.
    fn model_of(&mut self, record: &RequestRecord) -> Label {
        let scraped = &self.scraped;
        if scraped.signals.contains(&Signal::OutputTokens) && scraped.models.len() <= 1 {
            return scraped.models.first().map_or_else(Label::default, |only| only.as_str().into());
        }
        let name = record.model.as_deref().unwrap_or_default();
        let name = if scraped.models.contains(name) { name } else { name.trim_end_matches(":latest") };
        if record.outcome == Outcome::Ok && !name.is_empty() && self.models.len() < MAX_MODELS {
            self.models.insert(name.to_owned());
        }
        if scraped.models.contains(name) || self.models.contains(name) {
            name.into()
        } else {
            Label::default()
        }
    }
}

#[async_trait]
impl Sink for Feed {
    async fn register(&self, endpoint: &str, key: &str, name: &str, origin: Origin) -> Result<Registration> {
        Ok(self.track_target(endpoint, key, self.store.register(endpoint, key, name, origin).await?))
    }

    async fn register_listed(
        &self,
        endpoint: &str,
        key: &str,
        name: &str,
        address: &str,
        keys_in_use: &[String],
    ) -> Result<Registration> {
        Ok(self.track_target(
            endpoint,
            key,
            self.store.register_listed(endpoint, key, name, address, keys_in_use).await?,
        ))
    }

    fn append(&self, mut append: Append) {
        self.state.lock().add_to(&mut append);
        self.store.append(append);
    }

    fn record_requests(&self, endpoint: EndpointId, replica: &str, records: Vec<RequestRecord>) {
        self.records.record_requests(endpoint, replica, records);
    }

    async fn count_gateway(&self, target: TargetId, reading: &GatewayReading) -> Result<()> {
        self.store.count_gateway(target, reading).await
    }

    fn retire(&self, target: TargetId, at: UnixMs) {
        self.state.lock().targets.remove(&target);
        self.store.retire(target, at);
    }

    async fn flush(&self) -> Result<()> {
        self.store.flush().await
    }
}

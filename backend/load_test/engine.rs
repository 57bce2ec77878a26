//! The engine's side of each step.
//!
//! A test scrapes for itself, because it may have no server, and because a server's scrapes are too
//! far apart to be cut at the edges of a step. It uses an ordinary `Collector` that feeds memory, so
//! it reads every engine, exporter and local GPU that a server would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::totals::{Scraped, Totals};
use crate::collect::Collector;
use crate::config::{EndpointSpec, Source};
use crate::diagnose::Tense;
use crate::diagnose::limit::{Limit, SpanFigures};
use crate::dialect::Profile;
use crate::signal::{
    Append, EndpointId, Facts, Millis, Origin, Registration, Role, Signal, Sink, TargetId, TimeRange, UnixMs,
};

const SCRAPES_PER_STEP: i64 = 30;
const SHORTEST_INTERVAL: Millis = Millis(200);
const LONGEST_INTERVAL: Millis = Millis::SECOND;
/// A large fleet is scraped less often, so that reading it does not starve the test.
const INTERVAL_PER_TARGET: Millis = Millis(20);
/// How long to wait for a slow target's next scrape, beyond the interval.
const MAX_SCRAPE_WAIT: Millis = Millis::seconds(3);
/// A limit is looked for only where requests waited in this share of a step's scrapes.
const MIN_QUEUED_SHARE: f64 = 0.2;
const MIN_QUEUED_SCRAPES: usize = 3;

/// Gauges are means over the step. Counts also cover the wait for its last requests. They include
/// any other traffic that the engine served meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct EngineFigures {
    pub running: Option<f64>,
    pub queued: Option<f64>,
    pub kv_cache_usage: Option<f64>,
    pub preemptions: Option<f64>,
    pub gpu_utilization: Option<f64>,
    pub gpu_power_w: Option<f64>,
    pub engine_requests_completed: Option<f64>,
    pub engine_ttft_mean_s: Option<f64>,
    pub engine_cache_hit_ratio: Option<f64>,
    /// `slots`, `memory` or `compute`, where requests queued and the engine's figures show why.
    pub limit: Option<String>,
    /// What the engine showed while requests queued, as a clause.
    pub queue_evidence: Option<String>,
    pub remedy: Option<String>,
}

impl EngineFigures {
    /// Names the limit and its remedy by the rule that incidents use, from one replica's figures while requests queued.
    pub fn name_limit(&mut self, while_queued: &SpanFigures, dialect: Option<&str>, slots: Option<u32>) {
        let limit = Limit::with_configured_slots(while_queued, slots);
        self.limit = (limit != Limit::Unknown).then(|| limit.name().to_owned());
        self.queue_evidence = Some(limit.explain(while_queued, Tense::Present));
        self.remedy = Some(match limit {
            // The usual remedy for an unknown limit is to run a load test, which makes no sense in one.
            Limit::Unknown => "Add replicas, which helps whatever the limit is.".to_owned(),
            _ => limit.remedy(&Profile::of(dialect).remedies).to_owned(),
        });
    }
}

/// What is known of the engine at the end of a test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct EngineDescription {
    /// `None` if the server gave no metrics.
    pub dialect: Option<String>,
    pub replicas: u32,
    /// The settings that all replicas showed alike.
    pub settings: BTreeMap<String, String>,
}

impl EngineDescription {
    pub fn of<'a>(targets: impl IntoIterator<Item = &'a Facts>) -> Self {
        let is_engine = |facts: &&Facts| facts.role == Role::Replica && facts.dialect.is_some();
        let replicas: Vec<&Facts> = targets.into_iter().filter(is_engine).collect();
        let Some(first) = replicas.first() else { return Self::default() };
        let mut settings = first.settings.current.clone();
        settings.retain(|name, value| {
            replicas.iter().all(|facts| facts.settings.current.get(name) == Some(value))
        });
        Self { dialect: first.dialect.clone(), replicas: replicas.len() as u32, settings }
    }

    /// A setting that only one of the two shows says nothing, since some are read a little later than the rest.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let agrees =
            |(name, value): (&String, &String)| other.settings.get(name).is_none_or(|theirs| theirs == value);
        (&self.dialect, self.replicas) == (&other.dialect, other.replicas) && self.settings.iter().all(agrees)
    }
}

#[derive(Default)]
struct Target {
    facts: Arc<Facts>,
    /// The time of its latest scrape, whether or not that succeeded.
    scraped_at: UnixMs,
    scrapes: Vec<Scraped>,
}

/// Targets by the index that is their id.
#[derive(Default)]
struct MemorySink(Mutex<Vec<Target>>);

#[async_trait]
impl Sink for MemorySink {
    async fn register(&self, _: &str, _: &str, _: &str, _: Origin) -> Result<Registration> {
        let mut targets = self.0.lock();
        let target = TargetId(targets.len() as i64);
        targets.push(Target::default());
        Ok(Registration { endpoint: EndpointId(0), target, checkpoint: None, facts: Facts::default() })
    }

    fn append(&self, append: Append) {
        let mut targets = self.0.lock();
        let Some(target) = targets.get_mut(append.target.0 as usize) else { return };
        if let Some(facts) = append.facts {
            target.facts = facts;
        }
        // A platform's figures for a whole minute arrive minutes late, and fit no step.
        for interval in append.intervals.into_iter().filter(|interval| !interval.replaces) {
            target.scraped_at = target.scraped_at.max(interval.at);
            target.scrapes.push(Scraped::of(append.target, interval));
        }
    }

    fn retire(&self, target: TargetId, _: UnixMs) {
        if let Some(target) = self.0.lock().get_mut(target.0 as usize) {
            *target = Target::default();
        }
    }

    async fn flush(&self) -> Result<()> {
        Ok(())
    }
}

/// How fast a replica was with few requests running, to compare with its speed when they queue.
#[derive(Clone, Copy)]
struct LightLoad {
    running: f64,
    time_per_token_s: f64,
}

pub struct EngineMonitor {
    collector: Collector,
    sink: Arc<MemorySink>,
    endpoint: String,
    interval: Millis,
    lightest: Option<LightLoad>,
}

impl EngineMonitor {
    pub async fn start(mut endpoint: EndpointSpec, source: Source, step_length: Millis) -> Result<Self> {
        let interval = Millis(step_length.0 / SCRAPES_PER_STEP)
            .clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
            .max(INTERVAL_PER_TARGET * endpoint.targets.len() as i64);
        // The server, if there is one, already does the probing.
        endpoint.inference.probe = None;
        endpoint.targets.retain(|target| target.url.databricks_endpoint().is_none());
        endpoint.targets.iter_mut().for_each(|target| target.options.interval = Some(interval));
        endpoint
            .discovery
            .iter_mut()
            .for_each(|(_, options)| options.interval = Some(interval.max(LONGEST_INTERVAL)));
        let (sink, name) = (Arc::new(MemorySink::default()), endpoint.name.to_string());
        let collector = Collector::new(sink.clone(), Some(interval));
        collector.apply(source, vec![endpoint]).await?;
        Ok(Self { collector, sink, endpoint: name, interval, lightest: None })
    }

    pub async fn stop(&self) {
        self.collector.stop().await;
    }

    pub fn describe(&self) -> EngineDescription {
        EngineDescription::of(self.sink.0.lock().iter().map(|target| &*target.facts))
    }

    /// Why a target gives no metrics, in words that hold no address.
    pub fn problem(&self) -> Option<String> {
        let health = self.collector.health(&self.endpoint)?;
        health.targets.into_iter().find_map(|target| Some(target.problem?.message))
    }

    /// Waits until every replica has been scraped again, so that what follows starts with its own scrape.
    async fn wait_for_scrapes(&self) {
        let since = UnixMs::now();
        let is_behind = |target: &Target| {
            target.facts.role == Role::Replica && target.facts.dialect.is_some() && target.scraped_at <= since
        };
        while self.sink.0.lock().iter().any(is_behind)
            && UnixMs::now() - since < self.interval + MAX_SCRAPE_WAIT
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Forgets what calibration and the warm-up caused.
    pub async fn discard(&self) {
        self.wait_for_scrapes().await;
        self.sink.0.lock().iter_mut().for_each(|target| target.scrapes.clear());
    }

    /// Call this when the last request of a step has ended. The step sent requests during `sending`.
    pub async fn finish_step(&mut self, sending: TimeRange) -> EngineFigures {
        self.wait_for_scrapes().await;
        let take = |target: &mut Target| (target.facts.clone(), std::mem::take(&mut target.scrapes));
        let targets: Vec<(Arc<Facts>, Vec<Scraped>)> = self.sink.0.lock().iter_mut().map(take).collect();
        // A frontend or a prefill server reports the same requests as the servers that generate the answers.
        let has_generating = targets
            .iter()
            .any(|(facts, _)| facts.role == Role::Replica && !facts.serving.may_repeat_requests());
        let is_counted = |facts: &Facts| !has_generating || !facts.serving.may_repeat_requests();
        let all = || targets.iter().filter(|(facts, _)| is_counted(facts)).flat_map(|(_, scrapes)| scrapes);
        let (whole, during) =
            (Totals::of(all()), Totals::of(all().filter(|scrape| sending.contains(scrape.at))));
        let mut figures = EngineFigures {
            running: during.mean(Signal::Running),
            queued: during.mean(Signal::Queued),
            kv_cache_usage: during.mean(Signal::KvCacheUsage),
            preemptions: whole.increase(Signal::Preemptions),
            gpu_utilization: during.mean(Signal::GpuUtilization),
            gpu_power_w: during.mean(Signal::GpuPower),
            engine_requests_completed: whole.increase(Signal::RequestsCompleted),
            engine_ttft_mean_s: whole.observed_mean(Signal::Ttft),
            engine_cache_hit_ratio: whole.cache_hit_ratio(),
            ..EngineFigures::default()
        };

        let queues =
            targets.iter().filter_map(|(facts, scrapes)| Some((facts, while_queued(scrapes, sending)?)));
        let length = |totals: &Totals| totals.mean(Signal::Queued).unwrap_or_default();
        if let Some((facts, queued)) =
            queues.max_by(|(_, one), (_, other)| length(one).total_cmp(&length(other)))
        {
            let dialect = facts.dialect.as_deref();
            let slots = Profile::of(dialect).slots(&facts.settings.current);
            figures.name_limit(&self.span_figures(&queued), dialect, slots);
        }
        self.remember_if_lightest(&during);
        figures
    }

    fn remember_if_lightest(&mut self, step: &Totals) {
        let running = step.mean(Signal::Running).map(|all| all / f64::from(self.describe().replicas.max(1)));
        if let Some((running, time_per_token_s)) = running.zip(step.time_per_token_s())
            && self.lightest.is_none_or(|lightest| running < lightest.running)
        {
            self.lightest = Some(LightLoad { running, time_per_token_s });
        }
    }

    fn span_figures(&self, replica: &Totals) -> SpanFigures {
        let running_mean = replica.mean(Signal::Running);
        let far_lighter = self.lightest.filter(|light| Some(light.running * 4.0) <= running_mean);
        let service_s =
            replica.observed_mean(Signal::PrefillTime).zip(replica.observed_mean(Signal::DecodeTime));
        let tokens = [Signal::PrefillTokens, Signal::OutputTokens].map(|signal| replica.per_second(signal));
        SpanFigures {
            running_mean,
            running_max: replica.highest(Signal::Running),
            kv_cache_usage: replica.mean(Signal::KvCacheUsage),
            preemptions: replica.increase(Signal::Preemptions),
            tokens_per_s: tokens.into_iter().flatten().reduce(|sum, rate| sum + rate),
            time_per_token_s: replica.time_per_token_s(),
            light_load_time_per_token_s: far_lighter.map(|light| light.time_per_token_s),
            in_service: replica
                .per_second(Signal::RequestsCompleted)
                .zip(service_s)
                .map(|(rate, (prefill_s, decode_s))| rate * (prefill_s + decode_s)),
            ..SpanFigures::default()
        }
    }
}

/// The totals of one replica's scrapes in which requests waited, if there are enough of those.
fn while_queued(scrapes: &[Scraped], sending: TimeRange) -> Option<Totals> {
    let during = || scrapes.iter().filter(|scrape| sending.contains(scrape.at));
    let queued: Vec<&Scraped> = during().filter(|scrape| scrape.shows_queue()).collect();
    let needed = MIN_QUEUED_SCRAPES.max((during().count() as f64 * MIN_QUEUED_SHARE) as usize);
    (queued.len() >= needed).then(|| Totals::of(queued))
}

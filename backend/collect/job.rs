//! The loop that scrapes one URL, on behalf of every endpoint that reads it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::clock::ScrapeClock;
use super::health::{NotServing, SharedState};
use super::plan::{JobSpec, Predecessor, Provenance, Subscription};
use super::probe::{Correction, Prober};
use super::scraper::{DEFAULT_INTERVAL, Scraper};
use super::stream::EventStream;
use super::{checkpoint, pod, problem};
use crate::dialect::{EMPTY_SELECTION, Observation, Problem, Tracker};
use crate::discover::kubernetes::PodKind;
use crate::health::METRICS;
use crate::retry::Backoff;
use crate::signal::{
    Append, Facts, Interval, Millis, Origin, Registration, Role, Signal, Sink, TargetId, UnixMs,
};

/// A scrape cannot outlast its timeout by this much unless the whole process was stopped meanwhile.
const SUSPENDED_AFTER: Millis = Millis::seconds(2);
const REGISTER_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(2));

/// Keeps trying to register a target while the store cannot write.
pub async fn register<F: Future<Output = anyhow::Result<Registration>>>(
    name: &str,
    attempt: impl Fn() -> F,
) -> Registration {
    let (mut reported, mut backoff) = (false, REGISTER_BACKOFF);
    loop {
        match attempt().await {
            Ok(registration) => return registration,
            Err(error) if !reported => tracing::warn!("{name:?} waits for the store: {error:#}"),
            Err(_) => {}
        }
        reported = true;
        backoff.wait().await;
    }
}

/// What a scrape means for the target's health.
#[derive(Default)]
struct ScrapeOutcome {
    problem: Option<Problem>,
    warning: Option<String>,
    not_serving: Option<NotServing>,
}

/// Turns the URL's replies into the intervals of one endpoint that reads it.
struct Subscriber {
    sink: Arc<dyn Sink>,
    target: TargetId,
    /// The endpoint's id and the target's name, for the records of requests.
    recorded_as: (crate::signal::EndpointId, String),
    endpoint: String,
    address: String,
    tracker: Tracker,
    state: SharedState,
    pod_kind: Option<PodKind>,
}

impl Subscriber {
    async fn start(
        sink: Arc<dyn Sink>,
        subscription: &Subscription,
        state: SharedState,
        pod_kind: Option<PodKind>,
    ) -> Self {
        let Subscription { endpoint, key, name, address, read, provenance } = subscription;
        let attempt = || match provenance {
            Provenance::Listed { keys } => sink.register_listed(endpoint, key, name, address, keys),
            Provenance::Discovered { .. } => sink.register(endpoint, key, name, Origin::Scraped),
        };
        let mut stored = register(name, attempt).await;
        if let Provenance::Discovered { predecessor: Some(Predecessor { key, name }), .. } = provenance
            && stored.checkpoint.is_none()
        {
            stored.checkpoint =
                register(name, || sink.register(endpoint, key, name, Origin::Scraped)).await.checkpoint;
        }
        // A target that has never answered would otherwise be taken for a replica.
        if pod_kind == Some(PodKind::GpuExporter) {
            stored.facts.role = Role::Exporter;
        }
        let last_readings =
            stored.checkpoint.as_deref().and_then(|stored| checkpoint::if_from_address(stored, address));
        let mut tracker = Tracker::new(read.clone(), last_readings, stored.facts);
        if let Provenance::Discovered { absent_at: Some(since), .. } = provenance {
            let pod = state.lock().health.pod.clone();
            tracker.appeared(*since, pod.map(|pod| pod.started.unwrap_or(pod.created)));
        }
        let (endpoint, address) = (endpoint.clone(), address.clone());
        let subscriber = Self {
            sink,
            target: stored.target,
            recorded_as: (stored.endpoint, name.clone()),
            endpoint,
            address,
            tracker,
            state,
            pod_kind,
        };
        subscriber.publish_facts(subscriber.tracker.facts());
        subscriber
    }

    /// Stores what a scrape or an event gave.
    fn store(&mut self, observations: Vec<Observation>) -> ScrapeOutcome {
        let mut append = Append { target: self.target, intervals: Vec::new(), checkpoint: None, facts: None };
        let mut outcome = ScrapeOutcome::default();
        for observation in observations {
            append.intervals.extend(observation.intervals);
            append.facts = observation.facts.or(append.facts);
            outcome.problem = outcome.problem.or(observation.problem);
            outcome.warning = outcome.warning.or(observation.warning);
        }
        self.apply_pod_state(&mut outcome, &mut append.intervals);
        let (endpoint, name) = &self.recorded_as;
        self.sink.record_requests(*endpoint, name, self.tracker.take_requests());
        if let Some(facts) = &append.facts {
            self.publish_facts(facts);
        }
        if !append.intervals.is_empty() || append.facts.is_some() {
            append.checkpoint = Some(checkpoint::with_address(self.tracker.checkpoint(), &self.address));
            self.sink.append(append);
        }
        outcome
    }

    /// The failed scrape of a pod that is not expected to answer is not stored, so it counts against no objective.
    fn apply_pod_state(&self, outcome: &mut ScrapeOutcome, intervals: &mut Vec<Interval>) {
        let Some(kind) = self.pod_kind else { return };
        let mut state = self.state.lock();
        state.has_restarted |= intervals.iter().any(shows_restart);
        // Not every pod holds a GPU.
        outcome.warning.take_if(|warning| warning == EMPTY_SELECTION);
        let (Some(problem), Some(status)) = (&mut outcome.problem, &state.health.pod) else { return };
        let has_answered = self.tracker.facts().dialect.is_some();
        outcome.not_serving = pod::not_serving(status, kind, has_answered, problem.failure, UnixMs::now());
        if outcome.not_serving.is_some() {
            intervals.retain(|interval| {
                interval.values.iter().all(|(key, _)| key.signal != Signal::FailedScrapes)
            });
            outcome.problem = None;
        } else if let Some(trouble) = &status.trouble {
            problem.message = trouble.describe();
        }
    }

    fn publish_facts(&self, facts: &Facts) {
        let mut state = self.state.lock();
        state.health.dialect.clone_from(&facts.dialect);
        state.role = facts.dialect.is_some().then_some(facts.role);
        state.signals.clone_from(&facts.signals);
    }

    fn publish_outcome(&self, at: UnixMs, duration: Millis, interval: Millis, outcome: ScrapeOutcome) {
        let up = outcome.not_serving.is_none().then_some(outcome.problem.is_none());
        let problem = outcome.problem.or(outcome.warning.map(problem::setup));
        let health = &mut self.state.lock().health;
        if up.is_some() && (health.up.is_none() || health.problem != problem) {
            let (name, endpoint) = (&health.name, &self.endpoint);
            match (&problem, &health.dialect) {
                (Some(problem), _) => tracing::warn!("{name:?} of {endpoint:?}: {problem}"),
                (None, dialect) => {
                    tracing::info!(
                        "{name:?} of {endpoint:?}: reading {}",
                        dialect.as_deref().unwrap_or("metrics")
                    );
                }
            }
        }
        (health.up, health.not_serving) = (up, outcome.not_serving);
        (health.last_scrape, health.duration, health.interval) = (Some(at), duration, interval);
        health.problem = problem;
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // Nothing is known of the target until the supervisor has restarted its job.
            self.state.lock().health.up = None;
        }
        self.sink.retire(self.target, UnixMs::now());
    }
}

pub struct Job {
    scraper: Scraper,
    subscribers: Vec<Subscriber>,
    interval: Option<Millis>,
    clock: ScrapeClock,
    stream: EventStream,
    /// It is boxed because most jobs have none.
    prober: Option<Box<Prober>>,
    /// How many scrapes were skipped because the previous one took too long.
    skipped_last_time: i64,
}

impl Job {
    /// `states` has one entry for each of the spec's subscriptions. Runs until it is aborted, which
    /// is safe at any await: a reading and its checkpoint are handed to the sink in one step.
    pub async fn run(spec: JobSpec, states: Vec<SharedState>, sink: Arc<dyn Sink>, first: Instant) {
        let (mut subscribers, pod_kind) = (Vec::new(), spec.target.options.pod.as_ref().map(|pod| pod.kind));
        for (subscription, state) in spec.subscriptions.iter().zip(states) {
            subscribers.push(Subscriber::start(sink.clone(), subscription, state, pod_kind).await);
        }
        let mut job = Self {
            scraper: Scraper::new(&spec.target, spec.source),
            subscribers,
            interval: spec.target.options.interval,
            clock: ScrapeClock::start(),
            stream: EventStream::default(),
            prober: spec
                .probe
                .clone()
                .map(|probe| Box::new(Prober::new(probe, spec.target.clone(), spec.source))),
            skipped_last_time: 0,
        };
        drop(spec);
        let mut due = first.max(Instant::now());
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(due) => {
                    if !job.scraper.is_backing_off() {
                        // The future is boxed, so that a job between scrapes holds none of a scrape's state.
                        Box::pin(job.scrape(due)).await;
                    }
                    due = job.next_due(due);
                }
                event = job.stream.next() => {
                    let at = job.stamp(Instant::now());
                    let response = event.response(at, job.scraper.routes().stream);
                    for subscriber in &mut job.subscribers {
                        let observation = subscriber.tracker.observe(&response);
                        subscriber.store(vec![observation]);
                    }
                }
            }
        }
    }

    fn interval(&self) -> Millis {
        let wanted = || self.subscribers.first()?.tracker.routes().default_interval;
        self.interval.or_else(wanted).unwrap_or(DEFAULT_INTERVAL)
    }

    /// Says when the next scrape is due. Those whose time has passed are skipped, so scrapes never
    /// overlap and keep their phase.
    fn next_due(&self, due: Instant) -> Instant {
        let interval = self.interval();
        let missed = Millis::from(due.elapsed()).0 / interval.0;
        METRICS.scrapes_missed.inc_by(missed as u64);
        due + (interval * (missed + 1)).to_duration()
    }

    /// The time between scrapes as it really is. That is the configured interval, or a multiple of it
    /// for a target whose last two scrapes both took longer than that.
    fn period_after(&mut self, due: Instant) -> Millis {
        let interval = self.interval();
        let skipped = Millis::from(due.elapsed()).0 / interval.0;
        interval * (1 + std::mem::replace(&mut self.skipped_last_time, skipped).min(skipped))
    }

    fn stamp(&mut self, due: Instant) -> UnixMs {
        let stamp = self.clock.stamp(due);
        if let Some(step) = stamp.stepped_by {
            self.subscribers.iter_mut().for_each(|subscriber| subscriber.tracker.clock_stepped(step));
        }
        stamp.at
    }

    async fn scrape(&mut self, due: Instant) {
        let at = self.stamp(due);
        let started = Instant::now();
        let fetched = self.scraper.scrape().await;
        let duration = Millis::from(started.elapsed());
        // Only the wall clock runs while the machine sleeps.
        if duration.max(UnixMs::now() - at) > self.scraper.timeout() + SUSPENDED_AFTER {
            // Our own pause is not the target's failure, and `at` no longer dates its reply.
            return;
        }
        let interval = self.interval();
        let period = self.period_after(due);
        let mut failed = false;
        let mut probed: Option<(Correction, _)> = None;
        for subscriber in &mut self.subscribers {
            subscriber.tracker.set_period(period);
            let mut observations: Vec<_> = match &fetched {
                Ok(replies) => {
                    replies.iter().map(|reply| subscriber.tracker.observe(&reply.response(at))).collect()
                }
                Err(problem) => vec![subscriber.tracker.observe_failure(at, problem.clone())],
            };
            if observations
                .iter()
                .any(|seen| seen.problem.is_some() || seen.intervals.iter().any(shows_restart))
            {
                self.scraper.doubt_identity();
            }
            if let Some(prober) = &mut self.prober {
                // The first subscriber's reading decides for all, since they read the same reply.
                let (correction, record) = probed.get_or_insert_with(|| {
                    prober.after_scrape(started, &observations, subscriber.tracker.facts())
                });
                correction.apply(observations.iter_mut().flat_map(|observation| &mut observation.intervals));
                let (endpoint, name) = &subscriber.recorded_as;
                subscriber.sink.record_requests(*endpoint, name, record.iter().cloned().collect());
            }
            let gateway = observations.iter_mut().find_map(|observation| observation.gateway.take());
            let mut outcome = subscriber.store(observations);
            outcome.warning = outcome.warning.or_else(|| self.stream.warning().map(str::to_owned));
            failed |= outcome.problem.is_some();
            subscriber.publish_outcome(at, duration, interval, outcome);
            if let Some(reading) = gateway
                && let Err(error) = subscriber.sink.count_gateway(subscriber.target, &reading).await
            {
                tracing::debug!("a gateway's counts are left for its next scrape: {error:#}");
            }
        }
        METRICS.scrapes.inc();
        METRICS.scrapes_failed.inc_by(failed.into());
        if self.stream.wants_to_connect()
            && let Some(request) = self.scraper.stream_request().await
        {
            self.stream.connect(request);
        }
    }
}

/// Says whether another process may now answer. That includes a URL that hides several replicas,
/// because only fresh connections can show that it has stopped doing so.
fn shows_restart(interval: &Interval) -> bool {
    interval.values.iter().any(|(key, value)| match key.signal {
        Signal::Restarts => value.as_counter().is_some_and(|delta| delta.increase > 0.0),
        Signal::MixedReplicas => value.as_gauge().is_some_and(|gauge| gauge.highest > 0.0),
        _ => false,
    })
}

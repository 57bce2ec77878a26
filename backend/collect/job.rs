//! The loop that scrapes one URL, for every endpoint that reads it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::clock::ScrapeClock;
use super::health::{Counters, SharedState};
use super::plan::{JobSpec, Subscription};
use super::problem;
use super::scraper::{DEFAULT_INTERVAL, Scraper};
use super::stream::EventStream;
use crate::dialect::{Observation, Problem, Tracker};
use crate::health::METRICS;
use crate::retry::Backoff;
use crate::signal::{Append, Facts, Interval, Millis, Origin, Registration, Signal, Sink, TargetId, UnixMs};

/// A scrape cannot outlast its timeout by this much unless the whole process was stopped meanwhile.
const SUSPENDED_AFTER: Millis = Millis::seconds(2);
const REGISTER_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(2));

/// Waits out a store that cannot write just now.
pub async fn register(sink: &dyn Sink, endpoint: &str, key: &str, name: &str) -> Registration {
    let (mut reported, mut backoff) = (false, REGISTER_BACKOFF);
    loop {
        match sink.register(endpoint, key, name, Origin::Scraped).await {
            Ok(registration) => return registration,
            Err(error) if !reported => tracing::warn!("{name:?} waits for the store: {error:#}"),
            Err(_) => {}
        }
        reported = true;
        backoff.wait().await;
    }
}

#[derive(Default)]
struct Outcome {
    problem: Option<Problem>,
    warning: Option<String>,
}

/// One endpoint's view of the URL.
struct Reader {
    sink: Arc<dyn Sink>,
    target: TargetId,
    endpoint: String,
    tracker: Tracker,
    state: SharedState,
}

impl Reader {
    async fn start(sink: Arc<dyn Sink>, subscription: &Subscription, state: SharedState) -> Self {
        let Subscription { endpoint, key, name, read, .. } = subscription;
        let stored = register(sink.as_ref(), endpoint, key, name).await;
        let mut tracker = Tracker::new(read.clone(), stored.checkpoint.as_deref(), stored.facts);
        if let Some(since) = subscription.absent_at {
            tracker.appeared(since);
        }
        let reader = Self { sink, target: stored.target, endpoint: endpoint.clone(), tracker, state };
        reader.publish_facts(reader.tracker.facts());
        reader
    }

    /// Stores what a scrape or an event gave.
    fn keep(&mut self, observations: Vec<Observation>) -> Outcome {
        let mut append = Append { target: self.target, intervals: Vec::new(), checkpoint: None, facts: None };
        let mut outcome = Outcome::default();
        for observation in observations {
            append.intervals.extend(observation.intervals);
            append.facts = observation.facts.or(append.facts);
            outcome.problem = outcome.problem.or(observation.problem);
            outcome.warning = outcome.warning.or(observation.warning);
        }
        if let Some(facts) = &append.facts {
            self.publish_facts(facts);
        }
        if !append.intervals.is_empty() || append.facts.is_some() {
            append.checkpoint = Some(self.tracker.checkpoint());
            self.sink.append(append);
        }
        outcome
    }

    fn publish_facts(&self, facts: &Facts) {
        let mut state = self.state.lock();
        state.health.dialect.clone_from(&facts.dialect);
        state.role = facts.dialect.is_some().then_some(facts.role);
        state.signals.clone_from(&facts.signals);
    }

    fn publish_outcome(&self, at: UnixMs, duration: Millis, interval: Millis, outcome: Outcome) {
        let up = outcome.problem.is_none();
        let problem = outcome.problem.or(outcome.warning.map(problem::setup));
        let health = &mut self.state.lock().health;
        if health.up.is_none() || health.problem != problem {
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
        health.up = Some(up);
        (health.last_scrape, health.duration, health.interval) = (Some(at), duration, interval);
        health.problem = problem;
    }
}

impl Drop for Reader {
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
    readers: Vec<Reader>,
    interval: Option<Millis>,
    counters: Arc<Counters>,
    clock: ScrapeClock,
    stream: EventStream,
    /// How many turns the previous scrape made the job skip.
    turns_skipped: i64,
}

impl Job {
    /// `states` has one entry for each of the spec's subscriptions. Runs until it is aborted, which
    /// is safe at any await: a reading and its checkpoint are handed to the sink in one step.
    pub async fn run(
        spec: JobSpec,
        states: Vec<SharedState>,
        sink: Arc<dyn Sink>,
        counters: Arc<Counters>,
        first: Instant,
    ) {
        let mut readers = Vec::new();
        for (subscription, state) in spec.subscriptions.iter().zip(states) {
            readers.push(Reader::start(sink.clone(), subscription, state).await);
        }
        let mut job = Self {
            scraper: Scraper::new(&spec.target, spec.source),
            readers,
            interval: spec.target.options.interval,
            counters,
            clock: ScrapeClock::start(),
            stream: EventStream::default(),
            turns_skipped: 0,
        };
        drop(spec);
        let mut due = first.max(Instant::now());
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(due) => {
                    if !job.scraper.is_backing_off() {
                        // Boxed, so that a job between scrapes holds none of a scrape's state.
                        Box::pin(job.scrape(due)).await;
                    }
                    due = job.next_turn(due);
                }
                event = job.stream.next() => {
                    let at = job.stamp(Instant::now());
                    let response = event.response(at, job.scraper.routes().stream);
                    for reader in &mut job.readers {
                        let observation = reader.tracker.observe(&response);
                        reader.keep(vec![observation]);
                    }
                }
            }
        }
    }

    fn interval(&self) -> Millis {
        let wanted = || self.readers.first()?.tracker.routes().default_interval;
        self.interval.or_else(wanted).unwrap_or(DEFAULT_INTERVAL)
    }

    /// Turns that have passed are skipped, so scrapes never overlap and keep their phase.
    fn next_turn(&self, due: Instant) -> Instant {
        let interval = self.interval();
        let missed = Millis::from(due.elapsed()).0 / interval.0;
        self.counters.missed.fetch_add(missed as u64, Ordering::Relaxed);
        METRICS.scrapes_missed.inc_by(missed as u64);
        due + (interval * (missed + 1)).to_duration()
    }

    /// The time between scrapes as it really is. That is the configured interval, or a multiple of it
    /// for a target whose last two scrapes both took longer than that.
    fn period_after(&mut self, due: Instant) -> Millis {
        let interval = self.interval();
        let skipped = Millis::from(due.elapsed()).0 / interval.0;
        interval * (1 + std::mem::replace(&mut self.turns_skipped, skipped).min(skipped))
    }

    fn stamp(&mut self, due: Instant) -> UnixMs {
        let stamp = self.clock.stamp(due);
        if let Some(step) = stamp.stepped_by {
            self.readers.iter_mut().for_each(|reader| reader.tracker.clock_stepped(step));
        }
        stamp.at
    }

    async fn scrape(&mut self, due: Instant) {
        let at = self.stamp(due);
        let started = Instant::now();
        let fetched = self.scraper.scrape().await;
        let duration = Millis::from(started.elapsed());
        if duration > self.scraper.timeout() + SUSPENDED_AFTER {
            // Our own pause is not the target's failure, and `at` no longer dates its reply.
            return;
        }
        let interval = self.interval();
        let period = self.period_after(due);
        let mut failed = false;
        for reader in &mut self.readers {
            reader.tracker.set_period(period);
            let observations: Vec<_> = match &fetched {
                Ok(replies) => {
                    replies.iter().map(|reply| reader.tracker.observe(&reply.response(at))).collect()
                }
                Err(problem) => vec![reader.tracker.observe_failure(at, problem.clone())],
            };
            if observations
                .iter()
                .any(|seen| seen.problem.is_some() || seen.intervals.iter().any(shows_restart))
            {
                self.scraper.doubt_identity();
            }
            let outcome = reader.keep(observations);
            failed |= outcome.problem.is_some();
            reader.publish_outcome(at, duration, interval, outcome);
        }
        METRICS.scrapes.inc();
        METRICS.scrapes_failed.inc_by(failed.into());
        self.counters.scrapes.fetch_add(1, Ordering::Relaxed);
        self.counters.failed.fetch_add(failed.into(), Ordering::Relaxed);
        if self.stream.wants_to_connect()
            && let Some(request) = self.scraper.stream_request().await
        {
            self.stream.connect(request);
        }
    }
}

/// Also true while replicas are mixed, which only fresh connections can show to have ended.
fn shows_restart(interval: &Interval) -> bool {
    interval.values.iter().any(|(key, value)| match key.signal {
        Signal::Restarts => value.as_counter().is_some_and(|count| count.increase > 0.0),
        Signal::MixedReplicas => value.as_gauge().is_some_and(|level| level.highest > 0.0),
        _ => false,
    })
}

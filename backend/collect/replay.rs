//! Feeds a recording through a `Tracker` into a sink, as if it were being scraped.

mod already_scraped;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::Xxh3Default;

use self::already_scraped::Overlap;
pub use self::already_scraped::{ScrapedTarget, counted_time, forget_last_readings};
use super::recording::Scrape;
use crate::dialect::{self, Observation, ReadOptions, Tracker};
use crate::signal::{Append, Facts, Failure, Origin, Role, Sink, TargetId, TimeRange};

/// Waiting for the sink this often keeps memory flat, however long the recording.
const SCRAPES_PER_FLUSH: u64 = 1000;
/// How far a recording is read ahead for a good scrape.
const MAX_OPENING: usize = 10_000;
const MAX_OPENING_BYTES: usize = 64 << 20;

/// A recording's scrapes up to its first good one, which tell what target it is.
pub struct Opening {
    scrapes: Vec<Scrape>,
    key: String,
    role: Role,
}

#[derive(Debug, Default)]
pub struct Replayed {
    pub added: u64,
    pub failed: u64,
    /// The time from the first scrape that was added to the last.
    pub span: Option<TimeRange>,
    pub dialect: Option<String>,
    pub warning: Option<String>,
    /// How many of the added scrapes were not stored, because the target `scraped_as` had counted them.
    pub left_out: u64,
    pub scraped_as: Option<String>,
}

impl Opening {
    /// Refuses a recording that holds neither metrics nor an outage.
    pub fn read(scrapes: impl Iterator<Item = Scrape>) -> Result<Self> {
        let mut role = None;
        let (mut read, mut bytes, mut setup_problem) = (Vec::new(), 0, None);
        for scrape in scrapes.take(MAX_OPENING) {
            let detected = dialect::detect(&scrape.response(), &ReadOptions::default());
            role = detected.as_ref().ok().and_then(|detected| Some(detected.as_ref()?.role));
            setup_problem = detected.err().filter(|problem| problem.failure == Failure::Setup);
            bytes += scrape.body.len();
            read.push(scrape);
            if role.is_some() || bytes > MAX_OPENING_BYTES {
                break;
            }
        }
        let first = read.first().context("it holds no scrapes; make a recording with `inferscope record`")?;
        if let Some(problem) = setup_problem {
            return Err(problem.into());
        }
        // Failures look alike, so two targets that were down at first differ only in what follows.
        let first_good = read.last().filter(|_| role.is_some());
        let mut identity = Xxh3Default::new();
        identity.update(&first.t_ms.0.to_le_bytes());
        identity.update(first_good.unwrap_or(first).body.as_bytes());
        Ok(Self {
            key: format!("recording:{:032x}", identity.digest128()),
            role: role.unwrap_or_default(),
            scrapes: read,
        })
    }

    /// Stores the opening and the `rest`, less what an earlier import of the recording stored and what one
    /// of the endpoint's `scraped` targets has counted.
    pub async fn replay(
        self,
        rest: impl Iterator<Item = Scrape>,
        sink: &dyn Sink,
        endpoint: &str,
        name: &str,
        scraped: Vec<ScrapedTarget>,
    ) -> Result<Replayed> {
        let stored = sink.register(endpoint, &self.key, name, Origin::Imported).await?;
        let done = stored.checkpoint.as_deref().map_or(0, dialect::responses_observed);
        // With its role known, an exporter that is down at first is not taken for a replica.
        let facts = Facts { role: self.role, ..stored.facts };
        let mut batch = Batch::new(
            stored.target,
            Tracker::new(ReadOptions::default(), stored.checkpoint.as_deref(), facts),
        );
        let (mut replayed, mut overlap) = (Replayed::default(), Overlap::new(scraped));
        for scrape in self.scrapes.into_iter().chain(rest).skip(usize::try_from(done)?) {
            let mut observation = batch.tracker.observe(&scrape.response());
            replayed.added += 1;
            replayed.failed += u64::from(observation.problem.is_some());
            replayed.span.get_or_insert(TimeRange::new(scrape.t_ms, scrape.t_ms)).to = scrape.t_ms;
            replayed.warning = observation.warning.take().or(replayed.warning);
            if let Some(name) = overlap.counted_by(&batch.tracker, scrape.t_ms, observation.problem.is_none())
            {
                observation.intervals.clear();
                observation.gateway = None;
                replayed.left_out += 1;
                replayed.scraped_as.get_or_insert_with(|| name.to_owned());
            }
            if let Some(reading) = observation.gateway.take() {
                sink.count_gateway(stored.target, &reading).await?;
            }
            batch.add(observation);
            sink.record_requests(stored.endpoint, name, batch.tracker.take_requests());
            if replayed.added % SCRAPES_PER_FLUSH == 0 {
                batch.store(sink).await?;
            }
        }
        if replayed.added > 0 {
            overlap.finish(sink);
            let last = batch.tracker.finish();
            batch.add(last);
            batch.store(sink).await?;
        }
        Ok(Replayed { dialect: batch.tracker.facts().dialect.clone(), ..replayed })
    }
}

struct Batch {
    tracker: Tracker,
    append: Append,
}

impl Batch {
    fn new(target: TargetId, tracker: Tracker) -> Self {
        Self { tracker, append: Append { target, intervals: Vec::new(), checkpoint: None, facts: None } }
    }

    fn add(&mut self, observation: Observation) {
        self.append.intervals.extend(observation.intervals);
        self.append.facts = observation.facts.or(self.append.facts.take());
    }

    async fn store(&mut self, sink: &dyn Sink) -> Result<()> {
        sink.append(Append {
            target: self.append.target,
            intervals: std::mem::take(&mut self.append.intervals),
            checkpoint: Some(self.tracker.checkpoint()),
            facts: self.append.facts.take(),
        });
        sink.flush().await
    }
}

//! Long histories, written through the same dialect and store as live scrapes.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail};
use inferscope::dialect::{ReadOptions, Response, Tracker};
use inferscope::signal::{Append, Millis, Origin, Sink, UnixMs};
use inferscope::store::{Open, Retention, Store};
use tempfile::TempDir;

use crate::traffic::{BusyReplica, INTERVAL, recorded_bodies};

pub const ENDPOINT: &str = "busy";

/// Appends between flushes, which bounds the store's queue.
const BATCH: usize = 5_000;

#[derive(Clone, Copy, Debug)]
pub enum History {
    /// Seven days of one replica.
    Week,
    /// Thirty days of one replica, scraped every ten minutes until its last day.
    Month,
    /// Two years of one replica, each age scraped as finely as it is kept by default.
    Years,
    /// An hour and a half of 200 replicas.
    Fleet,
    /// Twenty minutes of 500 endpoints, each of one replica.
    Endpoints,
    /// Five minutes of this many replicas.
    Replicas(u64),
}

impl History {
    /// The time between scrapes from each age on, oldest first.
    fn spacings(self) -> Vec<(Millis, Millis)> {
        match self {
            Self::Week => vec![(Millis::days(7), INTERVAL)],
            Self::Month => vec![
                (Millis::days(30), Millis::minutes(10)),
                (Millis::DAY, Millis::MINUTE),
                (Millis::minutes(20), INTERVAL),
            ],
            Self::Years => {
                vec![
                    (Millis::days(730), Millis::HOUR),
                    (Millis::days(90), Millis::MINUTE),
                    (Millis::days(14), INTERVAL),
                ]
            }
            Self::Fleet => vec![(Millis::minutes(90), INTERVAL)],
            Self::Replicas(_) => vec![(Millis::minutes(5), INTERVAL)],
            Self::Endpoints => vec![(Millis::minutes(20), INTERVAL)],
        }
    }

    fn replicas(self) -> u64 {
        match self {
            Self::Week | Self::Month | Self::Years => 1,
            Self::Fleet => 200,
            Self::Endpoints => 500,
            Self::Replicas(count) => count,
        }
    }
}

/// Data folders, each filled when it is first asked for.
pub struct Histories {
    folder: TempDir,
    /// Where they all end. It lies inside an hour and a minute, as the present does.
    pub end: UnixMs,
}

impl Histories {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: TempDir::new()?, end: UnixMs::now().floor(INTERVAL) })
    }

    /// The time of each scrape, and the time since the one before.
    pub fn scrapes(&self, history: History) -> impl Iterator<Item = (UnixMs, Millis)> {
        let (spacings, end) = (history.spacings(), self.end);
        let first = spacings.first().map(|(age, spacing)| (end - *age, *spacing));
        std::iter::successors(first, move |(at, _)| {
            let (_, spacing) = spacings.iter().rfind(|(age, _)| *at >= end - *age)?;
            Some((*at + *spacing, *spacing)).filter(|(next, _)| *next < end)
        })
    }

    pub async fn folder(&self, history: History) -> Result<PathBuf> {
        let folder = self.folder.path().join(format!("{history:?}"));
        if !folder.exists() {
            let start = Instant::now();
            self.fill(&folder, history).await?;
            eprintln!("wrote the history {history:?} in {:.0?}", start.elapsed());
        }
        Ok(folder)
    }

    async fn fill(&self, folder: &Path, history: History) -> Result<()> {
        let (store, bodies) =
            (Store::open(folder, Open::Server(Retention::default())).await?, recorded_bodies()?);
        let mut replicas = Vec::new();
        for seed in 0..history.replicas() {
            let name = format!("replica-{seed}");
            let endpoint = if matches!(history, History::Endpoints) { &name } else { ENDPOINT };
            let stored = store.register(endpoint, &name, &name, Origin::Scraped).await?;
            let tracker = Tracker::new(ReadOptions::default(), None, stored.facts);
            replicas.push((stored.target, tracker, BusyReplica::new(&bodies, seed)?));
        }
        let (mut body, mut appended) = (Vec::new(), 0);
        for (round, spacing) in self.scrapes(history) {
            for (index, (target, tracker, replica)) in replicas.iter_mut().enumerate() {
                // Spread over the interval, as live scrapes are.
                let at = round + Millis(spacing.0 * index as i64 / history.replicas() as i64);
                replica.advance(at, spacing)?;
                replica.write_body(&mut body)?;
                let seen = tracker.observe(&response(at, &body));
                if let Some(problem) = seen.problem {
                    bail!(problem);
                }
                store.append(Append {
                    target: *target,
                    intervals: seen.intervals,
                    checkpoint: None,
                    facts: seen.facts,
                });
                appended += 1;
                if appended % BATCH == 0 {
                    store.flush().await?;
                }
            }
        }
        store.compact().await?;
        store.close().await;
        Ok(())
    }
}

pub fn response(at: UnixMs, body: &[u8]) -> Response<'_> {
    Response { at, status: 200, content_type: "text/plain", body, path: None, process_start: None }
}

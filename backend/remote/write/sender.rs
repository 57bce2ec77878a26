//! Empties the spool into the store, in order.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::watch;

use super::entry::{self, Change};
use super::protocol::{self, Batch, WriteOutcome};
use super::totals::RunningTotals;
use crate::remote::client::Api;
use crate::retry::Backoff;
use crate::signal::{Millis, UnixMs};
use crate::store::Store;
use crate::store::spool::{Blobs, SpoolSlice};

/// This makes about 10,000 samples.
const ENTRIES_PER_REQUEST: u32 = 48;
const SEND_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(250);

/// VictoriaMetrics acknowledges a request before it is on disk, so what it took in the last
/// seconds before an outage is sent again after it. It is kept on disk, as one failure may take
/// down the collector too.
const UNSAFE_FOR: Millis = Millis::seconds(15);

/// How long a target that has gone keeps its checkpoint, and how often that is looked at.
const KEEP_RETIRED: Millis = Millis::DAY;
const TIDY_EVERY: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Sender {
    store: Store,
    api: Api,
    /// The last thing that went wrong, so that it is logged once.
    problem: Option<String>,
    /// The store failed a request, or was not watched because this process had not yet started.
    may_have_crashed: bool,
}

impl Sender {
    pub fn new(store: Store, api: Api) -> Self {
        Self { store, api, problem: None, may_have_crashed: true }
    }

    /// `spooled` counts commits to the spool, and `sent` follows it whenever the spool is empty.
    pub async fn run(mut self, mut spooled: watch::Receiver<u64>, sent: watch::Sender<u64>) {
        let (mut backoff, mut tidied) = (SEND_BACKOFF, Instant::now());
        loop {
            let commits = *spooled.borrow_and_update();
            match self.send_oldest().await {
                Ok(true) => backoff.reset(),
                Ok(false) => {
                    sent.send_replace(commits);
                    if spooled.changed().await.is_err() {
                        return;
                    }
                }
                Err(error) => {
                    self.may_have_crashed = true;
                    self.report(Some(format!("{error:#}. Scrapes wait in the spool")));
                    backoff.wait().await;
                }
            }
            if tidied.elapsed() > TIDY_EVERY
                && self.store.spool_forget_retired(UnixMs::now() - KEEP_RETIRED).await.is_ok()
            {
                tidied = Instant::now();
            }
        }
    }

    /// Sends the oldest entries. Returns false if the spool is empty.
    async fn send_oldest(&mut self) -> Result<bool> {
        let taken = self.store.spool_take(ENTRIES_PER_REQUEST).await?;
        if taken.entries.is_empty() {
            return Ok(false);
        }
        while self.may_have_crashed
            && let Some(body) = self.store.spool_oldest_sent().await?
        {
            // A store that refuses it still has it, or can no longer take it.
            protocol::send(&self.api, body.into()).await?;
            self.store.spool_drop_oldest_sent().await?;
        }
        let (body, ledgers) = self.encode(&taken).await?;
        let outcome = protocol::send(&self.api, body.clone()).await?;
        self.may_have_crashed = false;
        match outcome {
            WriteOutcome::Taken => {
                self.report(None);
                self.store.spool_keep_sent(&body, UnixMs::now(), UNSAFE_FOR).await?;
            }
            WriteOutcome::AlreadyHeld => {}
            WriteOutcome::Refused(why) => {
                self.report(Some(format!("{why}. The next request that it takes carries the counts")))
            }
            WriteOutcome::OutOfTime(why) => {
                self.report(Some(format!(
                    "{why}. The counts are sent again under the present time; check the clocks"
                )));
                return self.move_to_present(&taken).await.map(|()| true);
            }
        }
        self.store.spool_settle(&ledgers, &Vec::new()).await?;
        Ok(true)
    }

    async fn encode(&self, taken: &SpoolSlice) -> Result<(Bytes, Blobs)> {
        let (mut batch, mut ledgers) = (Batch::default(), Vec::new());
        for (id, entries) in &taken.entries {
            let target = self.store.spool_target(*id).await?;
            // A ledger that cannot be read costs nothing: a new run starts from zero.
            let stored = target.ledger.as_deref().and_then(|ledger| postcard::from_bytes(ledger).ok());
            let mut ledger: RunningTotals = stored.unwrap_or_default();
            ledger.write_samples(&target, &entry::decode(entries), &mut batch);
            ledgers.push((*id, postcard::to_stdvec(&ledger)?));
        }
        Ok((batch.into_body()?, ledgers))
    }

    /// Keeps the counts, at the end of the queue. Gauges mean nothing at another time.
    async fn move_to_present(&self, taken: &SpoolSlice) -> Result<()> {
        let (now, mut again, mut newest) = (UnixMs::now(), Vec::new(), UnixMs::default());
        for (id, entries) in &taken.entries {
            let Change { at, increases, .. } = Change::merged(entry::decode(entries));
            again.push((*id, entry::encode(&[Change { at: now, increases, ..Change::default() }])?));
            newest = newest.max(at);
        }
        self.store.spool_settle(&Vec::new(), &again).await?;
        if now - newest < Millis::MINUTE {
            // It refuses even the present, so hurrying would only spin.
            tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
        }
        Ok(())
    }

    fn report(&mut self, problem: Option<String>) {
        // Refusals of one kind differ in their details, and only the first of them is logged.
        let kind = |problem: &Option<String>| {
            problem.as_ref().and_then(|text| text.split(':').next().map(str::to_owned))
        };
        if kind(&problem) != kind(&self.problem) {
            match &problem {
                Some(problem) => tracing::warn!("writing to {}: {problem}", self.api.url),
                None => tracing::info!("writing to {} works again", self.api.url),
            }
        }
        self.problem = problem;
    }
}

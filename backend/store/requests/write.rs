//! Queues records and totals without blocking, and commits them in groups.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashSet;
use parking_lot::Mutex;
use sqlx::SqliteConnection;
use tokio::sync::Notify;

use super::block::{self, RequestBlock};
use super::clients::DailyLimits;
use super::read::block_spans;
use crate::health::{Check, METRICS, Reason};
use crate::requests::{QUARTER_HOUR, RequestRecord, Totals, TotalsKey, TotalsSource};
use crate::signal::{EndpointId, Millis, TimeRange, UnixMs};
use crate::store::Store;
use crate::store::commit::execute_with_values;

/// This is about all that a crash can lose.
const GATHER_FOR: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// While nothing can be written, this many records wait (about 30 MB), and later ones are dropped.
const MAX_QUEUED: usize = 100_000;
/// A longer queue is written in several transactions, so that scrapes are stored between them.
const MAX_RECORDS_PER_COMMIT: usize = 10_000;
const MAX_RECORDS_PER_BLOCK: usize = 256;
/// Retention deletes whole blocks, so the records of one block must be of about the same age.
pub const MAX_BLOCK_SPAN: Millis = Millis::HOUR;

#[derive(Default)]
pub struct RequestWriter {
    queue: Mutex<Queue>,
    wake: Notify,
    /// It is locked for the whole of a commit.
    limits: tokio::sync::Mutex<DailyLimits>,
}

#[derive(Default)]
struct Queue {
    records: Vec<(EndpointId, RequestRecord)>,
    /// Totals that have no records, such as a gateway's.
    totals: BTreeMap<TotalsKey, Totals>,
}

impl Store {
    /// Queues a record and returns at once. It returns false if the queue is full and the record is dropped.
    pub fn record_request(&self, endpoint: EndpointId, record: RequestRecord) -> bool {
        let writer = &self.0.requests;
        let mut queue = writer.queue.lock();
        if queue.records.len() >= MAX_QUEUED {
            METRICS.requests_dropped.inc();
            return false;
        }
        queue.records.push((endpoint, record));
        writer.wake.notify_one();
        true
    }

    /// Queues an addition to the totals that has no records. `key.quarter` may be any moment of its quarter-hour.
    pub fn add_request_totals(&self, key: TotalsKey, totals: Totals) {
        let writer = &self.0.requests;
        let key = TotalsKey { quarter: key.quarter.floor(QUARTER_HOUR), ..key };
        let mut queue = writer.queue.lock();
        if queue.totals.len() < MAX_QUEUED || queue.totals.contains_key(&key) {
            *queue.totals.entry(key).or_default() += totals;
        } else {
            METRICS.requests_dropped.inc_by(totals.requests);
        }
        writer.wake.notify_one();
    }

    /// Waits until every record and total that has been queued so far is stored.
    pub async fn flush_requests(&self) -> Result<()> {
        let store = self.clone();
        // The commit has a task of its own, since nobody would know whether a cancelled one had happened.
        tokio::spawn(async move { store.write_queued_requests().await }).await?
    }

    pub(in crate::store) async fn keep_writing_requests(self) {
        let (writer, closing, check) = (&self.0.requests, &self.0.closing, Check::default());
        while closing.run_until_cancelled(writer.wake.notified()).await.is_some() {
            let pause = if check.reason().is_some() { RETRY_AFTER } else { GATHER_FOR };
            closing.run_until_cancelled(tokio::time::sleep(pause)).await;
            check.set(self.write_queued_requests().await.err().map(|error| Reason {
                code: "requests_not_stored",
                summary: "Request records cannot be stored.".to_owned(),
                detail: format!("Request records cannot be stored: {error:#}. Requests still pass, and the first 100,000 records are kept until they can be."),
            }));
        }
        if let Err(error) = self.write_queued_requests().await {
            tracing::warn!("the last request records could not be stored: {error:#}");
        }
    }

    /// Records leave the queue only once they are committed, so a failure loses none.
    async fn write_queued_requests(&self) -> Result<()> {
        let writer = &self.0.requests;
        let mut limits = writer.limits.lock().await;
        let mut unwritten = writer.queue.lock().records.len();
        loop {
            let count = unwritten.min(MAX_RECORDS_PER_COMMIT);
            let batch = {
                let mut queue = writer.queue.lock();
                Queue {
                    records: queue.records.drain(..count).collect(),
                    totals: std::mem::take(&mut queue.totals),
                }
            };
            if batch.records.is_empty() && batch.totals.is_empty() {
                return Ok(());
            }
            if let Err(error) = self.commit_requests(&batch, &mut limits).await {
                let mut queue = writer.queue.lock();
                queue.records.splice(..0, batch.records);
                for (key, totals) in batch.totals {
                    *queue.totals.entry(key).or_default() += totals;
                }
                writer.wake.notify_one();
                return Err(self.explain(error));
            }
            unwritten -= count;
            if unwritten == 0 {
                return Ok(());
            }
        }
    }

    async fn commit_requests(&self, batch: &Queue, limits: &mut DailyLimits) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        let mut by_endpoint: BTreeMap<EndpointId, Vec<RequestRecord>> = BTreeMap::new();
        for (endpoint, record) in &batch.records {
            by_endpoint.entry(*endpoint).or_default().push(record.clone());
        }
        let mut all_totals: BTreeMap<TotalsKey, Totals> = BTreeMap::new();
        for (key, totals) in &batch.totals {
            *all_totals.entry(limits.apply(&mut transaction, key.clone()).await?).or_default() += *totals;
        }
        for (endpoint, mut records) in by_endpoint {
            records.retain(|record| UnixMs::CALENDAR.contains(&record.time));
            records.sort_by_key(|record| record.time);
            remove_repeats(&mut transaction, endpoint, &mut records).await?;
            for record in &mut records {
                let key = TotalsKey {
                    endpoint,
                    quarter: record.time.floor(QUARTER_HOUR),
                    source: TotalsSource::Records(record.source),
                    client: record.client.clone().unwrap_or_default(),
                    model: record.model.clone().unwrap_or_default(),
                };
                let key = limits.apply(&mut transaction, key).await?;
                record.client = record.client.as_ref().map(|_| key.client.clone());
                record.model = record.model.as_ref().map(|_| key.model.clone());
                *all_totals.entry(key).or_default() += Totals::of(record);
            }
            append_to_blocks(&mut transaction, endpoint, records).await?;
        }
        add_totals(&mut transaction, all_totals).await?;
        Ok(transaction.commit().await?)
    }
}

/// Removes the records that are stored already. A repeat has the time of its original, so only the
/// blocks that span that time are read. `records` must be sorted by time.
async fn remove_repeats(
    connection: &mut SqliteConnection,
    endpoint: EndpointId,
    records: &mut Vec<RequestRecord>,
) -> Result<()> {
    let times: Vec<_> =
        records.iter().filter(|record| record.source.can_repeat()).map(|record| record.time).collect();
    let Some((first, last)) = times.first().zip(times.last()) else { return Ok(()) };
    let mut new: HashSet<_> = records.iter().map(|record| record.id).collect();
    for span in block_spans(connection, endpoint, TimeRange::new(*first, *last + Millis(1))).await? {
        if times.get(times.partition_point(|time| *time < span.first)).is_some_and(|time| *time <= span.last)
        {
            let query = sqlx::query_scalar("SELECT data FROM request_blocks WHERE id = ?").bind(span.id);
            let data: Vec<u8> = query.fetch_one(&mut *connection).await?;
            // A damaged block must not keep new records from being stored. Reading it reports the damage.
            for stored in RequestBlock::decode(&data).iter().flat_map(RequestBlock::records) {
                new.remove(&stored.id);
            }
        }
    }
    records.retain(|record| new.remove(&record.id));
    Ok(())
}

/// Fills up the endpoint's newest block, and then adds new ones.
async fn append_to_blocks(
    connection: &mut SqliteConnection,
    endpoint: EndpointId,
    new: Vec<RequestRecord>,
) -> Result<()> {
    if new.is_empty() {
        return Ok(());
    }
    let newest: Option<(i64, Vec<u8>)> = sqlx::query_as(
        "SELECT id, data FROM request_blocks
         WHERE id = (SELECT max(id) FROM request_blocks WHERE endpoint = ?) AND records < ?",
    )
    .bind(endpoint.0)
    .bind(MAX_RECORDS_PER_BLOCK as i64)
    .fetch_optional(&mut *connection)
    .await?;
    let (mut id, newest) =
        newest.and_then(|(id, data)| Some((id, RequestBlock::decode(&data).ok()?))).unzip();
    let mut records: Vec<_> = newest.iter().flat_map(RequestBlock::records).map(|old| old.owned()).collect();
    records.reverse();
    records.extend(new);
    let mut rest = records.as_slice();
    while let Some(start) = rest.first() {
        let (mut first, mut last, mut count) = (start.time, start.time, 0);
        for record in rest.iter().take(MAX_RECORDS_PER_BLOCK) {
            if last.max(record.time) - first.min(record.time) > MAX_BLOCK_SPAN {
                break;
            }
            (first, last, count) = (first.min(record.time), last.max(record.time), count + 1);
        }
        // Nothing is written for an endpoint that has just been deleted.
        sqlx::query(
            "INSERT OR REPLACE INTO request_blocks (id, endpoint, first_ms, last_ms, records, data)
             SELECT ?1, id, ?3, ?4, ?5, ?6 FROM endpoints WHERE id = ?2",
        )
        .bind(id.take())
        .bind(endpoint.0)
        .bind(first.0)
        .bind(last.0)
        .bind(count as i64)
        .bind(block::encode(&rest[..count])?)
        .execute(&mut *connection)
        .await?;
        rest = &rest[count..];
    }
    Ok(())
}

async fn add_totals(connection: &mut SqliteConnection, totals: BTreeMap<TotalsKey, Totals>) -> Result<()> {
    let sql = (
        "INSERT INTO request_totals SELECT * FROM (",
        ") WHERE column1 IN (SELECT id FROM endpoints) ON CONFLICT DO UPDATE SET
             requests = requests + excluded.requests, errors = errors + excluded.errors,
             rejected = rejected + excluded.rejected, cancelled = cancelled + excluded.cancelled,
             prompt_tokens = prompt_tokens + excluded.prompt_tokens,
             cached_tokens = cached_tokens + excluded.cached_tokens,
             output_tokens = output_tokens + excluded.output_tokens",
    );
    execute_with_values(connection, sql, totals.into_iter().collect(), |mut row, (key, totals): (TotalsKey, Totals)| {
        row.push_bind(key.endpoint.0).push_bind(key.quarter.0).push_bind(key.source.name());
        row.push_bind(key.client.to_string()).push_bind(key.model.to_string());
        let Totals { requests, errors, rejected, cancelled, prompt_tokens, cached_tokens, output_tokens } = totals;
        for count in [requests, errors, rejected, cancelled, prompt_tokens, cached_tokens, output_tokens] {
            row.push_bind(count.cast_signed());
        }
    })
    .await
}

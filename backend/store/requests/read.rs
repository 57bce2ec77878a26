//! Reading records and totals.

use anyhow::Result;
use futures_util::{StreamExt, stream};
use sqlx::{FromRow, Row, SqliteConnection};

use super::block::RequestBlock;
use crate::requests::{
    Cursor, Filter, Page, PageBuilder, RequestRecord, Sort, Totals, TotalsKey, TotalsSource,
};
use crate::signal::{EndpointId, Millis, TimeRange, UnixMs};
use crate::store::Store;

/// A scan returns its connection to the pool after this many blocks, so that it keeps nobody waiting.
const BLOCKS_PER_QUERY: usize = 32;

/// A block without its records.
#[derive(Clone, Copy, serde::Deserialize)]
pub struct BlockSpan {
    pub id: i64,
    pub first: UnixMs,
    pub last: UnixMs,
    pub records: u64,
}

/// The blocks that may hold records of the range, ordered by their latest record, newest first.
pub async fn block_spans(
    connection: &mut SqliteConnection,
    endpoint: EndpointId,
    range: TimeRange,
) -> Result<Vec<BlockSpan>> {
    // One JSON row is much quicker, because sqlx sends each row through a channel from its worker thread.
    let json: String = sqlx::query_scalar(
        "SELECT json_group_array(json_array(id, first_ms, last_ms, records)) FROM request_blocks
         WHERE endpoint = ?1 AND last_ms >= ?2 AND last_ms < ?3 + ?4 AND first_ms < ?3",
    )
    .bind(endpoint.0)
    .bind(range.from.0)
    .bind(range.to.0)
    .bind(super::write::MAX_BLOCK_SPAN.0)
    .fetch_one(connection)
    .await?;
    let mut spans: Vec<BlockSpan> = serde_json::from_str(&json)?;
    spans.sort_unstable_by_key(|span| std::cmp::Reverse(span.last));
    Ok(spans)
}

#[derive(FromRow)]
struct TotalsRow {
    quarter_ms: i64,
    source: String,
    client: String,
    model: String,
    #[sqlx(flatten)]
    totals: TotalsColumns,
}

/// The columns that hold a `Totals`, wherever they are stored.
#[derive(FromRow)]
pub struct TotalsColumns {
    requests: u64,
    errors: u64,
    rejected: u64,
    cancelled: u64,
    prompt_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
}

impl From<TotalsColumns> for Totals {
    fn from(columns: TotalsColumns) -> Self {
        let TotalsColumns {
            requests,
            errors,
            rejected,
            cancelled,
            prompt_tokens,
            cached_tokens,
            output_tokens,
        } = columns;
        Self { requests, errors, rejected, cancelled, prompt_tokens, cached_tokens, output_tokens }
    }
}

impl Store {
    /// Visits every record that arrived in the range, roughly newest first.
    pub async fn scan_requests(
        &self,
        endpoint: EndpointId,
        range: TimeRange,
        mut visit: impl FnMut(&RequestRecord<&str>) + Send,
    ) -> Result<()> {
        let spans = block_spans(&mut *self.readers().acquire().await?, endpoint, range).await?;
        let groups: Vec<Vec<i64>> =
            spans.chunks(BLOCKS_PER_QUERY).map(|group| group.iter().map(|span| span.id).collect()).collect();
        let fetch = |ids: Vec<i64>| {
            let readers = self.history_readers().clone();
            // As a task, the next group is read and decoded on another thread while this one is visited.
            tokio::spawn(async move {
                let sql = "SELECT data FROM json_each(?) AS wanted CROSS JOIN request_blocks ON request_blocks.id = value";
                let rows = sqlx::query(sql).bind(serde_json::to_string(&ids)?).fetch_all(&readers).await?;
                anyhow::Ok(rows.iter().map(|row| RequestBlock::decode(row.try_get(0)?)).collect::<Vec<_>>())
            })
        };
        let mut fetched = stream::iter(groups).map(fetch).buffered(3);
        while let Some(blocks) = fetched.next().await {
            for block in blocks?.map_err(|error| self.explain(error))? {
                match block {
                    Ok(block) => block
                        .records()
                        .filter(|record| range.contains(record.time))
                        .for_each(|record| visit(&record)),
                    Err(error) => {
                        tracing::warn!("a block of request records is damaged, and is left out: {error}")
                    }
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// The first `limit` matching records that come after the cursor.
    pub async fn request_page(
        &self,
        endpoint: EndpointId,
        range: TimeRange,
        filter: &Filter,
        sort: Sort,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page> {
        let mut page = PageBuilder::new(sort, after, limit);
        let offer = |record: &RequestRecord<&str>| {
            if filter.matches(record) {
                page.offer(record);
            }
        };
        self.scan_requests(endpoint, range, offer).await?;
        Ok(page.finish())
    }

    /// Cuts the range into parts of about `records` records each, newest first.
    pub async fn request_windows(
        &self,
        endpoint: EndpointId,
        range: TimeRange,
        records: u64,
    ) -> Result<Vec<TimeRange>> {
        let (mut windows, mut to, mut count) = (Vec::new(), range.to, 0);
        for span in block_spans(&mut *self.readers().acquire().await?, endpoint, range).await? {
            if count >= records && span.last < to {
                windows.push(TimeRange::new(span.last, to));
                (to, count) = (span.last, 0);
            }
            count += span.records;
        }
        windows.push(TimeRange::new(range.from, to));
        Ok(windows)
    }

    /// When the endpoint's newest record arrived. Records dated more than an hour after `now` are ignored.
    pub async fn newest_request(&self, endpoint: EndpointId, now: UnixMs) -> Result<Option<UnixMs>> {
        let query =
            sqlx::query_scalar("SELECT max(last_ms) FROM request_blocks WHERE endpoint = ? AND last_ms <= ?");
        let newest: Option<i64> =
            query.bind(endpoint.0).bind((now + Millis::HOUR).0).fetch_one(self.readers()).await?;
        Ok(newest.map(UnixMs))
    }

    /// The totals of the quarter-hours that start in the range, in the order of their keys.
    pub async fn request_totals(
        &self,
        endpoint: EndpointId,
        range: TimeRange,
    ) -> Result<Vec<(TotalsKey, Totals)>> {
        let sql = "SELECT * FROM request_totals WHERE endpoint = ? AND quarter_ms >= ? AND quarter_ms < ?";
        self.read_totals(sql, endpoint, range).await
    }

    /// The same totals added up over time. Each key has the first quarter-hour in which it occurs.
    pub async fn summed_request_totals(
        &self,
        endpoint: EndpointId,
        range: TimeRange,
    ) -> Result<Vec<(TotalsKey, Totals)>> {
        let sql = "SELECT min(quarter_ms) AS quarter_ms, source, client, model, sum(requests) AS requests,
                sum(errors) AS errors, sum(rejected) AS rejected, sum(cancelled) AS cancelled,
                sum(prompt_tokens) AS prompt_tokens, sum(cached_tokens) AS cached_tokens,
                sum(output_tokens) AS output_tokens
            FROM request_totals WHERE endpoint = ? AND quarter_ms >= ? AND quarter_ms < ? GROUP BY source, client, model";
        self.read_totals(sql, endpoint, range).await
    }

    async fn read_totals(
        &self,
        sql: &'static str,
        endpoint: EndpointId,
        range: TimeRange,
    ) -> Result<Vec<(TotalsKey, Totals)>> {
        let query = sqlx::query_as(sql).bind(endpoint.0).bind(range.from.0).bind(range.to.0);
        let rows: Vec<TotalsRow> = query.fetch_all(self.readers()).await?;
        let split = |row: TotalsRow| {
            let key = TotalsKey {
                endpoint,
                quarter: UnixMs(row.quarter_ms),
                source: TotalsSource::from_name(&row.source)?,
                client: row.client.into(),
                model: row.model.into(),
            };
            Some((key, row.totals.into()))
        };
        Ok(rows.into_iter().filter_map(split).collect())
    }
}

//! The sums that a report on all endpoints reads besides the history.

use std::collections::HashMap;

use anyhow::Result;

use crate::requests::{QUARTER_HOUR, Totals, TotalsSource};
use crate::signal::{EndpointId, Label, Millis, TimeRange, UnixMs};
use crate::store::Store;
use crate::store::requests::TotalsColumns;
use crate::usage::{Cell, Slot};

/// What one source counted for one client and model, in one cell of a report.
pub struct CellTotals {
    pub cell: usize,
    pub source: TotalsSource,
    pub client: Label,
    pub model: Label,
    pub totals: Totals,
}

#[derive(sqlx::FromRow)]
struct StoredTotals {
    cell: i64,
    source: String,
    client: String,
    model: String,
    #[sqlx(flatten)]
    totals: TotalsColumns,
}

impl Store {
    /// A quarter-hour belongs to the cell that holds its start. The one in which the range begins belongs
    /// to the range, so that a range of the last few minutes still has its clients.
    pub async fn client_totals(&self, endpoint: EndpointId, cells: &[Cell]) -> Result<Vec<CellTotals>> {
        let start = cells.iter().find(|cell| cell.slot == Some(Slot::Step(0))).map(|cell| cell.range.from);
        let edge = |moment: UnixMs| if Some(moment) == start { moment.floor(QUARTER_HOUR) } else { moment };
        let ranges: Vec<[UnixMs; 2]> =
            cells.iter().map(|cell| [edge(cell.range.from), edge(cell.range.to)]).collect();
        let rows: Vec<StoredTotals> = sqlx::query_as(
            "SELECT cell.key AS cell, source, client, model, sum(requests) AS requests, sum(errors) AS errors,
                 sum(rejected) AS rejected, sum(cancelled) AS cancelled, sum(prompt_tokens) AS prompt_tokens,
                 sum(cached_tokens) AS cached_tokens, sum(output_tokens) AS output_tokens
             FROM json_each(?2) AS cell CROSS JOIN request_totals
             WHERE endpoint = ?1 AND quarter_ms >= cell.value ->> 0 AND quarter_ms < cell.value ->> 1
             GROUP BY 1, 2, 3, 4",
        )
        .bind(endpoint.0)
        .bind(serde_json::to_string(&ranges)?)
        .fetch_all(self.readers())
        .await?;
        let read = |row: StoredTotals| {
            Some(CellTotals {
                cell: usize::try_from(row.cell).ok()?,
                source: TotalsSource::from_name(&row.source)?,
                client: row.client.into(),
                model: row.model.into(),
                totals: row.totals.into(),
            })
        };
        Ok(rows.into_iter().filter_map(read).collect())
    }

    /// The time from each endpoint's first scrape to its last.
    pub async fn stored_spans(&self) -> Result<HashMap<EndpointId, TimeRange>> {
        let query = sqlx::query_as(
            "SELECT endpoint, min(first_ms), max(last_ms) FROM targets WHERE first_ms NOT NULL GROUP BY endpoint",
        );
        let spans: Vec<(i64, i64, i64)> = query.fetch_all(self.readers()).await?;
        let span = |(endpoint, first, last)| {
            (EndpointId(endpoint), TimeRange::new(UnixMs(first), UnixMs(last) + Millis(1)))
        };
        Ok(spans.into_iter().map(span).collect())
    }

    /// The endpoints that have read a gateway, and have never had a replica that answered.
    pub async fn gateways_without_replicas(&self) -> Result<Vec<EndpointId>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT endpoint FROM gateway_readings JOIN targets AS gateway ON id = target
             WHERE NOT EXISTS (SELECT 1 FROM targets JOIN facts ON hash = targets.facts
                 WHERE endpoint = gateway.endpoint AND is_replica AND json ->> 'dialect' NOT NULL)",
        );
        Ok(query.fetch_all(self.readers()).await?.into_iter().map(EndpointId).collect())
    }
}

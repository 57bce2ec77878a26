//! Finds incidents across all endpoints.

use anyhow::Result;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::incidents::read_incident;
use crate::diagnose::{Incident, IncidentKind, Severity};
use crate::signal::{EndpointId, TimeRange, UnixMs};
use crate::store::Store;

pub struct IncidentFilter {
    pub range: TimeRange,
    pub endpoint: Option<EndpointId>,
    pub kind: Option<IncidentKind>,
    pub severities: Vec<Severity>,
    pub is_open: Option<bool>,
    pub offset: usize,
    pub limit: usize,
}

pub struct FoundIncident {
    pub endpoint: String,
    pub incident: Incident,
    /// For an incident that was still open when its recording ended, the end of the endpoint's data.
    pub imported_until: Option<UnixMs>,
}

pub struct FoundIncidents {
    pub incidents: Vec<FoundIncident>,
    /// How many match, whatever the offset and the limit.
    pub total: usize,
}

impl Store {
    /// Those that are open now come first, and then the newest. A recording that ends in the middle of an
    /// incident says nothing of later times, so that incident overlaps no later range.
    pub async fn find_incidents(&self, filter: &IncidentFilter) -> Result<FoundIncidents> {
        let rows = sqlx::query(
            "WITH found AS (
                 SELECT rowid AS place, start_ms, end_ms, end_ms IS NULL AND NOT imported AS is_open,
                     iif(imported AND end_ms IS NULL,
                         (SELECT max(last_ms) FROM targets WHERE endpoint = endpoint_id), NULL) AS imported_until
                 FROM incidents
                 WHERE start_ms < ?2 AND (end_ms IS NULL OR end_ms > ?1 OR start_ms >= ?1)
                     AND (?3 IS NULL OR endpoint_id = ?3) AND (?4 IS NULL OR report ->> 'kind' = ?4)
                     AND (json_array_length(?5) = 3 OR report ->> 'severity' IN (SELECT value FROM json_each(?5)))
                     AND (?6 IS NULL OR (end_ms IS NULL) = ?6)),
             page AS (
                 SELECT *, count(*) OVER () AS total FROM found WHERE imported_until IS NULL OR imported_until >= ?1
                 ORDER BY is_open DESC, start_ms DESC, place DESC LIMIT ?7 OFFSET ?8)
             SELECT incidents.*, name, imported_until, total
             FROM page CROSS JOIN incidents ON incidents.rowid = place JOIN endpoints ON endpoints.id = endpoint_id
             ORDER BY is_open DESC, page.start_ms DESC, place DESC",
        )
        .bind(filter.range.from.0)
        .bind(filter.range.to.0)
        .bind(filter.endpoint.map(|endpoint| endpoint.0))
        .bind(filter.kind.map(IncidentKind::name))
        .bind(serde_json::to_string(&filter.severities)?)
        .bind(filter.is_open)
        .bind(i64::try_from(filter.limit).unwrap_or(i64::MAX))
        .bind(i64::try_from(filter.offset).unwrap_or(i64::MAX))
        .fetch_all(self.readers())
        .await?;
        let read = |row: &SqliteRow| {
            let imported_until = row.try_get::<Option<i64>, _>("imported_until")?.map(UnixMs);
            Ok(FoundIncident {
                endpoint: row.try_get("name")?,
                incident: read_incident(row)?,
                imported_until,
            })
        };
        let total = rows.first().map(|row| row.try_get::<i64, _>("total")).transpose()?.unwrap_or(0);
        Ok(FoundIncidents { incidents: rows.iter().map(read).collect::<Result<_>>()?, total: total as usize })
    }
}

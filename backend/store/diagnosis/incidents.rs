//! Incidents, and how far the rules have read.

use anyhow::Result;
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection};

use crate::diagnose::{Acknowledgement, Changes, Incident, Resolution};
use crate::signal::{EndpointId, TimeRange, UnixMs};
use crate::store::Store;

/// The rules' state. It is stored with the incidents that it led to, so that a restart neither repeats nor loses one.
#[derive(Clone, Debug)]
pub struct Progress {
    pub judged_until: UnixMs,
    /// The store does not look inside this.
    pub state: Vec<u8>,
}

pub(super) fn read_incident(row: &SqliteRow) -> Result<Incident> {
    let mut incident: Incident = serde_json::from_str(row.try_get("report")?)?;
    incident.end = row.try_get::<Option<i64>, _>("end_ms")?.map(UnixMs);
    let by = row.try_get("acknowledged_by")?;
    let at: Option<i64> = row.try_get("acknowledged_ms")?;
    incident.acknowledged = at.map(|at| Acknowledgement { at: UnixMs(at), by });
    if incident.ends_when_acknowledged && incident.acknowledged.is_some() {
        incident.resolution = Some(Resolution::Acknowledged);
    }
    incident.align_spells();
    Ok(incident)
}

impl Store {
    /// Returns the incidents that have a spell in the range or are recovering in it, oldest first.
    pub async fn incidents(&self, endpoint: EndpointId, range: TimeRange) -> Result<Vec<Incident>> {
        let rows = sqlx::query(
            "SELECT * FROM incidents
             WHERE endpoint_id = ?1 AND start_ms < ?3 AND (end_ms IS NULL OR end_ms > ?2 OR start_ms >= ?2)
             ORDER BY start_ms, rowid",
        )
        .bind(endpoint.0)
        .bind(range.from.0)
        .bind(range.to.0)
        .fetch_all(self.readers())
        .await?;
        let mut incidents = rows.iter().map(read_incident).collect::<Result<Vec<_>>>()?;
        incidents.retain(|incident| {
            let is_in_range = |span: TimeRange| span.overlaps(range) || range.contains(span.from);
            let recovering_since =
                incident.spells.last().and_then(|last| last.end).filter(|_| incident.recovering);
            incident.spans(range.to).any(is_in_range)
                || recovering_since.is_some_and(|since| since < range.to)
        });
        Ok(incidents)
    }

    /// Returns every endpoint's open incidents, the most severe first. An imported recording that ends in the middle of
    /// an incident says nothing of the present, and is left out.
    pub async fn open_incidents(&self) -> Result<Vec<(EndpointId, Incident)>> {
        let rows = sqlx::query("SELECT * FROM incidents WHERE end_ms IS NULL AND NOT imported")
            .fetch_all(self.readers())
            .await?;
        let read = |row: &SqliteRow| Ok((EndpointId(row.try_get("endpoint_id")?), read_incident(row)?));
        let mut open = rows.iter().map(read).collect::<Result<Vec<_>>>()?;
        open.sort_by_key(|(_, incident)| (std::cmp::Reverse(incident.severity), incident.start));
        Ok(open)
    }

    /// Returns the acknowledged incident, or `None` if the endpoint has no such incident. If it was already
    /// acknowledged, the first acknowledgement is kept.
    pub async fn acknowledge_incident(
        &self,
        endpoint: EndpointId,
        id: &str,
        acknowledgement: &Acknowledgement,
    ) -> Result<Option<Incident>> {
        let mut transaction = self.begin_write().await?;
        let row = sqlx::query(
            "UPDATE incidents SET
                 acknowledged_by = iif(acknowledged_ms IS NULL, ?4, acknowledged_by),
                 acknowledged_ms = coalesce(acknowledged_ms, ?3),
                 alert_due = alert_due OR announced IS NOT NULL,
                 end_ms = iif(report ->> 'ends_when_acknowledged', coalesce(end_ms, max(?3, start_ms)), end_ms)
             WHERE endpoint_id = ?1 AND id = ?2 RETURNING *",
        )
        .bind(endpoint.0)
        .bind(id)
        .bind(acknowledgement.at.0)
        .bind(&acknowledgement.by)
        .fetch_optional(&mut *transaction)
        .await?;
        transaction.commit().await?;
        row.as_ref().map(read_incident).transpose()
    }

    /// Ends the incidents that the receivers know to be firing, because their endpoint is being removed.
    pub async fn end_announced_incidents(&self, endpoint: EndpointId, at: UnixMs) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        sqlx::query(
            "UPDATE incidents SET end_ms = coalesce(end_ms, max(?2, start_ms)), alert_due = 1,
                 report = iif(end_ms IS NULL, json_set(report, '$.resolution', 'removed'), report)
             WHERE endpoint_id = ?1 AND announced IS NOT NULL",
        )
        .bind(endpoint.0)
        .bind(at.0)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn diagnosis_progress(&self, endpoint: EndpointId) -> Result<Option<Progress>> {
        let row: Option<(i64, Vec<u8>)> =
            sqlx::query_as("SELECT judged_until_ms, state FROM diagnosis_progress WHERE endpoint_id = ?")
                .bind(endpoint.0)
                .fetch_optional(self.readers())
                .await?;
        Ok(row.map(|(until, state)| Progress { judged_until: UnixMs(until), state }))
    }

    /// Stores what the rules found in scraped data. With `announce`, changes become alerts.
    pub async fn save_diagnosis(
        &self,
        endpoint: EndpointId,
        changes: &Changes,
        progress: Option<&Progress>,
        announce: bool,
    ) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        for id in &changes.withdrawn {
            sqlx::query("DELETE FROM incidents WHERE id = ?").bind(id).execute(&mut *transaction).await?;
        }
        for incident in changes.incidents.values() {
            save(&mut transaction, endpoint, incident, Found::Scraped { announce }).await?;
        }
        if let Some(progress) = progress {
            sqlx::query("INSERT OR REPLACE INTO diagnosis_progress VALUES (?, ?, ?)")
                .bind(endpoint.0)
                .bind(progress.judged_until.0)
                .bind(&progress.state)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Makes these the endpoint's imported incidents from `since` on. Acknowledgements stay.
    pub async fn replace_imported_incidents(
        &self,
        endpoint: EndpointId,
        since: UnixMs,
        incidents: &[Incident],
    ) -> Result<()> {
        let ids: Vec<&str> = incidents.iter().map(|incident| incident.id.as_str()).collect();
        let mut transaction = self.begin_write().await?;
        sqlx::query(
            "DELETE FROM incidents WHERE endpoint_id = ? AND imported AND start_ms >= ?
             AND id NOT IN (SELECT value FROM json_each(?))",
        )
        .bind(endpoint.0)
        .bind(since.0)
        .bind(serde_json::to_string(&ids)?)
        .execute(&mut *transaction)
        .await?;
        for incident in incidents {
            save(&mut transaction, endpoint, incident, Found::Imported).await?;
        }
        Ok(transaction.commit().await?)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Found {
    Scraped { announce: bool },
    Imported,
}

async fn save(
    connection: &mut SqliteConnection,
    endpoint: EndpointId,
    incident: &Incident,
    found: Found,
) -> Result<()> {
    // An incident that reopens needs attention again, so it loses its acknowledgement. An alert is due
    // when the incident has opened, closed or reopened, or when its severity has changed. The end of an
    // incident that ends when acknowledged (?8) is set only by the acknowledgement.
    sqlx::query(
        "INSERT INTO incidents (id, endpoint_id, imported, start_ms, end_ms, report, alert_due)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
         ON CONFLICT (id) DO UPDATE SET
             report = ?6,
             end_ms = iif(?8, end_ms, ?5),
             acknowledged_ms = iif(?6 ->> 'openings' > report ->> 'openings', NULL, acknowledged_ms),
             alert_due = alert_due OR ?7 AND (
                 NOT ?8 AND (end_ms IS NULL) != (?5 IS NULL)
                 OR ?6 ->> 'openings' != report ->> 'openings'
                 OR ?6 ->> 'severity' != report ->> 'severity')",
    )
    .bind(&incident.id)
    .bind(endpoint.0)
    .bind(found == Found::Imported)
    .bind(incident.start.0)
    .bind(incident.end.map(|end| end.0))
    .bind(serde_json::to_string(incident)?)
    .bind(found == Found::Scraped { announce: true })
    .bind(incident.ends_when_acknowledged)
    .execute(connection)
    .await?;
    Ok(())
}

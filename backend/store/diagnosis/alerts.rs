//! Receivers, and each one's queue of alerts.

use anyhow::Result;
use secrecy::{ExposeSecret, SecretString};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::incidents::read_incident;
use crate::diagnose::{Alert, Incident, ReceiverKind};
use crate::signal::{EndpointId, UnixMs};
use crate::store::{EndpointInfo, Store};

/// A receiver that is dead for good keeps only its newest alerts.
const MAX_QUEUED: i64 = 10_000;

#[derive(Clone, Debug)]
pub struct StoredReceiver {
    pub id: i64,
    pub name: String,
    pub kind: ReceiverKind,
    /// A receiver from the config file has none here, since its URL is never stored.
    pub url: Option<SecretString>,
    pub delivered: Option<UnixMs>,
    /// When and why the latest attempt failed.
    pub failure: Option<(UnixMs, String)>,
    pub queued: u32,
}

/// An incident that changed in a way that the receivers may have to be told.
#[derive(Debug)]
pub struct DueIncident {
    pub endpoint: EndpointInfo,
    pub incident: Incident,
    /// The alert that the receivers know to be firing, if any.
    pub announced: Option<Alert>,
}

#[derive(Debug)]
pub struct Announcement {
    /// The incident as it was read. If it has changed since, it stays due.
    pub incident: Incident,
    pub alerts: Vec<Alert>,
    pub still_firing: Option<Alert>,
}

#[derive(Debug)]
pub struct Queued {
    pub id: i64,
    pub alert: Alert,
}

impl Store {
    pub async fn receivers(&self) -> Result<Vec<StoredReceiver>> {
        let rows = sqlx::query(
            "SELECT *, (SELECT count(*) FROM alert_queue WHERE receiver_id = receivers.id) AS queued
             FROM receivers ORDER BY name",
        );
        let read = |row: &SqliteRow| {
            let time = |column| row.try_get::<Option<i64>, _>(column).map(|time| time.map(UnixMs));
            Ok(StoredReceiver {
                id: row.try_get("id")?,
                name: row.try_get("name")?,
                kind: row.try_get::<&str, _>("kind")?.parse()?,
                url: row.try_get::<Option<String>, _>("url")?.map(SecretString::from),
                delivered: time("delivered_ms")?,
                failure: time("failed_ms")?.zip(row.try_get("failure")?),
                queued: row.try_get("queued")?,
            })
        };
        rows.fetch_all(self.readers()).await?.iter().map(read).collect()
    }

    /// Returns `false` if the name is taken.
    pub async fn add_receiver(&self, name: &str, kind: ReceiverKind, url: &SecretString) -> Result<bool> {
        let mut transaction = self.begin_write().await?;
        let added =
            sqlx::query("INSERT INTO receivers (name, kind, url) VALUES (?, ?, ?) ON CONFLICT DO NOTHING")
                .bind(name)
                .bind(kind.name())
                .bind(url.expose_secret())
                .execute(&mut *transaction)
                .await?;
        transaction.commit().await?;
        self.0.receiver_added.notify_one();
        Ok(added.rows_affected() > 0)
    }

    /// Waits until this process may have added a receiver.
    pub async fn receiver_added(&self) {
        self.0.receiver_added.notified().await;
    }

    /// Removes a receiver and its queue. One from the config file cannot be removed.
    pub async fn remove_receiver(&self, id: i64) -> Result<bool> {
        let mut transaction = self.begin_write().await?;
        let remove = sqlx::query("DELETE FROM receivers WHERE id = ? AND url IS NOT NULL").bind(id);
        let removed = remove.execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(removed.rows_affected() > 0)
    }

    /// Makes these the config file's receivers. One that keeps its name keeps its queue.
    pub async fn configure_receivers(&self, receivers: &[(&str, ReceiverKind)]) -> Result<()> {
        // Nothing is written if nothing has changed, so that a server can start on a full disk.
        let stored = self.receivers().await?;
        let configured: Vec<_> = stored
            .iter()
            .filter(|receiver| receiver.url.is_none())
            .map(|receiver| (&*receiver.name, receiver.kind))
            .collect();
        if configured.len() == receivers.len()
            && configured.iter().all(|receiver| receivers.contains(receiver))
        {
            return Ok(());
        }
        let names: Vec<&str> = receivers.iter().map(|(name, _)| *name).collect();
        let mut transaction = self.begin_write().await?;
        sqlx::query(
            "DELETE FROM receivers WHERE url IS NULL AND name NOT IN (SELECT value FROM json_each(?))",
        )
        .bind(serde_json::to_string(&names)?)
        .execute(&mut *transaction)
        .await?;
        for (name, kind) in receivers {
            sqlx::query(
                "INSERT INTO receivers (name, kind) VALUES (?1, ?2)
                 ON CONFLICT DO UPDATE SET kind = ?2, url = NULL",
            )
            .bind(name)
            .bind(kind.name())
            .execute(&mut *transaction)
            .await?;
        }
        transaction.commit().await?;
        self.0.receiver_added.notify_one();
        Ok(())
    }

    pub async fn due_incidents(&self) -> Result<Vec<DueIncident>> {
        let rows = sqlx::query(
            "SELECT incidents.*, endpoints.name FROM incidents JOIN endpoints ON endpoints.id = endpoint_id
             WHERE alert_due ORDER BY start_ms",
        );
        let read = |row: &SqliteRow| {
            let announced: Option<&str> = row.try_get("announced")?;
            Ok(DueIncident {
                endpoint: EndpointInfo {
                    id: EndpointId(row.try_get("endpoint_id")?),
                    name: row.try_get("name")?,
                },
                incident: read_incident(row)?,
                announced: announced.map(serde_json::from_str).transpose()?,
            })
        };
        rows.fetch_all(self.readers()).await?.iter().map(read).collect()
    }

    /// Queues the alerts for every receiver, in the transaction that marks them as announced.
    pub async fn queue_announcements(&self, announcements: &[Announcement]) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        for Announcement { incident, alerts, still_firing } in announcements {
            sqlx::query(
                "UPDATE incidents SET announced = ?2, alert_due =
                     end_ms IS NOT ?3 OR report ->> 'openings' != ?4 OR report ->> 'severity' != ?5
                 WHERE id = ?1",
            )
            .bind(&incident.id)
            .bind(still_firing.as_ref().map(serde_json::to_string).transpose()?)
            .bind(incident.end.map(|end| end.0))
            .bind(incident.openings)
            .bind(incident.severity.name())
            .execute(&mut *transaction)
            .await?;
            for alert in alerts {
                sqlx::query("INSERT INTO alert_queue (receiver_id, alert) SELECT id, ? FROM receivers")
                    .bind(serde_json::to_string(alert)?)
                    .execute(&mut *transaction)
                    .await?;
            }
        }
        sqlx::query(
            "DELETE FROM alert_queue WHERE id IN (SELECT id FROM (
                 SELECT id, row_number() OVER (PARTITION BY receiver_id ORDER BY id DESC) AS place FROM alert_queue
             ) WHERE place > ?)",
        )
        .bind(MAX_QUEUED)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    /// Gives the alerts that the receivers know to be firing, on endpoints that the rules have read since then.
    pub async fn firing_alerts(&self, judged_since: UnixMs) -> Result<Vec<Alert>> {
        let rows: Vec<String> = sqlx::query_scalar(
            "SELECT announced FROM incidents JOIN diagnosis_progress USING (endpoint_id)
             WHERE announced IS NOT NULL AND judged_until_ms >= ? ORDER BY start_ms",
        )
        .bind(judged_since.0)
        .fetch_all(self.readers())
        .await?;
        rows.iter().map(|alert| Ok(serde_json::from_str(alert)?)).collect()
    }

    /// Queues an alert for one receiver only. Its last failure is forgotten, so that the next one is this alert's.
    pub async fn queue_alert(&self, receiver: i64, alert: &Alert) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        sqlx::query("INSERT INTO alert_queue (receiver_id, alert) SELECT id, ? FROM receivers WHERE id = ?")
            .bind(serde_json::to_string(alert)?)
            .bind(receiver)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("UPDATE receivers SET failure = NULL, failed_ms = NULL WHERE id = ?")
            .bind(receiver)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Gives the oldest alerts in a receiver's queue.
    pub async fn queued_alerts(&self, receiver: i64, most: u32) -> Result<Vec<Queued>> {
        self.queued_alerts_after(receiver, 0, most).await
    }

    /// Gives the oldest alerts in a receiver's queue whose id is above `after`.
    pub async fn queued_alerts_after(&self, receiver: i64, after: i64, most: u32) -> Result<Vec<Queued>> {
        let rows: Vec<(i64, String)> = sqlx::query_as(
            "SELECT id, alert FROM alert_queue WHERE receiver_id = ? AND id > ? ORDER BY id LIMIT ?",
        )
        .bind(receiver)
        .bind(after)
        .bind(most)
        .fetch_all(self.readers())
        .await?;
        rows.into_iter().map(|(id, alert)| Ok(Queued { id, alert: serde_json::from_str(&alert)? })).collect()
    }

    /// Notes how an attempt went, and takes the alerts up to `done_through` off the queue.
    pub async fn record_attempt(
        &self,
        receiver: i64,
        at: UnixMs,
        failure: Option<&str>,
        done_through: Option<i64>,
    ) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        sqlx::query("DELETE FROM alert_queue WHERE receiver_id = ? AND id <= ?")
            .bind(receiver)
            .bind(done_through)
            .execute(&mut *transaction)
            .await?;
        sqlx::query(
            "UPDATE receivers SET failure = ?3, failed_ms = iif(?3 IS NULL, NULL, ?2),
                 delivered_ms = iif(?3 IS NULL, ?2, delivered_ms)
             WHERE id = ?1",
        )
        .bind(receiver)
        .bind(at.0)
        .bind(failure)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }
}

//! Links that show one endpoint to anyone who holds them.

use anyhow::Result;

use super::Secret;
use crate::signal::{EndpointId, TimeRange, UnixMs};
use crate::store::Store;

#[derive(Clone, Debug, PartialEq)]
pub struct ShareLink {
    pub id: i64,
    pub endpoint: EndpointId,
    pub endpoint_name: String,
    /// Whom or what it was made for.
    pub label: String,
    pub range: Option<TimeRange>,
    pub expires: UnixMs,
}

type LinkRow = (i64, i64, String, String, Option<i64>, Option<i64>, i64);

impl From<LinkRow> for ShareLink {
    fn from((id, endpoint, endpoint_name, label, from_ms, to_ms, expires_ms): LinkRow) -> Self {
        let range = from_ms.zip(to_ms).map(|(from, to)| TimeRange::new(UnixMs(from), UnixMs(to)));
        Self { id, endpoint: EndpointId(endpoint), endpoint_name, label, range, expires: UnixMs(expires_ms) }
    }
}

impl Store {
    /// Those that have not expired, newest first.
    pub async fn share_links(&self, now: UnixMs) -> Result<Vec<ShareLink>> {
        let rows: Vec<LinkRow> = sqlx::query_as(
            "SELECT link.id, endpoint_id, endpoints.name, label, from_ms, to_ms, expires_ms
             FROM share_links AS link JOIN endpoints ON endpoints.id = endpoint_id
             WHERE expires_ms > ? ORDER BY link.id DESC",
        )
        .bind(now.0)
        .fetch_all(self.sign_in_lookups())
        .await?;
        Ok(rows.into_iter().map(ShareLink::from).collect())
    }

    pub async fn share_link(&self, secret: &Secret, now: UnixMs) -> Result<Option<ShareLink>> {
        let row: Option<LinkRow> = sqlx::query_as(
            "SELECT link.id, endpoint_id, endpoints.name, label, from_ms, to_ms, expires_ms
             FROM share_links AS link JOIN endpoints ON endpoints.id = endpoint_id
             WHERE secret_hash = ? AND expires_ms > ?",
        )
        .bind(secret.hash())
        .bind(now.0)
        .fetch_optional(self.sign_in_lookups())
        .await?;
        Ok(row.map(ShareLink::from))
    }

    pub async fn add_share_link(
        &self,
        endpoint: EndpointId,
        label: &str,
        range: Option<TimeRange>,
        expires: UnixMs,
    ) -> Result<Secret> {
        let secret = Secret::generate("");
        let insert = sqlx::query(
            "INSERT INTO share_links (endpoint_id, label, secret_hash, from_ms, to_ms, expires_ms)
             VALUES (?, ?, ?, ?, ?, ?)",
        )
        .bind(endpoint.0)
        .bind(label)
        .bind(secret.hash())
        .bind(range.map(|range| range.from.0))
        .bind(range.map(|range| range.to.0))
        .bind(expires.0);
        self.change_rows(insert).await?;
        Ok(secret)
    }

    /// Marks the endpoint's links to be revoked as soon as another engine is added under its name.
    pub async fn mark_links_of_removed_endpoint(&self, endpoint: EndpointId) -> Result<()> {
        let mark = sqlx::query("UPDATE share_links SET endpoint_removed = 1 WHERE endpoint_id = ?");
        self.change_rows(mark.bind(endpoint.0)).await?;
        Ok(())
    }

    /// Revokes the marked links of the endpoints whose names `is_added` accepts. It writes nothing if
    /// there are none, so that a server can start on a full disk.
    pub async fn revoke_marked_links(&self, is_added: impl Fn(&str) -> bool) -> Result<()> {
        let marked: Vec<(i64, String)> = sqlx::query_as(
            "SELECT link.id, name FROM share_links AS link JOIN endpoints ON endpoints.id = endpoint_id
             WHERE endpoint_removed",
        )
        .fetch_all(self.sign_in_lookups())
        .await?;
        for (id, name) in marked {
            if is_added(&name) {
                self.remove_share_link(id).await?;
            }
        }
        Ok(())
    }

    /// Returns every host that a named target of the endpoint has had.
    pub async fn target_hosts(&self, endpoint: &str) -> Result<Vec<String>> {
        let hosts = sqlx::query_scalar(
            "SELECT host FROM target_hosts JOIN endpoints ON id = endpoint_id WHERE name = ?",
        );
        Ok(hosts.bind(endpoint).fetch_all(self.sign_in_lookups()).await?)
    }

    pub async fn add_target_hosts(&self, endpoint: &str, hosts: &[&str]) -> Result<()> {
        let insert = sqlx::query(
            "INSERT OR IGNORE INTO target_hosts
             SELECT endpoints.id, value FROM endpoints, json_each(?) WHERE name = ?",
        );
        self.change_rows(insert.bind(serde_json::to_string(hosts)?).bind(endpoint)).await?;
        Ok(())
    }

    pub async fn remove_share_link(&self, id: i64) -> Result<()> {
        self.change_rows(sqlx::query("DELETE FROM share_links WHERE id = ?").bind(id)).await?;
        Ok(())
    }
}

//! Lets a target keep its history when its name is added, changed or removed.

use anyhow::Result;

use super::Store;
use crate::signal::{EndpointId, Origin, Registration};

impl Store {
    /// See `Sink::register_listed`.
    pub(super) async fn register_listed_target(
        &self,
        endpoint: &str,
        key: &str,
        name: &str,
        address: &str,
        keys_in_use: &[String],
    ) -> Result<Registration> {
        let id = self.ensure_endpoint(endpoint).await?.id;
        let find =
            "SELECT coalesce(address, key) FROM targets WHERE endpoint = ? AND key = ? AND origin != 'fleet'";
        let stored_address: Option<String> =
            sqlx::query_scalar(find).bind(id.0).bind(key).fetch_optional(self.writer_lookups()).await?;
        if stored_address.is_none()
            && let Some(former) = self.former_target(id, address, keys_in_use).await?
        {
            let rename = sqlx::query("UPDATE targets SET key = ?, name = ? WHERE id = ?");
            rename.bind(key).bind(name).bind(former).execute(self.writer()?).await?;
        }
        let registration = self.register_target(endpoint, key, name, Origin::Scraped).await?;
        if stored_address.as_deref().unwrap_or(key) != address {
            let update = sqlx::query("UPDATE targets SET address = ? WHERE id = ?");
            // A full disk must not keep the target from being scraped. The next start tries again.
            update.bind(address).bind(registration.target.0).execute(self.writer()?).await.ok();
        }
        Ok(registration)
    }

    /// Finds the target that was last scraped at the address, unless it still is. An unnamed target's
    /// key is its address.
    async fn former_target(
        &self,
        endpoint: EndpointId,
        address: &str,
        keys_in_use: &[String],
    ) -> Result<Option<i64>> {
        let candidates: Vec<(i64, String)> = sqlx::query_as(
            "SELECT id, key FROM targets WHERE origin = 'scraped' AND id IN (
                 SELECT id FROM targets WHERE endpoint = ?1 AND key = ?2 AND origin != 'fleet'
                 UNION SELECT id FROM targets WHERE endpoint = ?1 AND address = ?2)
             ORDER BY last_ms DESC",
        )
        .bind(endpoint.0)
        .bind(address)
        .fetch_all(self.writer_lookups())
        .await?;
        Ok(candidates.into_iter().find(|(_, key)| !keys_in_use.contains(key)).map(|(id, _)| id))
    }
}

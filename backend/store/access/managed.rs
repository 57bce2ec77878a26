//! The definitions of endpoints that were added in the web UI or the API, as opaque JSON.

use anyhow::Result;

use crate::signal::EndpointId;
use crate::store::Store;

impl Store {
    /// Gives the name and the definition of each endpoint.
    pub async fn managed_endpoints(&self) -> Result<Vec<(String, String)>> {
        let all = sqlx::query_as(
            "SELECT name, definition FROM managed_endpoints JOIN endpoints ON id = endpoint_id ORDER BY name",
        );
        Ok(all.fetch_all(self.readers()).await?)
    }

    pub async fn managed_endpoint(&self, endpoint: EndpointId) -> Result<Option<String>> {
        let one = sqlx::query_scalar("SELECT definition FROM managed_endpoints WHERE endpoint_id = ?");
        Ok(one.bind(endpoint.0).fetch_optional(self.readers()).await?)
    }

    pub async fn save_managed_endpoint(&self, endpoint: EndpointId, definition: &str) -> Result<()> {
        let save = sqlx::query("REPLACE INTO managed_endpoints (endpoint_id, definition) VALUES (?, ?)");
        self.change_rows(save.bind(endpoint.0).bind(definition)).await?;
        Ok(())
    }

    /// Removes the definition. The endpoint's history stays.
    pub async fn forget_managed_endpoint(&self, endpoint: EndpointId) -> Result<()> {
        self.release_reserve_if_full().await;
        let delete = sqlx::query("DELETE FROM managed_endpoints WHERE endpoint_id = ?");
        self.change_rows(delete.bind(endpoint.0)).await?;
        Ok(())
    }
}

//! Which endpoint each Kubernetes workload has.

use anyhow::Result;

use crate::signal::EndpointId;
use crate::store::Store;

#[derive(sqlx::FromRow)]
pub struct StoredWorkload {
    pub namespace: String,
    pub workload: String,
    pub endpoint: String,
}

impl Store {
    pub async fn workloads(&self) -> Result<Vec<StoredWorkload>> {
        let all = sqlx::query_as(
            "SELECT namespace, workload, name AS endpoint FROM kubernetes_workloads JOIN endpoints ON id = endpoint_id",
        );
        Ok(all.fetch_all(self.readers()).await?)
    }

    pub async fn add_workload(&self, endpoint: EndpointId, namespace: &str, workload: &str) -> Result<()> {
        let insert = sqlx::query("REPLACE INTO kubernetes_workloads VALUES (?, ?, ?)");
        self.change_rows(insert.bind(endpoint.0).bind(namespace).bind(workload)).await?;
        Ok(())
    }

    /// The endpoint's history stays.
    pub async fn forget_workload(&self, endpoint: EndpointId) -> Result<()> {
        self.change_rows(
            sqlx::query("DELETE FROM kubernetes_workloads WHERE endpoint_id = ?").bind(endpoint.0),
        )
        .await?;
        Ok(())
    }
}

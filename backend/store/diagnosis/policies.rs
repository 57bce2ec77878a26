//! Objectives, threshold rules and mutes, from the pages or from the config file.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::diagnose::{Mute, Objective, ThresholdRule};
use crate::signal::EndpointId;
use crate::store::Store;

/// A setting of which an endpoint has a list, such as an objective or a mute.
pub trait Policy: Serialize + DeserializeOwned + Sync {
    /// The name it is stored under, which must never change.
    const KIND: &'static str;
}

impl Policy for Objective {
    const KIND: &'static str = "objective";
}

impl Policy for ThresholdRule {
    const KIND: &'static str = "rule";
}

impl Policy for Mute {
    const KIND: &'static str = "mute";
}

#[derive(Clone, Debug)]
pub struct StoredPolicy<T> {
    pub id: i64,
    /// Only editing the config file changes it.
    pub from_config: bool,
    pub policy: T,
}

impl Store {
    pub async fn objectives(&self, endpoint: EndpointId) -> Result<Vec<Objective>> {
        self.active_policies(endpoint).await
    }

    pub async fn active_policies<T: Policy>(&self, endpoint: EndpointId) -> Result<Vec<T>> {
        Ok(self.policies(endpoint).await?.into_iter().map(|stored| stored.policy).collect())
    }

    /// Returns the config file's policies first, and then the others in the order they were added.
    pub async fn policies<T: Policy>(&self, endpoint: EndpointId) -> Result<Vec<StoredPolicy<T>>> {
        let rows: Vec<(i64, bool, String)> = sqlx::query_as(
            "SELECT id, endpoint_id IS NULL, definition FROM policies
             WHERE kind = ?1 AND (endpoint_id = ?2 OR endpoint_id IS NULL AND
                 (endpoint_name IS NULL OR endpoint_name = (SELECT name FROM endpoints WHERE id = ?2)))
             ORDER BY endpoint_id, id",
        )
        .bind(T::KIND)
        .bind(endpoint.0)
        .fetch_all(self.readers())
        .await?;
        let read = |(id, from_config, definition): (i64, bool, String)| {
            Ok(StoredPolicy { id, from_config, policy: serde_json::from_str(&definition)? })
        };
        rows.into_iter().map(read).collect()
    }

    /// Returns the policy's id. Adding the same one again changes nothing.
    pub async fn add_policy<T: Policy>(&self, endpoint: EndpointId, policy: &T) -> Result<i64> {
        let mut transaction = self.begin_write().await?;
        let id = sqlx::query_scalar(
            "INSERT INTO policies (kind, endpoint_id, definition) VALUES (?, ?, ?)
             ON CONFLICT DO UPDATE SET kind = kind RETURNING id",
        )
        .bind(T::KIND)
        .bind(endpoint.0)
        .bind(serde_json::to_string(policy)?)
        .fetch_one(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(id)
    }

    /// Returns whether there was one to remove. A policy from the config file cannot be removed.
    pub async fn remove_policy<T: Policy>(&self, endpoint: EndpointId, id: i64) -> Result<bool> {
        let mut transaction = self.begin_write().await?;
        let removed = sqlx::query("DELETE FROM policies WHERE kind = ? AND endpoint_id = ? AND id = ?")
            .bind(T::KIND)
            .bind(endpoint.0)
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(removed.rows_affected() > 0)
    }

    /// Replaces the config file's policies of one kind. Each names its endpoint, or none for all.
    pub async fn replace_config_policies<T: Policy>(&self, policies: &[(Option<&str>, &T)]) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        sqlx::query("DELETE FROM policies WHERE kind = ? AND endpoint_id IS NULL")
            .bind(T::KIND)
            .execute(&mut *transaction)
            .await?;
        for (endpoint, policy) in policies {
            sqlx::query("INSERT INTO policies (kind, endpoint_name, definition) VALUES (?, ?, ?)")
                .bind(T::KIND)
                .bind(endpoint.map(str::trim))
                .bind(serde_json::to_string(policy)?)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }
}

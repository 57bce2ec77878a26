//! Stored prices. They are policies: one from the config file goes before one set in the web UI.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::signal::{EndpointId, GpuFacts, Millis, Origin, TimeRange};
use crate::store::diagnosis::Policy;
use crate::store::{Store, TargetInfo};
use crate::usage::{ApiPrices, Currency, PriceList, SharedGpu, Tariff};

impl Policy for PriceList {
    const KIND: &'static str = "prices";
}

impl Policy for ApiPrices {
    const KIND: &'static str = "api_prices";
}

impl Policy for Currency {
    const KIND: &'static str = "currency";
}

impl Store {
    /// The endpoint's policy of a kind of which it has at most one.
    pub async fn single_policy<T: Policy>(&self, endpoint: EndpointId) -> Result<Option<T>> {
        Ok(self.active_policies(endpoint).await?.into_iter().next())
    }

    /// Replaces or removes the endpoint's own policy of such a kind.
    pub async fn set_single_policy<T: Policy>(&self, endpoint: EndpointId, policy: Option<&T>) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        let delete = sqlx::query("DELETE FROM policies WHERE kind = ? AND endpoint_id = ?");
        delete.bind(T::KIND).bind(endpoint.0).execute(&mut *transaction).await?;
        if let Some(policy) = policy {
            let insert = sqlx::query("INSERT INTO policies (kind, endpoint_id, definition) VALUES (?, ?, ?)");
            let insert = insert.bind(T::KIND).bind(endpoint.0).bind(serde_json::to_string(policy)?);
            insert.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Every endpoint's policies of one kind, in one query. Those of the config file come first.
    pub async fn policies_of_all<T: Policy>(&self) -> Result<BTreeMap<EndpointId, Vec<T>>> {
        let rows: Vec<(i64, String)> = sqlx::query_as(
            "SELECT endpoint, definition FROM (
                 SELECT endpoint_id AS endpoint, id, definition, 1 AS place FROM policies
                     WHERE kind = ?1 AND endpoint_id NOT NULL
                 UNION ALL SELECT endpoints.id, policies.id, definition, 0 FROM policies JOIN endpoints
                     ON name = endpoint_name WHERE kind = ?1
                 UNION ALL SELECT endpoints.id, policies.id, definition, 0 FROM policies CROSS JOIN endpoints
                     WHERE kind = ?1 AND endpoint_id IS NULL AND endpoint_name IS NULL)
             ORDER BY place, id",
        )
        .bind(T::KIND)
        .fetch_all(self.readers())
        .await?;
        let mut policies: BTreeMap<EndpointId, Vec<T>> = BTreeMap::new();
        for (endpoint, definition) in rows {
            policies.entry(EndpointId(endpoint)).or_default().push(serde_json::from_str(&definition)?);
        }
        Ok(policies)
    }

    pub async fn currency(&self) -> Result<Currency> {
        let query = sqlx::query_scalar("SELECT definition FROM policies WHERE kind = ?").bind(Currency::KIND);
        let stored: Option<String> = query.fetch_optional(self.readers()).await?;
        Ok(stored.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
    }

    /// `None` for an endpoint with no price.
    pub(super) async fn tariff(&self, endpoint: EndpointId) -> Result<Option<Tariff>> {
        let prices: Option<PriceList> = self.single_policy(endpoint).await?;
        let Some(prices) = prices.filter(|prices| !prices.is_empty()) else { return Ok(None) };
        let shared_gpus = if prices.has_gpu_price() { self.shared_gpus(endpoint).await? } else { Vec::new() };
        Ok(Some(Tariff { prices, shared_gpus }))
    }

    async fn shared_gpus(&self, endpoint: EndpointId) -> Result<Vec<SharedGpu>> {
        let ours = self.targets(endpoint).await?;
        let boards: BTreeSet<&str> = ours.iter().flat_map(unique_boards).collect();
        if boards.is_empty() {
            return Ok(Vec::new());
        }
        let others: Vec<i64> = sqlx::query_scalar(
            "SELECT DISTINCT endpoint FROM gpu_boards CROSS JOIN targets USING (facts)
             WHERE endpoint != ? AND board IN (SELECT value FROM json_each(?)) ORDER BY endpoint",
        )
        .bind(endpoint.0)
        .bind(serde_json::to_string(&boards)?)
        .fetch_all(self.readers())
        .await?;
        let mut shared = Vec::new();
        for other in others.into_iter().map(EndpointId) {
            let their_prices: PriceList = self.single_policy(other).await?.unwrap_or_default();
            if !their_prices.has_gpu_price() {
                continue;
            }
            let theirs = self.targets(other).await?;
            for board in &boards {
                let reporters =
                    theirs.iter().filter(|target| unique_boards(target).any(|theirs| theirs == *board));
                let during: Vec<_> = reporters.filter_map(time_seen).collect();
                if !during.is_empty() {
                    shared.push(SharedGpu {
                        board: (*board).to_owned(),
                        during,
                        their_prices: their_prices.clone(),
                    });
                }
            }
        }
        Ok(shared)
    }
}

/// The target's GPUs that have a serial number or a UUID. A name such as `gpu0` means a different
/// device on each machine.
fn unique_boards(target: &TargetInfo) -> impl Iterator<Item = &str> {
    const MIN_UNIQUE_LENGTH: usize = 12;
    let is_unique = |gpu: &&GpuFacts| gpu.board.starts_with("GPU-") || gpu.board.len() >= MIN_UNIQUE_LENGTH;
    target.facts.gpus.values().filter(is_unique).map(|gpu| gpu.board.as_str())
}

/// A first scrape stands for no time, so it is left out. A live target's time runs on to the end of the minute,
/// because its next scrape may come a little after ours.
fn time_seen(target: &TargetInfo) -> Option<TimeRange> {
    let (from, to) = (target.first_seen? + Millis(1), target.last_seen? + Millis(1));
    Some(TimeRange::new(from, if target.origin == Origin::Scraped { to.ceil(Millis::MINUTE) } else { to }))
}

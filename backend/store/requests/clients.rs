//! The names of clients, the secret that hashes their keys, and the daily limit on their number.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use sqlx::SqliteConnection;

use crate::requests::{
    ClientHasher, MAX_CLIENTS_PER_DAY, MAX_MODELS_PER_DAY, OTHER, Source, TotalsKey, TotalsSource,
};
use crate::signal::{EndpointId, Label, Millis, UnixMs};
use crate::store::Store;

/// Beyond this many days of endpoints, the cache starts afresh from the totals.
const MAX_CACHED_DAYS: usize = 2048;

impl Store {
    pub async fn client_hasher(&self) -> Result<ClientHasher> {
        let query = sqlx::query_scalar("SELECT secret FROM client_secret");
        let secret: Vec<u8> = query.fetch_one(self.readers()).await?;
        Ok(ClientHasher::new(&secret))
    }

    /// The names that admins have given, by the id of the client.
    pub async fn client_names(&self) -> Result<BTreeMap<String, String>> {
        let query = sqlx::query_as("SELECT client, name FROM client_names");
        Ok(query.fetch_all(self.readers()).await?.into_iter().collect())
    }

    /// With `None`, the client is shown by its id again.
    pub async fn name_client(&self, client: &str, name: Option<&str>) -> Result<()> {
        let statement = match name {
            Some(name) => {
                sqlx::query("INSERT OR REPLACE INTO client_names VALUES (?, ?)").bind(client).bind(name)
            }
            None => sqlx::query("DELETE FROM client_names WHERE client = ?").bind(client),
        };
        statement.execute(self.writer()?).await.map_err(|error| self.explain(error.into()))?;
        Ok(())
    }
}

/// The clients and models that each endpoint has had on each UTC day.
#[derive(Default)]
pub struct DailyLimits(HashMap<(EndpointId, UnixMs), Day>);

#[derive(Default)]
struct Day {
    clients: HashSet<Label>,
    models: HashSet<Label>,
}

impl DailyLimits {
    /// Replaces a client or model that is past its day's limit with `OTHER`.
    pub async fn apply(
        &mut self,
        connection: &mut SqliteConnection,
        mut key: TotalsKey,
    ) -> Result<TotalsKey> {
        // A load test or a probe names itself, and is always told apart.
        if matches!(key.source, TotalsSource::Records(Source::Bench | Source::Probe)) {
            return Ok(key);
        }
        if self.0.len() > MAX_CACHED_DAYS {
            self.0.clear();
        }
        let start = key.quarter.floor(Millis::DAY);
        let day = match self.0.entry((key.endpoint, start)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(Day::load(connection, key.endpoint, start).await?),
        };
        key.client = admit(&mut day.clients, key.client, MAX_CLIENTS_PER_DAY);
        key.model = admit(&mut day.models, key.model, MAX_MODELS_PER_DAY);
        Ok(key)
    }
}

impl Day {
    async fn load(connection: &mut SqliteConnection, endpoint: EndpointId, start: UnixMs) -> Result<Self> {
        let pairs: Vec<(String, String)> = sqlx::query_as(
            "SELECT DISTINCT client, model FROM request_totals
             WHERE endpoint = ? AND quarter_ms >= ? AND quarter_ms < ? AND source NOT IN ('bench', 'probe')",
        )
        .bind(endpoint.0)
        .bind(start.0)
        .bind((start + Millis::DAY).0)
        .fetch_all(connection)
        .await?;
        let mut day = Self::default();
        for (client, model) in pairs {
            admit(&mut day.clients, client.into(), usize::MAX);
            admit(&mut day.models, model.into(), usize::MAX);
        }
        Ok(day)
    }
}

fn admit(known: &mut HashSet<Label>, name: Label, limit: usize) -> Label {
    if name.is_empty() || &*name == OTHER || known.contains(&name) {
        name
    } else if known.len() < limit {
        known.insert(name.clone());
        name
    } else {
        OTHER.into()
    }
}

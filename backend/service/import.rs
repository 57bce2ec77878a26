//! Adding recordings, or what a Prometheus has scraped, to an endpoint's history.

use super::{Service, ServiceResult};
use crate::collect::checkpoint;
use crate::collect::recording::Scrape;
use crate::collect::replay::{Opening, Replayed, ScrapedTarget, counted_time};
use crate::config::EndpointName;
use crate::diagnose::{Incident, Thresholds};
use crate::signal::{Origin, UnixMs};
use crate::{remote, watch};

impl Service {
    /// Imports a recording, whose first scrapes are in `opening`. `label` names it in messages.
    pub async fn import_recording(
        &self,
        endpoint: &EndpointName,
        opening: Opening,
        rest: impl Iterator<Item = Scrape>,
        label: &str,
    ) -> ServiceResult<Replayed> {
        let scraped = self.scraped_targets(endpoint).await?;
        Ok(opening.replay(rest, &self.app.store, endpoint.as_str(), label, scraped).await?)
    }

    pub async fn import_from_prometheus(
        &self,
        endpoint: &EndpointName,
        server: &remote::ImportArguments,
    ) -> ServiceResult<remote::Imported> {
        Ok(remote::import(&self.app.store, endpoint.as_str(), server, UnixMs::now()).await?)
    }

    /// Packs what was imported, and returns the incidents in all of the endpoint's imports.
    pub async fn finish_import(
        &self,
        endpoint: &EndpointName,
        thresholds: &Thresholds,
    ) -> ServiceResult<Vec<Incident>> {
        let store = &self.app.store;
        store.revoke_marked_links(|name| name == endpoint.as_str()).await?;
        store.compact().await?;
        Ok(watch::diagnose_imports(store, store.ensure_endpoint(endpoint.as_str()).await?.id, thresholds)
            .await?)
    }

    /// Lists the targets of the endpoint that inferscope has scraped itself.
    async fn scraped_targets(&self, endpoint: &EndpointName) -> ServiceResult<Vec<ScrapedTarget>> {
        let (store, mut scraped) = (&self.app.store, Vec::new());
        for target in store.targets(store.ensure_endpoint(endpoint.as_str()).await?.id).await? {
            if let (Origin::Scraped, Some(first), Some(last)) =
                (target.origin, target.first_seen, target.last_seen)
            {
                let stored = store.checkpoint(target.id).await?.unwrap_or_default();
                scraped.push(ScrapedTarget {
                    id: target.id,
                    name: target.name,
                    dialect: target.facts.dialect.clone(),
                    counted: counted_time(first, last, UnixMs::now()),
                    checkpoint: checkpoint::without_address(&stored).to_vec(),
                });
            }
        }
        Ok(scraped)
    }
}

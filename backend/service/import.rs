//! Adding recordings, or what a Prometheus has scraped, to an endpoint's history.

use super::{Service, ServiceResult};
use crate::collect::recording::Scrape;
use crate::collect::replay::{Opening, Replayed};
use crate::config::EndpointName;
use crate::diagnose::{Incident, Thresholds};
use crate::signal::{Origin, TimeRange, UnixMs};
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
        Ok(opening.replay(rest, &self.app.store, endpoint.as_str(), label).await?)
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

    /// Whether inferscope scraped any target of the endpoint during that time.
    pub async fn was_scraped_during(&self, endpoint: &EndpointName, span: TimeRange) -> ServiceResult<bool> {
        let targets = self.reader(endpoint.as_str()).await?.targets().await?;
        let scraped = targets.iter().filter(|target| target.origin == Origin::Scraped);
        Ok(scraped
            .filter_map(|target| Some(TimeRange::new(target.first_seen?, target.last_seen?)))
            .any(|seen| seen.overlaps(span)))
    }
}

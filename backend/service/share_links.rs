//! Share links, which show one endpoint to anyone who holds them.

use std::collections::HashSet;

use super::accounts::Secret;
use super::{EndpointReader, Service, ServiceError, ServiceResult};
use crate::config::EndpointSpec;
use crate::signal::{Millis, TimeRange, UnixMs};
pub use crate::store::access::ShareLink;

const MAX_LIFETIME: Millis = Millis::days(365);
const MAX_LABEL_CHARACTERS: usize = 100;

pub struct NewShareLink<'a> {
    /// Whom or what the link is for.
    pub label: &'a str,
    pub lifetime: Millis,
    /// The link shows nothing before `from` or after `to`. An end that is `None` has no bound.
    pub from: Option<UnixMs>,
    pub to: Option<UnixMs>,
}

impl NewShareLink<'_> {
    /// Returns the range as it is stored, where an open end is that of `UnixMs::CALENDAR`.
    pub fn range(&self) -> Option<TimeRange> {
        let (from, to) =
            (self.from.unwrap_or(UnixMs::CALENDAR.start), self.to.unwrap_or(UnixMs::CALENDAR.end));
        self.from.or(self.to).map(|_| TimeRange::new(from, to))
    }
}

impl Service {
    /// Returns the links that have not expired, newest first.
    pub async fn share_links(&self) -> ServiceResult<Vec<ShareLink>> {
        Ok(self.app.store.share_links(UnixMs::now()).await?)
    }

    /// Returns `None` if no link has this secret, or if it has expired.
    pub async fn share_link(&self, secret: &Secret, now: UnixMs) -> ServiceResult<Option<ShareLink>> {
        Ok(self.app.store.share_link(secret, now).await?)
    }

    /// Returns the link's secret, which is not stored and so cannot be shown again.
    pub async fn add_share_link(
        &self,
        endpoint: &EndpointReader,
        link: &NewShareLink<'_>,
    ) -> ServiceResult<Secret> {
        if link.label.chars().count() > MAX_LABEL_CHARACTERS {
            return Err(ServiceError::Invalid(format!(
                "a label has at most {MAX_LABEL_CHARACTERS} characters"
            )));
        }
        if link.lifetime > MAX_LIFETIME {
            return Err(ServiceError::invalid("a share link lasts a year at most"));
        }
        if link.range().is_some_and(|range| range.from >= range.to) {
            return Err(ServiceError::invalid("the range must start before it ends"));
        }
        let expires = UnixMs::now() + link.lifetime;
        Ok(self.app.store.add_share_link(endpoint.id, link.label.trim(), link.range(), expires).await?)
    }

    /// Keeps the promises of share links before these endpoints begin to be scraped. A link to an earlier
    /// engine of the same name is revoked, and the hosts of named targets are stored for the mask.
    pub(super) async fn protect_links_before_scraping(
        &self,
        endpoints: &[EndpointSpec],
    ) -> ServiceResult<()> {
        let store = &self.app.store;
        store.revoke_marked_links(|name| endpoints.iter().any(|spec| spec.name.as_str() == name)).await?;
        for spec in endpoints {
            let is_unchanged = self.endpoint_spec(spec.name.as_str()).is_some_and(|old| *old == *spec);
            let named = spec.targets.iter().filter(|target| target.name.is_some() && !is_unchanged);
            let mut hosts: Vec<&str> = named.filter_map(|target| target.url.metrics().host_str()).collect();
            if hosts.is_empty() {
                continue;
            }
            let known: HashSet<String> = store.target_hosts(spec.name.as_str()).await?.into_iter().collect();
            hosts.retain(|host| !known.contains(*host));
            // The mask also knows the hosts that are being scraped, so a full disk need not stop the start.
            if !hosts.is_empty()
                && let Err(error) = store.add_target_hosts(spec.name.as_str(), &hosts).await
            {
                tracing::warn!("the hosts of {:?} were not stored: {error:#}", spec.name.as_str());
            }
        }
        Ok(())
    }

    /// Returns the link that was revoked, or `None` if there was no such link.
    pub async fn revoke_share_link(&self, id: i64) -> ServiceResult<Option<ShareLink>> {
        let link = self.share_links().await?.into_iter().find(|link| link.id == id);
        self.app.store.remove_share_link(id).await?;
        Ok(link)
    }
}

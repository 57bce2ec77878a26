//! Share links, which show one endpoint to anyone who holds them.

use super::accounts::Secret;
use super::{EndpointReader, Service, ServiceError, ServiceResult};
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

    /// Returns the link that was revoked, or `None` if there was no such link.
    pub async fn revoke_share_link(&self, id: i64) -> ServiceResult<Option<ShareLink>> {
        let link = self.share_links().await?.into_iter().find(|link| link.id == id);
        self.app.store.remove_share_link(id).await?;
        Ok(link)
    }
}

//! Reading one endpoint with one caller's rights.
//!
//! A signed-in caller sees everything. The holder of a share link sees only the link's range of time,
//! and no address. Other files add methods to `EndpointReader`, and each of those must pass every range
//! through `clamp` and every name or free text through `mask`. `table`, `targets`, `incidents` and
//! `notes` already do both, so a method that is built on them needs nothing more.

use std::sync::Arc;

use tokio::sync::watch;

use super::mask::Mask;
use super::share_links::ShareLink;
use super::{EndpointHealth, Service, ServiceError, ServiceResult, TargetInfo};
use crate::app::App;
use crate::diagnose::Thresholds;
use crate::query::Query;
use crate::signal::{EndpointId, Millis, Signal, Split, TimeRange, UnixMs};
use crate::store::EndpointInfo;

/// What a share link calls an endpoint whose name is an address.
const SHARED_ENDPOINT_NAME: &str = "Shared endpoint";

/// The stored time of a target's last data can be this much behind its true last scrape.
pub(super) const LAST_SEEN_LAG: Millis = Millis::minutes(10);

/// Clones are cheap.
#[derive(Clone)]
pub struct EndpointReader {
    pub id: EndpointId,
    /// The name that this caller sees, for titles and links. It may differ from the stored name.
    pub name: String,
    pub(super) stored_name: String,
    pub(super) service: Service,
    pub(super) mask: Arc<Mask>,
    link: Option<Arc<ShareLink>>,
}

impl Service {
    /// Opens an endpoint for a caller who may see all of it.
    pub async fn reader(&self, name: &str) -> ServiceResult<EndpointReader> {
        let found = self.app.store.endpoint(name.trim()).await?;
        Ok(self.reader_of(found.ok_or_else(|| EndpointReader::not_found(name.trim()))?))
    }

    /// Opens every endpoint, in the order of their names, for a caller who may see all of them.
    pub async fn readers(&self) -> ServiceResult<Vec<EndpointReader>> {
        Ok(self.app.store.endpoints().await?.into_iter().map(|found| self.reader_of(found)).collect())
    }

    /// Opens the one endpoint that a share link shows.
    pub async fn shared_reader(&self, link: &ShareLink) -> ServiceResult<EndpointReader> {
        let stored_name = link.endpoint_name.clone();
        let targets = self.app.store.targets(link.endpoint).await?;
        let live = self.app.collector.health(&stored_name).into_iter().flat_map(|health| health.targets);
        let hosts = self.app.store.target_hosts(&stored_name).await?;
        let mask = Mask::hiding(&targets, live.map(|target| target.url).chain(hosts));
        let name = if mask.is_address(&stored_name) { SHARED_ENDPOINT_NAME } else { &stored_name }.to_owned();
        let mut reader = EndpointReader {
            id: link.endpoint,
            name,
            stored_name,
            service: self.clone(),
            mask: Arc::new(mask),
            link: Some(Arc::new(link.clone())),
        };
        reader.hide_models_outside_range().await?;
        Ok(reader)
    }

    fn reader_of(&self, EndpointInfo { id, name }: EndpointInfo) -> EndpointReader {
        let service = self.clone();
        EndpointReader { id, stored_name: name.clone(), name, service, mask: Arc::default(), link: None }
    }
}

impl EndpointReader {
    pub fn not_found(name: &str) -> ServiceError {
        ServiceError::NotFound(format!("there is no endpoint named {name:?}; check its spelling"))
    }

    /// Opens the same endpoint again with the same rights, to pick up a new name and new targets.
    /// Returns `None` if the endpoint has been deleted.
    pub async fn reopen(&self) -> ServiceResult<Option<Self>> {
        let store = &self.app().store;
        let same_name = store.endpoint(&self.stored_name).await?.filter(|found| found.id == self.id);
        let found = match same_name {
            Some(found) => Some(found),
            None => store.endpoints().await?.into_iter().find(|found| found.id == self.id),
        };
        let Some(found) = found else { return Ok(None) };
        Ok(Some(match self.link.as_deref() {
            Some(link) => {
                self.service.shared_reader(&ShareLink { endpoint_name: found.name, ..link.clone() }).await?
            }
            None => self.service.reader_of(found),
        }))
    }

    /// Whether the caller came by a share link.
    pub fn is_shared(&self) -> bool {
        self.link.is_some()
    }

    /// The only time that the caller may see, or `None` if they may see all time. An end that the link
    /// leaves open is that of `UnixMs::CALENDAR`.
    pub fn limit(&self) -> Option<TimeRange> {
        self.link.as_ref()?.range
    }

    /// Whether the caller may see what happens at this moment.
    pub fn may_see(&self, moment: UnixMs) -> bool {
        self.limit().is_none_or(|limit| limit.contains(moment))
    }

    /// Returns the part of `range` that the caller may see, which may be empty.
    pub fn clamp(&self, range: TimeRange) -> TimeRange {
        let Some(limit) = self.limit() else { return range };
        let from = range.from.clamp(limit.from, limit.to);
        TimeRange::new(from, range.to.clamp(from, limit.to))
    }

    /// Returns every target that the endpoint has had in the caller's range, oldest first.
    pub async fn targets(&self) -> ServiceResult<Vec<TargetInfo>> {
        let mut targets = self.app().store.targets(self.id).await?;
        if let Some(limit) = self.limit() {
            targets.retain(|target| was_seen_in(target, limit));
            for target in &mut targets {
                target.first_seen = target.first_seen.map(|first| first.max(limit.from));
                target.last_seen = target.last_seen.map(|last| last.min(limit.to));
            }
        }
        targets.iter_mut().for_each(|target| self.mask.hide_in_target(target));
        Ok(targets)
    }

    /// Returns how the scrapes are going. It is `None` for an endpoint that only has history, and for a
    /// caller who may not see the present.
    pub fn health(&self) -> Option<EndpointHealth> {
        let health = self.app().collector.health(&self.stored_name);
        let mut health = health.filter(|_| self.may_see(UnixMs::now()))?;
        self.mask.hide_in_health(&mut health);
        Some(health)
    }

    /// Whether the caller can expect new data, from our own scrapes or from a collector's.
    pub fn is_live(&self) -> bool {
        self.health().is_some_and(|health| !health.paused)
    }

    /// Returns the thresholds that the endpoint is judged by.
    pub fn thresholds(&self) -> Arc<Thresholds> {
        self.app().thresholds.borrow().clone()
    }

    /// Returns a receiver that changes whenever new data of the endpoint can be read.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.app().history.changes(self.id)
    }

    /// A target's facts list its models without saying when it served them, so the history is asked.
    async fn hide_models_outside_range(&mut self) -> ServiceResult<()> {
        if self.limit().is_none() || !self.mask.has_several_models() {
            return Ok(());
        }
        let Some(range) = self.context().await?.limit else { return Ok(()) };
        let query = Query { by: Some(Split::Model), ..Query::new(range, range.length().max(Millis::DAY)) };
        let served =
            self.table(&query, &[Signal::RequestsCompleted, Signal::OutputTokens, Signal::Running]).await?;
        let shown = served.groups.iter().map(|group| group.key.as_str()).collect();
        Arc::make_mut(&mut self.mask).hide_models_except(&shown);
        Ok(())
    }

    pub(super) fn app(&self) -> &App {
        &self.service.app
    }
}

pub(super) fn was_seen_in(target: &TargetInfo, range: TimeRange) -> bool {
    target.first_seen.is_some_and(|first| first < range.to)
        && target.last_seen.is_some_and(|last| last + LAST_SEEN_LAG >= range.from)
}

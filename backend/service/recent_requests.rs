//! An endpoint's newest request, and the range of requests that is shown by default.

use super::{EndpointReader, ServiceResult};
use crate::query::{Context, Params, Query};
use crate::signal::{Millis, TimeRange, UnixMs};

impl EndpointReader {
    /// When the newest request that the caller may know of arrived.
    pub async fn newest_request(&self) -> ServiceResult<Option<UnixMs>> {
        let newest = self.app().store.newest_request(self.id, UnixMs::now()).await?;
        Ok(newest.filter(|newest| self.may_see(*newest)))
    }

    /// The range that the parameters ask for. With none, it is the last hour or the newest stored hour.
    pub async fn request_range(&self, params: &Params) -> ServiceResult<TimeRange> {
        let Context { now, limit, .. } = self.context().await?;
        let Params { from, to, tz, .. } = params.clone();
        let is_given = |end: &Option<String>| end.as_deref().is_some_and(|text| !text.trim().is_empty());
        if is_given(&from) || is_given(&to) || limit.is_some() {
            let context = Context { now, extent: None, live: true, limit };
            return Ok(Query::resolve(&Params { from, to, tz, ..Params::default() }, &context)?.range);
        }
        Ok(match self.newest_request().await?.map(|newest| newest + Millis(1)) {
            Some(end) if end <= now - Millis::HOUR => TimeRange::new(end - Millis::HOUR, end),
            // The clock of an engine that sends traces may be slightly ahead of ours.
            end => TimeRange::new(now - Millis::HOUR, end.unwrap_or(now).max(now)),
        })
    }
}

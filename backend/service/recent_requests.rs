//! The latest single requests, for an engine that lists them. Only their numbers are kept.

use super::{EndpointReader, ServiceResult, TargetInfo};
use crate::dialect::{self, RecentRequest};
use crate::signal::{Signal, TimeRange};

/// Each replica costs one read of its checkpoint, so only this many are read.
const MAX_REPLICAS: usize = 8;

impl EndpointReader {
    /// Returns the requests of these targets that ended in the range, newest first.
    pub async fn recent_requests(
        &self,
        targets: &[&TargetInfo],
        range: TimeRange,
    ) -> ServiceResult<Vec<RecentRequest>> {
        let (range, mut requests) = (self.clamp(range), Vec::new());
        // Only a source that lists single requests can leave some of them untimed.
        let lists_requests = |target: &&&TargetInfo| target.facts.signals.contains(&Signal::UntimedRequests);
        let listing: Vec<_> = targets.iter().filter(lists_requests).take(MAX_REPLICAS).collect();
        for target in listing {
            let checkpoint = self.app().store.checkpoint(target.id).await?.unwrap_or_default();
            requests.extend(dialect::recent_requests(&checkpoint));
        }
        requests.retain(|request| range.contains(request.at));
        requests.sort_by_key(|request| std::cmp::Reverse(request.at));
        Ok(requests)
    }
}

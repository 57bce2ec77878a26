//! The time that each endpoint has data for, in the local store or a remote one.

use std::collections::HashMap;

use super::{EndpointReader, Service, ServiceResult};
use crate::signal::{EndpointId, TimeRange};

impl Service {
    /// The time from each endpoint's oldest data to its newest. One with no data is left out.
    pub(super) async fn stored_spans(
        &self,
        endpoints: &[EndpointReader],
    ) -> ServiceResult<HashMap<EndpointId, TimeRange>> {
        let mut stored = if self.app.remote { HashMap::new() } else { self.app.store.stored_spans().await? };
        let mut spans = HashMap::new();
        for endpoint in endpoints {
            let span = match self.app.remote {
                true => self
                    .app
                    .history
                    .extent(endpoint.id)
                    .await?
                    .map(|extent| TimeRange::new(extent.oldest, extent.newest)),
                false => stored.remove(&endpoint.id),
            };
            spans.extend(span.map(|span| (endpoint.id, span)));
        }
        Ok(spans)
    }
}

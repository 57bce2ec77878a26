//! Adding and removing an endpoint's objectives, threshold rules and mutes, which are all stored alike.

use super::{EndpointReader, Service, ServiceError, ServiceResult};
use crate::store::diagnosis::Policy;

/// An endpoint can have this many policies of each kind, which bounds the work of judging a minute.
const MAX_POLICIES: usize = 100;

impl Service {
    /// Returns the policy's id. Adding the same policy again changes nothing.
    pub async fn add_policy<T: Policy>(&self, endpoint: &EndpointReader, policy: &T) -> ServiceResult<i64> {
        if self.app.store.policies::<T>(endpoint.id).await?.len() >= MAX_POLICIES {
            return Err(ServiceError::Invalid(format!(
                "an endpoint has at most {MAX_POLICIES} {}s; remove one first",
                T::KIND
            )));
        }
        let id = self.app.store.add_policy(endpoint.id, policy).await?;
        self.fleet_views.clear();
        Ok(id)
    }

    pub async fn remove_policy<T: Policy>(&self, endpoint: &EndpointReader, id: i64) -> ServiceResult<()> {
        if self.app.store.remove_policy::<T>(endpoint.id, id).await? {
            self.fleet_views.clear();
            return Ok(());
        }
        Err(ServiceError::NotFound(format!(
            "this endpoint has no {} {id} to remove; one from the config file is removed there",
            T::KIND
        )))
    }
}

//! The panels that a team has pinned to the top of an endpoint's Activity page.

use serde::{Deserialize, Serialize};

use super::{EndpointReader, Service, ServiceResult};
use crate::store::diagnosis::Policy;

#[derive(Serialize, Deserialize)]
struct Pin {
    panel: String,
}

impl Policy for Pin {
    const KIND: &'static str = "pin";
}

impl EndpointReader {
    /// Returns the ids of the pinned panels, in the order in which they were pinned.
    pub async fn pinned_panels(&self) -> ServiceResult<Vec<String>> {
        let pins = self.app().store.active_policies::<Pin>(self.id).await?;
        Ok(pins.into_iter().map(|pin| pin.panel).collect())
    }
}

impl Service {
    /// Pinning a panel that is already pinned changes nothing.
    pub async fn pin_panel(&self, endpoint: &EndpointReader, panel: &str) -> ServiceResult<()> {
        self.add_policy(endpoint, &Pin { panel: panel.to_owned() }).await.map(drop)
    }

    /// Unpinning a panel that is not pinned changes nothing.
    pub async fn unpin_panel(&self, endpoint: &EndpointReader, panel: &str) -> ServiceResult<()> {
        let pins = self.app.store.policies::<Pin>(endpoint.id).await?;
        if let Some(pin) = pins.iter().find(|pin| pin.policy.panel == panel) {
            self.app.store.remove_policy::<Pin>(endpoint.id, pin.id).await?;
        }
        Ok(())
    }
}

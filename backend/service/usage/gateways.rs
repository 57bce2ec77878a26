//! Counts a gateway's totals under the endpoints that serve its models.

use std::collections::HashMap;

use crate::requests::TotalsSource;
use crate::service::{EndpointReader, Service, ServiceResult};
use crate::signal::{EndpointId, Role, gateway_model_names};
use crate::store::CellTotals;
use crate::usage::Cell;

/// The totals of the gateways that are endpoints of their own. They are read once for a whole report.
#[derive(Default)]
pub(super) struct GatewayTotals {
    pub gateways: Vec<EndpointId>,
    /// By the endpoint that they are counted under.
    pub by_endpoint: HashMap<EndpointId, Vec<CellTotals>>,
}

impl Service {
    /// A gateway that is an endpoint of its own stands in front of the others, so its use of each model is
    /// counted under that model's endpoint. A report on gateways alone leaves all of it with them.
    pub(super) async fn gateway_totals(
        &self,
        asked: &[EndpointReader],
        cells: &[Cell],
    ) -> ServiceResult<GatewayTotals> {
        let gateways = self.app.store.gateways_without_replicas().await?;
        if gateways.is_empty() || asked.iter().all(|endpoint| gateways.contains(&endpoint.id)) {
            return Ok(GatewayTotals::default());
        }
        let servers = self.endpoints_by_model(&gateways).await?;
        let mut by_endpoint: HashMap<EndpointId, Vec<CellTotals>> = HashMap::new();
        for &gateway in &gateways {
            for row in self.app.store.client_totals(gateway, cells).await? {
                let server = gateway_model_names(&row.model).find_map(|name| servers.get(name).copied());
                let server = server.filter(|_| row.source == TotalsSource::Gateway);
                by_endpoint.entry(server.unwrap_or(gateway)).or_default().push(row);
            }
        }
        Ok(GatewayTotals { gateways, by_endpoint })
    }

    /// A model belongs to the endpoint that has its name, or else to the only one that serves it.
    async fn endpoints_by_model(
        &self,
        gateways: &[EndpointId],
    ) -> ServiceResult<HashMap<String, EndpointId>> {
        let store = &self.app.store;
        let mut servers: HashMap<String, Vec<EndpointId>> = HashMap::new();
        let mut endpoints = store.endpoints().await?;
        endpoints.retain(|endpoint| !gateways.contains(&endpoint.id));
        for endpoint in &endpoints {
            let targets = store.targets(endpoint.id).await?;
            let replicas = targets.iter().filter(|target| target.facts.role == Role::Replica);
            for model in replicas.flat_map(|target| &target.facts.models) {
                let known = servers.entry(model.clone()).or_default();
                known.extend((known.last() != Some(&endpoint.id)).then_some(endpoint.id));
            }
        }
        let only_servers =
            servers.into_iter().filter(|(_, ids)| ids.len() == 1).map(|(model, ids)| (model, ids[0]));
        Ok(only_servers.chain(endpoints.into_iter().map(|endpoint| (endpoint.name, endpoint.id))).collect())
    }
}

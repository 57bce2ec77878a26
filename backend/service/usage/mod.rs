//! Requests, tokens and cost across endpoints, by endpoint, model or client.

mod endpoint;
mod gateways;
mod peaks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use self::endpoint::ReportInputs;
use self::gateways::GatewayTotals;
use self::peaks::costliest_with_replicas;
use super::fleet_cache::{Fleet, FleetQuestion, read_each};
use super::{EndpointReader, Service, ServiceResult};
use crate::signal::{TimeRange, UnixMs};
use crate::usage::{EndpointUsage, UsageParams, UsageQuery, UsageReport};

impl Service {
    pub async fn usage(&self, params: &UsageParams) -> ServiceResult<UsageReport> {
        self.usage_report(UsageQuestion { params: params.clone(), finds_peaks: false }).await
    }

    /// Also finds the peak load of the costliest endpoints that have several replicas.
    pub async fn usage_with_peaks(&self, params: &UsageParams) -> ServiceResult<UsageReport> {
        self.usage_report(UsageQuestion { params: params.clone(), finds_peaks: true }).await
    }

    async fn usage_report(&self, question: UsageQuestion) -> ServiceResult<UsageReport> {
        let endpoints = match question.params.endpoint() {
            Some(name) => vec![self.reader(name).await?],
            None => self.readers().await?,
        };
        let fleet = self.fleet_views.usage.get(self, &question, &endpoints).await?;
        let usage_of = |endpoint: &EndpointReader| {
            Some((endpoint.name.as_str().into(), fleet.endpoints.get(&endpoint.id)?.clone()))
        };
        let has_clients = fleet.shared.by.is_of_clients();
        Ok(UsageReport {
            query: fleet.shared.clone(),
            currency: self.currency().await?,
            as_of: fleet.as_of,
            endpoints: endpoints.iter().filter_map(usage_of).collect(),
            client_names: if has_clients { self.app.store.client_names().await? } else { BTreeMap::new() },
        })
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct UsageQuestion {
    params: UsageParams,
    finds_peaks: bool,
}

impl FleetQuestion for UsageQuestion {
    type Shared = UsageQuery;
    type Each = EndpointUsage;

    const REFRESH_EVERY: Duration = Duration::from_secs(600);

    fn read<'a>(
        &'a self,
        service: &'a Service,
        endpoints: &'a [EndpointReader],
    ) -> BoxFuture<'a, ServiceResult<Fleet<UsageQuery, EndpointUsage>>> {
        Box::pin(async move {
            let now = UnixMs::now();
            let spans = service.stored_spans(endpoints).await?;
            let stored = spans
                .values()
                .copied()
                .reduce(|one, other| TimeRange::new(one.from.min(other.from), one.to.max(other.to)));
            let query = UsageQuery::resolve(&self.params, now, stored)?;
            let cells = query.cells(stored.unwrap_or(TimeRange::new(now, now)));
            let gateway_totals = if query.by.is_of_clients() {
                service.gateway_totals(endpoints, &cells).await?
            } else {
                GatewayTotals::default()
            };
            let inputs = ReportInputs {
                cells,
                api_prices: service.app.store.policies_of_all().await?,
                prices: service.app.store.policies_of_all().await?,
                by: query.by,
                now,
                spans,
                gateway_totals,
            };
            let mut usages = read_each(endpoints, |endpoint| inputs.usage_of(endpoint)).await?;
            if self.finds_peaks {
                for endpoint in costliest_with_replicas(endpoints, &usages) {
                    let peak = endpoint.peak_load(query.range).await?;
                    usages.entry(endpoint.id).and_modify(|usage| Arc::make_mut(usage).peak = peak);
                }
            }
            Ok(Fleet { as_of: now, shared: query, endpoints: usages })
        })
    }
}

//! An endpoint's prices. They are stored apart from its definition, so that an endpoint from the command
//! line, from discovery or from an import can have them too.

use super::{EndpointReader, Service, ServiceError, ServiceResult, StoredPolicy};
use crate::config::{EndpointDefinition, EndpointSpec};
use crate::signal::EndpointId;
use crate::store::diagnosis::Policy;
use crate::usage::{ApiPrices, Currency, Price, PriceList};

pub struct EndpointPrices {
    pub currency: Currency,
    pub prices: Option<StoredPolicy<PriceList>>,
    pub api_prices: Option<StoredPolicy<ApiPrices>>,
}

impl Service {
    pub async fn currency(&self) -> ServiceResult<Currency> {
        Ok(self.app.store.currency().await?)
    }

    /// Stores the config file's currency and prices, where commands that read the data folder find them.
    pub async fn configure_prices(
        &self,
        currency: Option<&Currency>,
        endpoints: &[EndpointSpec],
    ) -> ServiceResult<()> {
        let store = &self.app.store;
        store.replace_config_policies(&Vec::from_iter(currency.map(|currency| (None, currency)))).await?;
        store.replace_config_policies(&of_each(endpoints, |spec| spec.prices.as_ref())).await?;
        store.replace_config_policies(&of_each(endpoints, |spec| spec.api_prices.as_ref())).await?;
        self.fleet_views.clear();
        Ok(())
    }

    pub async fn prices(&self, endpoint: &EndpointReader) -> ServiceResult<EndpointPrices> {
        let store = &self.app.store;
        Ok(EndpointPrices {
            currency: store.currency().await?,
            prices: store.policies(endpoint.id).await?.into_iter().next(),
            api_prices: store.policies(endpoint.id).await?.into_iter().next(),
        })
    }

    /// Adds a price, which replaces any that starts at the same moment.
    pub async fn add_price(&self, endpoint: &EndpointReader, price: Price) -> ServiceResult<()> {
        self.edit_prices(endpoint, |prices| prices.with(price)).await
    }

    pub async fn edit_prices(
        &self,
        endpoint: &EndpointReader,
        edit: impl FnOnce(&PriceList) -> anyhow::Result<PriceList>,
    ) -> ServiceResult<()> {
        let _lock = self.change_lock.lock().await;
        let before: PriceList = self.app.store.single_policy(endpoint.id).await?.unwrap_or_default();
        let after = edit(&before).map_err(ServiceError::invalid)?;
        self.set_price_policy(endpoint.id, Some(&after).filter(|prices| !prices.is_empty())).await
    }

    pub async fn set_api_prices(
        &self,
        endpoint: &EndpointReader,
        prices: Option<&ApiPrices>,
    ) -> ServiceResult<()> {
        self.set_price_policy(endpoint.id, prices).await
    }

    /// Sets whichever prices a `PUT` gives, or none of them if the config file gives one of those.
    pub(super) async fn put_prices(
        &self,
        endpoint: &EndpointReader,
        change: &EndpointDefinition,
    ) -> ServiceResult<()> {
        if change.api_prices.is_some() {
            self.require_not_in_file::<ApiPrices>(endpoint.id).await?;
        }
        if let Some(prices) = &change.prices {
            self.edit_prices(endpoint, |_| Ok(prices.clone())).await?;
        }
        match &change.api_prices {
            Some(prices) => self.set_api_prices(endpoint, Some(prices)).await,
            None => Ok(()),
        }
    }

    async fn set_price_policy<T: Policy>(
        &self,
        endpoint: EndpointId,
        policy: Option<&T>,
    ) -> ServiceResult<()> {
        self.require_not_in_file::<T>(endpoint).await?;
        self.app.store.set_single_policy(endpoint, policy).await?;
        self.fleet_views.clear();
        Ok(())
    }

    async fn require_not_in_file<T: Policy>(&self, endpoint: EndpointId) -> ServiceResult<()> {
        if self.app.store.policies::<T>(endpoint).await?.iter().any(|stored| stored.from_config) {
            return Err(ServiceError::Conflict(format!(
                "this endpoint's `{}` are set in the config file; change them there",
                T::KIND
            )));
        }
        Ok(())
    }
}

/// Each endpoint's policy of one kind, with the endpoint's name.
fn of_each<T>(
    endpoints: &[EndpointSpec],
    policy: fn(&EndpointSpec) -> Option<&T>,
) -> Vec<(Option<&str>, &T)> {
    endpoints.iter().filter_map(|spec| Some((Some(spec.name.as_str()), policy(spec)?))).collect()
}

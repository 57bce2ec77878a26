//! The Prices card of an endpoint's Settings, and its forms.

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use crate::service::prices::EndpointPrices;
use crate::service::{Service, ServiceError, ServiceResult};
use crate::signal::UnixMs;
use crate::usage::{ApiPrices, Price, Rate, TypedAmount};
use crate::web::manage::settings_with_prices;
use crate::web::pages::Layout;
use crate::web::{Endpoint, WebError, WebResult};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PriceForm {
    amount: String,
    /// `replica` or `gpu`.
    per: String,
    from: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ApiPricesForm {
    input: String,
    cached: String,
    output: String,
}

#[derive(Template)]
#[template(path = "usage/prices.html")]
pub struct PricesCard {
    layout: Layout,
    /// The address of the endpoint's Settings.
    settings: String,
    stored: EndpointPrices,
    price: PriceForm,
    api: ApiPricesForm,
    problem: Option<String>,
}

impl PricesCard {
    pub async fn load(service: &Service, layout: &Layout, endpoint: &Endpoint) -> WebResult<Self> {
        let stored = service.prices(endpoint).await?;
        let api = stored.api_prices.as_ref().map(|stored| {
            let ApiPrices { input, cached, output } = stored.policy;
            ApiPricesForm { input: input.to_string(), cached: cached.to_string(), output: output.to_string() }
        });
        let settings = layout.link(&format!("{}/settings", endpoint.path()));
        Ok(Self {
            layout: layout.clone(),
            settings,
            stored,
            price: PriceForm::default(),
            api: api.unwrap_or_default(),
            problem: None,
        })
    }

    fn prices(&self) -> &[Price] {
        self.stored.prices.as_ref().map_or(&[], |stored| stored.policy.prices())
    }

    fn prices_are_in_file(&self) -> bool {
        self.stored.prices.as_ref().is_some_and(|stored| stored.from_config)
    }

    fn api_prices_are_in_file(&self) -> bool {
        self.stored.api_prices.as_ref().is_some_and(|stored| stored.from_config)
    }

    fn rate(&self, price: &Price) -> String {
        let (amount, unit) = match price.rate {
            Rate::PerReplicaHour(amount) => (amount, "replica-hour"),
            Rate::PerGpuHour(amount) => (amount, "GPU-hour"),
        };
        format!("{} a {unit}", self.stored.currency.exact(amount))
    }

    fn start(&self, price: &Price) -> String {
        price.from.map_or("For all the past".to_owned(), |from| {
            self.layout.format(from, "From %b %-d %Y, %H:%M %Z")
        })
    }
}

fn amount(label: &str, typed: &str) -> ServiceResult<f64> {
    let amount = TypedAmount::Text(typed.to_owned()).amount();
    amount.map_err(|error| ServiceError::Invalid(format!("{label}: {error}")))
}

fn start(typed: &str, layout: &Layout) -> ServiceResult<Option<UnixMs>> {
    Price::parse_start(typed, &layout.zone).map_err(ServiceError::invalid)
}

pub async fn add(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(form): Form<PriceForm>,
) -> WebResult<Response> {
    let adding = async {
        let amount = amount("Price", &form.amount)?;
        let rate = if form.per == "gpu" { Rate::PerGpuHour(amount) } else { Rate::PerReplicaHour(amount) };
        service.add_price(&endpoint, Price { from: start(&form.from, &layout)?, rate }).await
    };
    let outcome = adding.await;
    respond(&service, layout, endpoint, outcome, |card| card.price = form).await
}

pub async fn remove(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(form): Form<PriceForm>,
) -> WebResult<Response> {
    let from = start(&form.from, &layout)?;
    let outcome = service.edit_prices(&endpoint, |prices| Ok(prices.without(from))).await;
    respond(&service, layout, endpoint, outcome, |_| {}).await
}

/// Three blank fields remove the prices.
pub async fn set_api_prices(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(form): Form<ApiPricesForm>,
) -> WebResult<Response> {
    let setting = async {
        if [&form.input, &form.cached, &form.output].iter().all(|typed| typed.trim().is_empty()) {
            return service.set_api_prices(&endpoint, None).await;
        }
        let (input, output) = (amount("Input", &form.input)?, amount("Output", &form.output)?);
        let cached =
            if form.cached.trim().is_empty() { input } else { amount("Cached input", &form.cached)? };
        service.set_api_prices(&endpoint, Some(&ApiPrices { input, cached, output })).await
    };
    let outcome = setting.await;
    respond(&service, layout, endpoint, outcome, |card| card.api = form).await
}

/// Goes back to Settings or, after a refusal, shows them with the reason and with what was typed.
async fn respond(
    service: &Service,
    layout: Layout,
    endpoint: Endpoint,
    outcome: ServiceResult<()>,
    keep_typed: impl FnOnce(&mut PricesCard),
) -> WebResult<Response> {
    let Err(error) = outcome.map_err(WebError::from) else {
        return Ok(layout.viewer.redirect(&format!("{}/settings#prices", endpoint.path())).into_response());
    };
    let mut card = PricesCard::load(service, &layout, &endpoint).await?;
    keep_typed(&mut card);
    card.problem = Some(crate::text::sentence(&error.message));
    Ok((error.status, settings_with_prices(service, layout, endpoint, card).await?).into_response())
}

//! The Usage page, the routes that tell of all endpoints at once, and the forms for prices.

mod api;
mod chart;
mod page;
pub mod prices;

use utoipa_axum::routes;

use super::{Access, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .get("/usage", Access::Viewer, page::show)
        .api(Access::Viewer, routes!(api::usage))
        .api(Access::Viewer, routes!(api::usage_csv))
        .api(Access::Viewer, routes!(api::status))
        .api(Access::Viewer, routes!(api::all_incidents))
        .post("/endpoints/{name}/settings/prices", Access::Admin, prices::add)
        .post("/endpoints/{name}/settings/prices/remove", Access::Admin, prices::remove)
        .post("/endpoints/{name}/settings/api-prices", Access::Admin, prices::set_api_prices)
}

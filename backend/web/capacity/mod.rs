//! The Capacity tab's load tests, as pages and in the API.

mod api;
mod curves;
mod form;
mod runs;

use utoipa_axum::routes;

use super::{Access, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .api(Access::Shared, routes!(api::list_load_tests))
        .api(Access::Admin, routes!(api::start_load_test))
        .api(Access::Shared, routes!(api::get_load_test))
        .api(Access::Shared, routes!(api::export_load_test))
        .api(Access::Admin, routes!(api::cancel_load_test))
        .get("/endpoints/{name}/capacity", Access::Shared, runs::page)
        .get("/endpoints/{name}/capacity/new", Access::Admin, form::page)
        .post("/endpoints/{name}/capacity/new", Access::Admin, form::start)
        .post("/endpoints/{name}/capacity/cancel", Access::Admin, form::cancel)
}

//! Adding, changing and removing endpoints, in the web UI and through the API.

mod api;
mod inference_form;
mod settings_page;
mod target_form;
mod target_page;

pub(super) use settings_page::settings_with_prices;

use super::{Access, Routes};

pub fn routes() -> Routes {
    use Access::Admin;
    Routes::new()
        .api(Admin, utoipa_axum::routes!(api::put_endpoint))
        .api(Admin, utoipa_axum::routes!(api::delete_endpoint))
        .get("/settings/endpoints/new", Admin, target_page::new_endpoint)
        .post_once("/settings/endpoints/new", Admin, target_page::add_endpoint)
        .get("/endpoints/{name}/settings", Admin, settings_page::show)
        .post_once("/endpoints/{name}/settings/rename", Admin, settings_page::rename)
        .post("/endpoints/{name}/settings/pause", Admin, settings_page::pause)
        .post("/endpoints/{name}/settings/this-host", Admin, settings_page::choose_this_host)
        .post("/endpoints/{name}/settings/inference", Admin, inference_form::save)
        .post_once("/endpoints/{name}/settings/remove", Admin, settings_page::remove)
        .get("/endpoints/{name}/settings/target", Admin, target_page::edit)
        .post_once("/endpoints/{name}/settings/target", Admin, target_page::save)
        .post("/endpoints/{name}/settings/target/check", Admin, target_page::check)
        .post_once("/endpoints/{name}/settings/target/remove", Admin, target_page::remove)
}

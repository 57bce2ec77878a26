//! The pages that show endpoints, and the parts that every other page is built from.
//!
//! A request's query string is a `View`. With the endpoint and the viewer it makes a `Scope`, from
//! which a `LivePage` is rendered: once for the first response, and again for each live update.

mod activity;
mod all_incidents;
mod assets;
mod banners;
mod controls;
mod duration;
mod endpoints;
mod export;
mod fleet_range;
mod frame;
mod header;
mod layout;
mod live_page;
mod pager;
mod replicas;
mod requests;
mod scope;
mod sorting;
mod stat;
mod status_badge;
mod status_page;
mod view;

use utoipa_axum::routes;

pub use activity::EvidenceChart;
pub use banners::tone_of;
pub use controls::Menu;
pub use header::{EndpointHeader, Tab};
pub use layout::{Layout, Link};
pub use live_page::LivePage;
pub use requests::slowest_href;
pub use stat::Stat;
pub use status_badge::status_badge;
pub use view::View;

use super::{Access, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .get("/assets/{version}/{file}", Access::Anyone, assets::serve)
        .get("/", Access::Viewer, live_page::endpoints)
        .get("/incidents", Access::Viewer, live_page::all_incidents)
        .get("/status", Access::Viewer, status_page::page)
        .get("/endpoints/{name}", Access::Shared, live_page::activity)
        .get("/endpoints/{name}/requests", Access::Shared, live_page::requests)
        .get("/endpoints/{name}/replicas", Access::Shared, live_page::replicas)
        .get("/endpoints/{name}/export", Access::Shared, export::page)
        .get("/endpoints/{name}/header", Access::Shared, header::name_and_status)
        .get("/duration", Access::Viewer, duration::explain)
        .api(Access::Shared, routes!(activity::file::chart_file))
        .api(Access::Admin, routes!(activity::pins::pin_panel, activity::pins::unpin_panel))
}

//! The routes that give scripts the endpoints, their numbers and notes, and inferscope's own health.

mod endpoint_list;
mod health;
mod notes;
mod rows;

use std::sync::Arc;

use axum::Extension;
use utoipa_axum::router::UtoipaMethodRouterExt;
use utoipa_axum::routes;

pub(super) use rows::warning_headers;

use super::{Access, Routes};

pub fn routes() -> Routes {
    let exports = Extension(Arc::new(rows::OpenExports::default()));
    Routes::new()
        .api(Access::Shared, routes!(rows::series).layer(exports.clone()))
        .api(Access::Shared, routes!(rows::summary))
        .api(Access::Shared, routes!(rows::export_csv).layer(exports))
        .api(Access::Viewer, routes!(endpoint_list::list_endpoints))
        .api(Access::Shared, routes!(notes::list_notes))
        .api(Access::Admin, routes!(notes::add_note))
        .api(Access::Admin, routes!(notes::remove_note))
        .api(Access::Anyone, routes!(health::healthz))
        .api(Access::Anyone, routes!(health::readyz))
        .api(Access::Viewer, routes!(health::metrics))
}

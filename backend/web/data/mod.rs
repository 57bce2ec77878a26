//! The numbers, as JSON and CSV, and the service's own health.

mod health;
mod question;
mod rows;

use std::sync::Arc;

use axum::Extension;
use utoipa_axum::router::UtoipaMethodRouterExt;
use utoipa_axum::routes;

pub use question::resolve;

use super::{Access, Routes};

pub fn routes() -> Routes {
    let heavy = Extension(Arc::new(rows::HeavyQueries::default()));
    Routes::new()
        .api(Access::Shared, routes!(rows::series).layer(heavy.clone()))
        .api(Access::Shared, routes!(rows::summary).layer(heavy.clone()))
        .api(Access::Shared, routes!(rows::export_csv).layer(heavy))
        .api(Access::Anyone, routes!(health::healthz))
        .api(Access::Viewer, routes!(health::metrics))
}

//! The routes of single requests, of clients, and for traces.

mod grpc_codec;
mod list;
mod otlp_listener;
mod traces;

use utoipa_axum::routes;

pub use self::otlp_listener::serve_otlp;
use super::{Access, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .api(Access::Shared, routes!(list::list_requests))
        .api(Access::Shared, routes!(list::requests_csv))
        .api(Access::Viewer, routes!(list::list_clients))
        .api(Access::Admin, routes!(list::name_client))
        .api(Access::Ingest, routes!(traces::receive_traces))
}

//! Routes, pages, the API, live updates and access.
//!
//! This layer only parses a request, calls `service` and renders the answer.
//!
//! `server` accepts the connection. `front` removes the base path and finds out who is asking. The
//! route's guard decides whether they may use it, and then its handler runs.

mod access;
mod admission;
mod body;
mod capacity;
pub mod data;
mod endpoint;
mod error;
mod front;
pub mod incidents;
pub mod live;
mod manage;
mod openapi;
pub mod pages;
mod repeated_forms;
mod requests;
mod routes;
mod server;
mod settings;
mod site;
mod socket;
mod usage;

pub use access::{Access, Viewer};
pub use body::JsonBody;
pub use endpoint::{Endpoint, endpoint_path, path_segment};
pub use error::{ErrorBody, WebError, WebResult, render};
pub use requests::serve_otlp;
pub use routes::Routes;
pub use server::Server;
pub use settings::Settings;
pub use socket::{LiveSocket, LiveUpgrade};

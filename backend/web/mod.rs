//! Routes, pages, the API, live updates and access.
//!
//! A request passes `server` (the connection), `front` (base path, who is asking, how errors look)
//! and its route's guard in `routes` (may they?) before it reaches a handler in one of the areas.

mod access;
mod body;
pub mod data;
mod endpoint;
mod error;
mod front;
pub mod incidents;
pub mod live;
mod manage;
mod mask;
mod openapi;
pub mod pages;
mod routes;
mod server;
mod settings;
mod site;
mod socket;

pub use access::{Access, Viewer};
pub use body::JsonBody;
pub use endpoint::{Endpoint, endpoint_path, path_segment};
pub use error::{ErrorBody, WebError, WebResult, render};
pub use mask::Mask;
pub use routes::Routes;
pub use server::Server;
pub use settings::Settings;
pub use socket::{LiveSocket, LiveUpgrade};

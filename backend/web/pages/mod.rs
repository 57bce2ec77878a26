//! The pages that show endpoints, and the parts that every other page is built from.

mod assets;
mod header;
mod notes;
pub mod pulse;
mod shell;
pub mod status;
pub mod subject;

use utoipa_axum::routes;

pub use header::{EndpointHeader, Tab};
pub use shell::{Link, Shell};

use super::{Access, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .get("/assets/{version}/{file}", Access::Anyone, assets::serve)
        .api(Access::Shared, routes!(notes::list_notes))
        .api(Access::Admin, routes!(notes::add_note))
        .api(Access::Admin, routes!(notes::remove_note))
}

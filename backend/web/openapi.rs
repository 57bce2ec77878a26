//! The OpenAPI description, put together from the handlers' own.

use axum::Json;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, License, OpenApi, Ref, ResponseBuilder, Server};
use utoipa::{PartialSchema, ToSchema};

use super::{Access, ErrorBody, Routes, Viewer};

const SCHEME: &str = "token";

pub fn routes() -> Routes {
    Routes::new().api(Access::Anyone, utoipa_axum::routes!(description))
}

/// This description
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn description(viewer: Viewer) -> Json<OpenApi> {
    let (_, mut api) = Routes::all().into_parts();
    api.info = Info::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    api.info.description = Some(env!("CARGO_PKG_DESCRIPTION").to_owned());
    api.info.license = Some(License::new(env!("CARGO_PKG_LICENSE")));
    api.servers = Some(vec![Server::new(viewer.absolute_link(""))]);
    let components = api.components.get_or_insert_default();
    components.add_security_scheme(SCHEME, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.schemas.insert(ErrorBody::name().into_owned(), ErrorBody::schema());
    Json(api)
}

/// Adds what the guard does to a route's description.
pub fn describe_access(operation: &mut Operation, access: Access) {
    if access == Access::Anyone {
        return;
    }
    operation.security = Some(vec![SecurityRequirement::new(SCHEME, Vec::<String>::new())]);
    let mut refusal = |status: &str, description: &str| {
        let body = Content::new(Some(Ref::from_schema_name(ErrorBody::name())));
        let response = ResponseBuilder::new().description(description).content("application/json", body);
        operation.responses.responses.insert(status.to_owned(), response.into());
    };
    refusal("401", "The server requires sign-in, and the request has no valid token");
    if access == Access::Admin {
        refusal("403", "Only an admin may do this");
    } else if access == Access::Ingest {
        refusal("403", "Only an admin or a token with the role `ingest` may do this");
    }
}

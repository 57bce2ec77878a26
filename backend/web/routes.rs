//! Every route, each declared together with who may use it.

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{self, MethodRouter};
use utoipa::openapi::OpenApi;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use super::access::{self, Access, guard};
use super::repeated_forms::reply_once;
use super::{capacity, data, incidents, live, manage, openapi, pages, requests};
use crate::service::Service;

/// The only way to add a route, so none can be added without an `Access`.
#[derive(Default)]
pub struct Routes {
    router: OpenApiRouter<Service>,
    declared: Vec<(Method, String)>,
}

impl Routes {
    /// Returns every route of the server.
    pub fn all() -> Self {
        Self::new()
            .merge(pages::routes())
            .merge(super::usage::routes())
            .merge(live::routes())
            .merge(data::routes())
            .merge(requests::routes())
            .merge(incidents::routes())
            .merge(capacity::routes())
            .merge(manage::routes())
            .merge(access::routes())
            .merge(openapi::routes())
    }

    pub fn new() -> Self {
        Self::default()
    }

    pub fn get<T: 'static>(self, path: &str, access: Access, handler: impl Handler<T, Service>) -> Self {
        self.route(Method::GET, path, guarded(routing::get(handler), access))
    }

    pub fn post<T: 'static>(self, path: &str, access: Access, handler: impl Handler<T, Service>) -> Self {
        self.route(Method::POST, path, guarded(routing::post(handler), access))
    }

    /// Adds a form that must have one effect even if a double click or a reload sends it twice.
    pub fn post_once<T: 'static>(
        self,
        path: &str,
        access: Access,
        handler: impl Handler<T, Service>,
    ) -> Self {
        self.route(
            Method::POST,
            path,
            guarded(routing::post(handler), access).route_layer(from_fn(reply_once)),
        )
    }

    /// Adds a route of the API, from `utoipa_axum::routes!`, which also describes it.
    pub fn api(mut self, access: Access, (schemas, mut paths, router): UtoipaMethodRouter<Service>) -> Self {
        for (path, item) in &mut paths.paths {
            let operations = [
                (Method::GET, &mut item.get),
                (Method::POST, &mut item.post),
                (Method::PUT, &mut item.put),
                (Method::PATCH, &mut item.patch),
                (Method::DELETE, &mut item.delete),
            ];
            for (method, operation) in operations {
                if let Some(operation) = operation {
                    openapi::describe_access(operation, access);
                    self.declared.push((method, path.clone()));
                }
            }
        }
        self.router = self.router.routes((schemas, paths, guarded(router, access)));
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.router = self.router.merge(other.router);
        self.declared.extend(other.declared);
        self
    }

    /// The method and path pattern of each route.
    pub fn declared(&self) -> &[(Method, String)] {
        &self.declared
    }

    pub(super) fn into_parts(self) -> (Router<Service>, OpenApi) {
        self.router.split_for_parts()
    }

    fn route(mut self, method: Method, path: &str, router: MethodRouter<Service>) -> Self {
        self.declared.push((method, path.to_owned()));
        self.router = self.router.route(path, router);
        self
    }
}

fn guarded(router: MethodRouter<Service>, access: Access) -> MethodRouter<Service> {
    router.route_layer(from_fn_with_state(access, guard))
}

//! Live updates over a WebSocket.

pub mod edits;
mod feed;
mod topic;

use std::sync::Arc;

use axum::Extension;
use axum::extract::RawQuery;
use axum::handler::Handler;
use axum::response::Response;
use utoipa_axum::router::UtoipaMethodRouterExt;
use utoipa_axum::routes;

use self::feed::Feeds;
use self::topic::{Kind, Topic};
use super::pages::{Layout, LivePage, View};
use super::{Access, Endpoint, ErrorBody, LiveUpgrade, Routes, WebError, WebResult};
use crate::query::Params;

pub fn routes() -> Routes {
    let feeds = Extension(Arc::new(Feeds::default()));
    Routes::new()
        .get("/live", Access::Viewer, endpoints_socket.layer(feeds.clone()))
        .get("/incidents/live", Access::Viewer, incidents_socket.layer(feeds.clone()))
        .api(Access::Shared, routes!(endpoint_socket).layer(feeds))
}

/// A WebSocket that sends a text message at once, and another whenever new data change it.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/live",
    operation_id = "follow_endpoint",
    tag = "Data",
    params(("name" = String, Path, description = "The endpoint's name"), Params),
    responses(
        (status = SWITCHING_PROTOCOLS, description = "Each message is JSON: `endpoint`, `status`, `reason`, \
            `newest_ms` (the time of the newest scrape) and `summary` (as that route gives it)"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter, or no upgrade"),
        (status = FORBIDDEN, body = ErrorBody, description = "Another site's `Origin`"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
async fn endpoint_socket(
    Extension(feeds): Extension<Arc<Feeds>>,
    layout: Layout,
    endpoint: Endpoint,
    RawQuery(query): RawQuery,
    upgrade: LiveUpgrade,
) -> WebResult<Response> {
    let query = query.unwrap_or_default();
    let params = Params::from_query(&query);
    // Once the socket is open, there is no way to refuse a bad parameter.
    endpoint.resolve(&params).await?;
    let page =
        url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "page").map(|(_, page)| page);
    let kind = match page.as_deref() {
        Some("activity") => Kind::Page(LivePage::Activity(endpoint), View::parse(&query)?.into()),
        Some("requests") => Kind::Page(LivePage::Requests(endpoint), View::parse(&query)?.into()),
        Some("replicas") => Kind::Page(LivePage::Replicas(endpoint), View::parse(&query)?.into()),
        None => Kind::Summary(endpoint, params),
        Some(_) => return Err(WebError::bad_request("page is for inferscope's own pages; leave it out")),
    };
    Ok(upgrade.run(move |socket| feeds.serve(Topic { layout, kind }, socket)))
}

async fn endpoints_socket(
    Extension(feeds): Extension<Arc<Feeds>>,
    layout: Layout,
    view: View,
    upgrade: LiveUpgrade,
) -> Response {
    let kind = Kind::Page(LivePage::Endpoints, view.into());
    upgrade.run(move |socket| feeds.serve(Topic { layout, kind }, socket))
}

async fn incidents_socket(
    Extension(feeds): Extension<Arc<Feeds>>,
    layout: Layout,
    view: View,
    upgrade: LiveUpgrade,
) -> Response {
    let kind = Kind::Page(LivePage::AllIncidents, view.into());
    upgrade.run(move |socket| feeds.serve(Topic { layout, kind }, socket))
}

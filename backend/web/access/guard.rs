//! Checks the viewer's access before every handler runs, and decides where the handler runs.

use anyhow::Context;
use axum::RequestExt;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;

use super::Viewer;
use super::identity::Identity;
use crate::web::front::is_for_scripts;
use crate::web::{Endpoint, WebError, WebResult, body, endpoint_path};

/// Who may use a route. Up to `Admin`, each level also admits the levels that follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Anyone,
    /// The holder of a share link for the route's `{name}`.
    Shared,
    Viewer,
    Admin,
    /// An admin, or a token that may only send traces. The handler reads the body, with a limit of its own.
    Ingest,
}

pub async fn guard(
    State(access): State<Access>,
    viewer: Viewer,
    mut request: Request,
    next: Next,
) -> WebResult<Response> {
    match (access, viewer.share_link()) {
        (Access::Anyone, _) => {}
        (Access::Shared, Some(_)) => {
            // The endpoint is opened here, so that a handler cannot forget to check the link's scope.
            let endpoint: Endpoint = request.extract_parts().await?;
            request.extensions_mut().insert(endpoint);
        }
        (_, Some(link)) if request.uri().path() == "/" => {
            let endpoint = Endpoint(viewer.site().service.shared_reader(link).await?);
            return Ok(viewer.redirect(&endpoint.path()).into_response());
        }
        (Access::Shared | Access::Viewer, _) if viewer.may_view() => {}
        (Access::Admin, _) if viewer.is_admin() => {}
        (Access::Ingest, _) if viewer.is_admin() || viewer.identity().may_only_ingest() => {
            return Ok(next.run(request).await);
        }
        _ => return refuse(&viewer, request.method(), request.uri()),
    }
    let (parts, body) = request.into_parts();
    let body = body::receive(body).await?;
    let request = Request::from_parts(parts, body.into());
    if access == Access::Admin && !request.method().is_safe() {
        return change(viewer, request, next).await;
    }
    if access == Access::Anyone || !is_admitted_read(&request) {
        return Ok(next.run(request).await);
    }
    if let Some(path) = path_after_rename(&viewer, request.uri()).await? {
        return Ok(viewer.redirect(&path).into_response());
    }
    viewer.site().admission.respond(&viewer, request, next).await
}

/// A change runs in its own task, so that a client that hangs up cannot leave it half made.
async fn change(viewer: Viewer, request: Request, next: Next) -> WebResult<Response> {
    let tasks = viewer.site().tasks.clone();
    let changing = async move {
        let response = next.run(request).await;
        if !response.status().is_client_error() {
            viewer.site().repeated_forms.count_change();
        }
        response
    };
    Ok(tasks.spawn(changing).await.context("a change failed")?)
}

/// Whether the request waits for its turn among the reads. A WebSocket's updates wait for theirs one by
/// one, and `/metrics` must answer most of all when the server is busy.
fn is_admitted_read(request: &Request) -> bool {
    let is_socket =
        request.uri().path().ends_with("/live") && request.headers().contains_key(header::UPGRADE);
    request.method().is_safe() && !is_socket && request.uri().path() != "/metrics"
}

/// Returns where a page is now, if its endpoint was renamed, so that an open page or a bookmark follows.
async fn path_after_rename(viewer: &Viewer, uri: &Uri) -> WebResult<Option<String>> {
    let Some(rest) = uri.path().strip_prefix("/endpoints/").filter(|_| viewer.may_view()) else {
        return Ok(None);
    };
    let (name, page) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let renamed = viewer.site().service.renamed_to(&percent_decode_str(name).decode_utf8_lossy()).await?;
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok(renamed.map(|name| format!("{}{page}{query}", endpoint_path(&name))))
}

fn refuse(viewer: &Viewer, method: &Method, uri: &Uri) -> WebResult<Response> {
    let unauthorized = |message| Err(WebError::new(StatusCode::UNAUTHORIZED, message));
    match viewer.identity() {
        Identity::Refused(error) => Err(error.clone()),
        Identity::Shared(_) => {
            Err(WebError::forbidden("a share link shows one endpoint and changes nothing"))
        }
        identity if identity.may_only_ingest() => Err(WebError::forbidden("this token may only send traces")),
        _ if !viewer.can_sign_in() => Err(WebError::forbidden("only an admin may do that; ask one")),
        _ if is_for_scripts(uri.path()) => unauthorized(
            "this needs sign-in; send `Authorization: Bearer TOKEN` with a token from `inferscope token add`",
        ),
        _ if matches!(*method, Method::GET | Method::HEAD) => {
            let next: String = url::form_urlencoded::byte_serialize(uri.to_string().as_bytes()).collect();
            Ok(viewer.redirect(&format!("/sign-in?next={next}")).into_response())
        }
        _ => unauthorized("you are not signed in, so nothing was changed; sign in and try again"),
    }
}

//! Checks the viewer's access before every handler runs.

use anyhow::Context;
use axum::RequestExt;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Viewer;
use super::identity::Identity;
use crate::web::front::is_for_scripts;
use crate::web::{Endpoint, WebError, WebResult, body};

/// Who may use a route. Each level also admits the levels that follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Anyone,
    /// The holder of a share link for the route's `{name}`.
    Shared,
    Viewer,
    Admin,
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
        _ => return refuse(&viewer, request.method(), request.uri()),
    }
    let (parts, body) = request.into_parts();
    let body = body::receive(body).await?;
    let is_change = access == Access::Admin && !parts.method.is_safe();
    let handling = next.run(Request::from_parts(parts, body.into()));
    if is_change {
        // A change runs in its own task, so that a client that hangs up cannot leave it half made.
        return Ok(viewer.site().tasks.spawn(handling).await.context("a change failed")?);
    }
    Ok(handling.await)
}

fn refuse(viewer: &Viewer, method: &Method, uri: &Uri) -> WebResult<Response> {
    let unauthorized = |message| Err(WebError::new(StatusCode::UNAUTHORIZED, message));
    match viewer.identity() {
        Identity::Refused(error) => Err(error.clone()),
        Identity::Shared(_) => {
            Err(WebError::forbidden("a share link shows one endpoint and changes nothing"))
        }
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

//! Gives a form one effect when it is sent twice, by a double click or by reloading the page after it.
//!
//! The second request waits for the first and gets the same reply. That holds only while nothing else has
//! been changed, so a form that is sent again on purpose, after undoing its effect, works again.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::response;
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::admission::{KeyedLocks, buffer};
use super::site::Site;
use super::{Viewer, WebResult, body};

/// A reply may hold a new token or link, so it is not kept in memory for longer than a reload is likely.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct RepeatedForms {
    /// The reply to each form, by a hash of its sender, its address and its fields.
    replies: KeyedLocks<Vec<u8>, Option<FormReply>>,
    changes: AtomicU64,
}

struct FormReply {
    sent: Instant,
    changes: ChangeCounts,
    parts: response::Parts,
    body: Bytes,
}

/// If these have not moved, the effect of the last form is still in place.
#[derive(PartialEq)]
struct ChangeCounts {
    by_requests: u64,
    /// The `user` and `token` commands make these from another process.
    of_access: i64,
}

impl RepeatedForms {
    /// Must be called after every request that may have changed something.
    pub fn count_change(&self) {
        self.changes.fetch_add(1, Ordering::Relaxed);
    }
}

/// This middleware stands before the guard. Adding the first admin turns sign-in on, so the guard would
/// refuse the second click, which has no session yet.
pub async fn reply_once(viewer: Viewer, request: Request, next: Next) -> WebResult<Response> {
    let (parts, body) = request.into_parts();
    let body = body::receive(body).await?;
    let sender = format!("{} {} {}\n", viewer.client_address(), viewer.link(""), parts.uri);
    let key = Sha256::new().chain_update(sender).chain_update(viewer.credential_hash()).chain_update(&body);
    let (key, tasks) = (key.finalize().to_vec(), viewer.site().tasks.clone());

    // A double click abandons the first request, so the work runs in a task that outlives it.
    let handling = async move {
        let site = viewer.site();
        let is_recent = |reply: &FormReply| reply.sent.elapsed() < REMEMBERED_FOR;
        let lock = site.repeated_forms.replies.get(key, |reply| reply.as_ref().is_some_and(is_recent));
        let mut earlier = lock.lock().await;
        if let Some(reply) = earlier.as_ref().filter(|reply| is_recent(reply))
            && reply.changes == change_counts(site).await?
        {
            return Ok(Response::from_parts(reply.parts.clone(), reply.body.clone().into()));
        }
        let response = next.run(Request::from_parts(parts, body.into())).await;
        if !response.status().is_success() && !response.status().is_redirection() {
            return Ok(response);
        }
        let ((parts, body), changes) = (buffer(response).await?, change_counts(site).await?);
        *earlier =
            Some(FormReply { sent: Instant::now(), changes, parts: parts.clone(), body: body.clone() });
        Ok(Response::from_parts(parts, body.into()))
    };
    tasks.spawn(handling).await.context("a change failed")?
}

async fn change_counts(site: &Site) -> WebResult<ChangeCounts> {
    let by_requests = site.repeated_forms.changes.load(Ordering::Relaxed);
    Ok(ChangeCounts { by_requests, of_access: site.service.access_changes().await? })
}

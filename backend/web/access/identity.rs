//! Finds out who a request comes from, by the credential that it presents.

use axum::http::{HeaderMap, StatusCode, header};

use super::request_origin::{RequestOrigin, foreign_origin};
use super::session_cookie::presented_sessions;
use crate::service::ServiceResult;
use crate::service::accounts::{Secret, Session, TOKEN_PREFIX, Token, UserRole};
use crate::service::share_links::ShareLink;
use crate::signal::UnixMs;
use crate::web::site::Site;
use crate::web::{Settings, WebError};

/// The credential that a request presents. If it has several, the first in this order counts.
pub enum Credential {
    ShareLink(Secret),
    Token(Secret),
    ProxyUser(String),
    /// The session cookies that were sent, which may be none.
    Sessions(Vec<Secret>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    /// Anyone on the machine of a private server that has no users.
    Owner,
    User(Session),
    ProxyUser {
        name: String,
        role: UserRole,
    },
    Script(Token),
    Shared(ShareLink),
    /// Anyone, under `--public`.
    Visitor,
    /// Someone who could sign in, and has not.
    SignedOut,
    Refused(WebError),
}

impl Identity {
    pub fn role(&self) -> Option<UserRole> {
        match self {
            _ if self.may_only_ingest() => None,
            Self::Owner => Some(UserRole::Admin),
            Self::User(Session { role, .. })
            | Self::ProxyUser { role, .. }
            | Self::Script(Token { role, .. }) => Some(*role),
            Self::Visitor => Some(UserRole::Viewer),
            Self::Shared(_) | Self::SignedOut | Self::Refused(_) => None,
        }
    }

    pub fn may_only_ingest(&self) -> bool {
        matches!(self, Self::Script(Token { role: UserRole::Ingest, .. }))
    }

    pub fn expires(&self) -> Option<UnixMs> {
        match self {
            Self::User(Session { expires, .. }) | Self::Shared(ShareLink { expires, .. }) => Some(*expires),
            _ => None,
        }
    }
}

impl Credential {
    pub fn in_headers(settings: &Settings, origin: &RequestOrigin, headers: &HeaderMap) -> Self {
        match (bearer_token(headers), proxy_user(settings, origin, headers)) {
            // Some proxies pass on a bearer token of their own.
            (Some(token), Some(name)) if !token.expose().starts_with(TOKEN_PREFIX) => Self::ProxyUser(name),
            (Some(token), _) => Self::Token(token),
            (None, Some(name)) => Self::ProxyUser(name),
            (None, None) => Self::Sessions(presented_sessions(headers)),
        }
    }

    /// Returns bytes that are equal for equal credentials, and from which no secret can be recovered.
    pub fn hash(&self) -> Vec<u8> {
        match self {
            Self::ShareLink(secret) | Self::Token(secret) => secret.hash(),
            Self::ProxyUser(name) => format!("user {name}\n").into_bytes(),
            Self::Sessions(secrets) => secrets.iter().flat_map(Secret::hash).collect(),
        }
    }

    pub async fn identity(
        &self,
        site: &Site,
        origin: &RequestOrigin,
        now: UnixMs,
    ) -> ServiceResult<Identity> {
        let service = &site.service;
        let refused = |status, message| Identity::Refused(WebError::new(status, message));
        Ok(match self {
            Self::ShareLink(secret) => service.share_link(secret, now).await?.map_or_else(
                || refused(StatusCode::NOT_FOUND, "this link has expired or was revoked; ask for a new one"),
                Identity::Shared,
            ),
            Self::Token(secret) => service.token(secret).await?.map_or_else(
                || {
                    refused(
                        StatusCode::UNAUTHORIZED,
                        "this token is not valid; make one with `inferscope token add`",
                    )
                },
                Identity::Script,
            ),
            Self::ProxyUser(name) => {
                let role =
                    if site.settings.is_proxy_admin(name) { UserRole::Admin } else { UserRole::Viewer };
                Identity::ProxyUser { name: name.clone(), role }
            }
            Self::Sessions(secrets) => {
                for secret in secrets {
                    if let Some(session) = service.session(secret, now).await? {
                        return Ok(Identity::User(session));
                    }
                }
                without_credential(site, origin).await?
            }
        })
    }
}

async fn without_credential(site: &Site, origin: &RequestOrigin) -> ServiceResult<Identity> {
    if site.settings.is_public() {
        return Ok(Identity::Visitor);
    }
    if !site.is_private || site.service.has_users().await? {
        return Ok(Identity::SignedOut);
    }
    // Any web site can point its own name at 127.0.0.1, and a proxy makes everyone look local.
    Ok(if !origin.is_addressed_to_loopback || origin.is_forwarded_for_remote_client {
        Identity::Refused(WebError::forbidden(
            "this server has no users, so it answers only its own machine, as localhost; \
             to open it to others, run `inferscope user add NAME`",
        ))
    } else if origin.has_foreign_origin {
        Identity::Refused(foreign_origin())
    } else {
        Identity::Owner
    })
}

fn bearer_token(headers: &HeaderMap) -> Option<Secret> {
    let value = String::from_utf8_lossy(headers.get(header::AUTHORIZATION)?.as_bytes());
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Secret::presented(token))
}

fn proxy_user(settings: &Settings, origin: &RequestOrigin, headers: &HeaderMap) -> Option<String> {
    // A browser on the proxy's machine has the proxy's address too, and a web site that points its
    // own name at 127.0.0.1 may send any header. Only `Host` tells the two apart.
    let may_be_rebound =
        origin.peer.is_loopback() && !origin.is_addressed_to_loopback && !origin.is_addressed_to_public_url;
    if !settings.trusts(origin.peer) || may_be_rebound {
        return None;
    }
    // A proxy that appends its header leaves the client's in front.
    let value = headers.get_all(settings.user_header()?).iter().next_back()?;
    Some(String::from_utf8_lossy(value.as_bytes()).trim().to_owned()).filter(|name| !name.is_empty())
}

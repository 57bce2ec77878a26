//! From what a request presents to who it is.

use anyhow::Result;
use axum::http::{HeaderMap, StatusCode, header};
use axum_extra::extract::CookieJar;

use super::arrival::{Arrival, foreign_origin};
use crate::signal::UnixMs;
use crate::store::access::{Secret, Session, ShareLink, TOKEN_PREFIX, Token, UserRole};
use crate::web::site::Site;
use crate::web::{Settings, WebError};

pub const SESSION_COOKIE: &str = "inferscope_session";

/// What a request presents. The first of these that it has decides.
pub enum Proof {
    ShareLink(Secret),
    Token(Secret),
    ProxyUser(String),
    Session(Secret),
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    /// Whoever sits at a private server that has no users.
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
    Stranger,
    Refused(WebError),
}

impl Identity {
    pub fn role(&self) -> Option<UserRole> {
        match self {
            Self::Owner => Some(UserRole::Admin),
            Self::User(Session { role, .. })
            | Self::ProxyUser { role, .. }
            | Self::Script(Token { role, .. }) => Some(*role),
            Self::Visitor => Some(UserRole::Viewer),
            Self::Shared(_) | Self::Stranger | Self::Refused(_) => None,
        }
    }

    pub fn expires(&self) -> Option<UnixMs> {
        match self {
            Self::User(Session { expires, .. }) | Self::Shared(ShareLink { expires, .. }) => Some(*expires),
            _ => None,
        }
    }
}

impl Proof {
    pub fn in_headers(settings: &Settings, arrival: &Arrival, headers: &HeaderMap) -> Self {
        match (bearer_token(headers), proxy_user(settings, arrival, headers)) {
            // Some proxies pass on a bearer token of their own.
            (Some(token), Some(name)) if !token.expose().starts_with(TOKEN_PREFIX) => Self::ProxyUser(name),
            (Some(token), _) => Self::Token(token),
            (None, Some(name)) => Self::ProxyUser(name),
            (None, None) => CookieJar::from_headers(headers)
                .get(SESSION_COOKIE)
                .map_or(Self::None, |cookie| Self::Session(Secret::presented(cookie.value()))),
        }
    }

    pub async fn identity(&self, site: &Site, arrival: &Arrival, now: UnixMs) -> Result<Identity> {
        let store = &site.app.store;
        let refused = |status, message| Identity::Refused(WebError::new(status, message));
        Ok(match self {
            Self::ShareLink(secret) => store.share_link(secret, now).await?.map_or_else(
                || refused(StatusCode::NOT_FOUND, "this link has expired or was revoked; ask for a new one"),
                Identity::Shared,
            ),
            Self::Token(secret) => store.token(secret).await?.map_or_else(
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
            Self::Session(secret) => match store.session(secret, now).await? {
                Some(session) => Identity::User(session),
                None => without_proof(site, arrival).await?,
            },
            Self::None => without_proof(site, arrival).await?,
        })
    }
}

async fn without_proof(site: &Site, arrival: &Arrival) -> Result<Identity> {
    if site.settings.is_public() {
        return Ok(Identity::Visitor);
    }
    if !site.is_private || site.app.store.has_users().await? {
        return Ok(Identity::Stranger);
    }
    // Any web site can point its own name at 127.0.0.1, and a proxy makes everyone look local.
    Ok(if !arrival.is_addressed_to_loopback || arrival.is_forwarded_from_afar {
        Identity::Refused(WebError::forbidden(
            "this server has no users, so it answers only its own machine, as localhost; \
             to open it to others, run `inferscope user add NAME`",
        ))
    } else if arrival.has_foreign_origin {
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

fn proxy_user(settings: &Settings, arrival: &Arrival, headers: &HeaderMap) -> Option<String> {
    // A browser on the proxy's machine has the proxy's address too, and a web site that points its
    // own name at 127.0.0.1 may send any header. Only `Host` tells the two apart.
    let may_be_rebound = arrival.peer.is_loopback()
        && !arrival.is_addressed_to_loopback
        && !arrival.is_addressed_to_public_url;
    if !settings.trusts(arrival.peer) || may_be_rebound {
        return None;
    }
    // A proxy that appends its header leaves the client's in front.
    let value = headers.get_all(settings.user_header()?).iter().next_back()?;
    Some(String::from_utf8_lossy(value.as_bytes()).trim().to_owned()).filter(|name| !name.is_empty())
}

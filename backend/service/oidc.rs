//! Sign-in through an OpenID Connect provider, and the people who have used it.

use std::net::IpAddr;

use url::Url;

use super::{Service, ServiceError, ServiceResult};
pub use crate::oidc::{ATTEMPT_LIFETIME, Attempt, Callback, SignInRequest};
use crate::oidc::{Failure, Provider};
use crate::signal::{Millis, UnixMs};
pub use crate::store::access::OidcUser;
use crate::store::access::{NewOidcSession, Secret};

/// The provider is asked only at sign-in, so this is how long someone whom it has dropped can keep their access.
pub const OIDC_SESSION_LIFETIME: Millis = Millis::hours(12);
const MAX_GROUPS_LOGGED: usize = 20;

/// What becomes of a person whom the provider has identified.
pub enum SignInOutcome {
    /// The secret of their new session.
    Admitted(Secret),
    /// A sentence that tells them why.
    Refused(String),
}

impl Service {
    /// Returns the provider's URL, if people can sign in through one.
    pub fn oidc_issuer(&self) -> Option<&str> {
        self.app.oidc.as_ref().map(|provider| provider.issuer.as_str())
    }

    /// Whether someone can become an admin by signing in through the provider.
    pub fn has_oidc_admins(&self) -> bool {
        self.app.oidc.as_ref().is_some_and(|provider| provider.rules.admit_admins())
    }

    /// Returns the provider's page to which the browser must go. Attempts are limited for each `client`.
    pub async fn begin_oidc_sign_in(
        &self,
        client: IpAddr,
        request: &SignInRequest<'_>,
    ) -> ServiceResult<Url> {
        let provider = self.oidc_provider()?;
        self.passwords.count_client_try(client)?;
        provider.begin(request, UnixMs::now()).await.map_err(logged)
    }

    /// Returns the sign-in that the callback ends, once, and only to the browser that began it.
    pub fn take_oidc_attempt(&self, callback: &Callback, browser: &Secret) -> Option<Attempt> {
        self.app.oidc.as_ref()?.take_attempt(callback, browser, UnixMs::now())
    }

    /// Decides the person's role anew. Someone who no longer has one also loses their other sessions.
    pub async fn finish_oidc_sign_in(
        &self,
        attempt: Attempt,
        callback: Callback,
        redirect_uri: &str,
    ) -> ServiceResult<SignInOutcome> {
        let provider = self.oidc_provider()?;
        let person = provider.finish(attempt, callback, redirect_uri).await.map_err(logged)?;
        let (name, subject) = (person.name(), person.subject.as_str());
        let Some(role) = provider.rules.role_of(&person) else {
            let groups: Vec<&String> = person.groups.iter().flatten().take(MAX_GROUPS_LOGGED).collect();
            tracing::warn!("{name:?} (subject {subject:?}) was refused; their groups include {groups:?}");
            self.app.store.remove_oidc_subject(&person.issuer, subject).await?;
            let reason = provider.rules.reason_for_refusing(&person);
            return Ok(SignInOutcome::Refused(format!(
                "the provider knows you as {name}, but {reason}; ask an admin for access"
            )));
        };
        let now = UnixMs::now();
        let session = NewOidcSession {
            issuer: &person.issuer,
            subject,
            name: &name,
            role,
            settings_hash: &provider.settings_hash,
            expires: now + OIDC_SESSION_LIFETIME,
        };
        let secret = self.app.store.start_oidc_session(&session, now).await?;
        tracing::info!("the {role} {name:?} (subject {subject:?}) signed in through the provider");
        Ok(SignInOutcome::Admitted(secret))
    }

    pub async fn oidc_users(&self) -> ServiceResult<Vec<OidcUser>> {
        Ok(self.app.store.oidc_users().await?)
    }

    /// Ends their sessions. They can sign in again for as long as the provider gives them a role.
    pub async fn remove_oidc_user(&self, id: i64) -> ServiceResult<()> {
        Ok(self.app.store.remove_oidc_user(id).await?)
    }

    fn oidc_provider(&self) -> ServiceResult<&Provider> {
        let missing = || ServiceError::NotFound("this server has no sign-in through a provider".to_owned());
        self.app.oidc.as_deref().ok_or_else(missing)
    }
}

fn logged(failure: Failure) -> ServiceError {
    let (Failure::Unavailable(cause) | Failure::Rejected(cause)) = &failure;
    tracing::warn!("a sign-in through the provider failed: {:?}", format!("{cause:#}"));
    match failure {
        Failure::Rejected(cause) => ServiceError::invalid(cause),
        Failure::Unavailable(_) => ServiceError::Unavailable(
            "the sign-in provider did not answer as it should; try again shortly, or ask an admin to read the log"
                .to_owned(),
        ),
    }
}

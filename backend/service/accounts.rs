//! Users, their sessions, and API tokens.

use std::net::IpAddr;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::{Service, ServiceError, ServiceResult};
use crate::signal::{Millis, UnixMs};
pub use crate::store::access::{
    AccountName, MIN_PASSWORD_CHARACTERS, Secret, Session, TOKEN_PREFIX, Token, User, UserRole,
};

pub const SESSION_LIFETIME: Millis = Millis::days(30);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UserAction {
    MakeAdmin,
    MakeViewer,
    SetPassword,
    SignOut,
    Remove,
}

#[derive(Deserialize)]
pub struct UserChange {
    pub name: String,
    pub action: UserAction,
    /// The new password, for `SetPassword`.
    #[serde(default)]
    pub password: String,
}

impl Service {
    pub async fn users(&self) -> ServiceResult<Vec<User>> {
        Ok(self.app.store.users().await?)
    }

    pub async fn user(&self, name: &str) -> ServiceResult<Option<User>> {
        Ok(self.app.store.user(name).await?)
    }

    pub async fn has_users(&self) -> ServiceResult<bool> {
        Ok(self.app.store.has_users().await?)
    }

    pub async fn has_admin(&self) -> ServiceResult<bool> {
        Ok(self.app.store.has_admin().await?)
    }

    pub async fn add_user(&self, name: &str, role: UserRole, password: String) -> ServiceResult<()> {
        role.check_for_user().map_err(ServiceError::invalid)?;
        let name: AccountName = name.parse().map_err(ServiceError::invalid)?;
        let password = self.passwords.hash(password).await?;
        if !self.app.store.add_user(&name, role, &password, UnixMs::now()).await? {
            return Err(ServiceError::Conflict(format!("there is already a user named {:?}", name.as_str())));
        }
        Ok(())
    }

    /// Returns whether there was such a user. Unlike `change_user`, this can remove the only admin.
    pub async fn remove_user(&self, name: &str) -> ServiceResult<bool> {
        Ok(self.app.store.remove_user(name).await?)
    }

    /// Refuses to take away the only admin, unless a proxy or a provider also signs admins in.
    pub async fn change_user(&self, change: UserChange, has_proxy_admins: bool) -> ServiceResult<()> {
        let (store, UserChange { name, action, password }) = (&self.app.store, change);
        let _lock = self.change_lock.lock().await;
        let user = store.user(&name).await?;
        let user = user.ok_or_else(|| ServiceError::NotFound(format!("there is no user named {name:?}")))?;
        let users = store.users().await?;
        let has_other = users.iter().any(|other| other.role == UserRole::Admin && other.id != user.id);
        let has_outside_admins = has_proxy_admins || self.has_oidc_admins();
        let is_only_admin = user.role == UserRole::Admin && !has_other && !has_outside_admins;
        if is_only_admin && matches!(action, UserAction::MakeViewer | UserAction::Remove) {
            return Err(ServiceError::Conflict(format!(
                "the user {name:?} is the only admin; make another one first"
            )));
        }
        match action {
            UserAction::MakeAdmin => store.set_role(&user, UserRole::Admin).await?,
            UserAction::MakeViewer => store.set_role(&user, UserRole::Viewer).await?,
            UserAction::SetPassword => {
                store.set_password(&user, &self.passwords.hash(password).await?).await?
            }
            UserAction::SignOut => store.end_sessions_of(&user).await?,
            UserAction::Remove => drop(store.remove_user(&name).await?),
        }
        tracing::info!("user {name:?} was changed: {action:?}");
        Ok(())
    }

    /// Returns the user if the password is theirs. Attempts are limited for each `client`.
    pub async fn check_password(
        &self,
        client: IpAddr,
        name: &str,
        password: String,
    ) -> ServiceResult<Option<User>> {
        let user = self.user(name).await?;
        let matches = self.passwords.verify(client, name, user.as_ref(), password).await?;
        Ok(user.filter(|_| matches))
    }

    /// Changes a user's own password, and ends all of their sessions.
    pub async fn change_password(
        &self,
        client: IpAddr,
        name: &str,
        current: String,
        new: String,
    ) -> ServiceResult<()> {
        let user = self.check_password(client, name, current).await?;
        let user = user.ok_or_else(|| ServiceError::invalid("that is not your current password"))?;
        Ok(self.app.store.set_password(&user, &self.passwords.hash(new).await?).await?)
    }

    /// Returns the secret of a new session, which lasts for `SESSION_LIFETIME`.
    pub async fn start_session(&self, name: &str) -> ServiceResult<Secret> {
        let (user, now) = (self.user(name).await?.context("the user was removed just now")?, UnixMs::now());
        Ok(self.app.store.start_session(&user, now, now + SESSION_LIFETIME).await?)
    }

    pub async fn session(&self, secret: &Secret, now: UnixMs) -> ServiceResult<Option<Session>> {
        let session = self.app.store.session(secret, now).await?;
        match &self.app.oidc {
            Some(provider) if session.is_none() => {
                Ok(self.app.store.oidc_session(secret, &provider.settings_hash, now).await?)
            }
            _ => Ok(session),
        }
    }

    pub async fn end_session(&self, secret: &Secret) -> ServiceResult<()> {
        self.app.store.end_session(secret).await?;
        Ok(self.app.store.end_oidc_session(secret).await?)
    }

    pub async fn tokens(&self) -> ServiceResult<Vec<Token>> {
        Ok(self.app.store.tokens().await?)
    }

    pub async fn token(&self, secret: &Secret) -> ServiceResult<Option<Token>> {
        Ok(self.app.store.token(secret).await?)
    }

    /// Returns the token's secret, which is not stored and so cannot be shown again.
    pub async fn add_token(&self, name: &str, role: UserRole) -> ServiceResult<Secret> {
        let name: AccountName = name.parse().map_err(ServiceError::invalid)?;
        self.app.store.add_token(&name, role, UnixMs::now()).await?.ok_or_else(|| {
            ServiceError::Conflict(format!(
                "there is already a token named {:?}; remove it or choose another name",
                name.as_str()
            ))
        })
    }

    /// Returns whether there was such a token.
    pub async fn remove_token(&self, name: &str) -> ServiceResult<bool> {
        Ok(self.app.store.remove_token(name).await?)
    }

    /// Returns a number that changes whenever someone may have lost access, in any process.
    pub async fn access_changes(&self) -> ServiceResult<i64> {
        Ok(self.app.store.access_changes().await?)
    }
}

//! The people who sign in through an OpenID Connect provider, and their sessions.

use anyhow::Result;

use super::{Secret, Session, UserRole};
use crate::signal::UnixMs;
use crate::store::Store;

/// A person as of their last sign-in.
pub struct OidcUser {
    pub id: i64,
    pub issuer: String,
    pub subject: String,
    pub name: String,
    pub role: UserRole,
    pub signed_in: UnixMs,
}

type UserRow = (i64, String, String, String, UserRole, i64);

impl From<UserRow> for OidcUser {
    fn from((id, issuer, subject, name, role, signed_in_ms): UserRow) -> Self {
        Self { id, issuer, subject, name, role, signed_in: UnixMs(signed_in_ms) }
    }
}

pub struct NewOidcSession<'a> {
    pub issuer: &'a str,
    pub subject: &'a str,
    pub name: &'a str,
    pub role: UserRole,
    pub settings_hash: &'a [u8],
    pub expires: UnixMs,
}

impl Store {
    pub async fn oidc_users(&self) -> Result<Vec<OidcUser>> {
        let rows: Vec<UserRow> = sqlx::query_as(
            "SELECT id, issuer, subject, name, role, signed_in_ms FROM oidc_users
             ORDER BY name COLLATE NOCASE, id",
        )
        .fetch_all(self.sign_in_lookups())
        .await?;
        Ok(rows.into_iter().map(OidcUser::from).collect())
    }

    /// Ends their sessions too.
    pub async fn remove_oidc_user(&self, id: i64) -> Result<()> {
        self.change_rows(sqlx::query("DELETE FROM oidc_users WHERE id = ?").bind(id)).await?;
        Ok(())
    }

    /// Ends their sessions too.
    pub async fn remove_oidc_subject(&self, issuer: &str, subject: &str) -> Result<()> {
        let delete = sqlx::query("DELETE FROM oidc_users WHERE issuer = ? AND subject = ?");
        self.change_rows(delete.bind(issuer).bind(subject)).await?;
        Ok(())
    }

    /// Adds or updates the person, starts a session, and forgets those that have expired. The new role
    /// also applies to the person's other sessions.
    pub async fn start_oidc_session(&self, new: &NewOidcSession<'_>, now: UnixMs) -> Result<Secret> {
        let secret = Secret::generate("");
        // An admin must be able to sign in on a full disk, to delete something.
        self.release_reserve_if_full().await;
        let mut transaction = self.begin_write().await?;
        let expired = sqlx::query("DELETE FROM oidc_sessions WHERE expires_ms <= ?");
        expired.bind(now.0).execute(&mut *transaction).await?;
        sqlx::query(
            "INSERT INTO oidc_users (issuer, subject, name, role, signed_in_ms) VALUES (?, ?, ?, ?, ?)
             ON CONFLICT (issuer, subject)
             DO UPDATE SET name = excluded.name, role = excluded.role, signed_in_ms = excluded.signed_in_ms",
        )
        .bind(new.issuer)
        .bind(new.subject)
        .bind(new.name)
        .bind(new.role)
        .bind(now.0)
        .execute(&mut *transaction)
        .await?;
        sqlx::query(
            "INSERT INTO oidc_sessions (secret_hash, user_id, settings_hash, expires_ms)
             SELECT ?, id, ?, ? FROM oidc_users WHERE issuer = ? AND subject = ?",
        )
        .bind(secret.hash())
        .bind(new.settings_hash)
        .bind(new.expires.0)
        .bind(new.issuer)
        .bind(new.subject)
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(secret)
    }

    pub async fn oidc_session(
        &self,
        secret: &Secret,
        settings_hash: &[u8],
        now: UnixMs,
    ) -> Result<Option<Session>> {
        let row: Option<(i64, String, UserRole, i64)> = sqlx::query_as(
            "SELECT id, name, role, expires_ms FROM oidc_sessions JOIN oidc_users ON id = user_id
             WHERE secret_hash = ? AND settings_hash = ? AND expires_ms > ?",
        )
        .bind(secret.hash())
        .bind(settings_hash)
        .bind(now.0)
        .fetch_optional(self.sign_in_lookups())
        .await?;
        Ok(row.map(|(id, user_name, role, expires_ms)| Session {
            user_name,
            role,
            expires: UnixMs(expires_ms),
            oidc_user_id: Some(id),
        }))
    }

    pub async fn end_oidc_session(&self, secret: &Secret) -> Result<()> {
        let delete = sqlx::query("DELETE FROM oidc_sessions WHERE secret_hash = ?");
        self.change_rows(delete.bind(secret.hash())).await?;
        Ok(())
    }
}

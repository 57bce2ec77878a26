//! Users and their sessions.

use anyhow::Result;

use super::{AccountName, PasswordHash, Secret, UserRole};
use crate::signal::UnixMs;
use crate::store::Store;

#[derive(Clone)]
pub struct User {
    pub id: i64,
    pub name: String,
    pub role: UserRole,
    pub password: PasswordHash,
    pub created: UnixMs,
}

type UserRow = (i64, String, UserRole, PasswordHash, i64);

impl From<UserRow> for User {
    fn from((id, name, role, password, created_ms): UserRow) -> Self {
        Self { id, name, role, password, created: UnixMs(created_ms) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub user_name: String,
    pub role: UserRole,
    pub expires: UnixMs,
    /// This is set for someone who signed in through a provider. They are not the `User` of the same name.
    pub oidc_user_id: Option<i64>,
}

impl Store {
    pub async fn users(&self) -> Result<Vec<User>> {
        let rows: Vec<UserRow> =
            sqlx::query_as("SELECT id, name, role, password_hash, created_ms FROM users ORDER BY name")
                .fetch_all(self.sign_in_lookups())
                .await?;
        Ok(rows.into_iter().map(User::from).collect())
    }

    pub async fn user(&self, name: &str) -> Result<Option<User>> {
        let row: Option<UserRow> =
            sqlx::query_as("SELECT id, name, role, password_hash, created_ms FROM users WHERE name = ?")
                .bind(name.trim())
                .fetch_optional(self.sign_in_lookups())
                .await?;
        Ok(row.map(User::from))
    }

    pub async fn has_users(&self) -> Result<bool> {
        Ok(sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM users)")
            .fetch_one(self.sign_in_lookups())
            .await?)
    }

    pub async fn has_admin(&self) -> Result<bool> {
        let admins = sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM users WHERE role = 'admin')");
        Ok(admins.fetch_one(self.sign_in_lookups()).await?)
    }

    /// False if the name is taken.
    pub async fn add_user(
        &self,
        name: &AccountName,
        role: UserRole,
        password: &PasswordHash,
        now: UnixMs,
    ) -> Result<bool> {
        let insert = sqlx::query(
            "INSERT INTO users (name, role, password_hash, created_ms) VALUES (?, ?, ?, ?)
             ON CONFLICT (name) DO NOTHING",
        );
        self.change_rows(insert.bind(name.as_str()).bind(role).bind(password).bind(now.0)).await
    }

    /// Ends their sessions too. False if there is no such user.
    pub async fn remove_user(&self, name: &str) -> Result<bool> {
        self.change_rows(sqlx::query("DELETE FROM users WHERE name = ?").bind(name.trim())).await
    }

    pub async fn set_role(&self, user: &User, role: UserRole) -> Result<()> {
        self.change_rows(sqlx::query("UPDATE users SET role = ? WHERE id = ?").bind(role).bind(user.id))
            .await?;
        Ok(())
    }

    /// Also ends all the user's sessions, since the old password may be the reason.
    pub async fn set_password(&self, user: &User, password: &PasswordHash) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        let update = sqlx::query("UPDATE users SET password_hash = ? WHERE id = ?");
        update.bind(password).bind(user.id).execute(&mut *transaction).await?;
        sqlx::query("DELETE FROM sessions WHERE user_id = ?")
            .bind(user.id)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Starts a session, and forgets those that have expired.
    pub async fn start_session(&self, user: &User, now: UnixMs, expires: UnixMs) -> Result<Secret> {
        let secret = Secret::generate("");
        // An admin must be able to sign in on a full disk, to delete something.
        self.release_reserve_if_full().await;
        let mut transaction = self.begin_write().await?;
        let expired = sqlx::query("DELETE FROM sessions WHERE expires_ms <= ?");
        expired.bind(now.0).execute(&mut *transaction).await?;
        let insert = sqlx::query("INSERT INTO sessions (secret_hash, user_id, expires_ms) VALUES (?, ?, ?)");
        insert.bind(secret.hash()).bind(user.id).bind(expires.0).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(secret)
    }

    pub async fn session(&self, secret: &Secret, now: UnixMs) -> Result<Option<Session>> {
        let row: Option<(String, UserRole, i64)> = sqlx::query_as(
            "SELECT name, role, expires_ms FROM sessions JOIN users ON users.id = user_id
             WHERE secret_hash = ? AND expires_ms > ?",
        )
        .bind(secret.hash())
        .bind(now.0)
        .fetch_optional(self.sign_in_lookups())
        .await?;
        Ok(row.map(|(user_name, role, expires_ms)| Session {
            user_name,
            role,
            expires: UnixMs(expires_ms),
            oidc_user_id: None,
        }))
    }

    pub async fn end_session(&self, secret: &Secret) -> Result<()> {
        self.change_rows(sqlx::query("DELETE FROM sessions WHERE secret_hash = ?").bind(secret.hash()))
            .await?;
        Ok(())
    }

    pub async fn end_sessions_of(&self, user: &User) -> Result<()> {
        self.change_rows(sqlx::query("DELETE FROM sessions WHERE user_id = ?").bind(user.id)).await?;
        Ok(())
    }
}

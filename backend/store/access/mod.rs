//! Users, sessions, tokens, share links and the endpoints that admins manage.

mod managed;
mod oidc_users;
mod password;
mod secret;
mod shares;
mod tokens;
mod users;
mod workloads;

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use serde::Deserialize;

pub use oidc_users::{NewOidcSession, OidcUser};
pub use password::{MIN_PASSWORD_CHARACTERS, PasswordHash};
pub use secret::Secret;
pub use shares::ShareLink;
pub use tokens::{TOKEN_PREFIX, Token};
pub use users::{Session, User};

use super::Store;

const MAX_NAME_CHARACTERS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(rename_all = "lowercase")]
pub enum UserRole {
    /// Reads and exports
    Viewer,
    /// Also changes things
    Admin,
    /// Only sends traces; for tokens
    Ingest,
}

impl UserRole {
    pub fn check_for_user(self) -> Result<()> {
        ensure!(self != Self::Ingest, "only a token can have the role `ingest`; see `inferscope token add`");
        Ok(())
    }
}

impl fmt::Display for UserRole {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Viewer => "viewer",
            Self::Admin => "admin",
            Self::Ingest => "ingest",
        })
    }
}

/// The name of a user or a token: one line of up to 100 characters.
#[derive(Clone, Debug)]
pub struct AccountName(String);

impl AccountName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for AccountName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim();
        ensure!(
            (1..=MAX_NAME_CHARACTERS).contains(&name.chars().count()) && !name.contains(char::is_control),
            "a name is one line of 1 to {MAX_NAME_CHARACTERS} characters"
        );
        Ok(Self(name.to_owned()))
    }
}

impl Store {
    /// Moves whenever someone may have lost access, whichever process made the change.
    pub async fn access_changes(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT count FROM access_changes").fetch_one(self.readers()).await?)
    }

    /// Runs one statement in its own transaction, and says whether it changed a row.
    async fn change_rows(&self, statement: Statement<'_>) -> Result<bool> {
        let mut transaction = self.begin_write().await?;
        let outcome = statement.execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(outcome.rows_affected() > 0)
    }
}

type Statement<'a> = sqlx::query::Query<'a, sqlx::Sqlite, sqlx::sqlite::SqliteArguments>;

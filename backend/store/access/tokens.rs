//! API tokens.

use anyhow::Result;

use super::{AccountName, Secret, UserRole};
use crate::signal::UnixMs;
use crate::store::Store;

pub const TOKEN_PREFIX: &str = "inferscope_";

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub name: String,
    pub role: UserRole,
    pub created: UnixMs,
}

type TokenRow = (String, UserRole, i64);

impl From<TokenRow> for Token {
    fn from((name, role, created_ms): TokenRow) -> Self {
        Self { name, role, created: UnixMs(created_ms) }
    }
}

impl Store {
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        let all = sqlx::query_as("SELECT name, role, created_ms FROM tokens ORDER BY name");
        let rows: Vec<TokenRow> = all.fetch_all(self.sign_in_lookups()).await?;
        Ok(rows.into_iter().map(Token::from).collect())
    }

    pub async fn token(&self, secret: &Secret) -> Result<Option<Token>> {
        let one = sqlx::query_as("SELECT name, role, created_ms FROM tokens WHERE secret_hash = ?");
        let row: Option<TokenRow> = one.bind(secret.hash()).fetch_optional(self.sign_in_lookups()).await?;
        Ok(row.map(Token::from))
    }

    /// `None` if the name is taken.
    pub async fn add_token(&self, name: &AccountName, role: UserRole, now: UnixMs) -> Result<Option<Secret>> {
        let secret = Secret::generate(TOKEN_PREFIX);
        let insert = sqlx::query(
            "INSERT INTO tokens (name, role, secret_hash, created_ms) VALUES (?, ?, ?, ?)
             ON CONFLICT (name) DO NOTHING",
        );
        let added = self.change_rows(insert.bind(name.as_str()).bind(role).bind(secret.hash()).bind(now.0));
        Ok(added.await?.then_some(secret))
    }

    /// False if there is no such token.
    pub async fn remove_token(&self, name: &str) -> Result<bool> {
        self.change_rows(sqlx::query("DELETE FROM tokens WHERE name = ?").bind(name.trim())).await
    }
}

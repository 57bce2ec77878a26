//! `inferscope token`.

use anyhow::{Context, Result, ensure};

use super::user::{Action, print_accounts};
use crate::signal::UnixMs;
use crate::store::access::{AccountName, UserRole};
use crate::store::{Open, Store};

/// Add, remove or list the tokens with which scripts sign in
///
/// A script sends `Authorization: Bearer TOKEN`. Changes take effect in a running server at once.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  TOKEN=$(inferscope token add deploys --role admin)
  inferscope token remove deploys")]
pub struct Arguments {
    /// What to do; `add` prints the token, which is not shown again
    action: Action,

    /// What the token is for
    #[arg(required_if_eq("action", "remove"))]
    name: Option<AccountName>,

    /// The new token's role
    #[arg(long, env = "INFERSCOPE_ROLE", ignore_case = true, default_value_t = UserRole::Viewer)]
    role: UserRole,

    #[command(flatten)]
    data: super::DataFolder,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let store = Store::open(&arguments.data.path()?, Open::Writer).await?;
    let outcome = match (arguments.action, arguments.name) {
        (Action::Add, name) => add(&store, name, arguments.role).await,
        (Action::Remove, Some(name)) => remove(&store, name.as_str()).await,
        _ => list(&store).await,
    };
    store.close().await;
    outcome
}

async fn add(store: &Store, name: Option<AccountName>, role: UserRole) -> Result<()> {
    let name = name.map_or_else(|| format!("token-{:08x}", rand::random::<u32>()).parse(), Ok)?;
    let secret = store.add_token(&name, role, UnixMs::now()).await?.with_context(|| {
        format!("there is already a token named {:?}; remove it or choose another name", name.as_str())
    })?;
    super::output::line(secret.expose())
}

async fn remove(store: &Store, name: &str) -> Result<()> {
    ensure!(store.remove_token(name).await?, "there is no token named {name:?}; see `inferscope token list`");
    eprintln!("Removed {name:?}.");
    Ok(())
}

async fn list(store: &Store) -> Result<()> {
    print_accounts(store.tokens().await?.into_iter().map(|token| (token.name, token.role, token.created)))
}

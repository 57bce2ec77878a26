//! `inferscope token`.

use anyhow::{Result, ensure};

use super::user::{Action, print_account};
use crate::service::Service;
use crate::service::accounts::{AccountName, UserRole};
use crate::store::Open;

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
    let command = async |service: &Service| match (arguments.action, &arguments.name) {
        (Action::Add, name) => add(service, name.as_ref(), arguments.role).await,
        (Action::Remove, Some(name)) => remove(service, name.as_str()).await,
        _ => list(service).await,
    };
    Service::with_data_folder(&arguments.data.path()?, Open::Writer, command).await
}

async fn add(service: &Service, name: Option<&AccountName>, role: UserRole) -> Result<()> {
    let generated = format!("token-{:08x}", rand::random::<u32>());
    let secret = service.add_token(name.map_or(&generated, AccountName::as_str), role).await?;
    super::output::line(secret.expose())
}

async fn remove(service: &Service, name: &str) -> Result<()> {
    ensure!(
        service.remove_token(name).await?,
        "there is no token named {name:?}; see `inferscope token list`"
    );
    eprintln!("Removed {name:?}.");
    Ok(())
}

async fn list(service: &Service) -> Result<()> {
    service.tokens().await?.iter().try_for_each(|token| print_account(&token.name, token.role, token.created))
}

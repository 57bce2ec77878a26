//! `inferscope user`.

use std::io::{BufRead, BufReader, IsTerminal, Read};

use anyhow::{Context, Result, ensure};

use crate::input::decode_text;
use crate::service::Service;
use crate::service::accounts::{AccountName, UserRole};
use crate::signal::{Millis, UnixMs};
use crate::store::Open;

/// This is far more than a password may have, but small enough to refuse a wrong file at once.
const MAX_INPUT_BYTES: u64 = 16 << 10;

/// Add, remove or list the people who may sign in
///
/// Once a user exists, sign-in is required. Changes take effect in a running server at once.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscope user add oncall --role admin
  inferscope user add analyst --role viewer < password.txt
  inferscope user remove analyst")]
pub struct Arguments {
    /// What to do; `add` reads the password from a prompt or standard input
    action: Action,

    /// The user's name
    #[arg(required_if_eq_any = [("action", "add"), ("action", "remove")])]
    name: Option<AccountName>,

    /// The new user's role [default: admin if there is none yet, otherwise viewer]
    #[arg(long, env = "INFERSCOPE_ROLE", ignore_case = true)]
    role: Option<UserRole>,

    #[command(flatten)]
    data: super::DataFolder,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Action {
    Add,
    Remove,
    List,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let command = async |service: &Service| match (arguments.action, &arguments.name) {
        (Action::Add, Some(name)) => add(service, name, arguments.role).await,
        (Action::Remove, Some(name)) => remove(service, name.as_str()).await,
        _ => list(service).await,
    };
    Service::with_data_folder(&arguments.data.path()?, Open::Writer, command).await
}

async fn add(service: &Service, name: &AccountName, role: Option<UserRole>) -> Result<()> {
    let taken = format!("there is already a user named {:?}; remove them first to start over", name.as_str());
    ensure!(service.user(name.as_str()).await?.is_none(), taken);
    let role = role.unwrap_or(if service.has_admin().await? { UserRole::Viewer } else { UserRole::Admin });
    role.check_for_user()?;
    service.add_user(name.as_str(), role, read_password()?).await?;
    eprintln!("Added the {role} {:?}.", name.as_str());
    Ok(())
}

async fn remove(service: &Service, name: &str) -> Result<()> {
    ensure!(service.remove_user(name).await?, "there is no user named {name:?}; see `inferscope user list`");
    eprintln!("Removed {name:?}.");
    if !service.has_users().await? {
        eprintln!(
            "No user is left, so a server that listens on loopback asks for no sign-in, unless it has an OpenID Connect provider."
        );
    }
    Ok(())
}

async fn list(service: &Service) -> Result<()> {
    service.users().await?.iter().try_for_each(|user| print_account(&user.name, user.role, user.created))
}

/// Prints an account's name, its role and when it was added, separated by tabs.
pub(super) fn print_account(name: &str, role: UserRole, added: UnixMs) -> Result<()> {
    super::output::line(format_args!("{name}\t{role}\t{}", added.floor(Millis::SECOND)))
}

fn read_password() -> Result<String> {
    if std::io::stdin().is_terminal() {
        let password = rpassword::prompt_password("Password: ")?;
        ensure!(
            password == rpassword::prompt_password("The same again: ")?,
            "the two passwords differ; try again"
        );
        return Ok(password);
    }
    let decoded = decode_text(std::io::stdin().take(MAX_INPUT_BYTES));
    let line = BufReader::new(decoded).lines().next();
    line.context("standard input is empty; pipe the password in, or run this in a terminal")?
        .context("cannot read the password from standard input")
}

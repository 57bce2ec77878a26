//! `inferscope user`.

use std::io::{BufRead, BufReader, IsTerminal, Read};

use anyhow::{Context, Result, ensure};

use crate::input::decode_text;
use crate::signal::{Millis, UnixMs};
use crate::store::access::{AccountName, PasswordHash, UserRole};
use crate::store::{Open, Store};

/// Far more than a password may have, and little enough to refuse a wrong file at once.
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
    let store = Store::open(&arguments.data.path()?, Open::Writer).await?;
    let outcome = match (arguments.action, &arguments.name) {
        (Action::Add, Some(name)) => add(&store, name, arguments.role).await,
        (Action::Remove, Some(name)) => remove(&store, name.as_str()).await,
        _ => list(&store).await,
    };
    store.close().await;
    outcome
}

async fn add(store: &Store, name: &AccountName, role: Option<UserRole>) -> Result<()> {
    let taken = format!("there is already a user named {:?}; remove them first to start over", name.as_str());
    ensure!(store.user(name.as_str()).await?.is_none(), taken);
    let role = role.unwrap_or(if store.has_admin().await? { UserRole::Viewer } else { UserRole::Admin });
    let password = PasswordHash::new(&read_password()?)?;
    ensure!(store.add_user(name, role, &password, UnixMs::now()).await?, taken);
    eprintln!("Added the {role} {:?}.", name.as_str());
    Ok(())
}

async fn remove(store: &Store, name: &str) -> Result<()> {
    ensure!(store.remove_user(name).await?, "there is no user named {name:?}; see `inferscope user list`");
    eprintln!("Removed {name:?}.");
    if !store.has_users().await? {
        eprintln!("No user is left, so a server that listens on loopback asks for no sign-in.");
    }
    Ok(())
}

async fn list(store: &Store) -> Result<()> {
    print_accounts(store.users().await?.into_iter().map(|user| (user.name, user.role, user.created)))
}

/// A line each: name, role and when it was added, with tabs between.
pub(super) fn print_accounts(accounts: impl Iterator<Item = (String, UserRole, UnixMs)>) -> Result<()> {
    let lines: String = accounts
        .map(|(name, role, added)| format!("{name}\t{role}\t{}\n", added.floor(Millis::SECOND)))
        .collect();
    super::output::write(lines.as_bytes()).map(drop)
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

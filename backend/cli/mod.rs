//! The command line: a file per command.

mod asking;
mod backup;
mod bench;
mod check;
mod check_values;
mod collect;
mod demo;
mod export;
mod import;
mod incidents;
mod listen;
mod output;
mod record;
mod request_flags;
mod running;
mod scraping;
mod serve;
mod signals;
mod status;
mod target_flags;
mod token;
mod usage;
mod user;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::{Builder, Handle, Runtime};
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
#[command(version, about, after_help = "Examples:\n  inferscope serve localhost:8000\n  inferscope demo")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Arguments>),
    Demo(Box<demo::Arguments>),
    Status(status::Arguments),
    Incidents(incidents::Arguments),
    Usage(usage::Arguments),
    Check(check::Arguments),
    Bench(Box<bench::Arguments>),
    Record(record::Arguments),
    Import(Box<import::Arguments>),
    Export(export::Arguments),
    Backup(backup::Arguments),
    User(user::Arguments),
    Token(token::Arguments),
    Collect(Box<collect::Arguments>),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  inferscope completions bash > ~/.local/share/bash-completion/completions/inferscope"
    )]
    Completions {
        /// The shell to complete in
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The `--data` flag of every command that has one.
#[derive(Clone, clap::Args)]
struct DataFolder {
    /// The data folder [default: the platform's, such as ~/.local/share/inferscope]
    #[arg(long = "data", env = "INFERSCOPE_DATA", value_name = "DIR", global = true)]
    given: Option<PathBuf>,
}

impl DataFolder {
    fn path(&self) -> Result<PathBuf> {
        self.given.clone().map_or_else(platform_data_folder, Ok)
    }
}

fn platform_data_folder() -> Result<PathBuf> {
    let folders = directories::ProjectDirs::from("", "", "inferscope");
    Ok(folders.context("this user has no home folder; name a data folder with --data")?.data_dir().to_owned())
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let filter = EnvFilter::try_from_env("INFERSCOPE_LOG")
        .unwrap_or_else(|_| EnvFilter::new("warn,inferscope=info,sqlx=error"));
    // The Kubernetes client logs replies that it cannot parse, and a pod's environment can hold secrets.
    let filter = ["kube_client=off", "kube_runtime=off"]
        .into_iter()
        .flat_map(str::parse)
        .fold(filter, EnvFilter::add_directive);
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // Without this, logging to a file on a full disk would panic the task that logs.
        .log_internal_errors(false)
        .init();
    run_on_threads(command).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// Each target and each viewer holds a socket, and the usual soft limit is 1,024. Call this before any thread starts.
pub fn raise_open_file_limit() {
    let limit = rlimit::increase_nofile_limit(u64::MAX).unwrap_or_default();
    // Once a process has threads, Linux stalls it for tens of milliseconds each time that its table of open files
    // doubles. Opening one high number now makes the table large enough.
    rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), limit.min(8192) as i32 - 1).ok();
}

/// Scraping and storing have threads of their own, so no page can delay a scrape. They are few, since a
/// burst of scrapes costs less on one warm core than spread over several.
fn run_on_threads(command: Command) -> Result<ExitCode> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let scraping = Builder::new_multi_thread().worker_threads(cores.div_ceil(4)).enable_all().build()?;
    let serving = Runtime::new()?;
    let outcome = scraping.block_on(run(command, serving.handle()));
    // A look-up stuck in the system's resolver must not hold up the exit.
    scraping.shutdown_background();
    serving.shutdown_background();
    outcome
}

async fn run(command: Command, serving: &Handle) -> Result<ExitCode> {
    match command {
        Command::Check(arguments) => return check::run(arguments).await,
        Command::Bench(arguments) => return bench::run(*arguments).await,
        Command::Status(arguments) => return status::run(arguments).await,
        Command::Incidents(arguments) => incidents::run(arguments).await?,
        Command::Usage(arguments) => usage::run(arguments).await?,
        Command::Serve(arguments) => serve::run(*arguments, serving).await?,
        Command::Demo(arguments) => demo::run(*arguments, serving).await?,
        Command::Record(arguments) => record::run(arguments).await?,
        Command::Import(arguments) => import::run(*arguments).await?,
        Command::Export(arguments) => export::run(arguments).await?,
        Command::Backup(arguments) => backup::run(arguments).await?,
        Command::User(arguments) => user::run(arguments).await?,
        Command::Token(arguments) => token::run(arguments).await?,
        Command::Collect(arguments) => collect::run(*arguments).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "inferscope", &mut script);
            output::write(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

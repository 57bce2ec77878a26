//! `inferscope import`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::collect::recording::{BadLine, Reader};
use crate::collect::replay::{Opening, Replayed};
use crate::config::EndpointName;
use crate::signal::{TimeRange, UnixMs};
use crate::store::{Open, Store};
use crate::{dialect, remote, watch};

const BAD_LINES_SHOWN: u64 = 10;

/// Add recordings, or what a Prometheus has scraped, to an endpoint's history at their own times
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscope import chat replica-1.jsonl.gz replica-2.jsonl.gz
  inferscope import chat --prometheus http://prometheus:9090 --match '{job=\"vllm\"}' --from now-30d")]
pub struct Arguments {
    /// The endpoint, which is created if it does not exist
    name: EndpointName,
    /// Recordings, as `inferscope record` writes them
    #[arg(value_name = "FILE", required_unless_present = "prometheus", conflicts_with = "prometheus")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    data: super::DataFolder,
    #[command(flatten)]
    server: remote::ImportArguments,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    // Every file is tried first, so that a misspelt name leaves nothing half done.
    for path in &arguments.files {
        Opening::read(Reader::new(open(path)?)?.flatten()).map(drop).or_else(|cause| refuse(path, cause))?;
    }
    let store = Store::open(&arguments.data.path()?, Open::Writer).await?;
    let outcome = import(&store, &arguments).await;
    store.close().await;
    outcome
}

async fn import(store: &Store, Arguments { name, files, server, .. }: &Arguments) -> Result<()> {
    let mut is_changed = false;
    if server.is_given() {
        let imported = remote::import(store, name.as_str(), server, UnixMs::now()).await?;
        let instances = counted(imported.instances as u64, "instance");
        println!("{} of {instances}", counted(imported.scrapes, "new scrape"));
        if imported.left_out_our_own {
            println!("the time that inferscope scraped itself is left out, so that nothing counts twice");
        }
        is_changed = imported.scrapes > 0;
    }
    for path in files {
        let replayed = import_file(store, name, path).await?;
        println!("{}: {}", path.display(), describe(&replayed));
        is_changed |= replayed.added > 0;
    }
    store.compact().await?;
    let endpoint = store.ensure_endpoint(name.as_str()).await?;
    let incidents = watch::diagnose_imports(store, endpoint.id).await?;
    if is_changed {
        println!(
            "{:?} has {}; see it with `inferscope serve`",
            endpoint.name,
            counted(incidents.len() as u64, "incident")
        );
    }
    Ok(())
}

fn open(path: &Path) -> Result<File> {
    ensure!(!path.is_dir(), "{} is a folder; name the recordings in it", path.display());
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

/// A file with no usable scrape is best explained by its first bad line, if it has one.
fn refuse(path: &Path, cause: anyhow::Error) -> Result<()> {
    match Reader::new(open(path)?)?.next() {
        Some(Err(bad)) => {
            bail!(
                "{} is not a recording: {bad}; make one with `inferscope record URL --out FILE`",
                path.display()
            )
        }
        _ => Err(cause.context(format!("cannot import {}", path.display()))),
    }
}

async fn import_file(store: &Store, endpoint: &EndpointName, path: &Path) -> Result<Replayed> {
    let file = open(path)?;
    let label = path.display().to_string();
    let progress = ProgressBar::new(file.metadata()?.len())
        .with_style(ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}")?)
        .with_message(label.clone())
        .with_finish(ProgressFinish::AndClear);
    let mut bad_lines = 0;
    let mut report = |bad: BadLine| {
        bad_lines += 1;
        if bad_lines <= BAD_LINES_SHOWN {
            progress.suspend(|| eprintln!("warning: {label}: {bad}, so it is left out"));
        }
    };
    let mut scrapes =
        Reader::new(progress.wrap_read(file))?.filter_map(|line| line.map_err(&mut report).ok());
    let replayed = Opening::read(&mut scrapes)?.replay(scrapes, store, endpoint.as_str(), &label).await?;
    drop(progress);
    if bad_lines > BAD_LINES_SHOWN {
        eprintln!("warning: {label}: {bad_lines} lines in all were left out");
    }
    if let Some(warning) = &replayed.warning {
        eprintln!("warning: {label}: {warning}");
    }
    Ok(replayed)
}

fn describe(Replayed { added, failed, span, dialect, .. }: &Replayed) -> String {
    let Some(TimeRange { from, to }) = span else { return "already imported, so nothing changed".to_owned() };
    let source = dialect.as_deref().map_or("a target that never answered", dialect::title);
    format!("{} of {source} ({failed} failed), from {from} to {to}", counted(*added, "scrape"))
}

fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

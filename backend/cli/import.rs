//! `inferscope import`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::output;
use super::scraping::ConfigFile;
use crate::collect::recording::{BadLine, Reader, Scrape};
use crate::collect::replay::{Opening, Replayed};
use crate::config::{EndpointName, read_toml};
use crate::diagnose::Thresholds;
use crate::service::Service;
use crate::signal::TimeRange;
use crate::store::Open;
use crate::text::counted;
use crate::{dialect, remote};

const MAX_BAD_LINES_SHOWN: usize = 10;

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
    /// A config file whose [incidents] thresholds the imports are judged by [default: the built-in ones]
    #[arg(long, env = "INFERSCOPE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    data: super::DataFolder,
    #[command(flatten)]
    server: remote::ImportArguments,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    // Every file is tried first, so that a misspelt name leaves nothing half done.
    let recordings = arguments.files.iter().map(|path| Recording::open(path)).collect::<Result<_>>()?;
    let config: ConfigFile = arguments.config.as_deref().map(read_toml).transpose()?.unwrap_or_default();
    let command = async |service: &Service| import(service, &arguments, recordings, &config.incidents).await;
    Service::with_data_folder(&arguments.data.path()?, Open::Writer, command).await
}

async fn import(
    service: &Service,
    Arguments { name, server, .. }: &Arguments,
    recordings: Vec<(Opening, Recording)>,
    thresholds: &Thresholds,
) -> Result<()> {
    let mut is_changed = false;
    if server.is_given() {
        let imported = service.import_from_prometheus(name, server).await?;
        let instances = counted(imported.instances as u64, "instance");
        output::line(format_args!("{} of {instances}", counted(imported.scrapes, "new scrape")))?;
        if imported.left_out_our_own {
            output::line(
                "the time that inferscope scraped itself is left out, so that nothing counts twice",
            )?;
        }
        is_changed = imported.scrapes > 0;
    }
    for (opening, recording) in recordings {
        is_changed |= recording.import(opening, service, name).await? > 0;
    }
    let incidents = service.finish_import(name, thresholds).await?;
    if is_changed {
        let incidents = counted(incidents.len() as u64, "incident");
        output::line(format_args!(
            "the imports of {:?} show {incidents}; see them with `inferscope serve`",
            name.as_str()
        ))?;
    }
    Ok(())
}

/// The scrapes of one file, which is read once, since it may be a pipe.
struct Recording {
    label: String,
    lines: Reader,
    progress: ProgressBar,
    first_bad_lines: Vec<BadLine>,
    bad_lines: usize,
}

impl Iterator for Recording {
    type Item = Scrape;

    fn next(&mut self) -> Option<Scrape> {
        self.lines.find_map(|line| {
            let note = |bad| {
                self.bad_lines += 1;
                self.first_bad_lines.extend((self.bad_lines <= MAX_BAD_LINES_SHOWN).then_some(bad));
            };
            line.map_err(note).ok()
        })
    }
}

impl Recording {
    fn open(path: &Path) -> Result<(Opening, Self)> {
        let label = path.display().to_string();
        ensure!(!path.is_dir(), "{label} is a folder; name the recordings in it");
        let file = File::open(path).with_context(|| format!("cannot read {label}"))?;
        let progress =
            ProgressBar::with_draw_target(Some(file.metadata()?.len()), ProgressDrawTarget::hidden())
                .with_style(ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}")?)
                .with_message(label.clone());
        let lines = Reader::new(progress.wrap_read(file)).with_context(|| format!("cannot read {label}"))?;
        let mut recording = Self { label, lines, progress, first_bad_lines: Vec::new(), bad_lines: 0 };
        let opening = Opening::read(&mut recording);
        let label = &recording.label;
        match (opening, recording.first_bad_lines.first()) {
            (Ok(opening), _) => Ok((opening, recording)),
            (Err(_), Some(bad)) => {
                bail!("{label} is not a recording: {bad}; make one with `inferscope record URL --out FILE`")
            }
            (Err(cause), None) => Err(cause.context(format!("cannot import {label}"))),
        }
    }

    /// Prints what it did, and returns the number of scrapes that were added.
    async fn import(mut self, opening: Opening, service: &Service, endpoint: &EndpointName) -> Result<u64> {
        let label = self.label.clone();
        self.progress.set_draw_target(ProgressDrawTarget::stderr());
        let replayed = service.import_recording(endpoint, opening, &mut self, &label).await;
        self.progress.finish_and_clear();
        let replayed = replayed?;
        for bad in &self.first_bad_lines {
            eprintln!("warning: {label}: {bad}, so it is left out");
        }
        if self.bad_lines > MAX_BAD_LINES_SHOWN {
            eprintln!("warning: {label}: {} lines in all were left out", self.bad_lines);
        }
        if let Some(warning) = &replayed.warning {
            eprintln!("warning: {label}: {warning}");
        }
        if let Some(target) = &replayed.scraped_as {
            eprintln!(
                "warning: {label}: {} left out, so that nothing counts twice: inferscope scraped what seems to be \
                 the same engine at that time, as {target:?}. To see all of it, import it into another endpoint",
                counted(replayed.left_out, "scrape")
            );
        }
        output::line(format_args!("{label}: {}", describe(&replayed)))?;
        Ok(replayed.added)
    }
}

fn describe(Replayed { added, failed, span, dialect, .. }: &Replayed) -> String {
    let Some(TimeRange { from, to }) = span else { return "already imported, so nothing changed".to_owned() };
    let source = dialect.as_deref().map_or("a target that never answered", dialect::title);
    format!("{} of {source} ({failed} failed), from {from} to {to}", counted(*added, "scrape"))
}

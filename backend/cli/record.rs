//! `inferscope record`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokio::time::MissedTickBehavior;

use super::signals::Signals;
use super::target_flags::TargetFlags;
use crate::collect::Scraper;
use crate::collect::recording::{Scrape, Writer};
use crate::config::Source;
use crate::dialect::{self, Problem, ReadOptions};
use crate::input::{parse_duration, parse_interval};
use crate::signal::{Millis, UnixMs};

/// Save a target's replies to a file, without prompt text, for `import` to read later
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferscope record localhost:8000 --out incident.jsonl.gz --for 10m")]
pub struct Arguments {
    /// The engine or exporter
    url: String,
    /// The new file, gzipped if its name ends in .gz
    #[arg(long, env = "INFERSCOPE_OUT", value_name = "FILE")]
    out: PathBuf,
    /// The time between scrapes
    #[arg(long, env = "INFERSCOPE_INTERVAL", value_name = "DURATION", value_parser = parse_interval, default_value = "5s")]
    interval: Millis,
    /// How long to record; Ctrl-C ends it sooner and keeps the file whole
    #[arg(long = "for", env = "INFERSCOPE_FOR", value_name = "DURATION", value_parser = parse_duration, default_value = "10m")]
    length: Millis,
    #[command(flatten)]
    flags: TargetFlags,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let target = arguments.flags.target(&arguments.url)?;
    let out = arguments.out.display();
    let is_taken = arguments.out.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
    ensure!(!is_taken, "{out} already exists; remove it, or name another file with --out");
    let mut signals = Signals::listen()?;
    let mut recorder = Recorder {
        writer: Writer::create(&arguments.out).with_context(|| format!("cannot create {out}"))?,
        scraper: Scraper::new(&target, Source::Config),
        problem: None,
        scrapes: 0,
        failed: 0,
    };
    tracing::info!("recording {} every {} for {}", target.url, arguments.interval, arguments.length);
    tokio::select! {
        outcome = recorder.record(arguments.interval, arguments.length) => outcome.with_context(|| format!("cannot write {out}"))?,
        _ = signals.next() => {}
    }
    recorder.writer.finish().with_context(|| format!("cannot write {out}"))?;
    eprintln!("wrote {} scrapes to {out}; {} failed", recorder.scrapes, recorder.failed);
    Ok(())
}

struct Recorder {
    writer: Writer,
    scraper: Scraper,
    problem: Option<Problem>,
    scrapes: u64,
    failed: u64,
}

impl Recorder {
    async fn record(&mut self, interval: Millis, length: Millis) -> std::io::Result<()> {
        let mut ticks = tokio::time::interval(interval.to_duration());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let started = ticks.tick().await;
        self.scrape().await?;
        let next_tick = || interval * (Millis::from(started.elapsed()).0 / interval.0 + 1);
        while next_tick() <= length {
            ticks.tick().await;
            if !self.scraper.is_backing_off() {
                self.scrape().await?;
            }
        }
        Ok(())
    }

    async fn scrape(&mut self) -> std::io::Result<()> {
        let at = UnixMs::now();
        let mut problem = None;
        match self.scraper.scrape().await {
            Ok(replies) => {
                for response in replies.iter().map(|reply| reply.response(at)) {
                    problem = dialect::detect(&response, &ReadOptions::default()).err().or(problem);
                    self.writer.write(&Scrape::of(&response))?;
                }
            }
            Err(failure) => {
                problem = Some(failure);
                self.writer.write(&Scrape::failed(at))?;
            }
        }
        self.scrapes += 1;
        self.failed += u64::from(problem.is_some());
        if let Some(new) = problem.as_ref().filter(|_| problem != self.problem) {
            tracing::warn!("{new}");
        }
        self.problem = problem;
        Ok(())
    }
}

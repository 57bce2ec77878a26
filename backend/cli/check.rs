//! `inferscope check`.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};

use super::asking::table;
use super::check_values::{self, signals_in_words};
use super::target_flags::TargetFlags;
use crate::collect::recording::{self, Scrape};
use crate::collect::try_target;
use crate::config::Source;
use crate::dialect::{self, MAX_BODY_BYTES, ReadOptions, Report};
use crate::input::decode_text;
use crate::text::capitalised;

/// Say which engine a URL or a saved reply is, which signals it gives, and how to get the rest
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscope check localhost:8000
  inferscope check metrics.txt --json")]
pub struct Arguments {
    /// A target, a file that holds one of its replies, or a recording
    #[arg(value_name = "URL|FILE")]
    target: String,
    /// Print JSON
    #[arg(long, env = "INFERSCOPE_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    flags: TargetFlags,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let path = Path::new(&arguments.target);
    let report = if path.exists() || looks_like_a_path(&arguments.target) {
        inspect_file(path).with_context(|| format!("cannot read {}", path.display()))?
    } else {
        let target = arguments.flags.target(&arguments.target)?;
        try_target(&target, Source::Config).await.map_err(|problem| anyhow!("{}: {problem}", target.url))?
    };
    let is_known = report.dialect != "unknown";
    super::output::line(if arguments.json {
        serde_json::to_string_pretty(&report)?
    } else {
        describe(&report)
    })?;
    if !is_known {
        eprintln!("error: {}", report.advice.join(" "));
    }
    Ok(if is_known { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Recognises a mistyped file name, so that it is reported as one and is not looked up as a host.
fn looks_like_a_path(text: &str) -> bool {
    const ENDINGS: [&str; 6] = [".prom", ".txt", ".json", ".jsonl", ".gz", ".sse"];
    text.starts_with(['.', '/', '~', '\\'])
        || (!text.contains(':') && ENDINGS.iter().any(|end| text.ends_with(end)))
}

fn inspect_file(path: &Path) -> Result<Report> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let too_large = bytes.len() > MAX_BODY_BYTES;
    let bytes = bytes::Bytes::from(bytes);
    let recorded = recording::Reader::new(std::io::Cursor::new(bytes.clone()))?.map_while(Result::ok);
    // The last scrape has the series that an engine creates on first use.
    let mut latest: Vec<Scrape> = Vec::new();
    for scrape in recorded.filter(|scrape| scrape.status == 200) {
        latest.retain(|earlier| earlier.path != scrape.path);
        latest.push(scrape);
    }
    if latest.is_empty() {
        ensure!(!too_large, "it is larger than the limit of {} MiB", MAX_BODY_BYTES >> 20);
        let mut body = Vec::new();
        decode_text(bytes.as_ref()).read_to_end(&mut body)?;
        latest.push(Scrape {
            status: 200,
            body: String::from_utf8_lossy(&body).into_owned(),
            ..Scrape::default()
        });
    }
    let responses: Vec<_> = latest.iter().map(Scrape::response).collect();
    Ok(dialect::inspect(&responses, &ReadOptions::default()))
}

fn describe(report: &Report) -> String {
    let mut out = format!(
        "dialect   {}\nsamples   {} read, {} lines skipped\n",
        report.dialect, report.samples, report.skipped_lines
    );
    if !report.values.is_empty() {
        let time = if report.is_per_minute { "its latest minute" } else { "the time since it started" };
        let values = table(check_values::describe(&report.values));
        out += &format!("\nIt gives these. Counts and averages cover {time}.\n{values}");
    }
    if let Some(gateway) = &report.gateway {
        let values = table(check_values::describe_gateway(gateway));
        out += &format!("\nIt is a gateway, so it gives only use by client. It has counted:\n{values}");
    }
    // Some signals are differences, and one reply cannot show them.
    let has_no_value =
        |name: &&str| !report.values.iter().any(|(key, _)| dialect::public_name(key.signal) == Some(*name));
    let others = signals_in_words(report.signals.iter().map(String::as_str).filter(has_no_value));
    if !others.is_empty() {
        out += &format!("\nIt also gives: {others}.\n");
    }
    if report.dialect == "unknown" {
        return out.trim_end().to_owned();
    }
    // The advice on missing signals begins with their names. Any other advice is about the whole target.
    let (mut lacking, mut notes) = (String::new(), String::new());
    let is_missing = |name: &str| report.missing.iter().any(|missing| missing == name);
    for advice in &report.advice {
        match advice.split_once(": ").filter(|(names, _)| names.split(", ").all(is_missing)) {
            Some((names, reason)) => {
                lacking += &format!("  - {}: {reason}\n", capitalised(&signals_in_words(names.split(", "))));
            }
            None => notes += &format!("  - {advice}\n"),
        }
    }
    for (title, lines) in [("It lacks", lacking), ("Note", notes)] {
        if !lines.is_empty() {
            out += &format!("\n{title}:\n{lines}");
        }
    }
    out.trim_end().to_owned()
}

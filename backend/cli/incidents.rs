//! `inferscope incidents`.

use anyhow::Result;
use serde_json::Value;

use super::asking::{Asking, RangeFlags, headings, list, minute, table, text};
use crate::service::Service;
use crate::service::all_incidents::IncidentParams;
use crate::signal::UnixMs;

/// List the incidents of every endpoint, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscope incidents --from yesterday
  inferscope incidents llama --state open --json")]
pub struct Arguments {
    /// Only this endpoint's
    name: Option<String>,
    /// Only this kind, such as down or saturation
    #[arg(long, env = "INFERSCOPE_KIND", value_name = "KIND")]
    kind: Option<String>,
    /// Only this severity or a worse one: info, warning or critical
    #[arg(long, env = "INFERSCOPE_SEVERITY", value_name = "SEVERITY")]
    severity: Option<String>,
    /// Only those that are open, or closed
    #[arg(long, env = "INFERSCOPE_STATE", value_name = "STATE")]
    state: Option<String>,
    #[command(flatten)]
    range: RangeFlags,
    #[command(flatten)]
    asking: Asking,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { name, kind, severity, state, range: RangeFlags { from, to, tz }, asking } = arguments;
    let params =
        IncidentParams { from, to, tz, endpoint: name, kind, severity, state, limit: None, offset: None };
    let ask_folder = async |service: &Service| service.all_incidents_json(&params).await;
    asking.show("incidents", &params, ask_folder, describe).await.map(drop)
}

fn describe(answer: &Value) -> String {
    let incidents = list(&answer["incidents"]);
    if incidents.is_empty() {
        return "No incident matches.".to_owned();
    }
    let row = |incident: &Value| {
        let [endpoint, kind, severity, summary] =
            ["endpoint", "kind", "severity", "summary"].map(|key| text(&incident[key]));
        vec![minute(&incident["start"]), length_of(incident), endpoint, kind, severity, summary]
    };
    let names = headings(&["Start", "Lasted", "Endpoint", "Kind", "Severity", "Summary"]);
    let out = table([names].into_iter().chain(incidents.iter().map(row)));
    match answer["total"].as_u64().filter(|total| *total > incidents.len() as u64) {
        Some(total) => {
            format!("{out}\nThese are {} of {total}. Narrow the range with --from and --to.", incidents.len())
        }
        None => out,
    }
}

/// The time in which its condition held, which leaves out the quiet between its spells.
fn length_of(incident: &Value) -> String {
    let time = |value: &Value| value.as_str()?.parse::<jiff::Timestamp>().ok().map(UnixMs::from);
    let spells = incident["spells"].as_array().map_or(std::slice::from_ref(incident), Vec::as_slice);
    let lengths = spells.iter().map(|spell| Some(time(&spell["end"])? - time(&spell["start"])?));
    let length = lengths.reduce(|one, other| Some(one? + other?)).flatten();
    length.map_or_else(|| "open".to_owned(), crate::text::span)
}

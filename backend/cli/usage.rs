//! `inferscope usage`.

use anyhow::Result;
use serde_json::Value;

use super::asking::{Asking, RangeFlags, currency, figure, headings, list, minute, table, text, whole};
use crate::service::Service;
use crate::text::Unit;
use crate::usage::{By, UsageParams};

/// Print requests, tokens and cost by endpoint, model or client
#[derive(clap::Args)]
#[command(after_help = "The range is the last 30 days, unless --from says otherwise.

Examples:
  inferscope usage --by client --from 2026-03-01 --to 2026-04-01 --tz Europe/Paris
  inferscope usage llama --step day --json")]
pub struct Arguments {
    /// Only this endpoint
    name: Option<String>,
    /// A row for each endpoint, model, client or team [default: endpoint]
    #[arg(long, env = "INFERSCOPE_BY", value_name = "KEY")]
    by: Option<String>,
    /// A row for each day, week or month too
    #[arg(long, env = "INFERSCOPE_STEP", value_name = "STEP")]
    step: Option<String>,
    #[command(flatten)]
    range: RangeFlags,
    #[command(flatten)]
    asking: Asking,
}

pub async fn run(
    Arguments { name, by, step, range: RangeFlags { from, to, tz }, asking }: Arguments,
) -> Result<()> {
    let params = UsageParams { from, to, tz, by, step, endpoint: name };
    let ask_folder = async |service: &Service| Ok(service.usage(&params).await?.to_json());
    asking.show("usage", &params, ask_folder, describe).await.map(drop)
}

fn describe(answer: &Value) -> String {
    let period = format!("{} to {}", minute(&answer["from"]), minute(&answer["to"]));
    let rows = list(&answer["rows"]);
    let Some(first) = rows.first() else { return format!("Nothing was counted from {period}.") };
    let key = By::ALL.map(By::name).into_iter().find(|key| first.get(key).is_some()).unwrap_or_default();
    let (has_steps, currency) = (first.get("time").is_some(), currency(answer));
    let line = |time: String, name: String, row: &Value| {
        let money = |column: &str| currency.format_or_dash(row[column].as_f64());
        let mut cells = Vec::from_iter(has_steps.then_some(time));
        cells.extend([name, whole(&row["requests"]), whole(&row["errors"])]);
        cells.extend(
            ["prompt_tokens", "output_tokens", "replica_hours"]
                .map(|column| figure(&row[column], Unit::Number)),
        );
        cells.extend(["cost", "idle_cost", "cost_per_million_tokens"].map(money));
        cells
    };
    let names = [
        "Time",
        key,
        "Requests",
        "Errors",
        "Prompt tok",
        "Output tok",
        "Replica h",
        "Cost",
        "Idle cost",
        "Per M tok",
    ];
    let mut lines = vec![headings(&names[usize::from(!has_steps)..])];
    lines.extend(rows.iter().map(|row| line(minute(&row["time"]), text(&row[key]), row)));
    lines.push(line(String::new(), "Total".to_owned(), &answer["total"]));
    lines.push(line(String::new(), "Period before".to_owned(), &answer["previous"]["total"]));
    let unwatched = answer["total"]["unwatched_hours"].as_f64().filter(|hours| *hours > 0.0);
    let unwatched = unwatched
        .map(|hours| format!(" Not watched, and so not counted: {}.", crate::text::seconds(hours * 3600.0)));
    format!("{}\nFrom {period}.{}", table(lines), unwatched.unwrap_or_default())
}

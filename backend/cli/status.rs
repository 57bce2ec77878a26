//! `inferscope status`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;

use super::asking::{Asking, RangeFlags, currency, figure, headings, list, minute, table, text, whole};
use crate::query::Params;
use crate::service::Service;
use crate::service::status::State;
use crate::text::{Unit, count, percent};

/// Print how every endpoint is, or one in detail. The exit code is 1 if something is down
#[derive(clap::Args)]
#[command(after_help = "Totals cover the last 24 hours, unless --from says otherwise.

Examples:
  inferscope status
  inferscope status llama --watch
  inferscope status --server https://inferscope.example.com --json")]
pub struct Arguments {
    /// Only this endpoint, with its figures and its open incidents
    name: Option<String>,
    #[command(flatten)]
    range: RangeFlags,
    #[command(flatten)]
    asking: Asking,
}

pub async fn run(
    Arguments { name, range: RangeFlags { from, to, tz }, asking }: Arguments,
) -> Result<ExitCode> {
    let query = [("from", &from), ("to", &to), ("tz", &tz), ("endpoint", &name)];
    let query: Vec<_> = query.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))).collect();
    let params = Params { from, to, tz, ..Params::default() };
    let ask_folder =
        async |service: &Service| Ok(service.overview(&params, name.as_deref()).await?.to_json());
    let describe = if name.is_some() { describe_one } else { describe_all };

    let answer = asking.show("status", &query, ask_folder, describe).await?;
    let is_down = |endpoint: &Value| endpoint["status"] == State::Down.name();
    Ok(if list(&answer["endpoints"]).iter().any(is_down) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn describe_all(answer: &Value) -> String {
    let mut endpoints: Vec<&Value> = list(&answer["endpoints"]).iter().collect();
    if endpoints.is_empty() {
        return "There are no endpoints. Add one with `inferscope serve localhost:8000`.".to_owned();
    }
    endpoints.sort_by_key(|endpoint| State::ALL.iter().position(|state| endpoint["status"] == state.name()));
    let (currency, total) = (currency(answer), &answer["total"]);
    let row = |endpoint: &&Value| {
        vec![
            text(&endpoint["name"]),
            status_of(endpoint),
            replicas_of(endpoint),
            figure(&endpoint["qps"], Unit::Number),
            figure(&endpoint["output_tokens_per_s"], Unit::Number),
            figure(&endpoint["ttft_p95_s"], Unit::Seconds),
            figure(&endpoint["queued"], Unit::Count),
            whole(&endpoint["total"]["requests"]),
            whole(&endpoint["total"]["errors"]),
            whole(&endpoint["incident_count"]),
            objectives_of(endpoint),
            currency.format_or_dash(endpoint["total"]["cost"].as_f64()),
        ]
    };
    let names = [
        "Endpoint",
        "Status",
        "Up",
        "Req/s",
        "Tok/s",
        "TTFT p95",
        "Queued",
        "Requests",
        "Errors",
        "Incidents",
        "Objectives",
        "Cost",
    ];
    let mut out = table([headings(&names)].into_iter().chain(endpoints.iter().map(row)));
    let is_trouble = |endpoint: &&&Value| {
        State::ALL.iter().any(|state| state.is_trouble() && endpoint["status"] == state.name())
    };
    let reasons = endpoints
        .iter()
        .filter(is_trouble)
        .map(|endpoint| format!("{}: {}\n", text(&endpoint["name"]), text(&endpoint["reason"])));
    let reasons: String = reasons.collect();
    if !reasons.is_empty() {
        out += &format!("\n{reasons}");
    }
    let requests = total["requests"].as_f64().map(|all| format!(" In all: {}.", count(all, "request")));
    let cost = total["cost"].as_f64().map(|cost| format!(" Cost: {}.", currency.format(cost)));
    out + &format!(
        "\nRates are those of the last 5 minutes. The rest covers {} to {}.{}{}",
        minute(&answer["from"]),
        minute(&answer["to"]),
        requests.unwrap_or_default(),
        cost.unwrap_or_default()
    )
}

fn describe_one(answer: &Value) -> String {
    let (endpoint, currency) = (&answer["endpoints"][0], currency(answer));
    let total = &endpoint["total"];
    let section = |title: String, lines: Vec<(&str, String)>| {
        format!(
            "\n{title}\n{}",
            table(lines.into_iter().map(|(label, value)| vec![format!("  {label}"), value]))
        )
    };
    let mut out = format!(
        "{}: {}. {}\n{}\n",
        text(&endpoint["name"]),
        status_of(endpoint),
        crate::text::sentence(&text(&endpoint["reason"])),
        text(&endpoint["description"])
    );
    out += &section(
        "The last 5 minutes".to_owned(),
        vec![
            ("Replicas up", replicas_of(endpoint)),
            ("Requests a second", figure(&endpoint["qps"], Unit::Number)),
            ("Output tokens a second", figure(&endpoint["output_tokens_per_s"], Unit::Number)),
            ("Time to first token, p95", figure(&endpoint["ttft_p95_s"], Unit::Seconds)),
            ("Requests queued", figure(&endpoint["queued"], Unit::Count)),
        ],
    );
    let mut totals = vec![
        ("Requests", whole(&total["requests"])),
        ("Errors", whole(&total["errors"])),
        ("Prompt tokens", whole(&total["prompt_tokens"])),
        ("Output tokens", whole(&total["output_tokens"])),
        ("Incidents", whole(&endpoint["incident_count"])),
        ("Cost", currency.format_or_dash(total["cost"].as_f64())),
        ("Cost of a million tokens", currency.format_or_dash(total["cost_per_million_tokens"].as_f64())),
    ];
    totals.extend(list(&endpoint["objectives"]).iter().map(|objective| {
        let standing = objective["attained"]["low"]
            .as_f64()
            .map(|low| format!("{} at {}", text(&objective["standing"]), percent(low)));
        (
            "Objective",
            format!("{}: {}", text(&objective["text"]), standing.as_deref().unwrap_or("nothing to judge")),
        )
    }));
    out += &section(format!("{} to {}", minute(&answer["from"]), minute(&answer["to"])), totals);
    let open = list(&endpoint["open_incidents"]);
    out += if open.is_empty() { "\nNo incident is open." } else { "\nOpen incidents\n" };
    for incident in open {
        let [kind, severity, summary, remedy] =
            ["kind", "severity", "summary", "remedy"].map(|key| text(&incident[key]));
        out += &format!(
            "  {kind} ({severity}), since {}\n    {summary}\n    What to do: {remedy}\n",
            minute(&incident["start"])
        );
    }
    out
}

fn status_of(endpoint: &Value) -> String {
    text(&endpoint["label"]) + if endpoint["muted_until"].is_null() { "" } else { " (muted)" }
}

fn replicas_of(endpoint: &Value) -> String {
    match endpoint["replicas"].is_null() {
        true => "–".to_owned(),
        false => format!("{}/{}", endpoint["replicas_up"], endpoint["replicas"]),
    }
}

fn objectives_of(endpoint: &Value) -> String {
    let judged: Vec<&Value> =
        list(&endpoint["objectives"]).iter().filter(|objective| !objective["standing"].is_null()).collect();
    let met = judged.iter().filter(|objective| objective["standing"] == "met").count();
    if judged.is_empty() { "–".to_owned() } else { format!("{met}/{} met", judged.len()) }
}

//! `inferscope export`.

use anyhow::{Result, bail};

use crate::query::{Format, Params};
use crate::service::{EndpointReader, Service, ServiceError};
use crate::store::Open;

const MAX_NAMES_SUGGESTED: usize = 10;

/// Write an endpoint's history to standard output as CSV or JSON
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  inferscope export llama --from now-7d --step 1h > week.csv\n  \
    inferscope export llama --from 2026-03-01 --to 2026-04-01 --step 1d --tz Europe/Paris --by model")]
pub struct Arguments {
    /// The endpoint's name
    name: String,
    #[command(flatten)]
    data: super::DataFolder,
    /// The start: RFC 3339, a date, Unix seconds, yesterday or now-6h [default: an hour before the end]
    #[arg(long, env = "INFERSCOPE_FROM", value_name = "T")]
    from: Option<String>,
    /// The end, which is not included [default: the end of the stored data]
    #[arg(long, env = "INFERSCOPE_TO", value_name = "T")]
    to: Option<String>,
    /// The length of a row, such as 10s or 1d [default: a round step giving at most 360 rows]
    #[arg(long, env = "INFERSCOPE_STEP", value_name = "D")]
    step: Option<String>,
    /// A row for each replica, model, role or gpu
    #[arg(long, env = "INFERSCOPE_BY", value_name = "KEY")]
    by: Option<String>,
    /// Only the target of this name
    #[arg(long, env = "INFERSCOPE_REPLICA", value_name = "NAME")]
    replica: Option<String>,
    /// Only the model of this name
    #[arg(long, env = "INFERSCOPE_MODEL", value_name = "NAME")]
    model: Option<String>,
    /// Only these columns, separated by commas
    #[arg(long, env = "INFERSCOPE_COLUMNS", value_name = "NAMES")]
    columns: Option<String>,
    /// The time zone of the times written and of where days begin [default: UTC]
    #[arg(long, env = "INFERSCOPE_TZ", value_name = "ZONE")]
    tz: Option<String>,
    /// Write JSON, as the series route gives it
    #[arg(long, env = "INFERSCOPE_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { name, data, from, to, step, by, replica, model, columns, tz, json } = arguments;
    let format = if json { Format::Json } else { Format::Csv };
    let params = Params { from, to, step, by, replica, model, columns, tz };
    let command = async |service: &Service| export(service, name.trim(), &params, format).await;
    Service::with_data_folder(&data.path()?, Open::Reader, command).await
}

async fn export(service: &Service, name: &str, params: &Params, format: Format) -> Result<()> {
    let endpoint = find_endpoint(service, name).await?;
    let (query, _) = endpoint.resolve(params).await?;
    let mut export = endpoint.export(query, format).await?;
    while let Some(text) = export.next().await?
        && super::output::write(&text)?
    {}
    if matches!(format, Format::Json) {
        super::output::write(b"\n")?;
    }
    export.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(())
}

/// If there is no such endpoint, the error lists some that exist.
pub(super) async fn find_endpoint(service: &Service, name: &str) -> Result<EndpointReader> {
    match service.reader(name).await {
        Err(ServiceError::NotFound(_)) => {}
        found => return Ok(found?),
    }
    let endpoints = service.readers().await?;
    let names: Vec<String> =
        endpoints.iter().take(MAX_NAMES_SUGGESTED).map(|known| format!("{:?}", known.name)).collect();
    if names.is_empty() {
        bail!("there is no endpoint named {name:?}, nor any other in this data folder; check --data");
    }
    bail!("there is no endpoint named {name:?}; this data folder has {}", names.join(", "))
}

//! `inferscope export`.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::query::{Context, Export, Format, Params, Query};
use crate::signal::{EndpointId, History, UnixMs};
use crate::store::{Open, Store};

const MAX_NAMES_SUGGESTED: usize = 10;

/// Write an endpoint's history to standard output as CSV
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  inferscope export llama --from now-7d --step 1h > week.csv\n  \
    inferscope export llama --from 2026-03-01 --to 2026-04-01 --step 1d --tz Europe/Paris --by model")]
pub struct Arguments {
    /// The endpoint's name
    name: String,
    #[command(flatten)]
    data: super::DataFolder,
    /// The start: RFC 3339, a date, Unix seconds or now-6h [default: an hour before the end]
    #[arg(long, env = "INFERSCOPE_FROM", value_name = "T")]
    from: Option<String>,
    /// The end, which is not included [default: the end of the stored data]
    #[arg(long, env = "INFERSCOPE_TO", value_name = "T")]
    to: Option<String>,
    /// The length of a row, such as 10s or 1d [default: a round step giving at most 360 rows]
    #[arg(long, env = "INFERSCOPE_STEP", value_name = "D")]
    step: Option<String>,
    /// A row for each replica, model or gpu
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
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { name, data, from, to, step, by, replica, model, columns, tz } = arguments;
    let store = Store::open(&data.path()?, Open::Reader).await?;
    let outcome = export(&store, &name, &Params { from, to, step, by, replica, model, columns, tz }).await;
    store.close().await;
    outcome
}

async fn export(store: &Store, name: &str, params: &Params) -> Result<()> {
    let endpoint = find_endpoint(store, name.trim()).await?;
    // While an endpoint is live its stored data end now, so the default range is the route's.
    let context =
        Context { now: UnixMs::now(), extent: store.extent(endpoint).await?, live: false, limit: None };
    let mut query = Query::resolve(params, &context)?;
    let targets = store.targets(endpoint).await?;
    query.check_filters(targets.iter().map(|target| (target.name.as_str(), &*target.facts)));

    let mut export = Export::start(Arc::new(store.clone()), endpoint, query, Format::Csv).await?;
    while let Some(text) = export.next().await?
        && super::output::write(&text)?
    {}
    export.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(())
}

async fn find_endpoint(store: &Store, name: &str) -> Result<EndpointId> {
    if let Some(endpoint) = store.endpoint(name).await? {
        return Ok(endpoint.id);
    }
    let endpoints = store.endpoints().await?;
    let names: Vec<String> =
        endpoints.iter().take(MAX_NAMES_SUGGESTED).map(|known| format!("{:?}", known.name)).collect();
    if names.is_empty() {
        bail!("there is no endpoint named {name:?}, nor any other in this data folder; check --data");
    }
    bail!("there is no endpoint named {name:?}; this data folder has {}", names.join(", "))
}

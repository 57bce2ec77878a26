//! Summarises the whole range as one step.

use anyhow::Result;
use serde_json::{Map, Value as Json, json};

use super::encode::{fields_of, json_number};
use super::{Context, DEFAULT_STEPS, Field, Format, Query, Table, format_time};
use crate::signal::{EndpointId, History};

/// With many groups the steps are made longer, so that no more rows than this are held in memory.
const MAX_ROWS_HELD: u64 = 8 * DEFAULT_STEPS;

/// Returns one row, or `{"rows": [...]}` if the query has a split.
pub async fn summary(
    history: &dyn History,
    endpoint: EndpointId,
    mut query: Query,
    context: &Context,
) -> Result<Json> {
    let signals = query.signals();
    if query.by.is_some() {
        let overview = Table::read_as_one_step(history, endpoint, &query, &signals).await?;
        let steps = MAX_ROWS_HELD / overview.groups.len().max(1) as u64;
        if steps <= 1 {
            return Ok(to_json(&query, &overview));
        }
        if steps < query.step_count() {
            query = query.in_round_steps(steps, context);
        }
    }
    let mut table = Table::read(history, endpoint, &query, &signals).await?;
    table.refine_percentiles(history, endpoint, &query, context).await?;
    Ok(to_json(&query, &table))
}

fn to_json(query: &Query, table: &Table) -> Json {
    let fields = fields_of(query, table, Format::Json);
    let mut rows = table.groups.iter().map(|group| {
        let cell = |field: &Field| match field {
            Field::Time => json!(format_time(query.range.from, &query.zone)),
            Field::Key(_) => json!(group.key),
            Field::Value(column) => json_number(group.overall(column)),
        };
        fields.iter().map(|field| (field.name().to_owned(), cell(field))).collect::<Map<_, _>>()
    });
    let mut summary = match query.by {
        None => rows.next().unwrap_or_default(),
        Some(_) => Map::from_iter([("rows".to_owned(), rows.collect())]),
    };
    if !table.warnings.is_empty() {
        summary.insert("warnings".to_owned(), json!(table.warnings));
    }
    summary.into()
}

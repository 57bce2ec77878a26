//! A run's steps as tables, which the terminal and the page both show, and as CSV.

use anyhow::Result;
use serde_json::Value;

use super::run::Run;
use super::step::Step;
use crate::text::{self, Unit};

/// What the figures mean. Other load tools use the same names for different things.
pub const FORMULAS: [&str; 3] = [
    "TTFT runs from the planned send to the first content, reasoning or tool call.",
    "TPOT is (end to end − TTFT) ÷ (output tokens − 1), with tokens as the server counts them.",
    "Done/s counts what succeeded within the step, and Good/s those of them that were within the objective.",
];

pub struct TextTable {
    pub titles: Vec<&'static str>,
    /// The cells of each step, in the order of `titles`.
    pub rows: Vec<Vec<String>>,
}

struct Column {
    title: &'static str,
    unit: Unit,
    value: fn(&Step) -> Option<f64>,
}

const fn column(title: &'static str, unit: Unit, value: fn(&Step) -> Option<f64>) -> Column {
    Column { title, unit, value }
}

const CLIENT_COLUMNS: &[Column] = &[
    column("Requests", Unit::Count, |step| Some(step.requests as f64)),
    column("Failed", Unit::Count, |step| Some(step.failed as f64)),
    column("Done/s", Unit::Number, |step| Some(step.completed_per_s)),
    column("Good/s", Unit::Number, |step| Some(step.goodput_per_s)),
    column("Tokens/s", Unit::Number, |step| step.output_tokens_per_s),
    column("TTFT p50", Unit::Seconds, |step| step.ttft_p50_s),
    column("TTFT p95", Unit::Seconds, |step| step.ttft_p95_s),
    column("TTFT p99", Unit::Seconds, |step| step.ttft_p99_s),
    column("TPOT p95", Unit::Seconds, |step| step.tpot_p95_s),
    column("E2E p95", Unit::Seconds, |step| step.e2e_p95_s),
    column("Cached", Unit::Ratio, |step| step.cache_hit_ratio),
];

const ENGINE_COLUMNS: &[Column] = &[
    column("Running", Unit::Number, |step| step.engine.running),
    column("Queued", Unit::Number, |step| step.engine.queued),
    column("KV cache", Unit::Ratio, |step| step.engine.kv_cache_usage),
    column("Preemptions", Unit::Count, |step| step.engine.preemptions),
    column("GPU use", Unit::Ratio, |step| step.engine.gpu_utilization),
    column("GPU power", Unit::Watts, |step| step.engine.gpu_power_w),
    column("Engine's mean TTFT", Unit::Seconds, |step| step.engine.engine_ttft_mean_s),
    column("Client's", Unit::Seconds, |step| step.engine.engine_ttft_mean_s.and(step.ttft_mean_s)),
];

impl TextTable {
    pub fn client_side(run: &Run) -> Self {
        Self::of(CLIENT_COLUMNS, &run.steps)
    }

    /// It has no titles if the engine gave no figures.
    pub fn engine_side(run: &Run) -> Self {
        Self::of(ENGINE_COLUMNS, &run.steps)
    }

    /// Leaves out the columns that no step has a value for.
    fn of(columns: &[Column], steps: &[Step]) -> Self {
        let is_measured = |column: &&Column| steps.iter().any(|step| (column.value)(step).is_some());
        let measured: Vec<&Column> = columns.iter().filter(is_measured).collect();
        let cell = |column: &Column, step: &Step| match (column.unit, (column.value)(step)) {
            (Unit::Count, Some(count)) => text::thousands(count as u64),
            (unit, value) => unit.format_or_dash(value),
        };
        Self {
            titles: measured.iter().map(|column| column.title).collect(),
            rows: steps
                .iter()
                .map(|step| measured.iter().map(|column| cell(column, step)).collect())
                .collect(),
        }
    }
}

/// A row for each step, with the step's number and then the fields of its JSON. Every text in a step
/// is our own and begins with a letter, so a spreadsheet cannot take one for a formula.
pub fn to_csv(run: &Run) -> Result<Vec<u8>> {
    let fields =
        |step: &Step| serde_json::from_value::<serde_json::Map<String, Value>>(serde_json::to_value(step)?);
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_field("step")?;
    writer.write_record(fields(&Step::default())?.keys())?;
    for (number, step) in (1_u32..).zip(&run.steps) {
        writer.write_field(number.to_string())?;
        writer.write_record(fields(step)?.into_values().map(|value| match value {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        }))?;
    }
    Ok(writer.into_inner()?)
}

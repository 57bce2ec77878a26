//! A column is a named quantity that is computed from signals. CSV, JSON, panels and alert rules all use them.

use std::sync::Arc;

use super::formula::Formula;
use super::{BadQuery, vocabulary};
use crate::signal::{Signal, Split};
use crate::text::{Unit, suggestion};

/// The most names that `columns` may list.
const MAX_FIELDS: usize = 500;

/// When a column is given without being asked for by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Listed {
    Always,
    InJson,
    WhenMeasured,
    Never,
}

/// Clones are cheap.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    name: Arc<str>,
    unit: Unit,
    pub(super) listed: Listed,
    pub(super) formula: Arc<Formula>,
}

impl Column {
    pub(super) fn new(name: &str, unit: Unit, listed: Listed, formula: Formula) -> Self {
        Self { name: name.into(), unit, listed, formula: Arc::new(formula) }
    }

    pub fn named(name: &str) -> Result<Self, BadQuery> {
        let name = name.trim();
        vocabulary::find(name).ok_or_else(|| {
            let advice = "use names such as ttft_p95_s, qps or output_tokens_per_s, which docs/api.md lists";
            let advice = suggestion(name, vocabulary::columns().iter().map(Self::name), advice);
            BadQuery(format!("there is no column {name:?}{advice}"))
        })
    }

    /// Works like `named` for a name that nobody typed, and so spends no time on a suggestion.
    pub fn find(name: &str) -> Option<Self> {
        vocabulary::find(name)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its value grows with the time that a step covers.
    pub fn is_total(&self) -> bool {
        self.formula.is_total()
    }

    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// Returns every signal that must be read for it, including fallbacks. The main signal comes first.
    pub fn signals(&self) -> Vec<Signal> {
        self.formula.signals()
    }

    /// Whether a source with these signals can fill it.
    pub fn is_given_by(&self, gives: impl Fn(Signal) -> bool) -> bool {
        self.formula.sources(&|signal, _| gives(signal)).is_some()
    }
}

/// Returns the signals that must be read for these columns, each once.
pub fn signals_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<Signal> {
    let mut signals: Vec<Signal> = columns.into_iter().flat_map(Column::signals).collect();
    signals.sort_unstable();
    signals.dedup();
    signals
}

/// One cell of a row.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Time,
    Key(Split),
    Value(Column),
}

impl Field {
    pub fn name(&self) -> &str {
        match self {
            Self::Time => "time",
            Self::Key(Split::Replica) => "replica",
            Self::Key(Split::Model) => "model",
            Self::Key(Split::Gpu) => "gpu",
            Self::Key(Split::Role) => "role",
            Self::Value(column) => column.name(),
        }
    }

    pub(super) fn column(&self) -> Option<&Column> {
        match self {
            Self::Value(column) => Some(column),
            Self::Time | Self::Key(_) => None,
        }
    }

    /// Returns the fields that identify a row: its time and, with a split, its key.
    pub(super) fn leading(by: Option<Split>) -> Vec<Self> {
        [Self::Time].into_iter().chain(by.map(Self::Key)).collect()
    }
}

/// Reads `columns`. `time` comes first and the key after it, unless they are named elsewhere.
pub(super) fn parse_fields(names: &str, by: Option<Split>) -> Result<Vec<Field>, BadQuery> {
    let names: Vec<&str> = names.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    if names.len() > MAX_FIELDS {
        return Err(BadQuery(format!("columns lists {} names; list at most {MAX_FIELDS}", names.len())));
    }
    let mut fields: Vec<Field> = Vec::new();
    for name in names {
        let field = parse_field(name, by)?;
        if !fields.iter().any(|earlier| earlier.name() == field.name()) {
            fields.push(field);
        }
    }
    let mut place = 0;
    for leading in Field::leading(by) {
        place = 1 + fields.iter().position(|field| *field == leading).unwrap_or_else(|| {
            fields.insert(place, leading.clone());
            place
        });
    }
    Ok(fields)
}

fn parse_field(name: &str, by: Option<Split>) -> Result<Field, BadQuery> {
    let keys = [Split::Replica, Split::Model, Split::Gpu, Split::Role].map(Field::Key);
    match [Field::Time].into_iter().chain(keys).find(|field| field.name().eq_ignore_ascii_case(name)) {
        Some(key @ Field::Key(split)) if by != Some(split) => {
            Err(BadQuery(format!("the column {0} exists only with by={0}; add that", key.name())))
        }
        Some(field) => Ok(field),
        None => Column::named(name).map(Field::Value),
    }
}

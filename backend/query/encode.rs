//! Writes a table's rows as CSV or JSON text.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::column::Listed;
use super::group::Scope;
use super::{Column, Field, Format, Group, Query, Table, format_time, vocabulary};

/// Numbers are rounded to twelve significant digits. That is more than any measurement has, and it hides
/// the rounding noise in a float's last digits.
const MIN_OF_TWELVE_DIGITS: f64 = 1e11;

/// Larger powers of ten are not exact as floats.
const SCALES: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
    1e19, 1e20, 1e21, 1e22,
];

/// A spreadsheet runs a cell that begins with one of these, quoted or not.
const FORMULA_STARTS: [char; 11] = ['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠'];

/// Returns the fields that were asked for, or else those that the format lists and the table has.
pub(super) fn fields_of(query: &Query, table: &Table, format: Format) -> Vec<Field> {
    if let Some(fields) = &query.fields {
        return fields.clone();
    }
    let listed = vocabulary::columns().iter().filter(|column| match column.listed {
        Listed::Always => true,
        Listed::InJson => format == Format::Json,
        Listed::WhenMeasured => table.groups.iter().any(|group| group.sources(column).is_some()),
        Listed::Never => false,
    });
    // The columns of usage come last of all, so that the first release's columns keep their places.
    let is_usage =
        |column: &Column| column.signals().iter().any(|signal| signal.is_metered() || signal.is_cost());
    let (usage, others): (Vec<_>, Vec<_>) = listed.cloned().partition(is_usage);
    let columns = others.into_iter().chain(vocabulary::part_columns(&table.groups)).chain(usage);
    Field::leading(query.by).into_iter().chain(columns.map(Field::Value)).collect()
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum Cell<'a> {
    Text(&'a str),
    Integer(i64),
    Float(f64),
    Null,
}

impl Cell<'_> {
    /// A whole number is written without a fraction, so that a reader takes counts as integers.
    fn of_number(number: Option<f64>) -> Self {
        let Some(number) = number.filter(|number| number.is_finite()) else { return Self::Null };
        let is_whole = |number: f64| number as i64 as f64 == number;
        let number = if is_whole(number) { number } else { rounded(number) };
        if is_whole(number) { Self::Integer(number as i64) } else { Self::Float(number) }
    }
}

/// The text of one table's rows.
pub(super) struct RowText {
    pub text: Vec<u8>,
    /// The offset in `text` at which each step begins, followed by the length of `text`.
    step_starts: Vec<usize>,
}

impl RowText {
    pub fn steps(&self) -> impl Iterator<Item = &[u8]> {
        self.step_starts.array_windows().map(|[from, to]| &self.text[*from..*to])
    }
}

/// Writes rows of fixed fields, a table at a time.
pub(super) struct Encoder {
    format: Format,
    fields: Vec<Field>,
    has_rows: bool,
}

impl Encoder {
    pub fn new(format: Format, fields: Vec<Field>) -> Self {
        Self { format, fields, has_rows: false }
    }

    pub fn head(&self, query: &Query, out: &mut Vec<u8>) -> Result<()> {
        match self.format {
            Format::Csv => {
                csv_writer(out).write_record(self.fields.iter().map(|field| escape_formulas(field.name())))?
            }
            Format::Json => {
                let [from, to] = [query.range.from, query.range.to].map(|end| format_time(end, &query.zone));
                let step = json_number(Some(query.step.as_seconds()));
                write!(out, r#"{{"from":"{from}","to":"{to}","step_s":{step},"rows":["#)?;
            }
        }
        Ok(())
    }

    /// In JSON, a comma comes before every row. `append` removes the comma before the export's first row.
    pub fn rows(&self, query: &Query, table: &Table) -> Result<RowText> {
        let (mut text, mut step_starts) = (Vec::new(), vec![0]);
        if self.format == Format::Csv {
            let mut writer = csv_writer(&mut text);
            each_row(&self.fields, query, table, escape_formulas, |cells, ends_step| {
                writer.serialize(cells)?;
                if ends_step {
                    writer.flush()?;
                    step_starts.push(writer.get_ref().len());
                }
                Ok(())
            })?;
        } else {
            // Every row repeats the names, so they are escaped only once.
            let keys: Vec<String> =
                self.fields.iter().map(|field| format!("{}:", json!(field.name()))).collect();
            each_row(&self.fields, query, table, str::to_owned, |cells, ends_step| {
                text.extend_from_slice(b",{");
                for (index, (key, cell)) in keys.iter().zip(cells).enumerate() {
                    text.extend((index > 0).then_some(b','));
                    text.extend_from_slice(key.as_bytes());
                    serde_json::to_writer(&mut text, cell)?;
                }
                text.push(b'}');
                step_starts.extend(ends_step.then_some(text.len()));
                Ok(())
            })?;
        }
        Ok(RowText { text, step_starts })
    }

    /// Appends text that `rows` gave.
    pub fn append(&mut self, rows: &[u8], out: &mut Vec<u8>) {
        let is_first = !rows.is_empty() && !std::mem::replace(&mut self.has_rows, true);
        out.extend_from_slice(&rows[usize::from(is_first && self.format == Format::Json)..]);
    }

    pub fn tail(&self, warnings: &[String], out: &mut Vec<u8>) -> Result<()> {
        if self.format == Format::Json {
            write!(out, r#"],"warnings":{}}}"#, json!(warnings))?;
        }
        Ok(())
    }
}

/// Visits one row for each step and group, and tells `write` whether the row is the last of its step.
/// A step that the range cuts short keeps its round time.
fn each_row(
    fields: &[Field],
    query: &Query,
    table: &Table,
    spell_key: fn(&str) -> String,
    mut write: impl FnMut(&[Cell<'_>], bool) -> Result<()>,
) -> Result<()> {
    let read = |group: &Group| {
        let cells = |field: &Field| field.column().map(|column| group.cells(column, Scope::EachStep));
        let columns: Vec<_> = fields.iter().map(|field| cells(field).unwrap_or_default()).collect();
        (spell_key(&group.key), columns)
    };
    let groups: Vec<_> = table.groups.iter().map(read).collect();
    for (row, step) in table.steps().enumerate() {
        let start = if step.from == query.range.from { query.steps().first_start() } else { step.from };
        let time = format_time(start, &query.zone);
        for (index, (key, columns)) in groups.iter().enumerate() {
            let cell = |(field, column): (&Field, &Vec<Option<f64>>)| match field {
                Field::Time => Cell::Text(&time),
                Field::Key(_) => Cell::Text(key),
                Field::Value(_) => Cell::of_number(column.get(row).copied().flatten()),
            };
            write(&fields.iter().zip(columns).map(cell).collect::<Vec<_>>(), index + 1 == groups.len())?;
        }
    }
    Ok(())
}

/// Some spreadsheets split cells at `;`. Declaring it the comment mark makes the writer quote cells that hold it.
pub fn csv_writer(out: &mut Vec<u8>) -> csv::Writer<&mut Vec<u8>> {
    let mut builder = csv::WriterBuilder::new();
    builder.has_headers(false).terminator(csv::Terminator::CRLF).comment(Some(b';')).from_writer(out)
}

/// Escapes text so that a spreadsheet never runs it as a formula, even one that splits cells at tabs.
pub fn escape_formulas(text: &str) -> String {
    let guard = |piece: &str| {
        let is_formula = piece.starts_with(FORMULA_STARTS) || piece.trim_start().starts_with(FORMULA_STARTS);
        format!("{}{piece}", if is_formula { "'" } else { "" })
    };
    text.split_inclusive('\t').map(guard).collect()
}

/// Writes a number as it is in a table's rows.
pub fn json_number(number: Option<f64>) -> Json {
    json!(Cell::of_number(number))
}

fn rounded(number: f64) -> f64 {
    let too_small = SCALES.partition_point(|scale| number.abs() * scale < MIN_OF_TWELVE_DIGITS);
    let scale = SCALES[too_small.min(SCALES.len() - 1)];
    (number * scale).round() / scale
}

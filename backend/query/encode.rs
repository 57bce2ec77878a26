//! A table's rows as CSV or JSON text.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::column::Listed;
use super::group::Scope;
use super::{Field, Format, Query, Table, format_time, vocabulary};
use crate::signal::UnixMs;

/// Far more than anything here is measured to, and few enough to hide a float's last-digit noise.
const SIGNIFICANT_DIGITS: i32 = 12;

/// A spreadsheet runs a cell that begins with one of these, quoted or not.
const FORMULA_STARTS: [char; 11] = ['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠'];

/// The fields that were asked for, or else those that the format lists and the table has.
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
    let columns = listed.cloned().chain(vocabulary::part_columns(&table.groups));
    Field::leading(query.by).into_iter().chain(columns.map(Field::Value)).collect()
}

/// Writes rows of fixed fields, a table at a time.
pub(super) struct Encoder {
    format: Format,
    fields: Vec<Field>,
    /// What goes before each field's cell: a separator, and in JSON its name.
    leads: Vec<String>,
    has_rows: bool,
}

impl Encoder {
    pub fn new(format: Format, fields: Vec<Field>) -> Self {
        let lead = |(place, field): (usize, &Field)| match (format, place) {
            (Format::Csv, 0) => String::new(),
            (Format::Csv, _) => ",".to_owned(),
            (Format::Json, 0) => format!("{{{}:", json!(field.name())),
            (Format::Json, _) => format!(",{}:", json!(field.name())),
        };
        Self { format, leads: fields.iter().enumerate().map(lead).collect(), fields, has_rows: false }
    }

    pub fn head(&self, query: &Query, out: &mut Vec<u8>) -> Result<()> {
        match self.format {
            Format::Csv => {
                let names: Vec<String> = self.fields.iter().map(|field| self.text(field.name())).collect();
                write!(out, "{}\r\n", names.join(","))?;
            }
            Format::Json => {
                let [from, to] = [query.range.from, query.range.to].map(|end| format_time(end, &query.zone));
                let step = json_number(Some(query.step.as_seconds()));
                write!(out, r#"{{"from":"{from}","to":"{to}","step_s":{step},"rows":["#)?;
            }
        }
        Ok(())
    }

    /// A row for each step and group. A step that the range cuts short keeps its round time.
    pub fn rows(&mut self, query: &Query, table: &Table, out: &mut Vec<u8>) -> Result<()> {
        let groups: Vec<(String, Vec<Vec<Option<f64>>>)> = (table.groups.iter())
            .map(|group| {
                let cells = |field: &Field| field.column().map(|column| group.cells(column, Scope::EachStep));
                (
                    self.text(&group.key),
                    self.fields.iter().map(|field| cells(field).unwrap_or_default()).collect(),
                )
            })
            .collect();
        for (row, step) in table.steps().enumerate() {
            let time = self.time(query, step.from);
            for (key, columns) in &groups {
                if std::mem::replace(&mut self.has_rows, true) && self.format == Format::Json {
                    out.push(b',');
                }
                for ((field, lead), cells) in self.fields.iter().zip(&self.leads).zip(columns) {
                    out.extend_from_slice(lead.as_bytes());
                    match (field, cells.get(row).copied().flatten()) {
                        (Field::Time, _) => out.extend_from_slice(time.as_bytes()),
                        (Field::Key(_), _) => out.extend_from_slice(key.as_bytes()),
                        (Field::Value(_), None) if self.format == Format::Csv => {}
                        (Field::Value(_), cell) => serde_json::to_writer(&mut *out, &json_number(cell))?,
                    }
                }
                out.extend_from_slice(if self.format == Format::Csv { b"\r\n" } else { b"}" });
            }
        }
        Ok(())
    }

    pub fn tail(&self, warnings: &[String], out: &mut Vec<u8>) -> Result<()> {
        if self.format == Format::Json {
            write!(out, r#"],"warnings":{}}}"#, json!(warnings))?;
        }
        Ok(())
    }

    fn time(&self, query: &Query, from: UnixMs) -> String {
        let start = if from == query.range.from { query.steps().first_start() } else { from };
        self.text(&format_time(start, &query.zone))
    }

    fn text(&self, text: &str) -> String {
        match self.format {
            Format::Json => json!(text).to_string(),
            Format::Csv => csv_text(text),
        }
    }
}

/// A cell that a spreadsheet shows as text. Some split cells at `;` and tabs, so those are quoted too,
/// which the `csv` crate cannot be asked to do for single cells.
fn csv_text(text: &str) -> String {
    let is_formula = text.starts_with(FORMULA_STARTS) || text.trim_start().starts_with(FORMULA_STARTS);
    if !is_formula && !text.contains([',', ';', '"', '\t', '\r', '\n']) {
        return text.to_owned();
    }
    format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
}

/// A whole number is written without a fraction, so that a reader takes counts as integers.
pub(super) fn json_number(cell: Option<f64>) -> Json {
    let Some(number) = cell else { return Json::Null };
    let is_whole = |number: f64| number as i64 as f64 == number;
    let number = if is_whole(number) { number } else { rounded(number) };
    if is_whole(number) { json!(number as i64) } else { json!(number) }
}

fn rounded(number: f64) -> f64 {
    let decimals = SIGNIFICANT_DIGITS - 1 - number.abs().log10().floor() as i32;
    // Larger powers of ten are not exact as floats.
    let scale = 10_f64.powi(decimals.clamp(0, 22));
    (number * scale).round() / scale
}

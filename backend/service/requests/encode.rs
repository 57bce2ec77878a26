//! Requests as JSON and as CSV.

use anyhow::Context;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use super::{ClientNames, RequestQuery};
use crate::query::{csv_writer, escape_formulas, format_time, json_number};
use crate::requests::{Field, RequestRecord};
use crate::service::{EndpointReader, ServiceResult};
use crate::signal::TimeRange;

/// An export holds this many records at a time. In any order but that of time, each such piece takes a
/// pass over the whole range.
const RECORDS_PER_PIECE: usize = 50_000;

fn cells(record: &RequestRecord, names: &ClientNames, zone: &TimeZone) -> impl Iterator<Item = Value> {
    let fields = Field::ALL.map(|(field, _)| match field {
        Field::Time => format_time(record.time, zone).into(),
        _ if field.is_numeric() => json_number(field.number(record)),
        _ => field.text(record).into(),
    });
    let client_name = record.client.as_deref().and_then(|client| names.get(client)).cloned();
    fields.into_iter().chain([client_name.into(), record.id.to_string().into()])
}

fn columns() -> impl Iterator<Item = &'static str> {
    Field::ALL.into_iter().map(|(_, name)| name).chain(["client_name", "id"])
}

pub fn request_json(record: &RequestRecord, names: &ClientNames, zone: &TimeZone) -> Map<String, Value> {
    columns().map(str::to_owned).zip(cells(record, names, zone)).collect()
}

/// A CSV file of all requests that match, written a piece at a time.
pub struct RequestExport {
    reader: EndpointReader,
    query: RequestQuery,
    zone: TimeZone,
    /// The parts of the range that are still to be read, the next one last.
    windows: Vec<TimeRange>,
    has_header: bool,
}

impl EndpointReader {
    pub async fn export_requests(&self, query: RequestQuery, zone: TimeZone) -> ServiceResult<RequestExport> {
        let mut windows = vec![query.range];
        if query.sort.field == Field::Time {
            windows =
                self.app().store.request_windows(self.id, query.range, RECORDS_PER_PIECE as u64 / 4).await?;
            if query.sort.descending {
                windows.reverse();
            }
        }
        Ok(RequestExport { reader: self.clone(), query, zone, windows, has_header: false })
    }
}

impl RequestExport {
    /// Returns `None` after the last piece.
    pub async fn next(&mut self) -> ServiceResult<Option<Vec<u8>>> {
        let Some(window) = self.windows.last() else { return Ok(None) };
        self.query.range = *window;
        let page = self.reader.requests(&self.query, RECORDS_PER_PIECE).await?;
        self.query.after = page.next;
        if self.query.after.is_none() {
            self.windows.pop();
        }
        Ok(Some(self.encode(&page.records).context("cannot write requests as CSV")?))
    }

    fn encode(&mut self, records: &[RequestRecord]) -> csv::Result<Vec<u8>> {
        let mut piece = Vec::new();
        let mut writer = csv_writer(&mut piece);
        if !std::mem::replace(&mut self.has_header, true) {
            writer.write_record(columns())?;
        }
        for record in records {
            writer.write_record(cells(record, &self.query.client_names, &self.zone).map(
                |cell| match cell {
                    Value::Null => String::new(),
                    Value::String(text) => escape_formulas(&text),
                    number => number.to_string(),
                },
            ))?;
        }
        writer.flush()?;
        drop(writer);
        Ok(piece)
    }
}

//! Says what an export would hold, before it is downloaded.

use super::{EndpointReader, ServiceResult};
use crate::query::{Column, Field, Query, signals_of};
use crate::signal::{Millis, Signal};

pub struct ExportPreview {
    /// How many replicas, models or GPUs get a row in each step.
    pub groups: usize,
    /// The chosen columns that have no value in any of those rows.
    pub empty_columns: Vec<Column>,
}

impl EndpointReader {
    pub async fn export_preview(&self, query: &Query) -> ServiceResult<ExportPreview> {
        if query.by.is_none() {
            return Ok(ExportPreview { groups: 1, empty_columns: Vec::new() });
        }
        let column =
            |field: &Field| if let Field::Value(column) = field { Some(column.clone()) } else { None };
        let mut columns: Vec<Column> = query.fields.iter().flatten().filter_map(column).collect();
        let signals = if columns.is_empty() { Signal::ALL.to_vec() } else { signals_of(&columns) };
        let coarse = Query { step: query.range.length().max(Millis::DAY), ..query.clone() };
        let groups = self.table(&coarse, &signals).await?.groups;
        columns.retain(|column| groups.iter().all(|group| group.sources(column).is_none()));
        Ok(ExportPreview { groups: groups.len(), empty_columns: columns })
    }
}

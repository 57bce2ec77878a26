//! Reads the request spans out of an OTLP export, in protobuf or JSON.
//!
//! Spans can hold prompts in their attributes, events and status messages. The decoders borrow from
//! the body and look at one span at a time, and only the attributes that `span` names are ever copied.

mod json;
mod protobuf;
mod span;

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use self::span::{Layer, Resource, Span};
use super::RequestRecord;
use crate::signal::{EndpointId, Label};

/// The longest export that is read, after decompression.
pub const MAX_EXPORT_BYTES: usize = 16 << 20;
/// The most request spans in one export. Other spans are not counted.
pub const MAX_REQUEST_SPANS: usize = 50_000;
/// `LayerFilter` remembers at least this many of the latest requests.
const REMEMBERED_REQUESTS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// No message quotes the export, which may hold a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExportError {
    #[error("the body is not an OTLP export of traces, or it is cut short")]
    Malformed,
    #[error("the export is larger than the limit of {} MiB; send smaller batches", MAX_EXPORT_BYTES >> 20)]
    TooLarge,
    #[error("the export has more than the limit of {MAX_REQUEST_SPANS} request spans; send smaller batches")]
    TooManySpans,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestSpan {
    pub record: RequestRecord,
    /// The sender's `service.name`.
    pub service: Option<Label>,
    layer: Layer,
    /// Spans of different layers that have the same key describe the same request.
    request_key: u64,
}

/// The request spans of an export. Where several layers traced one request, the best comes first.
pub fn read_export(body: &[u8], encoding: Encoding) -> Result<Vec<RequestSpan>, ExportError> {
    if body.len() > MAX_EXPORT_BYTES {
        return Err(ExportError::TooLarge);
    }
    let mut requests = Vec::new();
    let mut keep = |resource: &Resource, span: &Span| {
        requests.extend(span.request(resource));
        if requests.len() > MAX_REQUEST_SPANS { Err(ExportError::TooManySpans) } else { Ok(()) }
    };
    match encoding {
        Encoding::Protobuf => protobuf::read(body, &mut keep)?,
        Encoding::Json => json::read(body, &mut keep)?,
    }
    requests.sort_by_key(|request| request.layer);
    Ok(requests)
}

/// Counts a request once although a gateway, a frontend and an engine may each send a span for it.
/// The layer whose span comes first is kept.
#[derive(Default)]
pub struct LayerFilter {
    recent: HashMap<(EndpointId, u64), Layer>,
    older: HashMap<(EndpointId, u64), Layer>,
}

impl LayerFilter {
    pub fn admits(&mut self, endpoint: EndpointId, span: &RequestSpan) -> bool {
        if self.recent.len() >= REMEMBERED_REQUESTS {
            self.older = std::mem::take(&mut self.recent);
        }
        let key = (endpoint, span.request_key);
        let first = match self.recent.entry(key) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => *unknown.insert(self.older.get(&key).copied().unwrap_or(span.layer)),
        };
        first == span.layer
    }
}

//! Single requests: the record that is kept of each, and how one is read from a reply or a span.
//!
//! Nothing here does I/O, and nothing here keeps the text of a prompt or an answer.

mod api;
mod client;
mod json;
mod overview;
mod reply;
mod reported;
mod request;
mod selection;
mod spans;
mod totals;

pub use api::Api;
pub use client::{ClientHasher, MAX_CLIENTS_PER_DAY, MAX_MODELS_PER_DAY, OTHER};
pub use overview::{Dot, Overview, OverviewBuilder, Percentiles};
pub use reply::{Ending, Piece, Reply, ReplyReader};
pub use reported::short_name;
pub use request::{RequestReader, with_usage_requested};
pub use selection::{Cursor, Field, Filter, Page, PageBuilder, Sort};
pub use spans::{
    Encoding, ExportError, LayerFilter, MAX_EXPORT_BYTES, MAX_REQUEST_SPANS, RequestSpan, read_export,
};
pub use totals::{QUARTER_HOUR, Totals, TotalsKey, TotalsSource};

pub use crate::signal::{Outcome, RequestId, RequestRecord, Source};

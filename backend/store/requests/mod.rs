//! Request records, their totals, and the names of clients.
//!
//! Records are kept in blocks and not in a row each, because the Requests tab reads every record of
//! its range: SQLite and sqlx take about a microsecond for a row, and a block decodes many times faster.

mod block;
mod clients;
mod expire;
mod read;
mod write;

pub(super) use read::TotalsColumns;
pub(super) use write::RequestWriter;
